"""Full rank grids under the lenses and the output, and the tables that are read off them."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from bestrank.search.blocks import Block, Query, Search
from bestrank.search.replies import echoes
from bestrank.study.store import Tensors


def rank_grids(search: Search) -> Iterator[tuple[str, Block, Tensors]]:
    for readout in search.design.readouts:
        for block, (grid,) in search.ask(f"{readout} grid", search.blocks, [Query("grid", readout)]):
            yield readout, block, grid


def best_ranks(search: Search) -> pd.DataFrame:
    """The minimum for each readout, prompt and probe, where it fell, and over how many cells."""
    parts, label = [], cache(search.run.vocabulary.label)
    for readout, block, grid in rank_grids(search):
        layers = np.array(search.design.layers_of(readout))
        site, word = block.scored.nonzero()
        row, column, token = (grid[name].numpy()[site, word] for name in ("layers", "positions", "tokens"))
        sizes = np.array([len(s.positions) for s in block.sites])
        position = np.concatenate([s.positions for s in block.sites])[column]
        found = {
            "readout": readout,
            "best_rank": grid["ranks"].numpy()[row, column, word].astype(int),
            "layer": layers[row],
            "position": position,
            "from_end": sizes.cumsum()[site] - 1 - column,
            "at_token": [label(block.sites[s].stored.ids[p]) for s, p in zip(site, position, strict=True)],
            "token_id": token.astype(int),
            "token": [label(int(t)) for t in token],
            "n_cells": len(layers) * sizes[site],
        }
        parts.append(block.labels.assign(**found))
    best, marks = pd.concat(parts, ignore_index=True), echoes(search)
    return best.assign(echo=[marks[key] for key in zip(best.lexicon, best.probe, strict=True)])


def layer_scores(search: Search) -> pd.DataFrame:
    """For each layer alone, a prompt's geometric mean best-rank over each lexicon."""
    parts = []
    for readout, block, grid in rank_grids(search):
        by_prompt = grid["ranks"].split([len(site.positions) for site in block.sites], dim=1)
        minima = np.stack([ranks.amin(1).T.numpy() for ranks in by_prompt])[block.scored]
        logs = pd.DataFrame(np.log2(minima), columns=pd.Index(search.design.layers_of(readout), name="layer"))
        means = logs.groupby(
            [block.labels[key] for key in ("contrast", "pair", "role", "lexicon")], sort=False
        ).mean()
        parts.append(np.exp2(means.stack()).rename("rank").reset_index().assign(readout=readout))
    return pd.concat(parts, ignore_index=True)
