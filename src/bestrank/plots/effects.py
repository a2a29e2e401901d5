"""Figures of paired effects and of the controls that they are judged against."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from bestrank.options import ROLES
from bestrank.plots.rows import first, subject
from bestrank.plots.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    RED,
    canvas,
    log_ticks,
    rank_axis,
    ratio_axis,
    readout_colours,
    styled,
    text,
    whole_ticks,
)
from bestrank.stats.controls import place_among
from bestrank.stats.frames import present, require_columns
from bestrank.stats.words import DECOYS, DRAWS, OUTPUT, format_level, format_ratio, lens_name

MAX_LEXICONS = 24  # rows of the forest plot; the table has the rest
RATIO = "control rank ÷ pressure rank"


@styled
def estimation(
    pairs: pd.DataFrame,
    effects: pd.DataFrame,
    *,
    arms: Sequence[str] = ROLES,
    alpha: float = 0.05,
    score: str = "mean_log",
) -> Figure:
    """Every pair as a line on a log-rank axis, beside the first of `effects` and its interval.

    `arms`, `alpha` and `score` are for the labels: give those that the frames were made with.
    """
    require_columns(pairs, "readout lexicon pair unit pressure control d", "pair_scores")
    require_columns(effects, "readout lexicon ratio ci_low ci_high", "effects")
    effect = first(effects, "").iloc[0]
    pairs = beside(effect, pairs)
    pressure, control = (text(arm, 18) for arm in (arms[0], arms[-1]))
    title = f"{subject(pairs)} under the {lens_name(effect.readout)}"
    figure, (left, right) = canvas(title, 3.9, 1, 2, width_ratios=[3, 2])
    figure.set_figwidth(5.6)

    width, opacity = (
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
        left.add_collection(LineCollection(lines, color=colour, lw=width, alpha=opacity, ls=dashes))
        left.scatter(ends, ranks, 9 * width**2, [colour], alpha=opacity, lw=0)
        left.plot([], [], dashes, color=colour, label=f"{members.sum()} {word}")
    left.set_xticks([0, 1], [control, pressure])
    left.set_xlim(-0.2, 1.2)
    combined = "geometric mean" if score == "mean_log" else "minimum"
    rank_axis(left, f"best-rank, {combined} over words (1 is best)")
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
    right.scatter(spread, np.exp2(units), 16 * width, colours, alpha=opacity, lw=0)
    right.scatter([0.8], [effect.ratio], 36, [INK], zorder=3)
    ratio_axis(right, "y", f"{control} rank ÷ {pressure} rank")
    interval(right, "y", 0.8, effect, INK)
    right.annotate(
        f"{format_ratio(effect.ratio)}×",
        (0.8, effect.ratio),
        (7, 0),
        textcoords="offset points",
        va="center",
        weight="bold",
    )
    median = "median" if np.isnan(effect.ci_low) else f"median,\n{format_level(alpha)} interval"
    right.set_xticks([0, 0.8], ["each pair" if len(units) == len(pairs) else "each group", median])
    right.set_xlim(-0.45, 1.5)
    return figure


def beside(row: pd.Series, table: pd.DataFrame, keys: str = "contrast readout lexicon") -> pd.DataFrame:
    """The rows of `table` that have `row`'s keys."""
    for key in present(table, keys):
        table = table[table[key] == row[key]] if key in row else table
    return first(table, "")


def interval(axes: Axes, along: str, at: float, effect: Any, colour: Any) -> None:
    """An unbounded interval runs to the edge, dotted."""
    limits = getattr(axes, f"get_{along}lim")()
    ends = np.clip([effect.ci_low, effect.ci_high], *limits)
    line = ([at, at], ends) if along == "y" else (ends, [at, at])
    axes.plot(
        *line, ":" if np.isinf(effect.ci_high) else "-", color=colour, lw=1.8, scalex=False, scaley=False
    )


@styled
def forest(effects: pd.DataFrame, *, alpha: float = 0.05) -> Figure | None:
    """Every lexicon under every readout. `alpha` is for the title. None if there are no effects."""
    require_columns(effects, "contrast readout lexicon ratio ci_low ci_high", "effects")
    if effects.empty:
        return None
    groups = list(effects.groupby(["contrast", "lexicon"], sort=False))
    title = "Median paired effects"
    if effects.ci_low.notna().any():
        title += f", with {format_level(alpha)} intervals"
    if len(groups) > MAX_LEXICONS:
        title += f" (first {MAX_LEXICONS} of {len(groups)})"
    groups, colours = groups[:MAX_LEXICONS], readout_colours(effects.readout)
    figure, (axes,) = canvas(title, 1.4 + 0.5 * len(groups))
    shifts = dict(zip(colours, np.linspace(-0.24, 0.24, len(colours)), strict=True))
    placed = [
        (y + shifts[row.readout], row) for y, (_, rows) in enumerate(groups) for row in rows.itertuples()
    ]
    for readout, marker in zip(reversed(colours), cycle("^soDvP"), strict=False):
        own = [(row.ratio, y) for y, row in placed if row.readout == readout]
        label = "output (a reference, not tested)" if readout == OUTPUT else text(lens_name(readout))
        axes.plot(*np.transpose(own), marker, color=colours[readout], ms=5, label=label, zorder=3)
    ends = [end for _, row in placed for end in (row.ci_low, row.ci_high) if 0 < end < np.inf]
    axes.plot(ends, np.zeros(len(ends)), ls="")  # makes room for the intervals
    ratio_axis(axes, "x", f"{RATIO} (above 1×: better under pressure)")
    for y, row in placed:
        interval(axes, "x", y, row, colours[row.readout])
    several = effects.contrast.nunique() > 1
    names = [f"{text(c)}\n{text(lexicon)}" if several else text(lexicon) for (c, lexicon), _ in groups]
    axes.set_yticks(range(len(groups)), names)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    figure.legend(loc="outside lower center", ncols=3, reverse=True)
    return figure


@styled
def among_controls(
    effects: pd.DataFrame, draws: pd.DataFrame | None = None, decoys: pd.DataFrame | None = None
) -> Figure | None:
    """The first of `effects` among the draws' effects and the decoys'. None if there is neither."""
    require_columns(effects, "lexicon ratio", "effects")
    if effects.empty:
        return None
    effect, controls = effects.iloc[0], {DRAWS: draws, DECOYS: decoys}
    ratios = {
        name: beside(effect, table, "contrast lexicon").ratio
        for name, table in controls.items()
        if table is not None and len(table)
    }
    if not ratios:
        return None
    ratio, title = effect.ratio, f"The effect of {subject(effects)} among its controls"
    figure, panels = canvas(title, 2.8, 1, len(ratios), sharey=True)
    reach = 1.12 * max(np.abs(np.log2([ratio, *np.concatenate(list(ratios.values()))])).max(), 0.1)
    for axes, (name, values) in zip(panels, ratios.items(), strict=True):
        axes.hist(values, np.exp2(np.linspace(-reach, reach, 42)).tolist(), color=GREY)
        axes.axvline(ratio, color=GREEN, lw=2, label=f"observed, {format_ratio(ratio)}×")
        axes.axvline(1 / ratio, color=GREEN, lw=1, ls=":", label="the same size, reversed")
        ratio_axis(axes, "x", f"median of {RATIO}")
        place = place_among(ratio, values)
        axes.set_title(f"{place.as_large} of {place.of} {name} are at least as large")
        whole_ticks(axes.yaxis)
    panels[0].set_ylabel("controls")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


@styled
def draw_ranks(best: pd.DataFrame, random: pd.DataFrame) -> Figure | None:
    """How well the first lexicon ranks under the first readout, and under each draw. None without draws."""
    require_columns(best, "lexicon best_rank", "best_ranks")
    require_columns(random, "draw lexicon best_rank", "best_ranks, for draws,")
    if random.empty:
        return None
    best = first(best, "contrast readout lexicon")
    figure, (axes,) = canvas(f"Best-ranks of {subject(best)} under the real lens and under each draw", 2.8)
    shares, random = np.linspace(0, 1, 41), beside(best.iloc[0], random, "contrast lexicon")
    curves = [rows.quantile(shares) for _, rows in random.groupby("draw").best_rank]
    axes.add_collection(
        LineCollection([np.c_[shares, curve] for curve in curves[:200]], color=GREY, lw=0.5, alpha=0.5)
    )
    axes.plot([], [], color=GREY, label="one random lens")
    axes.plot(
        shares,
        best.best_rank.quantile(shares),
        color=GREEN,
        lw=2,
        label="the real lens",
    )
    axes.set(xlabel="share of words × prompts, all arms, that rank at least this well", xlim=(0, 1))
    rank_axis(axes, "best-rank (1 is best)")
    axes.legend(loc="upper right")
    return figure


@styled
def decoy_match(words: pd.DataFrame) -> Figure | None:
    """Each probe's baseline against its decoys', with the first lexicon set apart. None without decoys."""
    require_columns(words, "lexicon probe word baseline probe_baseline", "choose_decoys")
    if words.empty:
        return None
    rows = first(words, "contrast").drop_duplicates(["lexicon", "probe", "word"])
    lexicon = rows.lexicon.iloc[0]
    figure, (axes,) = canvas("How closely the decoys match their probes on neutral prompts", 3)
    for primary, colour, marker in ((False, GREY, "s"), (True, GREEN, "o")):
        if len(own := rows[(rows.lexicon == lexicon) == primary]):
            label = f"decoys for ‘{text(lexicon)}’" if primary else "decoys for the other lexicons"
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
