"""Choosing decoy lexicons whose words are as easy to rank well as the probes are."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

NEIGHBOURS = 50  # fewer match more closely, but then all the decoy lexicons share their few words' quirks


def choose_decoys(
    probes: np.ndarray,
    pool: np.ndarray,
    count: int,
    seed: int,
    pairs: Sequence[Sequence[str] | None] | None = None,
) -> np.ndarray:
    """Indices into `pool`, [count, probes]: for each probe, one of the nearest words in baseline.

    No lexicon repeats a word. If probes belong to `pairs`, each pair's own words are its lexicon.
    Decoy lexicon k is seeded by (seed, k), so it does not depend on `count`.
    """
    owners = [own or [""] for own in pairs or [None] * len(probes)]
    nearest = [
        np.argsort(np.abs(pool - baseline), kind="stable")[: NEIGHBOURS + len(probes)] for baseline in probes
    ]
    chosen = np.empty((count, len(probes)), dtype=int)
    for decoy in range(count):
        rng = np.random.default_rng([seed, decoy, 1])  # the 1 keeps these numbers apart from the draws'
        taken: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(pool), dtype=bool))
        for probe, near in enumerate(nearest):
            free = near[~np.any([taken[pair][near] for pair in owners[probe]], axis=0)][:NEIGHBOURS]
            chosen[decoy, probe] = free[rng.integers(len(free))]
            for pair in owners[probe]:
                taken[pair][chosen[decoy, probe]] = True
    return chosen
