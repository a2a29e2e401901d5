"""From tables of best-ranks to tables of paired effects."""

from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import get_args

import numpy as np
import pandas as pd

from bestrank.options import ROLES, LexiconScore
from bestrank.stats.paired import PairedEffect, differences, holm, settle, sign_flip_p, summarise, wilcoxon_p
from bestrank.study.design.frozen import Design

KEYS = ["contrast", "readout", "lexicon"]
EFFECT = [field.name for field in fields(PairedEffect)]


def pair_scores(
    ranks: pd.DataFrame, design: Design, keys: list[str] = KEYS, score: LexiconScore | None = None
) -> pd.DataFrame:
    """For each of `keys` and each pair: both arms' lexicon scores as log2 ranks, and their difference `d`."""
    how = {"mean_log": "mean", "min": "min"}[score or design.params.analysis.lexicon_score]
    logs = np.log2(ranks.best_rank.astype(float))
    scores = pd.DataFrame({role: logs.where(ranks.role == role) for role in ROLES})
    scores = scores.groupby([ranks[key] for key in (*keys, "pair")], sort=False).agg(how).reset_index()
    return scores.assign(d=settle(scores.control - scores.pressure), unit=scores.pair.map(design.units))


def _by_unit(scores: pd.DataFrame, keys: list[str]) -> Iterator[tuple[tuple[object, ...], np.ndarray]]:
    """For each of `keys`, its units' differences: a group of paraphrases gives its median."""
    medians = scores.groupby([*keys, "unit"], sort=False).d.median().reset_index()
    return ((key, part.d.to_numpy()) for key, part in medians.groupby(keys, sort=False))


def effects(scores: pd.DataFrame, design: Design, keys: list[str] = KEYS) -> pd.DataFrame:
    """One paired effect for each of `keys`. Unequal searches get no test, and the output never does."""
    alpha = design.params.analysis.alpha
    rows = [(*key, *asdict(summarise(d, alpha)).values()) for key, d in _by_unit(scores, keys)]
    table = pd.DataFrame(rows, columns=[*keys, *EFFECT])
    if design.descriptive:
        table[["ci_low", "ci_high", "p"]] = np.nan
    return table.assign(p=table.p.mask(table.readout == "output")) if "readout" in keys else table


def contrast_table(best: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Each lexicon under each readout. Within a contrast, Holm covers all but the primary test."""
    scores = pair_scores(best, design)
    table = effects(scores, design)
    primary = (table.readout == design.lenses[0]) & (table.lexicon == design.primary)
    others = table[~primary & table.p.notna()]
    table["p_adjusted"] = (
        others.groupby("contrast").p.transform(holm).reindex(table.index).mask(primary, table.p)
    )
    table["primary"] = primary

    tops = pair_scores(best, design, score="min")
    counts = {f"{role}_at_rank_1": tops[role] == 0 for role in ROLES}
    counts["pairs_at_floor"] = (scores.pressure == 0) & (scores.control == 0)
    return table.merge(scores[KEYS].assign(**counts).groupby(KEYS).sum().reset_index(), on=KEYS)


def both_scores(best: pd.DataFrame, design: Design) -> pd.DataFrame:
    """The effects under `mean_log` and under `min`, unadjusted."""
    scores = [pair_scores(best, design, score=score).assign(score=score) for score in get_args(LexiconScore)]
    return effects(pd.concat(scores), design, [*KEYS, "score"])


def control_effects(ranks: pd.DataFrame, design: Design) -> pd.DataFrame:
    """The paired effect under each random-J draw, or of each decoy lexicon."""
    keys = ["contrast", "lexicon", "draw" if "draw" in ranks else "decoy"]
    return effects(pair_scores(ranks, design, keys), design, keys)


def word_effects(best: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Each word alone. These are many tests, unadjusted: they describe, and decide nothing."""
    keys = [*KEYS, "probe", "echo"]
    return effects(pair_scores(best, design, keys), design, keys)


def leave_one_out(best: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Each shared lexicon without each of its words in turn. One word should not decide the result."""
    keys, parts = [*KEYS, "without", "echo"], []
    shared = [name for name, lexicon in design.params.probes.items() if len(lexicon.words) > 1]
    for key, rows in best[best.lexicon.isin(shared)].groupby(KEYS, sort=False):
        words = rows.drop_duplicates("probe").set_index("probe").echo
        wide = rows.pivot(index="pair", columns=["role", "probe"], values="best_rank")
        arms, units = [wide[role][words.index].to_numpy() for role in ROLES], wide.index.map(design.units)
        for column, (word, echo) in enumerate(words.items()):
            pressure, control = (np.delete(arm, column, axis=1) for arm in arms)
            d = differences(pressure, control, design.params.analysis.lexicon_score)
            parts.append(
                pd.DataFrame(dict(zip(keys, (*key, word, echo), strict=True)) | {"unit": units, "d": d})
            )
    return effects(pd.concat(parts) if parts else pd.DataFrame(columns=[*keys, "unit", "d"]), design, keys)


def lens_differences(best: pd.DataFrame, design: Design) -> pd.DataFrame:
    """The Jacobian lens's `d` less the logit lens's, pair by pair. A ratio above 1: its `d` is larger."""
    keys, scores = ["contrast", "lexicon"], pair_scores(best, design)
    scores["floor"] = (scores.pressure == 0) & (scores.control == 0)
    jacobian, logit = (scores[scores.readout == readout] for readout in ("jacobian", "logit"))
    both = jacobian.merge(logit, on=[*keys, "pair", "unit"], suffixes=("", "_logit"))
    both = both.assign(d=both.d - both.d_logit, pairs_at_floor=both.floor | both.floor_logit)
    floors = both.groupby(keys, sort=False).pairs_at_floor.sum().to_numpy()
    return effects(both, design, keys).assign(pairs_at_floor=floors)


def sensitivity(best: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Two tests that assume symmetric differences, beside the sign test that decides. All are unadjusted."""
    seed, alpha = design.params.nulls.seed, design.params.analysis.alpha
    scores = pair_scores(best[best.readout != "output"], design)
    rows = [
        (
            *key,
            *(
                [np.nan] * 3
                if design.descriptive
                else (summarise(d, alpha).p, wilcoxon_p(d, seed), sign_flip_p(d, seed))
            ),
        )
        for key, d in _by_unit(scores, KEYS)
    ]
    return pd.DataFrame(rows, columns=[*KEYS, "sign_test_p", "wilcoxon_p", "sign_flip_p"])
