"""Sensitivity checks with no minimum over cells in them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bestrank.options import TOP_K, TopK, checked
from bestrank.stats.contrasts import Unit, effects, side_by_side
from bestrank.stats.frames import KEYS, Cells, as_plain, parts_of, prompt_keys
from bestrank.stats.paired import Test, zero_ties
from bestrank.stats.roles import Arms, with_roles

MEAN = "mean log rank"


def without_minimum(
    cells: Cells,
    test: Test | None = None,
    k: Sequence[int] = TOP_K,
    *,
    unit: Unit = "pair",
    arms: Arms = None,
) -> pd.DataFrame:
    """The mean log rank, and the share of positions within each top `k`, both over all layers and words.

    `pressure` and `control` are each arm's mean: for log ranks, as a rank. A win is a better rank or a larger
    share under pressure. Shares are compared by their difference, so they have no ratio.
    """
    k, means = checked(TopK, k, "k"), []
    for part in parts_of(cells):
        keys, ranks = prompt_keys(part, unit), part["rank"]
        values = pd.DataFrame({MEAN: np.log2(ranks)} | {f"share in top {n:,}": ranks <= n for n in k})
        groups = values.groupby([part[key] for key in keys])
        sizes = (groups.size() // part.groupby(keys).probe.nunique()).rename("n_cells")
        means.append(as_plain(groups.mean().join(sizes).reset_index()))
    long = pd.concat(means).melt([*keys, "n_cells"], var_name="statistic", value_name="log_rank")
    keys = [*KEYS, "statistic"]
    pairs = side_by_side(with_roles(long, arms), keys, unit=unit)
    gain = (pairs.control - pairs.pressure).where(pairs.statistic == MEAN, pairs.pressure - pairs.control)
    table = pairs.groupby(keys, sort=False)[["pressure", "control"]].mean().reset_index()
    table = table.merge(effects(pairs.assign(d=zero_ties(gain)), test), on=keys)
    table.loc[table.statistic == MEAN, ["pressure", "control"]] = np.exp2(table[["pressure", "control"]])
    table.loc[table.statistic != MEAN, ["ratio", "ci_low", "ci_high"]] = np.nan
    return table
