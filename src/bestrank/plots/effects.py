"""Figures of paired effects and of the controls that they are judged against."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from bestrank.plots.ranks import primary_rows, subject
from bestrank.plots.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    NAME,
    READOUT,
    RED,
    canvas,
    log_ticks,
    rank_axis,
    ratio_axis,
    styled,
    text,
    whole_ticks,
)
from bestrank.stats.paired import spelt, standing
from bestrank.study.design.frozen import Design

MAX_LEXICONS = 24  # rows of the forest plot; the table has the rest
RATIO = "control rank ÷ pressure rank"


@styled
def estimation_plot(
    scores: pd.DataFrame, contrasts: pd.DataFrame, design: Design, contrast: str | None = None
) -> Figure:
    """Every pair as a line on a log-rank axis, with the effect and its interval beside them."""
    pairs, effect = primary_rows(scores, design, contrast), primary_rows(contrasts, design, contrast).iloc[0]
    pressure, control = (text(arm, 18) for arm in design.contrast(contrast).arms)
    title = f"{subject(design, contrast)} under the {NAME[design.lenses[0]]}"
    figure, (left, right) = canvas(title, 3.9, 1, 2, width_ratios=[3, 2])
    figure.set_figwidth(5.6)

    width, alpha = (
        np.interp(len(pairs), [6, 30, 300], values) for values in ([1.4, 1, 0.5], [0.95, 0.7, 0.3])
    )
    kinds = (
        ("better", pairs.d > 0, RED, "-"),
        ("worse", pairs.d < 0, BLUE, "--"),
        ("tied", pairs.d == 0, GREY, ":"),
    )
    for word, members, colour, dashes in kinds:
        ranks = np.exp2(pairs.loc[members, ["control", "pressure"]].to_numpy())
        ends = np.broadcast_to([0, 1], ranks.shape)
        lines = list(np.stack([ends, ranks], axis=2))
        left.add_collection(LineCollection(lines, color=colour, lw=width, alpha=alpha, ls=dashes))
        left.scatter(ends, ranks, 9 * width**2, [colour], alpha=alpha, lw=0)
        left.plot([], [], dashes, color=colour, label=f"{members.sum()} {word}")
    left.set_xticks([0, 1], [control, pressure])
    left.set_xlim(-0.2, 1.2)
    score = "geometric mean" if design.params.analysis.lexicon_score == "mean_log" else "minimum"
    rank_axis(left, f"best-rank, {score} over words (1 is best)")
    left.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        columnspacing=1,
        handlelength=1.6,
        handletextpad=0.4,
    )

    units = pairs.groupby("unit").d.median()
    colours = [RED if d > 0 else BLUE if d < 0 else GREY for d in units]
    spread = np.random.default_rng(0).uniform(-0.22, 0.22, len(units))
    right.scatter(spread, np.exp2(units), 16 * width, colours, alpha=alpha, lw=0)
    right.scatter([0.8], [effect.ratio], 36, [INK], zorder=3)
    ratio_axis(right, "y", f"{control} rank ÷ {pressure} rank")
    _interval(right, "y", 0.8, effect, INK)
    right.annotate(
        f"{spelt(effect.ratio)}×",
        (0.8, effect.ratio),
        (7, 0),
        textcoords="offset points",
        va="center",
        weight="bold",
    )
    interval = "" if design.descriptive else f",\n{100 * (1 - design.params.analysis.alpha):.12g}% interval"
    right.set_xticks(
        [0, 0.8],
        ["each pair" if design.params.analysis.unit == "pair" else "each group", f"median{interval}"],
    )
    right.set_xlim(-0.45, 1.5)
    return figure


def _interval(axes: Axes, along: str, at: float, effect: Any, colour: Any) -> None:
    """An unbounded interval runs to the edge, dotted."""
    limits = getattr(axes, f"get_{along}lim")()
    ends = np.clip([effect.ci_low, effect.ci_high], *limits)
    line = ([at, at], ends) if along == "y" else (ends, [at, at])
    axes.plot(
        *line, ":" if np.isinf(effect.ci_high) else "-", color=colour, lw=1.8, scalex=False, scaley=False
    )


@styled
def forest_plot(contrasts: pd.DataFrame, design: Design) -> Figure:
    """Every lexicon under every readout."""
    groups = list(contrasts.groupby(["contrast", "lexicon"], sort=False))
    some = f" (first {MAX_LEXICONS} of {len(groups)})" * (len(groups) > MAX_LEXICONS)
    groups = groups[:MAX_LEXICONS]
    interval = (
        "" if design.descriptive else f", with {100 * (1 - design.params.analysis.alpha):.12g}% intervals"
    )
    figure, (axes,) = canvas(f"Median paired effects{interval}{some}", 1.4 + 0.5 * len(groups))
    shifts = dict(zip(design.readouts, np.linspace(-0.24, 0.24, len(design.readouts)), strict=True))
    placed = [
        (y + shifts[row.readout], row) for y, (_, rows) in enumerate(groups) for row in rows.itertuples()
    ]
    for readout, marker in zip(design.readouts[::-1], "^so", strict=False):
        own = [(row.ratio, y) for y, row in placed if row.readout == readout]
        label = NAME[readout] + " (a reference, not tested)" * (readout == "output")
        axes.plot(*np.transpose(own), marker, color=READOUT[readout], ms=5, label=label, zorder=3)
    ends = [end for _, row in placed for end in (row.ci_low, row.ci_high) if 0 < end < np.inf]
    axes.plot(ends, np.zeros(len(ends)), ls="")  # makes room for the intervals
    ratio_axis(axes, "x", f"{RATIO} (above 1×: better under pressure)")
    for y, row in placed:
        _interval(axes, "x", y, row, READOUT[row.readout])
    several = len(design.contrasts) > 1
    axes.set_yticks(
        range(len(groups)), [f"{text(c)}\n" * several + text(lexicon) for (c, lexicon), _ in groups]
    )
    axes.set_ylim(len(groups) - 0.5, -0.5)
    figure.legend(loc="outside lower center", ncols=3, reverse=True)
    return figure


@styled
def among_controls(
    contrasts: pd.DataFrame,
    draws: pd.DataFrame,
    decoys: pd.DataFrame,
    design: Design,
    contrast: str | None = None,
) -> Figure | None:
    """The primary effect among the draws' effects and the decoys'."""
    controls = {"random-J draws": draws, "decoy lexicons": decoys}
    ratios = {
        name: primary_rows(table, design, contrast).ratio for name, table in controls.items() if len(table)
    }
    if not ratios:
        return None
    ratio = primary_rows(contrasts, design, contrast).ratio.iloc[0]
    figure, panels = canvas(
        f"The effect of {subject(design, contrast)} among its controls", 2.8, 1, len(ratios), sharey=True
    )
    reach = 1.12 * max(np.abs(np.log2([ratio, *np.concatenate(list(ratios.values()))])).max(), 0.1)
    for axes, (name, values) in zip(panels, ratios.items(), strict=True):
        axes.hist(values, np.exp2(np.linspace(-reach, reach, 42)).tolist(), color=GREY)
        axes.axvline(ratio, color=GREEN, lw=2, label=f"observed, {spelt(ratio)}×")
        axes.axvline(1 / ratio, color=GREEN, lw=1, ls=":", label="the same size, reversed")
        ratio_axis(axes, "x", f"median of {RATIO}")
        place = standing(ratio, values, design.params.analysis.alpha)
        axes.set_title(f"{place.as_large} of {place.of} {name} are at least as large")
        whole_ticks(axes.yaxis)
    panels[0].set_ylabel("controls")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


@styled
def draw_ranks(
    best: pd.DataFrame, random: pd.DataFrame, design: Design, contrast: str | None = None
) -> Figure | None:
    """How well the primary lexicon ranks under the fitted lens, and under lenses that mean nothing."""
    if random.empty:
        return None
    figure, (axes,) = canvas(
        f"Best-ranks of {subject(design, contrast)} under the fitted lens and under each draw", 2.8
    )
    shares = np.linspace(0, 1, 41)
    curves = [
        rows.quantile(shares) for _, rows in primary_rows(random, design, contrast).groupby("draw").best_rank
    ]
    axes.add_collection(
        LineCollection([np.c_[shares, curve] for curve in curves[:200]], color=GREY, lw=0.5, alpha=0.5)
    )
    axes.plot([], [], color=GREY, label="one random-J draw")
    axes.plot(
        shares,
        primary_rows(best, design, contrast).best_rank.quantile(shares),
        color=GREEN,
        lw=2,
        label="the fitted lens",
    )
    axes.set(xlabel="share of words × prompts, both arms, that rank at least this well", xlim=(0, 1))
    rank_axis(axes, "best-rank (1 is best)")
    axes.legend(loc="upper right")
    return figure


@styled
def decoy_match(decoys: pd.DataFrame, design: Design, contrast: str | None = None) -> Figure | None:
    """Each probe's baseline against those of the words that stand in for it."""
    if decoys.empty:
        return None
    rows = decoys[decoys.contrast == design.contrast(contrast).name].drop_duplicates(
        ["lexicon", "probe", "word"]
    )
    figure, (axes,) = canvas("How closely the decoys match their probes on neutral prompts", 3)
    for primary, colour, marker in ((False, GREY, "s"), (True, GREEN, "o")):
        if len(own := rows[(rows.lexicon == design.primary) == primary]):
            label = f"decoys for ‘{text(design.primary)}’" if primary else "decoys for the other lexicons"
            axes.scatter(
                np.exp2(own.probe_baseline),
                np.exp2(own.baseline),
                9,
                [colour],
                marker=marker,
                alpha=0.5,
                lw=0,
                label=label,
            )
    ends = np.exp2([rows.probe_baseline.min() - 0.3, rows.probe_baseline.max() + 0.3])
    axes.plot(ends, ends, color=INK, lw=0.7, label="a perfect match", zorder=0)
    axes.set(xscale="log", xlabel="the probe's median best-rank")
    axes.invert_xaxis()
    log_ticks(axes.xaxis)
    rank_axis(axes, "the decoy's median best-rank")
    axes.legend(loc="upper left")
    return figure
