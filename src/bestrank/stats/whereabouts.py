"""Where an effect lives: each position searched alone, and the search without each of its parts.

Both take a table of cells, whole or part by part, and reduce it by the minimum.
"""

import numpy as np
import pandas as pd

from bestrank.options import LexiconScore
from bestrank.stats.contrasts import Unit, combiner, effects, leave_one_out, pair_scores
from bestrank.stats.frames import KEYS, Cells, as_plain, parts_of, present, prompt_keys
from bestrank.stats.paired import Test
from bestrank.stats.roles import Arms, with_roles

MOST = 0.5  # a part carries an effect if more than this share of the effect's logarithm goes with it


def position_effects(
    cells: Cells,
    test: Test | None = None,
    score: LexiconScore = "mean_log",
    *,
    unit: Unit = "pair",
    arms: Arms = None,
) -> pd.DataFrame:
    """The effect if one position alone were searched, at all layers. Positions count `from_end`.

    `at_token` is the input there, if most prompts share it. A pair whose search does not reach back so
    far is left out.
    """
    scores, tokens = [], []
    for part in parts_of(cells):
        scores.append(_by_lexicon(_minima(part, "from_end", unit), score))
        tokens.append(_tokens(part))
    pairs = _compared(pd.concat(scores).sort_index(axis=1), "from_end", unit, arms)
    found = effects(pairs, test)
    found.insert(len(KEYS) + 1, "at_token", _usual(tokens, found.contrast, found.from_end, arms))
    return found


def carriers(
    cells: Cells,
    test: Test | None = None,
    score: LexiconScore = "mean_log",
    *,
    unit: Unit = "pair",
    arms: Arms = None,
) -> pd.DataFrame:
    """The effect `without` each position, layer and word in turn, beside the ratio of the `whole` search.

    `share` is how much of the effect's logarithm goes with that `part`, and it `carries` the effect if that
    is more than half. Shares need not sum to 1: without one position, a minimum falls on another.
    """
    rests: dict[str, list[pd.DataFrame]] = {"from_end": [], "layer": []}
    minima, tokens = [], []
    for part in parts_of(cells):
        for along, scores in rests.items():
            ranks = _minima(part, along, unit)
            scores.append(_by_lexicon(_without_each(ranks), score))
        minima.append(as_plain(ranks.min(axis=1).rename("best_rank").reset_index()))
        tokens.append(_tokens(part))

    best, found = pd.concat(minima, ignore_index=True), {}
    for name, scores in zip(("position", "layer"), rests.values(), strict=True):
        wide = pd.concat(scores)
        whole = wide.pop("whole")  # which is also the score without a position that a prompt lacks
        rest = wide.mask(wide.isna(), whole, axis=0).sort_index(axis=1)
        found[name] = effects(_compared(rest, "without", unit, arms), test)
    found["word"] = effects(leave_one_out(best, score, unit=unit, arms=arms), test).drop(columns="echo")
    positions = found["position"]
    positions["at_token"] = _usual(tokens, positions.contrast, positions.without, arms)

    table = pd.concat(rows.assign(part=name) for name, rows in found.items())
    table = table.astype({"without": "str", "at_token": "str"})
    wholes = effects(pair_scores(best, KEYS, score, unit=unit, arms=arms), test)
    table = table.merge(wholes[KEYS].assign(whole=wholes.ratio), on=KEYS).fillna({"at_token": ""})
    share = 1 - np.log2(table.ratio.astype(float)) / np.log2(table.whole).replace(0, np.nan)
    first = [*KEYS, "part", "without", "at_token"]
    return (
        table[[*first, *table.columns.drop(first)]].assign(share=share, carries=share > MOST).infer_objects()
    )


def _minima(cells: pd.DataFrame, along: str, unit: Unit) -> pd.DataFrame:
    """A row for each prompt and word, and a column for each value of `along`. The index has `n_cells`."""
    keys = [*prompt_keys(cells, unit), "probe", "echo"]
    found = cells.groupby([*keys, along])["rank"].agg(["min", "size"]).unstack(along)
    sizes = found["size"].sum(axis=1).astype(int).rename("n_cells")
    return found["min"].astype(float).set_index(sizes, append=True)


def _without_each(minima: pd.DataFrame) -> pd.DataFrame:
    """Each row's minimum without each column: its second lowest in the place of its lowest, or infinity."""
    values = minima.fillna(np.inf).assign(spare=np.inf).to_numpy()
    lowest, second = np.hsplit(np.partition(values, 1, axis=1)[:, :2], 2)
    rest = np.where(values[:, :-1] == lowest, second, lowest)
    return pd.DataFrame(rest, minima.index, minima.columns).assign(whole=lowest[:, 0])


def _by_lexicon(ranks: pd.DataFrame, score: LexiconScore) -> pd.DataFrame:
    """The words' ranks combined into one, for each prompt."""
    keys = [key for key in ranks.index.names if key not in ("probe", "echo")]
    return np.exp2(np.log2(ranks).groupby(keys).agg(combiner(score)))


def _compared(scores: pd.DataFrame, name: str, unit: Unit, arms: Arms) -> pd.DataFrame:
    """The pairs' differences in each column of `scores`, where both arms have a value."""
    ranks = scores.rename_axis(columns=name).stack().rename("best_rank").reset_index()
    ranks = with_roles(as_plain(ranks), arms)
    keys = [*KEYS, name]
    is_finite = np.isfinite(ranks.best_rank).groupby([ranks[key] for key in (*keys, "pair")]).transform("all")
    return pair_scores(ranks[is_finite], keys, unit=unit)


def _tokens(cells: pd.DataFrame) -> pd.DataFrame:
    return as_plain(cells[present(cells, "contrast pair arm role from_end at_token")].drop_duplicates())


def _usual(tokens: list[pd.DataFrame], contrasts: pd.Series, from_end: pd.Series, arms: Arms) -> list[str]:
    """The token that over half of the prompts have at each of these positions, or else nothing."""
    at = with_roles(pd.concat(tokens).drop_duplicates(), arms).groupby(["contrast", "from_end"]).at_token
    shares = at.value_counts(normalize=True)
    usual = {(contrast, place): token for contrast, place, token in shares.index[shares > 0.5]}
    return [usual.get(key, "") for key in zip(contrasts, from_end, strict=True)]
