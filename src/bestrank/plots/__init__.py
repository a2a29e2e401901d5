"""Figures: a frame in, a figure out. Each shows itself in a notebook, and has matplotlib's `savefig`."""

from bestrank.plots.cells import heatmaps, residual_sizes
from bestrank.plots.comparison import runs
from bestrank.plots.doses import dose
from bestrank.plots.effects import among_controls, decoy_match, draw_ranks, estimation, forest
from bestrank.plots.fit import convergence, halves, held_out
from bestrank.plots.passing import pass_at_k, pass_by_layer
from bestrank.plots.ranks import chance_curve, depth_profile, probe_ranks, winning_cells
from bestrank.plots.whereabouts import movers, position_profile

__all__ = [
    "among_controls",
    "chance_curve",
    "convergence",
    "decoy_match",
    "depth_profile",
    "dose",
    "draw_ranks",
    "estimation",
    "forest",
    "halves",
    "heatmaps",
    "held_out",
    "movers",
    "pass_at_k",
    "pass_by_layer",
    "position_profile",
    "probe_ranks",
    "residual_sizes",
    "runs",
    "winning_cells",
]
