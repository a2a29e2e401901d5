"""Figures of where an effect lives, and of what else moved."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bestrank.plots.cells import MAX_POSITIONS
from bestrank.plots.effects import RATIO
from bestrank.plots.rows import first, in_contrast, subject
from bestrank.plots.style import (
    BLUE,
    GREY,
    RED,
    canvas,
    ratio_axis,
    readout_colours,
    styled,
    text,
    whole_ticks,
)
from bestrank.show import marked
from bestrank.stats.frames import require_columns
from bestrank.stats.words import format_level, lens_name

MAX_MOVERS = 15  # each way


@styled
def position_profile(positions: pd.DataFrame, *, alpha: float = 0.05) -> Figure | None:
    """The first lexicon's effect at each position alone, under each readout. The first has its interval.

    Positions that under half of the units reach are left to the table. `alpha` is for the legend.
    """
    require_columns(
        positions, "readout lexicon from_end at_token n_units ratio ci_low ci_high", "position_effects"
    )
    if positions.empty:
        return None
    rows = first(positions, "contrast lexicon")
    rows = rows[2 * rows.n_units >= rows.n_units.max()].sort_values("from_end", kind="stable")
    figure, (axes,) = canvas(f"The effect of {subject(rows)} if one position alone were searched", 3.3)
    colours, places = readout_colours(positions.readout), rows.drop_duplicates("from_end")
    is_labelled = len(places) <= MAX_POSITIONS
    for (readout, colour), marker in zip(colours.items(), cycle("os^DvP"), strict=False):
        own = rows[rows.readout == readout]
        label = text(lens_name(readout))
        if readout == next(iter(colours)) and len(bounded := own[np.isfinite(own.ci_high)]):
            axes.vlines(bounded.from_end, bounded.ci_low, bounded.ci_high, color=colour, lw=1.2)
            label += f", with {format_level(alpha)} intervals"
        axes.plot(
            own.from_end,
            own.ratio,
            f"{marker}-",
            color=colour,
            lw=0.7,
            ms=4 if is_labelled else 0,
            label=label,
        )
    axes.set_xlim(places.from_end.max() + 0.5, -0.5)
    if is_labelled:
        labels = [f"{text(row.at_token, 12) or '(varies)'}  {row.from_end:>2}" for row in places.itertuples()]
        axes.set_xticks(places.from_end, labels, rotation=90, fontsize=7.5)
    else:
        whole_ticks(axes.xaxis)
    axes.set_xlabel("the input token, and how far it lies before the last searched one")
    ratio_axis(axes, "y", RATIO)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


@styled
def movers(held_out: pd.DataFrame) -> Figure | None:
    """The tokens that moved most on half of the units, and how far they moved on the others."""
    require_columns(held_out, "direction token echo chosen_ratio ratio", "held_out_movers")
    if held_out.empty:
        return None
    rows = first(held_out, "contrast").groupby("direction", sort=False).head(MAX_MOVERS)
    ways = list(rows.groupby("direction", sort=False))
    title = f"Exploratory: the tokens that moved most{in_contrast(rows)}"
    figure, panels = canvas(title, 1.5 + 0.16 * max(len(own) for _, own in ways), 1, len(ways))
    for axes, (direction, own) in zip(panels, ways, strict=True):
        y, colour = np.arange(len(own)), RED if direction == "better" else BLUE
        axes.hlines(y, own.chosen_ratio, own.ratio, color=GREY, lw=0.7)
        axes.plot(
            own.chosen_ratio, y, "o", color=GREY, mfc="white", ms=4, label="on the half that chose them"
        )
        axes.plot(own.ratio, y, "o", color=colour, ms=4, label="on the other half")
        axes.set_yticks(y, [text(token, 18) for token in marked(own.token, own.echo)])
        axes.set(title=f"{direction} under pressure", ylim=(len(own) - 0.5, -0.5))
        ratio_axis(axes, "x", RATIO)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
