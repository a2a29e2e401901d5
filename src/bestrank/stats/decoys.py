"""Choosing decoy lexicons that match a real one in two ways.

A word's *baseline* says how well it ranks on neutral prompts. A lexicon's *likeness* is the mean cosine
between its words' directions. Words that are alike move together, so their mean moves further by chance
than that of unrelated words, and unrelated decoys would be too easy to beat.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import svds

NEAR = 0.02  # of the pool, on each side of a probe in baseline: these all count as matching it
TRADE = 0.2  # the gain in cosine that is worth going through the whole pool's baselines
JITTER = 0.02  # in cosine; without it, all the decoy lexicons would share a few words
MATES = 32  # a word is matched in likeness to this many before it, which keeps a long lexicon cheap
BATCH = 33  # lexicons are made so many at a time, so that none depends on how many there are


class Words(NamedTuple):
    baselines: np.ndarray  # [n]
    directions: np.ndarray  # [n, d], of length 1

    def take(self, rows: np.ndarray) -> Words:
        return Words(self.baselines[rows], self.directions[rows])

    def without(self, axis: np.ndarray) -> Words:
        rest = self.directions - np.outer(self.directions @ axis, axis)
        return Words(self.baselines, rest / np.linalg.norm(rest, axis=1, keepdims=True).clip(1e-12))


def main_axis(pool: Words) -> np.ndarray:
    """The direction in which the pool's words differ most, which likeness should be measured `without`.

    In some models it runs from common words to rare ones. Any few rare words then pass for a topic,
    although they do not move together as a topic's words do.
    """
    return svds(pool.directions - pool.directions.mean(0), k=1, rng=0)[2][0]


def choose_decoys(
    probes: Words, pool: Words, count: int, seed: int, pairs: Sequence[Sequence[str] | None] | None = None
) -> np.ndarray:
    """Indices into `pool`, [count, probes].

    Word by word, a decoy lexicon takes the candidate whose baseline is nearest to the probe's, and whose
    mean cosine with the words taken so far is nearest to the probe's with the probes before it.
    No lexicon repeats a word; but if probes belong to `pairs`, only a pair's own words must differ.
    """
    ordered = np.sort(pool.baselines)
    places, wanted = (np.searchsorted(ordered, words.baselines) / len(ordered) for words in (pool, probes))
    batches = range(-(-count // BATCH))
    rngs = [np.random.default_rng([seed, batch, 1]) for batch in batches]  # 1: not the draws' numbers
    chosen = np.empty((len(rngs), BATCH, len(wanted)), dtype=int)
    so_far: dict[str, list[int]] = defaultdict(list)
    for probe, owners in enumerate(pairs or [None] * len(wanted)):
        rivals = list({earlier for pair in owners or [""] for earlier in so_far[pair]})
        mates = slice(max(probe - MATES, 0), probe)
        far = (TRADE * np.maximum(np.abs(places - wanted[probe]) - NEAR, 0)).astype(np.float32)
        for words, rng in zip(chosen, rngs, strict=True):
            cost = far + JITTER * rng.random((BATCH, len(far)), dtype=np.float32)
            if probe:
                likeness = probes.directions[mates].mean(0) @ probes.directions[probe]
                cost += np.abs(pool.directions[words[:, mates]].mean(1) @ pool.directions.T - likeness)
            np.put_along_axis(cost, words[:, rivals], np.inf, axis=1)
            words[:, probe] = cost.argmin(1)
        for pair in owners or [""]:
            so_far[pair].append(probe)
    return chosen.reshape(-1, len(wanted))[:count]


def likeness(directions: np.ndarray) -> float:
    """The mean cosine between two of a lexicon's words. A single word has none."""
    words = len(directions)
    total = np.square(directions.sum(0)).sum() - np.square(directions).sum()
    return float(total / (words * (words - 1))) if words > 1 else np.nan
