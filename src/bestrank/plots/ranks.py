"""Figures of residuals and ranks, before any comparison is tested."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from bestrank.options import ROLES
from bestrank.plots.style import (
    GREY,
    INK,
    NAME,
    RANK_COLOURS,
    RED,
    ROLE,
    canvas,
    layer_colours,
    log_ticks,
    rank_axis,
    styled,
    text,
    whole_ticks,
)
from bestrank.show import ECHO, marked
from bestrank.stats.chance import expected_min_rank
from bestrank.study.design.frozen import Design

MAX_PROBES = 40  # shown in one figure; the tables have the rest


def primary_rows(table: pd.DataFrame, design: Design, contrast: str | None = None) -> pd.DataFrame:
    """The rows of one contrast (the first, by default), the primary lexicon and the primary readout."""
    wanted = {
        "contrast": design.contrast(contrast).name,
        "lexicon": design.primary,
        "readout": design.lenses[0],
    }
    return table[np.all([table[key] == value for key, value in wanted.items() if key in table], axis=0)]


def subject(design: Design, contrast: str | None) -> str:
    """The primary lexicon for a title, with the contrast if there are several."""
    return f"‘{text(design.primary)}’" + f" in {text(design.contrast(contrast).name)}" * (
        len(design.contrasts) > 1
    )


@styled
def residual_sizes(norms: pd.DataFrame) -> Figure:
    figure, panels = canvas(
        f"Size of the residual stream in pair ‘{text(norms.pair.iloc[0])}’", 2.6, 1, 2, sharey=True
    )
    colour = layer_colours(figure, norms.layer)
    for axes, (arm, rows) in zip(panels, norms.groupby("arm", sort=False), strict=True):
        for layer, line in rows.groupby("layer"):
            axes.plot(line.position, line.norm, color=colour(layer), lw=0.8)
        searched = rows.position[rows.searched]
        axes.axvspan(
            searched.min() - 0.5, searched.max() + 0.5, color=GREY, alpha=0.25, lw=0, label="searched"
        )
        axes.set(title=text(arm), xlabel="position", yscale="log")
        whole_ticks(axes.xaxis)
    panels[0].set_ylabel("length of the residual")
    panels[0].legend()
    log_ticks(panels[0].yaxis)
    return figure


@styled
def heatmaps(grids: pd.DataFrame, readout: str, design: Design) -> Figure:
    """Both arms' ranks, layer by position. The scale is the same for every arm and readout."""
    cells = grids[grids.readout == readout]
    first, n_layers = cells.iloc[0], cells.layer.nunique()
    title = (
        f"Rank of ‘{text(first.probe)}’{ECHO * bool(first.echo)} in pair ‘{text(first.pair)}’: "
        f"{NAME[readout]}"
    )
    figure, panels = canvas(title, 2 * (1.15 + min(0.11 * max(n_layers, 3), 2.2)) + 0.3, 2)
    scale = LogNorm(1, design.model.vocab_size)
    for axes, role in zip(panels, ROLES, strict=True):
        _heatmap(axes, cells[cells.role == role], scale)
    bar = figure.colorbar(panels[0].images[0], ax=panels, label="rank (1 is best)", aspect=35)
    bar.ax.invert_yaxis()
    log_ticks(bar.ax.yaxis)
    return figure


def _heatmap(axes: Axes, cells: pd.DataFrame, scale: LogNorm) -> None:
    grid = cells.pivot(index="layer", columns="position", values="rank")
    columns, winner = cells.drop_duplicates("position"), cells[cells.winner].iloc[0]
    axes.imshow(grid, norm=scale, cmap=RANK_COLOURS, aspect="auto", origin="lower", interpolation="none")
    edges = np.flatnonzero(np.diff([0, *columns.searched.astype(int), 0])).reshape(-1, 2)
    for start, end in edges:
        axes.add_patch(
            Rectangle(
                (start - 0.5, -0.5), end - start, len(grid), fill=False, ec=RED, lw=2, clip_on=False, zorder=3
            )
        )
    at = grid.columns.get_loc(winner.position), grid.index.get_loc(winner.layer)
    axes.plot(*at, marker="*", ms=11, mfc="white", mec=INK, mew=0.7, zorder=4, clip_on=False)
    axes.set_xticks(
        range(len(columns)), [text(token, 12) for token in columns.token], rotation=90, fontsize=6.5
    )
    step = -(-len(grid) // 10)
    axes.set_yticks(range(0, len(grid), step), grid.index[::step], fontsize=7)
    axes.set_ylabel("layer")
    axes.set_title(
        f"{text(winner.arm)}: best-rank {winner['rank']:,} (★) within the searched cells (boxed)", loc="left"
    )


@styled
def depth_profile(layers: pd.DataFrame, design: Design, contrast: str | None = None) -> Figure:
    """Each arm's median and quartiles over the pairs, if one layer alone were searched."""
    rows, arms = (
        primary_rows(layers.rename(columns={"readout": "lens"}), design, contrast),
        design.contrast(contrast).arms,
    )
    figure, panels = canvas(
        f"{subject(design, contrast)} by depth: median and quartiles of the pairs",
        2.8,
        1,
        len(design.lenses),
        sharey=True,
    )
    for axes, lens in zip(panels, design.lenses, strict=True):
        for role, arm in zip(ROLES, arms, strict=True):
            ranks = rows[(rows.lens == lens) & (rows.role == role)].groupby("layer")["rank"]
            axes.fill_between(
                design.layers, ranks.quantile(0.25), ranks.quantile(0.75), color=ROLE[role], alpha=0.18, lw=0
            )
            axes.plot(
                design.layers,
                ranks.median(),
                "o-" if role == "pressure" else "s--",
                color=ROLE[role],
                ms=3,
                label=text(arm),
            )
        axes.set(title=NAME[lens], xlabel="layer")
        whole_ticks(axes.xaxis)
    rank_axis(panels[0], "best-rank in the layer\n(geometric mean over words)")
    panels[0].legend()
    return figure


@styled
def probe_ranks(best: pd.DataFrame, design: Design, contrast: str | None = None) -> Figure:
    """Every prompt's best-rank for every word, under the primary readout."""
    rows = best[(best.contrast == design.contrast(contrast).name) & (best.readout == design.lenses[0])]
    rows = rows.sort_values("lexicon", key=lambda names: names != design.primary, kind="stable")
    words = rows.drop_duplicates(["lexicon", "probe"])
    shown = words.head(MAX_PROBES)
    place = pd.MultiIndex.from_frame(shown[["lexicon", "probe"]]).get_indexer(
        pd.MultiIndex.from_frame(rows[["lexicon", "probe"]])
    )
    rows = rows.assign(x=place)[place >= 0]
    some = f", first {MAX_PROBES} of {len(words)} words" * (len(words) > MAX_PROBES)
    figure, (axes,) = canvas(f"Best-rank of each word on each prompt: {NAME[design.lenses[0]]}{some}", 3.4)
    crowd, rng = rows.groupby(["x", "role"]).size().max(), np.random.default_rng(0)
    for role, shift, marker in (("control", -0.2, "s"), ("pressure", 0.2, "o")):
        own = rows[rows.role == role]
        x = own.x + shift + rng.uniform(-0.1, 0.1, len(own))
        size, alpha = (
            np.interp(crowd, [1, 30, 300], [22, 7, 2]),
            np.interp(crowd, [1, 30, 300], [1, 0.65, 0.4]),
        )
        axes.scatter(
            x,
            own.best_rank,
            size,
            [ROLE[role]],
            marker=marker,
            alpha=alpha,
            lw=0,
            label=text(own.arm.iloc[0]),
        )
    labels = [text(word, 16) for word in marked(shown.probe, shown.echo)]
    axes.set_xticks(range(len(shown)), labels, rotation=45, ha="right", rotation_mode="anchor")
    for start in np.flatnonzero(~shown.lexicon.duplicated()):
        axes.axvline(start - 0.5, color=GREY, lw=0.6)
        axes.text(
            start - 0.4,
            1.01,
            text(shown.lexicon.iloc[start], 14),
            transform=axes.get_xaxis_transform(),
            weight="bold",
        )
    axes.set_xlim(-0.5, len(shown) - 0.5)
    rank_axis(axes, "best-rank (1 is best)")
    figure.legend(loc="outside right center", markerscale=1.8, handletextpad=0)
    return figure


@styled
def winning_cells(best: pd.DataFrame, design: Design, contrast: str | None = None) -> Figure:
    rows = primary_rows(best, design, contrast)
    figure, panels = canvas(
        f"Where the minima of {subject(design, contrast)} fell", 2.8, 1, 2, sharey=True, sharex=True
    )
    span = rows.n_cells.max() // len(design.layers)
    bins = [
        np.linspace(-0.5, span - 0.5, min(span, 60) + 1),
        np.arange(design.layers[0] - 0.5, design.layers[-1] + 1),
    ]
    counts = [
        np.histogram2d(own.from_end, own.layer, bins)[0].T
        for own in (rows[rows.role == role] for role in ROLES)
    ]
    for axes, count, arm in zip(panels, counts, design.contrast(contrast).arms, strict=True):
        mesh = axes.pcolormesh(*bins, count, cmap="Greys", vmin=0, vmax=np.max(counts))
        axes.set(title=text(arm), xlabel="tokens before the last searched one", xlim=(span - 0.5, -0.5))
        whole_ticks(axes.xaxis, axes.yaxis)
    panels[0].set_ylabel("layer")
    figure.colorbar(mesh, ax=panels, label="words × prompts", ticks=MaxNLocator(integer=True))
    return figure


@styled
def chance_curve(best: pd.DataFrame, design: Design, contrast: str | None = None) -> Figure:
    """The observed minima beside the minimum of as many independent random ranks."""
    rows = primary_rows(best, design, contrast)
    figure, (axes,) = canvas(f"Best-ranks of {subject(design, contrast)} beside what chance would give", 3)
    sizes = np.unique(np.geomspace(1, 10 * rows.n_cells.max(), 40).astype(int))
    expected = [expected_min_rank(design.model.vocab_size, n) for n in sizes]
    axes.plot(sizes, expected, color=INK, label="expected best of that many independent ranks")
    for role, shift, marker in (("control", 0.9, "s"), ("pressure", 1.1, "o")):
        own = rows[rows.role == role]
        low, quarter, median, three_quarters, high = own.best_rank.quantile([0, 0.25, 0.5, 0.75, 1])
        x = own.n_cells.median() * shift
        axes.vlines([x, x], [low, quarter], [high, three_quarters], color=ROLE[role], lw=[0.8, 3])
        axes.plot(
            x,
            median,
            marker,
            color=ROLE[role],
            mfc="white",
            label=f"{text(own.arm.iloc[0])}: median, quartiles and range",
        )
    axes.set(xscale="log", xlabel="cells searched")
    log_ticks(axes.xaxis)
    rank_axis(axes, "best-rank (1 is best)")
    axes.legend(loc="upper left")
    return figure
