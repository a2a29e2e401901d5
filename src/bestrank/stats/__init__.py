"""From best-ranks to effects, tests and a verdict: pure functions on arrays and frames."""

from bestrank.stats.averages import without_minimum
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
from bestrank.stats.doses import dose_steps
from bestrank.stats.paired import sign_test, zero_ties
from bestrank.stats.passing import beside_controls, layer_pass_at_k, pass_at_k
from bestrank.stats.scanned import held_out_movers, movers, standing
from bestrank.stats.single_verdict import pass_verdict
from bestrank.stats.verdicts import verdict
from bestrank.stats.whereabouts import carriers, position_effects

__all__ = [
    "beside_controls",
    "carriers",
    "contrast_table",
    "decoy_ranks",
    "dose_steps",
    "effects",
    "held_out_movers",
    "layer_pass_at_k",
    "layer_scores",
    "leave_one_out",
    "lens_differences",
    "locate",
    "match_quality",
    "movers",
    "pair_scores",
    "pass_at_k",
    "pass_verdict",
    "position_effects",
    "require_same_reduction",
    "sensitivity",
    "side_by_side",
    "sign_test",
    "standing",
    "verdict",
    "without_minimum",
    "zero_ties",
]
