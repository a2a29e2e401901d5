"""From best-ranks to effects, tests and a verdict: pure functions on arrays and frames."""

from bestrank.stats.cells import layer_scores, locate
from bestrank.stats.contrasts import (
    contrast_table,
    effects,
    leave_one_out,
    lens_differences,
    pair_scores,
    sensitivity,
    side_by_side,
)
from bestrank.stats.controls import decoy_ranks, match_quality, require_same_reduction
from bestrank.stats.paired import sign_test, zero_ties
from bestrank.stats.verdicts import verdict

__all__ = [
    "contrast_table",
    "decoy_ranks",
    "effects",
    "layer_scores",
    "leave_one_out",
    "lens_differences",
    "locate",
    "match_quality",
    "pair_scores",
    "require_same_reduction",
    "sensitivity",
    "side_by_side",
    "sign_test",
    "verdict",
    "zero_ties",
]
