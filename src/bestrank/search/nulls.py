"""The controls: the same minimum on the same cells, under random lenses and for decoy lexicons."""

import numpy as np
import pandas as pd

from bestrank.search.blocks import Block, Query, Search
from bestrank.stats.decoys import choose_decoys


def random_best_ranks(search: Search) -> pd.DataFrame:
    """Best-ranks under each random-J draw. Empty without a fitted lens."""
    nulls = search.design.params.nulls
    queries = [Query("minima", (nulls.construction, nulls.seed, draw)) for draw in range(search.design.draws)]
    answered = search.ask("draws", search.blocks, queries) if queries else []
    ranks = [
        np.stack([answer["best"].numpy()[block.scored] for answer in answers]) for block, answers in answered
    ]
    return _long(search.blocks, "draw", ranks)


def decoy_lexicons(search: Search) -> pd.DataFrame:
    """For each contrast, decoy lexicon and probe, the word that stands in for it, with both baselines.

    A baseline is a word's median log2 best-rank on the neutral prompts, under the primary readout.
    """
    design, nulls = search.design, search.design.params.nulls
    columns = ["contrast", "lexicon", "decoy", "probe", "word", "probe_baseline", "baseline"]
    if not nulls.decoys:
        return pd.DataFrame(columns=columns)
    pool = pd.Series(baselines(search, list(design.pool.values())), index=list(design.pool))
    own = baselines(search, [probe.ids for probe in design.probes])
    parts = []
    for contrast in design.contrasts:
        fit = pool.drop(contrast.unfit_decoys)
        for lexicon in design.params.probes:
            members = [index for index, probe in enumerate(design.probes) if probe.lexicon == lexicon]
            probes = [design.probes[index] for index in members]
            chosen = choose_decoys(
                own[members], fit.to_numpy(), nulls.decoys, nulls.seed, [p.pairs for p in probes]
            )
            decoy, member = np.indices(chosen.shape).reshape(2, -1)
            words, picked = np.array([probe.word for probe in probes]), fit.iloc[chosen.ravel()]
            values = (
                contrast.name,
                lexicon,
                decoy,
                words[member],
                picked.index,
                own[members][member],
                picked.values,
            )
            parts.append(pd.DataFrame(dict(zip(columns, values, strict=True))))
    return pd.concat(parts, ignore_index=True)


def decoy_best_ranks(search: Search, decoys: pd.DataFrame) -> pd.DataFrame:
    """Best-ranks of each decoy lexicon under the primary readout. `probe` is the word it stands in for."""
    design, ranks = search.design, []
    if len(decoys):
        columns = decoys.assign(column=pd.Index(design.pool).get_indexer(decoys.word))
        stand_ins = columns.pivot(index=["contrast", "lexicon", "probe"], columns="decoy", values="column")
        query = Query("minima", design.lenses[0], list(design.pool.values()))
        for block, (answer,) in search.ask("decoy pool", search.blocks, [query]):
            chosen = stand_ins.loc[pd.MultiIndex.from_frame(block.labels[stand_ins.index.names])].to_numpy()
            ranks.append(answer["best"].numpy()[block.scored.nonzero()[0], chosen.T])
    return _long(search.blocks, "decoy", ranks)


def baselines(search: Search, words: list[list[int]]) -> np.ndarray:
    answered = search.ask(
        "baselines", search.neutral_blocks, [Query("minima", search.design.lenses[0], words)]
    )
    return np.median(np.log2(np.concatenate([answer["best"].numpy() for _, (answer,) in answered])), axis=0)


def _long(blocks: list[Block], counter: str, ranks: list[np.ndarray]) -> pd.DataFrame:
    """One row a best-rank, from each block's [controls, labels]. Labels are categories, to keep it small."""
    labels = pd.concat([block.labels for block in blocks], ignore_index=True)
    labels = labels.apply(lambda column: pd.Categorical(column, column.unique()))
    values = np.concatenate(ranks, axis=1) if ranks else np.empty((0, len(labels)), dtype=int)
    control, row = np.indices(values.shape).reshape(2, -1)
    table = labels.iloc[row].reset_index(drop=True).assign(best_rank=values.ravel().astype(int))
    table.insert(0, counter, control)
    return table
