"""The figure of a trend over ordered arms."""

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from bestrank.options import LexiconScore
from bestrank.plots.effects import beside, interval
from bestrank.plots.rows import first, subject
from bestrank.plots.style import BLUE, GREY, INK, RED, canvas, rank_axis, ratio_axis, styled, text
from bestrank.stats.contrasts import combiner
from bestrank.stats.frames import require_columns
from bestrank.stats.roles import Arms, roles_in, with_roles
from bestrank.stats.words import format_level, format_ratio, lens_name


@styled
def dose(
    best: pd.DataFrame,
    effects: pd.DataFrame,
    steps: pd.DataFrame | None = None,
    *,
    arms: Arms = None,
    alpha: float = 0.05,
    score: LexiconScore = "mean_log",
) -> Figure:
    """Every pair's score at each dose, beside the first of `effects` and its `dose_steps`.

    `arms`, `alpha` and `score` are those that the frames were made with.
    """
    require_columns(best, "readout pair arm lexicon best_rank", "best_ranks")
    require_columns(effects, "readout lexicon ratio ci_low ci_high", "effects")
    effect = first(effects, "").iloc[0]
    rows = beside(effect, with_roles(best, arms))
    roles, names = roles_in(rows)[::-1], rows.drop_duplicates("role").set_index("role").arm
    logs = np.log2(rows.best_rank).groupby([rows.pair, rows.role]).agg(combiner(score)).unstack()[roles]
    figure, (left, right) = canvas(f"{subject(rows)} under the {lens_name(effect.readout)}", 3.9, 1, 2)
    figure.set_figwidth(5.8)

    x, opacity = np.arange(len(roles)), np.interp(len(logs), [6, 30, 300], [0.8, 0.5, 0.15])
    left.add_collection(
        LineCollection(
            [np.c_[x, line] for line in np.exp2(logs.to_numpy())], color=GREY, lw=0.7, alpha=opacity
        )
    )
    left.plot([], [], color=GREY, lw=0.7, label="one pair")
    left.plot(x, np.exp2(logs.median()), "o-", color=INK, lw=2, label="median")
    left.set_xticks(x, [text(arm, 12) for arm in names[roles]], rotation=0 if len(x) < 5 else 90)
    left.set_xlim(-0.2, x[-1] + 0.2)
    rank_axis(
        left, f"best-rank, {'geometric mean' if score == 'mean_log' else 'minimum'} over words (1 is best)"
    )
    left.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    own = [] if steps is None or steps.empty else list(beside(effect, steps).itertuples())[::-1]
    shown = [*((f"{text(s.against, 12)} →\n{text(s.arm, 12)}", s) for s in own), ("whole\ntrend", effect)]
    colours = [*(RED if step.ratio > 1 else BLUE for step in own), INK]
    right.scatter(range(len(shown)), [row.ratio for _, row in shown], 30, colours, zorder=3)
    ends = [end for _, row in shown for end in (row.ci_low, row.ci_high) if 0 < end < np.inf]
    right.plot(np.zeros(len(ends)), ends, ls="")  # makes room for the intervals
    with_intervals = "" if np.isnan(effect.ci_low) else f", {format_level(alpha)} interval"
    ratio_axis(right, "y", f"lower dose's rank ÷ higher's{with_intervals}")
    for at, ((_, row), colour) in enumerate(zip(shown, colours, strict=True)):
        interval(right, "y", at, row, colour)
    label = f"{format_ratio(effect.ratio)}×"
    right.annotate(
        label, (len(own), effect.ratio), (6, 0), textcoords="offset points", va="center", weight="bold"
    )
    right.set_xticks(range(len(shown)), [name for name, _ in shown], rotation=0 if len(shown) < 4 else 90)
    right.set_xlim(-0.5, len(own) + 0.5 + 0.15 * len(shown))
    return figure
