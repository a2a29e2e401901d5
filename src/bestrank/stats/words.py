"""How a ratio and a readout are written, in a sentence or in a figure."""

import math

OUTPUT = "output"  # the readout that is shown beside the others, and never tested
DRAWS, DECOYS = "random lenses", "decoy lexicons"


def format_ratio(ratio: float) -> str:
    """Two decimals, or as many as a small ratio needs."""
    if math.isinf(ratio):
        return "∞"
    return f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"


def format_rank(rank: float) -> str:
    return f"{rank:,.0f}" if rank >= 10 else f"{rank:.2g}"


def format_share(share: float) -> str:
    """A percentage that is not rounded to none or to all."""
    decimals = next((n for n in range(int(share < 0.1), 6) if 0 < round(100 * share, n) < 100), 0)
    return f"{share:.{decimals}%}"


def format_level(alpha: float) -> str:
    return f"{100 * (1 - alpha):.12g}%"


def lens_name(readout: str) -> str:
    return {"jacobian": "Jacobian lens", OUTPUT: OUTPUT}.get(readout, f"{readout} lens")
