"""Figures of one pair, cell by cell."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bestrank.plots.rows import arms_of, first
from bestrank.plots.style import (
    GREY,
    INK,
    RANK_COLOURS,
    RED,
    canvas,
    layer_colours,
    log_ticks,
    styled,
    text,
    whole_ticks,
)
from bestrank.show import dagger
from bestrank.stats.frames import present, require_columns
from bestrank.stats.words import lens_name

MAX_POSITIONS = 64  # more are illegible in print


def _in_context(searched: pd.DataFrame, around: pd.DataFrame | None, keys: str) -> pd.DataFrame:
    """The first pair's cells, with those of `around` that belong with them, marked as `searched` or not."""
    cells = first(searched, keys).assign(searched=True)
    if around is not None:
        same = present(cells, keys)
        others = around[(around[same].astype(str) == cells[same].astype(str).iloc[0]).all(axis=1)]
        cells = pd.concat([cells, others.assign(searched=False)], ignore_index=True)
    return cells.drop_duplicates(["arm", "layer", "position"])


@styled
def residual_sizes(norms: pd.DataFrame, around: pd.DataFrame | None = None) -> Figure:
    """The length of the first pair's residuals. `around` has the same for positions that are not searched."""
    require_columns(norms, "pair arm layer position norm", "Residuals.norms")
    norms = _in_context(norms, around, "contrast pair")
    arms, title = arms_of(norms), f"Size of the residual stream in pair ‘{text(norms.pair.iloc[0])}’"
    figure, panels = canvas(title, 2.6, 1, len(arms), sharey=True)
    colour = layer_colours(figure, norms.layer)
    for axes, arm in zip(panels, arms, strict=True):
        for layer, line in arm.rows.sort_values("position").groupby("layer"):
            axes.plot(line.position, line.norm, color=colour(layer), lw=0.8)
        searched = arm.rows.position[arm.rows.searched]
        axes.axvspan(
            searched.min() - 0.5, searched.max() + 0.5, color=GREY, alpha=0.25, lw=0, label="searched"
        )
        axes.set(title=arm.name, xlabel="position", yscale="log")
        whole_ticks(axes.xaxis)
    panels[0].set_ylabel("length of the residual")
    panels[0].legend()
    log_ticks(panels[0].yaxis)
    return figure


@styled
def heatmaps(cells: pd.DataFrame, around: pd.DataFrame | None = None, *, worst: int | None = None) -> Figure:
    """Each arm's ranks, layer by position, for the first readout, pair and probe in `cells`.

    `around` has cells that were not searched, to show beside them. `worst` is the end of the colour scale.
    """
    require_columns(cells, "readout pair arm probe layer position rank at_token", "cell_ranks")
    cells = _in_context(cells, around, "readout contrast pair lexicon probe")
    row, arms, n_layers = cells.iloc[0], arms_of(cells), cells.layer.nunique()
    word = f"‘{text(row.probe)}’{dagger(row.get('echo'))}"
    title = f"Rank of {word} in pair ‘{text(row.pair)}’: {lens_name(row.readout)}"
    figure, panels = canvas(title, len(arms) * (1.15 + min(0.11 * max(n_layers, 3), 2.2)) + 0.3, len(arms))
    scale = LogNorm(1, worst or max(cells["rank"].max(), 2))
    for axes, arm in zip(panels, arms, strict=True):
        _heatmap(axes, arm.rows, scale)
    bar = figure.colorbar(panels[0].images[0], ax=panels, label="rank (1 is best)", aspect=35)
    bar.ax.invert_yaxis()
    log_ticks(bar.ax.yaxis)
    return figure


def _heatmap(axes: Axes, cells: pd.DataFrame, scale: LogNorm) -> None:
    winner = cells[cells.searched].sort_values(["rank", "layer", "position"]).iloc[0]
    columns = cells.drop_duplicates("position").sort_values("position")
    nearest = (columns.position - winner.position).abs().to_numpy().argsort(kind="stable")[:MAX_POSITIONS]
    columns = columns.iloc[np.sort(nearest)]
    grid = cells.pivot(index="layer", columns="position", values="rank")[columns.position]
    axes.imshow(grid, norm=scale, cmap=RANK_COLOURS, aspect="auto", origin="lower", interpolation="none")
    edges = np.flatnonzero(np.diff([0, *columns.searched.astype(int), 0])).reshape(-1, 2)
    for start, end in edges.tolist():
        axes.add_patch(
            Rectangle(
                (start - 0.5, -0.5), end - start, len(grid), fill=False, ec=RED, lw=2, clip_on=False, zorder=3
            )
        )
    at = grid.columns.get_loc(winner.position), grid.index.get_loc(winner.layer)
    axes.plot(*at, marker="*", ms=11, mfc="white", mec=INK, mew=0.7, zorder=4, clip_on=False)
    axes.set_xticks(
        range(len(columns)), [text(token, 12) for token in columns.at_token], rotation=90, fontsize=6.5
    )
    step = -(-len(grid) // 10)
    axes.set_yticks(range(0, len(grid), step), grid.index[::step], fontsize=7)
    axes.set_ylabel("layer")
    axes.set_title(
        f"{text(winner.arm)}: best-rank {winner['rank']:,} (★) within the searched cells (boxed)", loc="left"
    )
