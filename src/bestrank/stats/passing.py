"""pass@k: the share of a prompt's words with a best-rank of k or better, averaged over the prompts.

Its interval is Clopper and Pearson's, with the units' shares summed for the successes. That is exact if each
unit has one word, and cautious otherwise, since a share varies no more than a coin with the same mean.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import beta

from bestrank.options import TOP_K, Alpha, TopK, checked
from bestrank.stats.contrasts import Unit, units_of
from bestrank.stats.frames import Cells, as_plain, parts_of, present, prompt_keys, require_columns
from bestrank.stats.paired import ROUNDING

KEYS = "contrast readout lexicon arm draw decoy"


def pass_at_k(
    best: pd.DataFrame,
    k: Sequence[int] = TOP_K,
    by: Sequence[str] | None = None,
    *,
    unit: Unit = "pair",
    alpha: float = 0.05,
) -> pd.DataFrame:
    """The `share` for each `k`, with its interval: by default for each readout, lexicon and arm."""
    require_columns(best, "pair best_rank", "best_ranks")
    by = present(best, KEYS) if by is None else list(by)
    require_columns(best, " ".join(by), "best_ranks")
    return _over_units(prompt_shares(best, k, by, unit), by, alpha)


def layer_pass_at_k(
    cells: Cells, k: Sequence[int] = TOP_K, *, unit: Unit = "pair", alpha: float = 0.05
) -> pd.DataFrame:
    """The same if one layer alone were searched. `cells` may come in parts."""
    shares = []
    for part in parts_of(cells):
        minima = part.groupby([*prompt_keys(part, unit), "layer", "probe"], sort=False)["rank"].min()
        by = [*present(part, KEYS), "layer"]
        shares.append(prompt_shares(minima.rename("best_rank").reset_index(), k, by, unit))
    return _over_units(pd.concat(shares), by, alpha)


def prompt_shares(best: pd.DataFrame, k: Sequence[int], by: list[str], unit: Unit) -> pd.DataFrame:
    """Indexed by `by` and the prompt's `unit`, with a column for each k."""
    passed = pd.DataFrame({n: best.best_rank <= n for n in sorted(set(checked(TopK, k, "k")))})
    keys = dict.fromkeys([*by, *present(best, "contrast pair arm")])
    shares = as_plain(
        passed.groupby([best[key] for key in keys], sort=False, dropna=False).mean().reset_index()
    )
    return shares.assign(unit=units_of(shares.pair, best, unit)).set_index([*by, "unit"])[passed.columns]


def _over_units(shares: pd.DataFrame, by: list[str], alpha: float) -> pd.DataFrame:
    """A group of paraphrases gives its mean."""
    tail = checked(Alpha, alpha, "alpha") / 2
    units = shares.groupby([*by, "unit"], sort=False, dropna=False).mean().rename_axis(columns="k").stack()
    table = units.groupby([*by, "k"], sort=False, dropna=False).agg(n_units="size", share="mean")
    passed, failed = table.n_units * table.share, table.n_units * (1 - table.share)
    return table.assign(
        ci_low=np.nan_to_num(beta.ppf(tail, passed, failed + 1), nan=0),
        ci_high=np.nan_to_num(beta.isf(tail, passed + 1, failed), nan=1),
    ).reset_index()


def beside_controls(
    passes: pd.DataFrame, draws: pd.DataFrame, decoys: pd.DataFrame, *, readout: str
) -> pd.DataFrame:
    """`pass_at_k`, with that of the draws and of the decoys in the rows of the `readout` that they control.

    For each kind: their number, their mean share and their highest, and how many are as high as the real one.
    """
    require_columns(passes, "readout lexicon k share", "pass_at_k")
    keys, table = present(passes, "contrast lexicon arm k"), passes.reset_index(drop=True)
    own = table.loc[table.readout == readout, [*keys, "share"]].reset_index()
    for name, controls in (("draws", draws), ("decoys", decoys)):
        both = own.merge(controls[[*keys, "share"]].rename(columns={"share": "theirs"}), on=keys)
        rows = both.assign(as_high=both.theirs >= both.share - ROUNDING).groupby("index")
        table[name] = rows.size().astype("Int64")
        table[f"{name}_mean"], table[f"{name}_max"] = rows.theirs.mean(), rows.theirs.max()
        table[f"{name}_as_high"] = rows.as_high.sum().astype("Int64")
    return table


def primary_k(k: Sequence[int]) -> int:
    """The one that a headline and a figure take: the middle one, or the lower of two."""
    distinct = sorted(set(k))
    return distinct[(len(distinct) - 1) // 2]
