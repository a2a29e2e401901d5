"""Figures of a lens's fit, from the frames of `fit_record`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bestrank.plots.style import (
    GREEN,
    canvas,
    layer_colours,
    log_ticks,
    rank_axis,
    readout_colours,
    styled,
    whole_ticks,
)
from bestrank.stats.frames import require_columns
from bestrank.stats.words import lens_name


@styled
def convergence(changes: pd.DataFrame) -> Figure | None:
    """How far each new passage moved each layer's mean. None for a fit of one passage."""
    require_columns(changes, "passages layer change", "fit_record")
    if changes.empty:
        return None
    figure, (axes,) = canvas("How far each new passage moved the mean", 3)
    colour = layer_colours(figure, changes.layer)
    for layer, rows in changes.groupby("layer"):
        axes.plot(rows.passages, np.maximum(rows.change, 1e-9), ".-", color=colour(layer), lw=0.8, ms=3)
    axes.set(xlabel="passages", ylabel="change, relative to the matrix's norm", yscale="log")
    whole_ticks(axes.xaxis)
    log_ticks(axes.yaxis)
    return figure


@styled
def halves(cosines: pd.DataFrame) -> Figure | None:
    """The agreement of two halves of the corpus, by layer. None for a fit of one passage."""
    require_columns(cosines, "layer cosine", "fit_record")
    if cosines.empty:
        return None
    figure, (axes,) = canvas("Agreement between the fits on the odd and on the even passages", 2.6)
    axes.plot(cosines.layer, cosines.cosine, "o-", color=GREEN, ms=4, clip_on=False)
    axes.set(xlabel="layer", ylabel="cosine", ylim=(min(0.9, cosines.cosine.min() - 0.02), 1))
    whole_ticks(axes.xaxis)
    return figure


@styled
def held_out(agreement: pd.DataFrame) -> Figure:
    """How each lens ranks the model's own top token, by layer."""
    require_columns(agreement, "readout layer median_rank top_1 passages", "fit_record")
    title = f"Agreement with the model's top token on {agreement.passages.iloc[0]} held-out passages"
    figure, (left, right) = canvas(title, 2.8, 1, 2)
    colours = readout_colours(agreement.readout)
    for (readout, rows), line in zip(agreement.groupby("readout"), ("o-", "s--"), strict=True):
        for axes, column in ((left, "median_rank"), (right, "top_1")):
            axes.plot(rows.layer, rows[column], line, color=colours[readout], ms=4, label=lens_name(readout))
            axes.set_xlabel("layer")
            whole_ticks(axes.xaxis)
    rank_axis(left, "its median rank under the lens")
    right.set(ylabel="positions where it ranks first", ylim=(0, 1.1 * right.get_ylim()[1]))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    right.legend()
    return figure
