"""An arm's role in a contrast, and the trend over three or more arms.

A contrast's arms are ordered from `pressure` to `control`. Those between them have roles such as `2/3`: how
far they lie along the way from control to pressure. A pair's trend is the least-squares line through its
arms' scores, and is given by the line's two ends. With two arms those are the scores themselves, so all that
compares pressure with control also tests a trend.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import pandas as pd

from bestrank.errors import InputError
from bestrank.options import LONE, ROLES, tidy

Arms = Sequence[str] | None  # those to compare, in order, if they are not pressure and control


def roles_of(n_arms: int) -> list[str]:
    between = [f"{step}/{n_arms - 1}" for step in range(n_arms - 2, 0, -1)]
    return [ROLES[0], *between, ROLES[1]] if n_arms > 1 else [LONE]


def roles_in(ranks: pd.DataFrame) -> list[str]:
    """Those that a contrast's rows should have, in order."""
    steps = [int(role.partition("/")[2]) for role in ranks.role.unique() if "/" in role]
    return roles_of(max(steps, default=1) + 1)


def level(role: str) -> float:
    return {ROLES[0]: 1.0, ROLES[1]: 0.0}[role] if role in ROLES else float(Fraction(role))


def with_roles(ranks: pd.DataFrame, arms: Arms) -> pd.DataFrame:
    """The rows that are compared, with their `role` and `contrast`. A study's lone prompts are in none."""
    if arms is None and "role" in ranks:
        roles = pd.Series(ranks.role.unique(), dtype="str")
        if roles.str.fullmatch(rf"{'|'.join([*ROLES, LONE])}|\d+/\d+").all():
            return ranks[ranks.role != LONE] if LONE in roles.array else ranks
    named, found = [tidy(arm) for arm in arms or ROLES], list(ranks.arm.unique())
    if not 1 < len(set(named)) == len(named) or not set(named) <= set(found):
        raise InputError(f"arms: name two of {found}, or more for a trend: from pressure to its control.")
    ranks = ranks[ranks.arm.isin(named)]
    roles = ranks.arm.astype("str").map(dict(zip(named, roles_of(len(named)), strict=True)))
    return ranks.assign(role=roles, contrast=ranks.get("contrast", "_vs_".join(named)))


def line_ends(scores: Mapping[str, Any]) -> tuple[Any, Any]:
    """The trend at pressure and at control, from each role's array of scores."""
    if len(scores) == 2:
        return scores[ROLES[0]], scores[ROLES[1]]
    x = {role: level(role) - 0.5 for role in scores}
    mean = sum(scores.values()) / len(scores)
    slope = sum(x[role] * scores[role] for role in scores) / sum(value**2 for value in x.values())
    return mean + slope / 2, mean - slope / 2


def require_all_arms(by_pair: pd.DataFrame) -> None:
    if len(lone := by_pair[by_pair.isna().any(axis=1)]):
        raise InputError(f"Pair '{lone.index[0]}' has only some of its arms. Keep all of them, or none.")
