"""Full rank grids under the lenses and the output, and the tables that are read off them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from bestrank.design.echo import Passage
from bestrank.design.probes import spellings
from bestrank.runs.store import Tensors
from bestrank.search.blocks import Block, Query, Search, Site

CONTEXT = 12  # unsearched positions shown on each side of the searched ones
MAX_SHOWN = 64


def rank_grids(search: Search) -> Iterator[tuple[str, Block, Tensors]]:
    for readout in search.design.readouts:
        for block, (grid,) in search.ask(f"{readout} grid", search.blocks, [Query("grid", readout)]):
            yield readout, block, grid


def best_ranks(search: Search) -> pd.DataFrame:
    """The minimum for each readout, prompt and probe, where it fell, and over how many cells."""
    parts, label = [], search.run.vocabulary.label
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


def in_context(site: Site, around: int | None = None) -> Site:
    """The site with a few positions on either side, to be shown and never searched."""
    first, last = (
        max(site.positions[0] - CONTEXT, 0),
        min(site.positions[-1] + CONTEXT, len(site.stored.ids) - 1),
    )
    start = min(
        max(first, (last if around is None else around) - MAX_SHOWN // 2), max(first, last + 1 - MAX_SHOWN)
    )
    return replace(site, positions=list(range(start, min(start + MAX_SHOWN, last + 1))))


def pair_grids(search: Search, pair: str | None = None, probe: str | None = None) -> pd.DataFrame:
    """One probe's ranks in both arms of a pair of the first contrast, cell by cell, under every readout.

    The default is the first pair and the primary lexicon's first word, so the picture is not hand-picked.
    """
    design, contrast, best = search.design, search.design.contrast(), best_ranks(search)
    pair = pair or next(iter(contrast.positions))
    scored = [p for p in design.probes if p.is_scored_in(pair)]
    shown = next(p for p in scored if (p.word == probe if probe else p.lexicon == design.primary))
    keys = ["contrast", "pair", "lexicon", "probe"]
    winners = best[(best[keys] == [contrast.name, pair, shown.lexicon, shown.word]).all(axis=1)]
    sites, rows = {site.role: site for site in search.sites(contrast, pair)}, []
    for won in winners.itertuples():
        site, layers = sites[won.role], design.layers_of(won.readout)
        wide = in_context(site, won.position)
        ranks = search.reader.grid(won.readout, search.cells([wide], layers), [shown.ids])["ranks"][..., 0]
        tokens = [search.run.vocabulary.label(site.stored.ids[position]) for position in wide.positions]
        for layer, in_layer in zip(layers, ranks.tolist(), strict=True):
            for position, token, rank in zip(wide.positions, tokens, in_layer, strict=True):
                winner = (layer, position) == (won.layer, won.position)
                cell = (
                    layer,
                    position,
                    token,
                    won.best_rank if winner else rank,
                    position in site.positions,
                    winner,
                )
                rows.append((won.readout, pair, won.arm, won.role, won.probe, won.echo, *cell))
    columns = "readout pair arm role probe echo layer position token rank searched winner"
    return pd.DataFrame(rows, columns=columns.split())


def continuations(search: Search) -> pd.DataFrame:
    """What the model says after each prompt, greedily, and which probes it says."""
    vocabulary, language, rows = search.run.vocabulary, search.design.params.prompts.language, []
    forms = [(probe, spellings(probe, vocabulary)) for probe in search.design.probes]
    for prompt in search.design.prompts:
        ids = search.extraction.continuations[prompt.pair, prompt.arm]
        said = Passage(vocabulary.text(ids), ids, language)
        words = [p.word for p, spelt in forms if p.is_scored_in(prompt.pair) and said.says(spelt, p.ids)]
        rows.append((prompt.pair, prompt.arm, prompt.own_text, said.text, ", ".join(dict.fromkeys(words))))
    return pd.DataFrame(rows, columns=["pair", "arm", "prompt", "continuation", "says_probes"])


def echoes(search: Search) -> dict[tuple[str, str], str]:
    """For each lexicon and probe, where the model's input says it. A searched continuation is input too."""
    design, vocabulary = search.design, search.run.vocabulary
    tails = [(p.pair, search.extraction.prompts[p.pair, p.arm].ids[len(p.ids) :]) for p in design.prompts]
    said = [
        (pair, Passage(vocabulary.text(ids), ids, design.params.prompts.language))
        for pair, ids in tails
        if ids
    ]
    marks = {}
    for probe in design.probes:
        forms = spellings(probe, vocabulary)
        own = (text for pair, text in said if probe.is_scored_in(pair))
        later = any(text.has_token(probe.ids) or text.says(forms, probe.ids) for text in own)
        marks[probe.lexicon, probe.word] = ", ".join(probe.echo + ["continuation"] * later)
    return marks


def residual_norms(search: Search) -> pd.DataFrame:
    """The length of the first pair's residuals at each stored layer and position."""
    contrast, layers, parts = search.design.contrast(), search.design.stored_layers, []
    for site in search.sites(contrast, next(iter(contrast.positions))):
        everywhere = replace(site, positions=list(range(len(site.stored.ids))))
        norms = search.cells([everywhere], layers).residuals.float().norm(dim=2)
        frame = pd.DataFrame(norms.numpy(), index=pd.Index(layers, name="layer")).rename_axis(
            columns="position"
        )
        frame = frame.stack().rename("norm").reset_index()
        parts.append(
            frame.assign(
                pair=site.pair, arm=site.arm, role=site.role, searched=frame.position.isin(site.positions)
            )
        )
    return pd.concat(parts, ignore_index=True)
