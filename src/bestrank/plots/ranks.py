"""Figures of best-ranks, before any comparison is tested."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bestrank.plots.rows import arms_of, first, subject
from bestrank.plots.style import GREY, INK, canvas, log_ticks, rank_axis, styled, text, whole_ticks
from bestrank.show import marked
from bestrank.stats.chance import expected_min_rank
from bestrank.stats.frames import as_plain, require_columns
from bestrank.stats.words import OUTPUT, lens_name

MAX_PROBES = 40  # shown in one figure; the tables have the rest


@styled
def depth_profile(layers: pd.DataFrame) -> Figure:
    """Under each lens, each arm's median and quartiles over the pairs, if one layer alone were searched."""
    require_columns(layers, "readout arm lexicon layer rank", "layer_scores")
    layers = first(layers[layers.readout != OUTPUT], "contrast lexicon")
    lenses = list(layers.groupby("readout", sort=False))
    title = f"{subject(layers)} by depth: median and quartiles of the prompts"
    figure, panels = canvas(title, 2.8, 1, len(lenses), sharey=True)
    for axes, (readout, rows) in zip(panels, lenses, strict=True):
        for arm in arms_of(rows):
            ranks = arm.rows.groupby("layer")["rank"]
            low, median, high = (ranks.quantile(share) for share in (0.25, 0.5, 0.75))
            axes.fill_between(median.index, low, high, color=arm.colour, alpha=0.18, lw=0)
            line = "-" if arm.marker == "o" else "--"
            axes.plot(median.index, median, arm.marker + line, color=arm.colour, ms=3, label=arm.name)
        axes.set(title=text(lens_name(readout)), xlabel="layer")
        whole_ticks(axes.xaxis)
    rank_axis(panels[0], "best-rank in the layer\n(geometric mean over words)")
    panels[0].legend()
    return figure


@styled
def probe_ranks(best: pd.DataFrame) -> Figure:
    """Every prompt's best-rank for every word, under the first readout."""
    require_columns(best, "readout arm lexicon probe best_rank echo", "best_ranks")
    rows = as_plain(first(best, "contrast readout"))
    words = rows.drop_duplicates(["lexicon", "probe"])
    words = words.sort_values("lexicon", key=lambda names: names.factorize()[0], kind="stable")
    shown = words.head(MAX_PROBES)
    place = pd.MultiIndex.from_frame(shown[["lexicon", "probe"]]).get_indexer(
        pd.MultiIndex.from_frame(rows[["lexicon", "probe"]])
    )
    rows = rows.assign(x=place)[place >= 0]
    title = f"Best-rank of each word on each prompt: {lens_name(rows.readout.iloc[0])}"
    if len(words) > MAX_PROBES:
        title += f", first {MAX_PROBES} of {len(words)} words"
    figure, (axes,) = canvas(title, 3.4)
    crowd, rng, arms = rows.groupby(["x", "arm"]).size().max(), np.random.default_rng(0), arms_of(rows)
    size, alpha = (np.interp(crowd, [1, 30, 300], values) for values in ([22, 7, 2], [1, 0.65, 0.4]))
    room = 0.8 / len(arms)
    for number, arm in enumerate(reversed(arms)):
        x = arm.rows.x - 0.4 + room * (number + 0.5) + rng.uniform(-room / 4, room / 4, len(arm.rows))
        axes.scatter(
            x, arm.rows.best_rank, size, [arm.colour], marker=arm.marker, alpha=alpha, lw=0, label=arm.name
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
def winning_cells(best: pd.DataFrame, layers: Sequence[int] = ()) -> Figure:
    """Where the minima fell, for the first readout and lexicon. `layers` also shows those that never won."""
    require_columns(best, "arm lexicon layer from_end n_cells", "locate")
    rows = first(best, "contrast readout lexicon")
    arms = arms_of(rows)
    figure, panels = canvas(
        f"Where the minima of {subject(rows)} fell", 2.8, 1, len(arms), sharey=True, sharex=True
    )
    span = max(rows.from_end.max() + 1, rows.n_cells.max() // len(layers) if len(layers) else 0)
    layers = [*layers, *rows.layer]
    bins = [
        np.linspace(-0.5, span - 0.5, min(span, 60) + 1),
        np.arange(min(layers) - 0.5, max(layers) + 1),
    ]
    counts = [np.histogram2d(arm.rows.from_end, arm.rows.layer, bins)[0].T for arm in arms]
    for axes, count, arm in zip(panels, counts, arms, strict=True):
        mesh = axes.pcolormesh(*bins, count, cmap="Greys", vmin=0, vmax=np.max(counts))
        axes.set(title=arm.name, xlabel="tokens before the last searched one", xlim=(span - 0.5, -0.5))
        whole_ticks(axes.xaxis, axes.yaxis)
    panels[0].set_ylabel("layer")
    figure.colorbar(mesh, ax=panels, label="words × prompts", ticks=MaxNLocator(integer=True))
    return figure


@styled
def chance_curve(best: pd.DataFrame, vocab_size: int) -> Figure:
    """The observed minima beside the minimum of as many independent random ranks."""
    require_columns(best, "arm lexicon best_rank n_cells", "best_ranks")
    rows = first(best, "contrast readout lexicon")
    figure, (axes,) = canvas(f"Best-ranks of {subject(rows)} beside what chance would give", 3)
    sizes = np.unique(np.geomspace(1, 10 * rows.n_cells.max(), 40).astype(int))
    expected = [expected_min_rank(vocab_size, n) for n in sizes]
    axes.plot(sizes, expected, color=INK, label="expected best of that many independent ranks")
    for number, arm in enumerate(reversed(arms_of(rows))):
        low, quarter, median, three_quarters, high = arm.rows.best_rank.quantile([0, 0.25, 0.5, 0.75, 1])
        x = arm.rows.n_cells.median()
        width = 1 / 3**number  # equal searches share a place, one within the other
        spans = [low, quarter], [high, three_quarters]
        axes.vlines([x, x], *spans, color=arm.colour, lw=[3 * width, 14 * width], alpha=0.6)
        label = f"{arm.name}: median, quartiles and range"
        axes.plot(x, median, arm.marker, color=arm.colour, mfc="white", ms=5, label=label)
    axes.set(xscale="log", xlabel="cells searched")
    log_ticks(axes.xaxis)
    rank_axis(axes, "best-rank (1 is best)")
    axes.legend(loc="upper left")
    return figure
