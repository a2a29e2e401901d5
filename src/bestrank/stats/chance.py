"""What chance alone gives: the best of many ranks, and the power of a small study."""

import math

import numpy as np
lazy from scipy.stats import beta, binom

from bestrank.errors import InputError


def expected_min_rank(vocab_size: int, n: int) -> float:
    """The expected minimum of `n` independent uniform ranks: `Σ_{j=1..V} (j/V)^n`, about `V/(n+1) + 1/2`.

    Real cells are strongly dependent, so this is intuition, and nothing to test against.
    """
    if vocab_size < 1 or n < 1:
        raise InputError(
            f"The vocabulary size and the number of ranks must be at least 1, not {vocab_size} and {n}."
        )
    return float(np.sum((np.arange(1, vocab_size + 1) / vocab_size) ** n))


def fewest_units(alpha: float) -> int:
    """With fewer, the two-sided sign test cannot reach `alpha` even if all agree: its p is then 2 / 2**n."""
    return math.ceil(math.log2(2 / alpha))


def detectable_win_rate(n_units: int, alpha: float = 0.05, power: float = 0.8) -> float | None:
    """The lowest true win rate that the two-sided sign test detects with this power. None if none can be."""
    wins = np.arange(n_units + 1)
    enough = wins[2 * binom.sf(wins - 1, n_units, 0.5) <= alpha]
    # P(at least k wins of n), as a function of the win rate, is the Beta(k, n - k + 1) distribution function.
    return float(beta.ppf(power, enough[0], n_units - enough[0] + 1)) if len(enough) else None
