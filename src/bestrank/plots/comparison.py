"""The forest plot of several runs."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bestrank.plots.effects import RATIO, interval
from bestrank.plots.style import INK, canvas, ratio_axis, styled, text
from bestrank.stats.frames import present, require_columns
from bestrank.stats.words import format_level, lens_name

MAX_ROWS = 60


@styled
def runs(table: pd.DataFrame) -> Figure:
    """A row for each run and contrast of `compare`'s table. Ratios and pass@k each have a panel."""
    require_columns(table, "run contrast lexicon readout ci_low ci_high shown alpha", "compare")
    levels = " or ".join(map(format_level, table.alpha.unique()))
    title = f"Each run's primary lexicon, with {levels} intervals"
    title += f" (first {MAX_ROWS} of {len(table)})" if len(table) > MAX_ROWS else ""
    table = table.head(MAX_ROWS)
    parts = {
        name: table[table[name].notna()]
        for name in present(table, "ratio share")
        if table[name].notna().any()
    }
    sizes = [len(rows) + 1 for rows in parts.values()]
    figure, panels = canvas(title, 0.7 + 0.5 * len(parts) + 0.3 * sum(sizes), len(parts), height_ratios=sizes)
    for axes, (measure, rows) in zip(panels, parts.items(), strict=True):
        y, is_yes = np.arange(len(rows)), rows.shown.fillna(False).to_numpy(dtype=bool)
        for own, face, label in (
            (is_yes, INK, "the verdict is yes"),
            (~is_yes, "white", "it is not, or there is none"),
        ):
            axes.plot(rows[measure][own], y[own], "o", color=INK, mfc=face, ms=6, label=label, zorder=3)
        ends = [end for end in (*rows.ci_low, *rows.ci_high) if 0 < end < np.inf]
        axes.plot(ends, np.zeros(len(ends)), ls="")  # makes room for the intervals
        names = {
            "contrast": rows.contrast.map(text),
            "lexicon": rows.lexicon.map(lambda name: f"‘{text(name)}’"),
            "readout": rows.readout.map(lambda name: text(lens_name(name))),
        }
        if measure == "ratio":
            ratio_axis(axes, "x", RATIO)
        else:
            names["k"] = rows.k.map("pass@{:.0f}".format)
            axes.set(xlabel="share of a prompt's words in the top k", xlim=(-0.01, axes.get_xlim()[1]))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        for at, row in enumerate(rows.itertuples()):
            interval(axes, "x", at, row, INK)
        varied = [values for values in names.values() if values.nunique() > 1]
        axes.set_yticks(y, [", ".join(words) for words in zip(rows.run.map(text), *varied, strict=True)])
        shared = [
            values.iloc[0] for key, values in names.items() if values.nunique() == 1 and key != "contrast"
        ]
        axes.set(title=", ".join(shared), ylim=(len(rows) - 0.5, -0.5))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
