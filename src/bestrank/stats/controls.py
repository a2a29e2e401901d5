"""The controls: holding them to the real search, and placing an effect among them."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bestrank.errors import InputError
from bestrank.stats.frames import present, require_columns
from bestrank.stats.paired import ROUNDING


def decoy_ranks(words: pd.DataFrame, pool: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    """For each decoy lexicon, the rows of `like` with the best-rank of the word that stands in for the probe.

    `words` says which that is, and `pool` holds the best-ranks of all such words.
    """
    require_columns(words, "decoy lexicon probe word", "choose_decoys")
    labels = like[present(like, "contrast pair arm role lexicon probe n_cells")].reset_index(drop=True)
    names = labels.columns.drop("n_cells", errors="ignore")
    labels = labels.assign(**{name: pd.Categorical(labels[name], labels[name].unique()) for name in names})
    ranks = np.empty((0, len(labels)), dtype=int)
    if len(words) and len(like):
        prompt, probe = present(labels, "contrast pair arm"), present(words, "contrast lexicon probe")
        row, prompts = pd.MultiIndex.from_frame(pool[prompt]).factorize()
        column, searched = pd.factorize(pool.probe.astype("str"))
        stand_ins = words.assign(column=searched.get_indexer(words.word))
        columns = stand_ins.pivot(index=probe, columns="decoy", values="column")
        chosen = columns.loc[pd.MultiIndex.from_frame(labels[probe])].to_numpy().T
        wanted = prompts.get_indexer(pd.MultiIndex.from_frame(labels[prompt])) * len(searched) + chosen
        places = pd.Index(row * len(searched) + column).get_indexer(wanted.ravel())
        if (chosen < 0).any() or (places < 0).any():
            raise InputError("pool: it lacks the ranks of some decoy words. Search them all.")
        ranks = pool.best_rank.to_numpy()[places].reshape(chosen.shape)
    decoy, row = np.indices(ranks.shape).reshape(2, -1)
    table = labels.iloc[row].reset_index(drop=True).assign(best_rank=ranks.ravel())
    table.insert(0, "decoy", decoy)
    return table


def match_quality(words: pd.DataFrame, best: pd.DataFrame) -> pd.DataFrame:
    """Each probe's baseline, its decoys', and the typical factor between them; and the lexicons' likeness.

    `best` gives the echoes.
    """
    logs = words.assign(gap=(words.baseline - words.probe_baseline).abs())
    grouped = logs.groupby(present(words, "contrast lexicon probe"), sort=False)
    medians = np.exp2(grouped[["probe_baseline", "baseline", "gap"]].median().astype(float))
    medians = medians.rename(columns={"baseline": "decoy_baseline", "gap": "typical_factor"})
    alike = grouped[["probe_likeness", "likeness"]].median().rename(columns={"likeness": "decoy_likeness"})
    examples = grouped.word.agg(lambda chosen: ", ".join(chosen.unique()[:5]))
    echoes = best[["lexicon", "probe", "echo"]].drop_duplicates()
    return medians.join(alike).assign(examples=examples).reset_index().merge(echoes)


def require_same_reduction(best: pd.DataFrame, searched: pd.DataFrame) -> None:
    """Stop unless the controls' search, under the real lens (`searched`), gives the best-ranks `best`."""
    keys = present(searched, "contrast readout pair arm lexicon probe")
    ours = best[best.readout.isin(searched.readout.unique())]
    ours, theirs = (table[keys].astype(str).assign(rank=table.best_rank) for table in (ours, searched))
    both = ours.merge(theirs, "outer", on=keys, suffixes=("", "_controls"), sort=False)
    gaps = (both["rank"] - both.rank_controls).abs().fillna(np.inf)
    # Another shape of batch may round a few ranks differently, and large ones by more than small ones.
    if (gaps > 1 + both["rank"].fillna(0) / 1000).any() or (gaps > 0).mean() > 0.5:
        worst = both.loc[gaps.idxmax()]
        found, expected = (
            "nothing" if pd.isna(r) else f"{r:,g}" for r in (worst["rank"], worst.rank_controls)
        )
        raise InputError(
            f"Notebook 3's reduction no longer matches the nulls': they differ in {(gaps > 0).sum():,} of "
            f"{len(both):,} best-ranks. For '{worst.probe}' in pair '{worst.pair}', arm '{worst.arm}', "
            f"notebook 3 has {found} and the controls' search {expected}.",
            "Every draw and decoy must take the identical reduction. Undo the change in notebook 2 or 3, "
            "or make it in notebook 4's `search` too, or set nulls.draws and nulls.decoys to 0.",
        )


@dataclass(frozen=True)
class Place:
    """An effect's place among those of K controls. It is a rule fixed beforehand, not a p-value."""

    as_large: int
    of: int

    @property
    def level(self) -> float:
        """The lowest alpha at which it stands out."""
        return (self.as_large + 1) / (self.of + 1)

    def exceeds(self, alpha: float) -> bool:
        return self.level <= alpha


def fewest_controls(alpha: float) -> int:
    return math.ceil(1 / alpha - 1)


def place_among(ratio: float, control_ratios: ArrayLike) -> Place:
    sizes = np.abs(np.log2(np.asarray(control_ratios, dtype=float)))
    return Place(int(np.sum(sizes >= abs(np.log2(ratio)) - ROUNDING)), len(sizes))
