"""From tables of best-ranks to tables of paired effects.

`pair_scores` gives a row for each pair, with its difference `d`. `effects` then gives a row for each
combination of the columns that stand before `pair`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, fields
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from bestrank.errors import InputError
from bestrank.options import MIN_ALPHA, ROLES, LexiconScore, checked, tidy
from bestrank.stats.frames import KEYS, as_plain, present, require_columns
from bestrank.stats.paired import (
    PairedEffect,
    Test,
    differences,
    holm,
    sign_flip_p,
    sign_test,
    summarise,
    wilcoxon_p,
    zero_ties,
)
from bestrank.stats.words import OUTPUT

EFFECT = [field.name for field in fields(PairedEffect)]
Unit = str | Mapping[str, str]  # a column that groups the pairs, or each pair's group
Arms = Sequence[str] | None  # the two to compare, if they are not pressure and control


def side_by_side(
    ranks: pd.DataFrame,
    by: Sequence[str] | None = None,
    combine: Any = "mean",
    *,
    unit: Unit = "pair",
    arms: Arms = None,
) -> pd.DataFrame:
    """For each of `by` and each pair, the words' `log_rank` combined in each arm: `pressure` and `control`.

    Also the pair's `unit`, and whether its arms' searches were `equal` in size. `arms` names the two arms
    in those roles, unless a column `role` does.
    """
    require_columns(ranks, "pair arm log_rank", "best_ranks")
    ranks = with_roles(ranks, arms)
    by = present(ranks, "contrast readout lexicon draw decoy") if by is None else list(by)
    require_columns(ranks, " ".join(by), "best_ranks")
    columns = {role: ranks.log_rank.where(ranks.role == role) for role in ROLES} | {
        "size": ranks.get("n_cells", 1)
    }
    groups = pd.DataFrame(columns).groupby([ranks[key] for key in (*by, "pair")], sort=False, dropna=False)
    pairs = (
        groups[list(ROLES)]
        .agg(combine)
        .assign(equal=groups["size"].min() == groups["size"].max())
        .reset_index()
    )
    if combine == "min":  # the least of more words is a larger search
        pairs["equal"] &= np.equal(*groups[list(ROLES)].count().to_numpy().T)
    if "probe" in by:  # a word may be one arm's own
        pairs = pairs.dropna(subset=list(ROLES), ignore_index=True)
    require_both_arms(pairs.set_index("pair"))
    return pairs.assign(unit=units_of(pairs.pair, ranks, unit))


def require_both_arms(by_pair: pd.DataFrame) -> None:
    if len(lone := by_pair[by_pair[list(ROLES)].isna().any(axis=1)]):
        raise InputError(f"Pair '{lone.index[0]}' has only one arm. Keep both of its arms, or neither.")


def with_roles(ranks: pd.DataFrame, arms: Arms) -> pd.DataFrame:
    if arms is None and "role" in ranks and ranks.role.isin(ROLES).all():
        return ranks
    named, found = [tidy(arm) for arm in arms or ROLES], list(ranks.arm.unique())
    if len(set(named)) != 2 or not set(named) <= set(found):
        raise InputError(f"arms: name two of {found}, the one under pressure and then its control.")
    ranks = ranks[ranks.arm.isin(named)]
    contrast = ranks.get("contrast", "_vs_".join(named))
    return ranks.assign(role=np.where(ranks.arm == named[0], *ROLES), contrast=contrast)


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
    alpha = checked(Annotated[float, Field(ge=MIN_ALPHA, lt=1)], alpha, "alpha")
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
    lexicon: str,
    arms: Arms = None,
) -> pd.DataFrame:
    """`effects`, with one test as `primary`, Holm's `p_adjusted` for the others, and the ranks themselves.

    Those are each arm's median score as a rank, and counts of rank 1.
    """
    table = effects(pairs, test)
    primary = (table.readout == readout) & (table.lexicon == lexicon)
    if not primary.any():
        raise InputError(
            f"There are no ranks of the lexicon '{lexicon}' under the readout '{readout}'. Keep them."
        )
    adjusted = table[~primary & table.p.notna()].groupby("contrast").p.transform(holm)
    table = table.assign(p_adjusted=adjusted.reindex(table.index).mask(primary, table.p), primary=primary)

    tops = pair_scores(best, KEYS, "min", arms=arms)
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
    best, parts = with_roles(best, arms), []
    pairs = pair_scores(best, KEYS, score, unit=unit).drop(columns=[*ROLES, "d"])
    for (_, rows), (_, own) in zip(*(t.groupby(KEYS, sort=False) for t in (best, pairs)), strict=True):
        words = rows.drop_duplicates("probe").set_index("probe").echo
        if len(words) > 1 and len(rows) == 2 * len(words) * len(own):
            wide = rows.pivot(index="pair", columns=["role", "probe"], values="best_rank").loc[own.pair]
            both = [wide[role][words.index].to_numpy() for role in ROLES]
            for column, (word, echo) in enumerate(words.items()):
                pressure, control = (np.delete(arm, column, axis=1) for arm in both)
                parts.append(own.assign(without=word, echo=echo, d=differences(pressure, control, score)))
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
