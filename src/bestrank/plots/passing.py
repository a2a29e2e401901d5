"""Figures of pass@k, beside what the controls reach."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bestrank.plots.rows import arms_of, first, subject
from bestrank.plots.style import BLUE, ORANGE, canvas, readout_colours, styled, text, whole_ticks
from bestrank.stats.frames import require_columns
from bestrank.stats.passing import primary_k
from bestrank.stats.words import DECOYS, DRAWS, OUTPUT, format_level, lens_name

CONTROLS = {"draws": (DRAWS, BLUE, "--"), "decoys": (DECOYS, ORANGE, ":")}
MARKERS = "os^DvP"


@styled
def pass_at_k(passes: pd.DataFrame, *, alpha: float = 0.05) -> Figure:
    """The first lexicon's pass@k under each readout, with any controls'. `alpha` is for the title."""
    require_columns(passes, "readout lexicon arm k share ci_low ci_high", "pass_at_k")
    rows = first(passes, "contrast lexicon")
    colours, ks = readout_colours(rows.readout), sorted(rows.k.unique())
    controls = [name for name in CONTROLS if f"{name}_max" in rows and rows[name].notna().any()]
    shifts = np.linspace(-0.3, 0.3, len(colours) + len(controls) + 2)[1:-1] * 1.4
    figure, panels = _panels(rows, f"pass@k of {subject(rows)}, with {format_level(alpha)} intervals", 3.9)
    for axes, own in panels:
        own = own.assign(x=np.searchsorted(ks, own.k))
        for (readout, colour), marker, shift in zip(colours.items(), cycle(MARKERS), shifts, strict=False):
            one = own[own.readout == readout]
            axes.vlines(one.x + shift, one.ci_low, one.ci_high, color=colour, lw=1.5)
            axes.plot(
                one.x + shift, one.share, marker, color=colour, ms=5, label=_label(readout), clip_on=False
            )
        for name, shift in zip(controls, shifts[len(colours) :], strict=True):
            one, (label, colour, _) = own[own[name].notna()], CONTROLS[name]
            axes.vlines(one.x + shift, 0, one[f"{name}_max"], color=colour, lw=5, alpha=0.35)
            label = f"{label}: mean, and up to the highest"
            axes.plot(
                one.x + shift, one[f"{name}_mean"], "_", color=colour, ms=7, mew=2, label=label, clip_on=False
            )
        axes.set_xticks(
            range(len(ks)), [f"top {k:,}" for k in ks], rotation=0 if len(ks) * len(panels) < 10 else 90
        )
        axes.set_xlim(-0.5, len(ks) - 0.5)
    if len(panels) == 1:
        figure.set_figwidth(5.6)
    return _finished(figure, "share of a prompt's words that get there")


@styled
def pass_by_layer(
    layers: pd.DataFrame, passes: pd.DataFrame | None = None, *, k: int | None = None
) -> Figure:
    """The first lexicon's pass@k at each layer alone, with its interval: by default for the middle `k`.

    From `passes` comes the highest that any control reached over all the layers. In one it can reach no more.
    """
    require_columns(layers, "readout lexicon arm layer k share ci_low ci_high", "layer_pass_at_k")
    k = k or primary_k(layers.k.tolist())
    rows = first(layers[layers.k == k], "contrast lexicon").sort_values("layer", kind="stable")
    colours = readout_colours(layers.readout)
    figure, panels = _panels(rows, f"pass@{k} of {subject(rows)} if one layer alone were searched", 3.4)
    for axes, own in panels:
        for (readout, colour), marker in zip(colours.items(), cycle(MARKERS), strict=False):
            one = own[own.readout == readout]
            axes.fill_between(
                one.layer, one.ci_low, one.ci_high, color=colour, alpha=0.15 if len(one) > 1 else 1
            )
            axes.plot(one.layer, one.share, f"{marker}-", color=colour, ms=3, label=_label(readout))
        if passes is not None:
            keys = [key for key in ("contrast", "lexicon", "arm", "k") if key in passes]
            same = passes.merge(own[keys].head(1))
            for name, (label, colour, dashes) in CONTROLS.items():
                if f"{name}_max" in same and pd.notna(highest := same[f"{name}_max"].max()):
                    axes.axhline(
                        highest, color=colour, ls=dashes, lw=1, label=f"highest of the {label}, in all layers"
                    )
        axes.set_xlabel("layer")
        whole_ticks(axes.xaxis)
    return _finished(figure, f"share of words in the top {k:,}")


def _label(readout: str) -> str:
    return "output (one layer)" if readout == OUTPUT else text(lens_name(readout))


def _panels(rows: pd.DataFrame, title: str, height: float) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    arms = arms_of(rows)
    figure, panels = canvas(title, height, 1, len(arms), sharey=True)
    for axes, arm in zip(panels, arms, strict=True):
        axes.set_title(arm.name if len(arms) > 1 else "")
    return figure, [(axes, arm.rows) for axes, arm in zip(panels, arms, strict=True)]


def _finished(figure: Figure, label: str) -> Figure:
    axes = figure.axes[0]
    top = min(axes.get_ylim()[1], 1.02)
    axes.set(ylabel=label, ylim=(-0.02 * top, top))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
