"""What is read off a table of cells, besides the minimum itself."""

import numpy as np
import pandas as pd

from bestrank.errors import InputError
from bestrank.stats.frames import as_plain, present, require_columns


def locate(best: pd.Series, cells: pd.DataFrame) -> pd.DataFrame:
    """Each of `best`, a reduction of `cells`, as `best_rank` with the cell that gave it and with `n_cells`.

    That is the cell whose rank is nearest. Of equal ones the first wins: the lowest layer, then the
    earliest position.
    """
    require_columns(cells, "rank", "cell_ranks")
    if not (isinstance(best, pd.Series) and set(best.index.names) <= set(cells)):
        raise InputError(
            'best: expected one value for each group, as cells.groupby([...])["rank"].min() gives.'
        )
    keys, cells = list(best.index.names), cells.reset_index(drop=True)
    group = cells.groupby(keys, sort=False).ngroup()
    values = best.reindex(cells[~group.duplicated()].set_index(keys).index).to_numpy()
    gaps = (cells["rank"] - values[group]).abs().dropna()
    winners = gaps.groupby(group).idxmin()
    table = cells.loc[winners].rename(columns={"rank": "best_rank"}).reset_index(drop=True)
    table = table.assign(best_rank=values[winners.index], n_cells=np.bincount(group)[winners.index])
    if not (table.best_rank >= 1).all():
        raise InputError("best: ranks start at 1, and some of these lie below it. Reduce them to a rank.")
    last = present(table, "readout best_rank layer position from_end at_token token_id token n_cells echo")
    return as_plain(table[[*table.columns.drop(last), *last]])


def layer_scores(cells: pd.DataFrame) -> pd.DataFrame:
    """For each layer alone, a prompt's geometric mean best-rank over each lexicon, as `rank`."""
    require_columns(cells, "probe layer rank", "cell_ranks")
    keys = present(cells, "contrast pair arm role lexicon layer readout")
    minima = cells.groupby([*keys, "probe"], sort=False)["rank"].min()
    return as_plain(np.exp2(np.log2(minima).groupby(keys, sort=False).mean()).reset_index())
