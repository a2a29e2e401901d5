"""One pair, cell by cell and beyond the searched positions. These are for pictures, and enter no test."""

from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from bestrank.errors import InputError, suggest
from bestrank.search.blocks import Search, Site
from bestrank.search.readouts import best_ranks

CONTEXT = 12  # unsearched positions shown on each side of the searched ones
MAX_SHOWN = 64  # positions; more are illegible in a printed figure


def in_context(site: Site, around: int | None = None) -> Site:
    """The site with a few positions on either side. With `around`, at most `MAX_SHOWN` near that one."""
    positions = range(len(site.stored.ids))[
        max(site.positions[0] - CONTEXT, 0) : site.positions[-1] + CONTEXT + 1
    ]
    if around is None:
        return replace(site, positions=list(positions))
    return replace(site, positions=sorted(sorted(positions, key=lambda p: abs(p - around))[:MAX_SHOWN]))


def pair_grids(search: Search, pair: str | None = None, probe: str | None = None) -> pd.DataFrame:
    """One probe's ranks in both arms of a pair of the first contrast, under every readout.

    The default is the first pair and the primary lexicon's first word, so the picture is not hand-picked.
    """
    design, contrast, best = search.design, search.design.contrast(), best_ranks(search)
    pair = pair or next(iter(contrast.positions))
    if pair not in contrast.positions:
        raise InputError(f"The first contrast has no pair '{pair}'. {suggest(pair, contrast.positions)}")
    scored = [p for p in design.probes if p.is_scored_in(pair)]
    if probe and probe not in (words := [p.word for p in scored]):
        raise InputError(f"Pair '{pair}' has no probe '{probe}'. {suggest(probe, words)}")
    shown = next(p for p in scored if (p.word == probe if probe else p.lexicon == design.primary))

    keys = ["contrast", "pair", "lexicon", "probe"]
    winners = best[(best[keys] == [contrast.name, pair, shown.lexicon, shown.word]).all(axis=1)]
    sites, parts = {site.role: site for site in search.sites(contrast, pair)}, []
    for won in winners.itertuples():
        site, layers = sites[won.role], design.layers_of(won.readout)
        wide = in_context(site, won.position)
        ranks = search.reader.grid(won.readout, search.cells([wide], layers), [shown.ids])["ranks"]
        cells = _by_cell(ranks[..., 0], "rank", layers, wide, site)
        cells["token"] = [search.run.vocabulary.label(site.stored.ids[p]) for p in cells.position]
        cells["winner"] = (cells.layer == won.layer) & (cells.position == won.position)
        cells.loc[cells.winner, "rank"] = won.best_rank  # another batch shape may round differently
        parts.append(cells.assign(readout=won.readout, probe=won.probe, echo=won.echo))
    return pd.concat(parts, ignore_index=True)


def residual_norms(search: Search) -> pd.DataFrame:
    """The length of the first pair's residuals at each stored layer and position."""
    contrast, layers, parts = search.design.contrast(), search.design.stored_layers, []
    for site in search.sites(contrast, next(iter(contrast.positions))):
        wide = replace(site, positions=list(range(len(site.stored.ids))))
        norms = search.cells([wide], layers).residuals.float().norm(dim=2)
        parts.append(_by_cell(norms, "norm", layers, wide, site))
    return pd.concat(parts, ignore_index=True)


def _by_cell(values: Tensor, name: str, layers: list[int], shown: Site, site: Site) -> pd.DataFrame:
    layer, position = (axis.ravel() for axis in np.meshgrid(layers, shown.positions, indexing="ij"))
    cells = pd.DataFrame({"layer": layer, "position": position, name: values.flatten().tolist()})
    return cells.assign(
        pair=site.pair, arm=site.arm, role=site.role, searched=np.isin(position, site.positions)
    )
