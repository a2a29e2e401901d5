"""From a data frame, or a list of texts, to rendered prompts with their labels and searched positions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bestrank.errors import InputError, noting, refuse
from bestrank.options import LONE, ROLES, Positions, tidy
from bestrank.prompts.pairs import Layout, read_pairs
from bestrank.prompts.positions import resolve_positions
from bestrank.prompts.render import Rendered, Renderer
from bestrank.prompts.tables import read_frame, with_pair_ids
from bestrank.prompts.tables.rows import TEXT_COLUMNS, Row


@dataclass
class RenderedPair:
    id: str
    arms: dict[str, Rendered]
    positions: list[list[int]]


def render_frame(
    prompts: Any, arms: Sequence[str] | None, positions: Positions | None, render: Renderer
) -> tuple[pd.DataFrame, list[RenderedPair], Positions]:
    """The labels of each prompt, the pairs, and the rule used. A lone prompt is a pair of one arm."""
    frame = with_pair_ids(_as_frame(prompts))
    rows = read_frame(frame, "prompts")
    arms = list(dict.fromkeys(arms or _arms_of(rows)))
    positions = positions or Positions(rule="shared_suffix" if len(arms) > 1 else "all")
    if positions.rule == "shared_suffix" and len(arms) == 1:
        raise InputError(
            "positions: shared_suffix takes pairs of prompts. Give a data frame of pairs, or choose "
            '"all", "span", {"last": N}, {"continuation": N}, {"at": TEXT} or {"before": COLUMN}.'
        )
    problems, found = render.unused_arguments(), []
    layout = Layout([arms], render.spec, named_by="with arms=[...]", appended=positions.column)
    pairs = read_pairs(rows, layout, "prompts", problems)
    for pair in pairs:
        with noting(problems):
            rendered = {arm: render(pair.arms[arm], positions) for arm in arms}
            found.append(RenderedPair(pair.id, rendered, resolve_positions(positions, *rendered.values())))
    refuse(problems)

    number = {row.place: index for index, row in enumerate(rows)}
    own = pd.DataFrame([(pair.id, arm) for pair in pairs for arm in arms], columns=["pair", "arm"])
    others = [name for name in frame if tidy(str(name)) not in ("pair", "arm", *arms, *TEXT_COLUMNS)]
    cells = frame[others].iloc[[number[pair.rows[arm].place] for pair in pairs for arm in arms]]
    return own.join(cells.reset_index(drop=True)), found, positions


def _as_frame(prompts: Any) -> pd.DataFrame:
    if isinstance(prompts, pd.DataFrame):
        return prompts
    if isinstance(prompts, str | os.PathLike):
        raise InputError("prompts: put a single text in a list, and read a file with pandas.")
    if not (isinstance(prompts, Sequence) or hasattr(prompts, "tolist")):
        raise InputError(
            f"prompts: expected a data frame or a list of texts, not a {type(prompts).__name__}."
        )
    return pd.DataFrame({"prompt": pd.Series(list(prompts), dtype=object)})


def _arms_of(rows: list[Row]) -> list[str]:
    columns = rows[0].cells
    if set(ROLES) <= set(columns):
        return list(ROLES)
    if "arm" in columns:
        named = dict.fromkeys(filter(None, (tidy(row.name("arm")) for row in rows)))
        return [*(role for role in ROLES if role in named), *named]
    if any(column in columns for column in TEXT_COLUMNS):
        return [LONE]
    raise InputError(
        f"prompts: none of the columns {list(columns)} is known to hold prompts. Name them pressure and "
        "control, or arm and prompt, or only prompt; or list your arms' columns with arms=[...]."
    )
