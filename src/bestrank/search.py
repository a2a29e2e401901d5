"""From residuals to ranks, as data frames. Every lens, draw and decoy goes through the same functions.

A *cell* is one layer at one position. There a lens gives every token a score, `unembed(norm(T h))`, and a
word's *rank* is one plus the number of tokens that score above its top variant. Its *best-rank* on a
prompt is its lowest rank over the searched cells.

The work is cut into blocks of cells, and one job is one lens on one block. A `cache` runs the jobs in place
of `compute`: a study's keeps their answers, and may send them to a cluster.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bestrank.kernels import full_precision, pick_device, product
from bestrank.lens.lens import Lens
from bestrank.model.head import Head
from bestrank.model.residuals import Residuals
from bestrank.options import VARIANTS, Unscorable, Variant
from bestrank.ranks import rank_grid, scan_best, search_best
from bestrank.search_plan import Block, Lenses, Plan, Reading, Tensors, plan_scan
from bestrank.terminal import progress

Job = Callable[[Reading, Block, Head], Tensors]
Cache = Callable[[Job, Sequence[Reading], Sequence[Block], Head], Iterable[Tensors]]


def cell_ranks(
    residuals: Residuals,
    lenses: Lenses,
    probes: Any,
    *,
    variants: Sequence[Variant] = VARIANTS,
    unscorable: Unscorable = "refuse",
    cache: Cache | None = None,
) -> pd.DataFrame:
    """Every probe's `rank` in every searched cell: a row for each readout, prompt, probe, layer and position.

    `lenses` is a dict by the names of their readouts, and `probes` a dict of lexicons as in a params file.
    Each lens costs one product of the cells with the unembedding. For a long table, see `Residuals.parts`.
    """
    plan = Plan(residuals, lenses, probes, variants, unscorable)
    return plan.cell_table((cache or compute)(grid, plan.readings, plan.blocks, residuals.head))


def best_ranks(
    residuals: Residuals,
    lenses: Lenses,
    probes: Any,
    *,
    variants: Sequence[Variant] = VARIANTS,
    unscorable: Unscorable = "refuse",
    cache: Cache | None = None,
) -> pd.DataFrame:
    """The minimum of `cell_ranks` on each prompt, as `best_rank`, and the `n_cells` that it was taken over.

    A cell is dropped as soon as it cannot win, so for a few words this takes a fraction of the time.
    """
    plan = Plan(residuals, lenses, probes, variants, unscorable)
    return plan.best_table((cache or compute)(minima, plan.readings, plan.blocks, residuals.head))


def scan(residuals: Residuals, lens: Lens, *, cache: Cache | None = None) -> np.ndarray:
    """The best-rank of every token on every prompt, [prompts, V]. A word's is the least of its variants'.

    It costs one product of the cells with the unembedding, and a sort of each cell's scores. The answer
    takes 4 bytes an entry, and the work about half a gigabyte more at most.
    """
    reading, rows, blocks = plan_scan(residuals, lens)
    best = np.empty((len(residuals), len(residuals.head.weight)), dtype=np.int32)
    for own, answer in zip(
        rows, (cache or compute)(everything, [reading], blocks, residuals.head), strict=True
    ):
        best[own] = answer["best"].numpy()
    return best


def grid(reading: Reading, block: Block, head: Head) -> Tensors:
    """Each word's rank, and the number of its top variant: [layers, each position's scored words in turn]."""
    states, head = _states(reading, block, head)
    ranks = rank_grid(states, head.weight, block.words, head.bias)
    found = {"ranks": ranks.int(), "variants": _top_variants(states, head, block.words)}
    scored = block.scored.repeat_interleave(torch.tensor(block.sizes), dim=0)
    return {name: values.cpu().unflatten(0, (-1, len(scored)))[:, scored] for name, values in found.items()}


def minima(reading: Reading, block: Block, head: Head) -> Tensors:
    """Each prompt's best-ranks of the words that it scores, end to end."""
    states, head = _states(reading, block, head)
    best = search_best(
        states, head.weight, block.words, _groups(reading, block), head.bias, wanted=block.scored
    )
    return {"best": best.int().cpu()[block.scored]}


def everything(reading: Reading, block: Block, head: Head) -> Tensors:
    """Each prompt's best-ranks, [prompts, V]."""
    states, head = _states(reading, block, head)
    return {"best": scan_best(states, head.weight, _groups(reading, block), head.bias).cpu()}


def compute(job: Job, readings: Sequence[Reading], blocks: Sequence[Block], head: Head) -> Iterator[Tensors]:
    """Each block's answers, lens by lens."""
    with progress("searches", len(blocks) * len(readings), delay=0.5) as bar:
        for block in blocks:
            for reading in readings:
                answer = job(reading, block, head)
                bar.update()
                yield answer


def _states(reading: Reading, block: Block, head: Head) -> tuple[Tensor, Head]:
    """`norm(T h)` for each cell, [cells, d], and the head on their device."""
    lens, layers = reading
    device = pick_device("cpu" if block.device.startswith("mps") else block.device)  # a draw needs float64
    moved = torch.cat([lens.transport(block.values[layer].to(device), layer) for layer in layers])
    return head.to(device).norm(moved), head.to(device)


def _groups(reading: Reading, block: Block) -> Tensor:
    """Each cell's prompt."""
    return torch.repeat_interleave(torch.tensor(block.sizes)).repeat(len(reading[1]))


def _top_variants(states: Tensor, head: Head, words: list[list[int]]) -> Tensor:
    top = torch.zeros(len(states), len(words), dtype=torch.int16, device=states.device)
    sizes = torch.tensor(list(map(len, words)))
    for size in set(sizes.tolist()) - {1}:
        for columns in (sizes == size).nonzero()[:, 0].split(max(256 // size, 1)):
            ids = torch.tensor([words[column] for column in columns], device=states.device)
            weight, bias = head.weight[ids].float(), head.bias[ids]
            with full_precision(states.device):  # of differences, since scores may share a large offset
                scores = product(
                    states, (weight - weight[:, :1]).flatten(0, 1), (bias - bias[:, :1]).flatten()
                )
            top[:, columns] = scores.unflatten(1, ids.shape).argmax(2).short()
    return top
