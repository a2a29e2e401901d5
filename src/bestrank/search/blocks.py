"""The searched cells of a run, in blocks of bounded size, and stored searches over them.

A block is the unit of work and of storage. It is made once from the frozen positions, and nothing that
searches it can choose its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pandas as pd
import torch

from bestrank.files import digest
from bestrank.model import loading
from bestrank.options import ROLES
from bestrank.ranks import Probes
from bestrank.search.reader import Cells, Reader, Readout
from bestrank.study.design.frozen import Contrast, Probe
from bestrank.study.extraction import Stored, extract
from bestrank.study.run import Run
from bestrank.study.store import Tensors, product_name
from bestrank.study.workers import open_workers, progress

BLOCK_CELLS = 16_384

Work = tuple[Cells, Probes, torch.Tensor]  # a block's residuals, its probes, and its `scored`


@dataclass
class Site:
    """One prompt, with the positions searched in it."""

    stored: Stored
    positions: list[int]
    contrast: str = ""
    pair: str = ""
    arm: str = ""
    role: str = ""


@dataclass
class Block:
    sites: list[Site]
    probes: list[Probe]  # those that any of its prompts scores

    @cached_property
    def key(self) -> str:
        return digest([(site.stored.product, site.stored.start, site.positions) for site in self.sites])

    @cached_property
    def scored(self) -> np.ndarray:
        """[sites, probes]: false where a probe belongs to other pairs."""
        return np.array([[probe.is_scored_in(site.pair) for probe in self.probes] for site in self.sites])

    @cached_property
    def probes_key(self) -> str:
        return digest([[probe.ids for probe in self.probes], np.packbits(self.scored).tobytes().hex()])

    @cached_property
    def labels(self) -> pd.DataFrame:
        """One row for each true entry of `scored`, in order."""
        return pd.DataFrame(
            [
                (site.contrast, site.pair, site.arm, site.role, probe.lexicon, probe.word)
                for site in self.sites
                for probe in self.probes
                if probe.is_scored_in(site.pair)
            ],
            columns=["contrast", "pair", "arm", "role", "lexicon", "probe"],
        )


@dataclass
class Query:
    """What to ask of a block. With `words`, those stand in for its probes."""

    method: str  # of `Reader`: grid or minima
    readout: Readout
    words: Probes | None = None


class Search:
    """A run's extraction, ready to be searched."""

    def __init__(self, run: Run) -> None:
        self.run, self.design = run, run.design
        self.extraction = extract(run)

    @cached_property
    def reader(self) -> Reader:
        return Reader.of(self.run)

    def sites(self, contrast: Contrast, pair: str) -> list[Site]:
        both = [self.extraction.prompts[pair, arm] for arm in contrast.arms]
        positions = contrast.positions[pair]
        if self.design.params.grid.positions.generated:
            # If one arm ends its turn early, both are searched only that far.
            n = min(len(stored.ids) - searched[0] for stored, searched in zip(both, positions, strict=True))
            positions = [searched[:n] for searched in positions]
        return [
            Site(stored, searched, contrast.name, pair, arm, role)
            for stored, searched, arm, role in zip(both, positions, contrast.arms, ROLES, strict=True)
        ]

    @cached_property
    def blocks(self) -> list[Block]:
        return [
            block
            for contrast in self.design.contrasts
            for block in self._pack(
                [site for pair in contrast.positions for site in self.sites(contrast, pair)]
            )
        ]

    @cached_property
    def neutral_blocks(self) -> list[Block]:
        prompts = zip(self.extraction.neutral, self.design.neutral, strict=True)
        return list(self._pack([Site(stored, prompt.positions) for stored, prompt in prompts]))

    def _pack(self, sites: list[Site]) -> Iterator[Block]:
        ends = np.cumsum([len(site.positions) * len(self.design.layers) for site in sites])
        for _, members in groupby(
            zip((ends - 1) // BLOCK_CELLS, sites, strict=True), key=lambda item: item[0]
        ):
            part = [site for _, site in members]
            yield Block(
                part, [p for p in self.design.probes if any(p.is_scored_in(site.pair) for site in part)]
            )

    def cells(self, sites: Sequence[Site], layers: list[int]) -> Cells:
        rows = torch.tensor([self.design.stored_layers.index(layer) for layer in layers])[:, None]
        parts = {}
        for name in dict.fromkeys(site.stored.product for site in sites):
            residuals = self.run.store[name]["values"]
            for index, site in enumerate(sites):
                if site.stored.product == name:
                    parts[index] = residuals[rows, site.stored.start + torch.tensor(site.positions)]
        joined = torch.cat([parts[index] for index in range(len(sites))], dim=1)
        return Cells(layers, joined, [len(site.positions) for site in sites])

    def ask(
        self, label: str, blocks: list[Block], queries: list[Query]
    ) -> Iterator[tuple[Block, Iterator[Tensors]]]:
        """Each block with its answers. Those not in the store are computed first, and stored one by one."""
        layers = self.design.layers_of(str(queries[0].readout))
        names = [[self._name(block, query, layers) for query in queries] for block in blocks]
        missing = [
            {n: q for n, q in zip(row, queries, strict=True) if n not in self.run.store} for row in names
        ]
        if left := [name for todo in missing for name in todo]:
            total = len(blocks) * len(queries)
            groups = (
                (self._work(block, layers), list(todo.values()))
                for block, todo in zip(blocks, missing, strict=True)
                if todo
            )
            with open_workers(self.run.folder) as workers, progress(label, total, total - len(left)) as bar:
                reader = workers.share("reader", lambda: self.reader)
                for name, answer in zip(left, workers.map_groups(_answer, groups, reader), strict=True):
                    self.run.store[name] = answer
                    bar.update()
        return (
            (block, map(self.run.store.__getitem__, row)) for block, row in zip(blocks, names, strict=True)
        )

    def _work(self, block: Block, layers: list[int]) -> Work:
        return self.cells(block.sites, layers), [p.ids for p in block.probes], torch.tensor(block.scored)

    def _name(self, block: Block, query: Query, layers: list[int]) -> str:
        lens = None if query.readout in ("logit", "output") else self.run.lens_key
        words = query.words or block.probes_key
        kind = query.method if isinstance(query.readout, str) else "draw"
        return product_name(kind, block.key, layers, lens, query.readout, words)


def _answer(query: Query, work: Work, reader: Reader) -> Tensors:
    loading.unload()  # a worker that extracted still holds the model, and the search needs its room
    cells, probes, scored = work
    if query.method == "grid":
        return reader.grid(query.readout, cells, probes)
    return reader.minima(query.readout, cells, query.words or probes, None if query.words else scored)
