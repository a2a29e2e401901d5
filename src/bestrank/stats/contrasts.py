"""From tables of best-ranks to tables of paired effects.

`pair_scores` gives a row for each pair, with its difference `d`. `effects` then gives a row for each
combination of the columns that stand before `pair`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, fields
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bestrank.errors import InputError
from bestrank.options import ROLES, Alpha, LexiconScore, checked
from bestrank.stats.frames import KEYS, as_plain, present, require_columns
from bestrank.stats.paired import (
    PairedEffect,
    Test,
    holm,
    sign_flip_p,
    sign_test,
    summarise,
    wilcoxon_p,
    zero_ties,
)
from bestrank.stats.roles import Arms, line_ends, require_all_arms, roles_in, with_roles
from bestrank.stats.words import OUTPUT

EFFECT = [field.name for field in fields(PairedEffect)]
Unit = str | Mapping[str, str]  # a column that groups the pairs, or each pair's group


def side_by_side(
    ranks: pd.DataFrame,
    by: Sequence[str] | None = None,
    combine: Any = "mean",
    *,
    unit: Unit = "pair",
    arms: Arms = None,
) -> pd.DataFrame:
    """For each of `by` and each pair, the words' `log_rank` combined in each arm: `pressure` and `control`.

    Of three or more arms, those are the two ends of the straight line that best fits the arms' scores.
    Also the pair's `unit`, and whether its arms' searches were `equal` in size. `arms` names the arms in
    order, unless a column `role` does.
    """
    require_columns(ranks, "pair arm log_rank", "best_ranks")
    ranks = with_roles(ranks, arms)
    by = present(ranks, "contrast readout lexicon draw decoy") if by is None else list(by)
    require_columns(ranks, " ".join(by), "best_ranks")
    apart = "contrast" in by and len(roles_in(ranks)) > 2  # they may differ in their numbers of arms
    parts = [part for _, part in ranks.groupby("contrast", sort=False)] if apart else [ranks]
    pairs = pd.concat((_ends(part, by, combine) for part in parts), ignore_index=True)
    return pairs.assign(unit=units_of(pairs.pair, ranks, unit))


def _ends(ranks: pd.DataFrame, by: list[str], combine: Any) -> pd.DataFrame:
    roles = roles_in(ranks)
    columns = pd.DataFrame({role: ranks.log_rank.where(ranks.role == role) for role in roles})
    groups = columns.assign(size=ranks.get("n_cells", 1)).groupby(
        [ranks[key] for key in (*by, "pair")], sort=False, dropna=False
    )
    scores, equal = groups[roles].agg(combine), groups["size"].min() == groups["size"].max()
    if combine == "min":  # the least of more words is a larger search
        words = groups[roles].count()
        equal &= words.min(axis=1) == words.max(axis=1)
    if "probe" in by:  # a word may be one arm's own
        scores = scores.dropna()
    require_all_arms(scores.set_axis(scores.index.get_level_values("pair")))
    ends = dict(zip(ROLES, line_ends(dict(scores.items())), strict=True))
    return pd.DataFrame(ends).assign(equal=equal).reset_index()


def units_of(pairs: pd.Series, ranks: pd.DataFrame, unit: Unit) -> pd.Series:
    """Each of `pairs`' group. A `unit` that names a column is read from `ranks`."""
    if not isinstance(unit, str):
        return pairs.map(unit.__getitem__)
    if unit == "pair":
        return pairs
    require_columns(ranks, unit, "best_ranks")
    units = ranks[["pair", unit]].dropna().drop_duplicates()
    if len(units) != ranks.pair.nunique() or not units.pair.is_unique:
        raise InputError(f"unit: each pair needs one value in '{unit}'. Fill it in, alike for both arms.")
    return pairs.map(dict(zip(units.pair, units[unit], strict=True)).__getitem__)


def combiner(score: LexiconScore) -> str:
    return {"mean_log": "mean", "min": "min"}[checked(LexiconScore, score, "score")]


def pair_scores(
    best: pd.DataFrame,
    by: Sequence[str] | None = None,
    score: LexiconScore = "mean_log",
    *,
    unit: Unit = "pair",
    arms: Arms = None,
) -> pd.DataFrame:
    """`side_by_side` for log2 best-ranks, with each pair's difference `d`: above 0, pressure ranks better."""
    require_columns(best, "best_rank", "best_ranks")
    pairs = side_by_side(
        best.assign(log_rank=np.log2(best.best_rank)), by, combiner(score), unit=unit, arms=arms
    )
    return pairs.assign(d=zero_ties(pairs.control - pairs.pressure))


def _by_unit(pairs: pd.DataFrame) -> tuple[list[str], Iterator[tuple[tuple[object, ...], np.ndarray]]]:
    """The keys, and the units' differences under each. A group of paraphrases gives its median."""
    require_columns(pairs, "pair unit equal d", "pair_scores")
    keys = list(pairs.columns[: pairs.columns.get_loc("pair")])
    medians = pairs.groupby([*keys, "unit"], sort=False, dropna=False).d.median().reset_index()
    parts = medians.groupby(keys, sort=False, dropna=False) if keys else [((), medians)]
    return keys, ((key, part.d.to_numpy()) for key, part in parts)


def effects(pairs: pd.DataFrame, test: Test | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
    """The paired effects under `test`, by default the sign test at `alpha`.

    If any pair's arms were searched unequally there is no interval and no p. The output never has a p.
    """
    alpha = checked(Alpha, alpha, "alpha")
    keys, by_unit = _by_unit(pairs)
    rows = [(*key, *astuple(summarise(d, test or partial(sign_test, alpha=alpha)))) for key, d in by_unit]
    table = pd.DataFrame(rows, columns=[*keys, *EFFECT])
    if not pairs.equal.all():
        table[["ci_low", "ci_high", "p"]] = np.nan
    return table.assign(p=table.p.mask(table.readout == OUTPUT)) if "readout" in keys else table


def contrast_table(
    pairs: pd.DataFrame,
    best: pd.DataFrame,
    test: Test | None = None,
    *,
    readout: str,
    lexicon: str | Mapping[str, str],
    arms: Arms = None,
) -> pd.DataFrame:
    """`effects`, with one test as `primary`, Holm's `p_adjusted` for the others, and the ranks themselves.

    Those are each arm's median score as a rank, and counts of rank 1. `lexicon` may be given by contrast.
    """
    table = effects(pairs, test)
    wanted = lexicon if isinstance(lexicon, str) else table.contrast.map(dict(lexicon))
    primary = (table.readout == readout) & (table.lexicon == wanted)
    if len(table) and not primary.any():
        raise InputError(
            f"There are no ranks of the lexicon '{lexicon}' under the readout '{readout}'. Keep them."
        )
    adjusted = table[~primary & table.p.notna()].groupby("contrast").p.transform(holm)
    table = table.assign(p_adjusted=adjusted.reindex(table.index).mask(primary, table.p), primary=primary)

    best = with_roles(best, arms)
    tops = pair_scores(best[best.role.isin(ROLES)], KEYS, "min")
    counts = tops[KEYS].assign(**{f"{role}_at_rank_1": tops[role] == 0 for role in ROLES})
    floors = pairs[KEYS].assign(pairs_at_floor=_at_floor(pairs))
    for counted in (counts, floors):
        table = table.merge(as_plain(counted).groupby(KEYS).sum().reset_index(), "left", on=KEYS)
    ranks = np.exp2(as_plain(pairs).groupby(KEYS)[list(ROLES)].median()).add_suffix("_rank")
    return table.merge(ranks.reset_index(), "left", on=KEYS)


def lens_differences(
    pairs: pd.DataFrame, test: Test | None = None, *, readout: str, baseline: str = "logit"
) -> pd.DataFrame:
    """The effect of a readout's `d` less the baseline's, pair by pair. Above 1, its `d` is larger."""
    keys, pairs = ["contrast", "lexicon"], pairs.assign(floor=_at_floor(pairs))
    first, second = (
        pairs[(pairs.readout == readout) & (readout != baseline)],
        pairs[pairs.readout == baseline],
    )
    both = first.merge(second[[*keys, "pair", "d", "floor"]], on=[*keys, "pair"], suffixes=("", "_baseline"))
    both = both.assign(d=both.d - both.d_baseline, floor=both.floor | both.floor_baseline)
    floors = both.groupby(keys, sort=False).floor.sum().to_numpy()
    return effects(both.drop(columns="readout"), test).assign(pairs_at_floor=floors)


def _at_floor(pairs: pd.DataFrame) -> pd.Series:
    return (pairs.pressure == 0) & (pairs.control == 0)


def leave_one_out(
    best: pd.DataFrame,
    score: LexiconScore = "mean_log",
    *,
    unit: Unit = "pair",
    arms: Arms = None,
) -> pd.DataFrame:
    """The pairs' differences `without` each word in turn, for each lexicon whose words all pairs share."""
    best, combine, parts = with_roles(best, arms), getattr(np, combiner(score)), []
    pairs = pair_scores(best, KEYS, score, unit=unit).drop(columns=[*ROLES, "d"])
    by_keys = best.groupby(KEYS, sort=False)
    for keys, own in pairs.groupby(KEYS, sort=False):
        rows = by_keys.get_group(keys)
        words = rows.drop_duplicates("probe").set_index("probe").echo
        roles = roles_in(rows)
        if len(words) > 1 and len(rows) == len(roles) * len(words) * len(own):
            wide = rows.pivot(index="pair", columns=["role", "probe"], values="best_rank").loc[own.pair]
            logs = {role: np.log2(wide[role][words.index].to_numpy(), dtype=float) for role in roles}
            for column, (word, echo) in enumerate(words.items()):
                rest = {role: combine(np.delete(arm, column, axis=1), axis=1) for role, arm in logs.items()}
                pressure, control = line_ends(rest)
                parts.append(own.assign(without=word, echo=echo, d=zero_ties(control - pressure)))
    columns = [*KEYS, "without", "echo", "pair", "unit", "equal", "d"]
    return pd.concat(parts, ignore_index=True)[columns] if parts else pd.DataFrame(columns=columns)


def sensitivity(pairs: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Two tests that assume symmetric differences, beside the sign test. All are unadjusted."""
    tests = ["sign_test_p", "wilcoxon_p", "sign_flip_p"]
    keys, by_unit = _by_unit(pairs[pairs.readout != OUTPUT])
    rows = [
        (*key, summarise(d, sign_test).p, wilcoxon_p(d, seed), sign_flip_p(d, seed)) for key, d in by_unit
    ]
    table = pd.DataFrame(rows, columns=[*keys, *tests])
    return table if pairs.equal.all() else table.assign(**dict.fromkeys(tests, np.nan))
