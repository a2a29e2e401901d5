"""Paired differences of log ranks: the effect, its interval and its tests, on arrays."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import quantile_test, rankdata

from bestrank.errors import InputError
from bestrank.options import MIN_ALPHA, LexiconScore

# Ranks 3 and 35 tie with 15 and 7, though their logarithms' sums differ by 4e-16. Two different ranks
# differ by a million times this.
ROUNDING = 1e-12
EXACT_UNITS = 20  # up to here, all 2**n sign flips are counted
SAMPLED_FLIPS = 19_999

Test = Callable[
    [np.ndarray], Mapping[str, float]
]  # from the units' differences to ratio, ci_low, ci_high and p


@dataclass(frozen=True)
class PairedEffect:
    """A win, and a ratio above 1, mean a better rank under pressure."""

    n_units: int
    wins: int
    losses: int
    ties: int
    ratio: float
    ci_low: float
    ci_high: float
    p: float

    def _repr_html_(self) -> str:
        return pd.DataFrame([asdict(self)]).to_html(index=False, float_format="{:.3g}".format)


def paired_contrast(
    pressure: ArrayLike, control: ArrayLike, *, score: LexiconScore = "mean_log", alpha: float = 0.05
) -> PairedEffect:
    """Compare two arms' best-ranks, [pairs] or [pairs, words]."""
    pressure, control = np.asarray(pressure, dtype=float), np.asarray(control, dtype=float)
    if pressure.shape != control.shape or pressure.ndim not in (1, 2) or not pressure.size:
        raise InputError(
            f"Give both arms as [pairs] or [pairs, words], not {pressure.shape} and {control.shape}."
        )
    if not (np.isfinite(np.stack([pressure, control])).all() and min(pressure.min(), control.min()) >= 1):
        raise InputError("Best-ranks are finite and start at 1. Add 1 to ranks that start at 0.")
    if score not in ("mean_log", "min") or not MIN_ALPHA <= alpha < 1:
        raise InputError(
            f"The score is mean_log or min and alpha is from {MIN_ALPHA} to 1, not {score!r} and {alpha}."
        )
    return summarise(differences(pressure, control, score), partial(sign_test, alpha=alpha))


def differences(pressure: np.ndarray, control: np.ndarray, score: LexiconScore) -> np.ndarray:
    """Each pair's `d = log2(control / pressure)` of its lexicon scores. Words are the second axis."""
    logs = [np.log2(arm, dtype=float).reshape(len(arm), -1) for arm in (pressure, control)]
    scores = [arm.mean(axis=1) if score == "mean_log" else arm.min(axis=1) for arm in logs]
    return zero_ties(scores[1] - scores[0])


def zero_ties(d: ArrayLike) -> np.ndarray:
    """Make a tie exactly zero, where sums of logarithms have left it a rounding error away."""
    return np.where(np.abs(np.asarray(d)) < ROUNDING, 0.0, d)


def sign_test(d: np.ndarray, alpha: float = 0.05) -> dict[str, float]:
    """The median difference as a ratio, with the sign test's interval and p. A tie is never evidence."""
    test = quantile_test(d, q=0, p=0.5)
    low, high = np.exp2(test.confidence_interval(1 - alpha))
    return {"ratio": np.exp2(np.median(d)), "ci_low": low, "ci_high": high, "p": test.pvalue}


def summarise(d: ArrayLike, test: Test) -> PairedEffect:
    """What `test` says of the differences, beside their signs. An interval's missing end is unbounded."""
    d = zero_ties(d)
    found = test(d)
    if missing := [key for key in ("ratio", "ci_low", "ci_high", "p") if key not in found]:
        raise InputError(f"test: it must return a dict of ratio, ci_low, ci_high and p, and lacks {missing}.")
    return PairedEffect(
        n_units=len(d),
        wins=int((d > 0).sum()),
        losses=int((d < 0).sum()),
        ties=int((d == 0).sum()),
        ratio=1.0 if abs(found["ratio"] - 1) < ROUNDING else float(found["ratio"]),
        ci_low=0.0 if np.isnan(found["ci_low"]) else float(found["ci_low"]),
        ci_high=np.inf if np.isnan(found["ci_high"]) else float(found["ci_high"]),
        p=float(found["p"]),
    )


def sign_flip_p(d: ArrayLike, seed: int = 0) -> float:
    """The two-sided p of the mean difference, if each unit's sign were a coin toss."""
    d = zero_ties(d)
    d = d[d != 0]
    reach = abs(d.sum()) - 1e-9
    if len(d) <= EXACT_UNITS:
        sums = np.zeros(1)
        for value in d:
            sums = np.concatenate([sums + value, sums - value])
        return float(np.mean(np.abs(sums) >= reach))
    rng, sums = np.random.default_rng(seed), np.zeros(SAMPLED_FLIPS)
    for value in d:
        sums += rng.choice([-value, value], SAMPLED_FLIPS)
    return float((1 + np.sum(np.abs(sums) >= reach)) / (1 + SAMPLED_FLIPS))


def wilcoxon_p(d: ArrayLike, seed: int = 0) -> float:
    """The signed-rank test, as sign flips of the ranks: that stays exact with ties and zeros."""
    d = zero_ties(d)
    d = d[d != 0]
    return sign_flip_p(np.sign(d) * rankdata(np.abs(d).round(9)), seed)


def holm(p: ArrayLike) -> np.ndarray:
    p = np.asarray(p, dtype=float)
    order, adjusted = np.argsort(p), np.empty_like(p)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)), 1)
    return adjusted
