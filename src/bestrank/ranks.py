"""Ranks of probe words over the whole vocabulary, without ever holding all the scores.

A word's rank in a cell is `1 + #{j : s_j > s_t}`, where `t` is its top-scoring variant there.
So each cell has one threshold a word, and a rank is a count, which can be taken tile by tile.

`rank_grid` counts every tile for every cell. `search_best` wants only each group's minimum, and a
count over part of the vocabulary is a lower bound on a rank. It therefore

1. finishes the most promising cell for each group and word, which gives the ranks to beat;
2. takes the other cells through the vocabulary, likely high scorers first;
3. drops a cell as soon as none of its words can still beat the best.

`scan_best` wants every token's minimum, so it sorts each cell's scores, a few hundred cells at a time.

All three are exact: a rank lies between the two that float64 scores give when the threshold moves by
±1e-4 of the scores' standard deviation. This module needs only torch and NumPy.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from bestrank.errors import InputError
from bestrank.kernels import count_above, full_precision, product, rank_all

Probes = Sequence[Sequence[int]]

NO_RANK = 2**62  # above every rank: the minimum over no cells
SAMPLE = 256  # rows that stand for the whole vocabulary, in its centre and in a cell's spread of scores
PRUNE_FROM = 1024  # cells; with fewer, two more passes over the weights cost more than pruning saves
SCAN_SCORES = 2**26  # held at once by a scan: 268 MB


def best_rank(ranks: ArrayLike) -> int:
    """The minimum of `ranks[layer][position][variant]`. Nested lists may be ragged."""
    values = np.array(list(_leaves(ranks)), dtype=float)
    if not values.size or not (np.isfinite(values) & (values >= 1) & (values == values.round())).all():
        raise InputError("A best-rank needs at least one rank, and ranks are whole numbers from 1.")
    return int(values.min())


def rank_grid(states: Tensor, weight: Tensor, probes: Probes, bias: Tensor | None = None) -> Tensor:
    """The rank of each word in each cell, [N, words].

    `states` [N, d] come after the final norm, `weight` is [V, d], and `probes` holds each word's
    variant ids. The cost is one product `states @ weight.T`, in float32 on the inputs' device.
    """
    with full_precision(states.device):
        vocabulary = _Vocabulary(states, weight, probes, bias, len(probes))
        ranks = torch.empty(len(states), len(probes), dtype=torch.long, device=states.device)
        for start in range(0, len(states), vocabulary.block):
            cells = slice(start, start + vocabulary.block)
            ranks[cells] = _Block(states[cells], vocabulary).finish_all()
        return ranks


def search_best(
    states: Tensor,
    weight: Tensor,
    probes: Probes,
    groups: Tensor,
    bias: Tensor | None = None,
    *,
    wanted: Tensor | None = None,
) -> Tensor:
    """The minimum of `rank_grid` within each group of cells, [groups, words].

    `groups` [N] numbers each cell's group, from 0 and without gaps. Entries that the mask `wanted`
    [groups, words] leaves out are not searched for, and come back as 0.
    """
    with full_precision(states.device):
        groups = torch.as_tensor(groups, device=states.device)
        best = torch.full((_count_groups(groups, len(states)), len(probes)), NO_RANK, device=states.device)
        if wanted is not None:
            best.masked_fill_(~wanted.to(states.device, torch.bool), 0)
        # Each group counts against its own words alone, so many words cost little if no group has many.
        most = max([1, *best.count_nonzero(1).tolist()])
        own = best.argsort(dim=1, descending=True, stable=True)[:, :most]
        vocabulary, found = _Vocabulary(states, weight, probes, bias, most), best.gather(1, own)
        for start in range(0, len(states), vocabulary.block):
            cells = slice(start, start + vocabulary.block)
            of_cells = groups[cells].long()
            _Block(states[cells], vocabulary, own[of_cells]).improve(found, of_cells)
        return best.scatter_(1, own, found)


def scan_best(states: Tensor, weight: Tensor, groups: Tensor, bias: Tensor | None = None) -> Tensor:
    """What `search_best` gives if every token is a word: [groups, V], in int32."""
    with full_precision(states.device):
        unembedding, size = _Unembedding(states, weight, bias), len(weight)
        groups = torch.as_tensor(groups)
        shape = (_count_groups(groups, len(states)), size)
        best = torch.full(shape, size, dtype=torch.int32, device=states.device)
        rows = max(1, min(unembedding.rows, SCAN_SCORES // size, len(states)))
        room = torch.empty(rows, size, device=states.device)
        for start in range(0, len(states), rows):
            part = states[start : start + rows].float()
            scores = room[: len(part)]
            for ids in unembedding.slices():
                scores[:, ids] = product(part, *unembedding.tile(ids))
            _require_finite(scores, "states")
            for group, ranks in zip(groups[start : start + rows].tolist(), rank_all(scores), strict=True):
                torch.minimum(best[group], ranks, out=best[group])
        return best


class _Unembedding:
    """Served in float32 tiles.

    Tiles are centred on a typical row, which changes no rank. Without that, a model whose scores share
    a large offset (Pythia's lie near 1,000) loses the digits that tell its tokens apart.
    """

    def __init__(self, states: Tensor, weight: Tensor, bias: Tensor | None, words: int = 0) -> None:
        _check(states, weight, bias)
        size, device = len(weight), weight.device
        self.weight = weight
        self.rows, self.width, self.block = _tile_shape(device, words)
        self.sampled = torch.arange(0, size, max(1, size // SAMPLE), device=device)
        # A median is one of the values themselves, so whole numbers stay whole and ties stay ties.
        self.centre = weight[self.sampled[::8]].float().median(dim=0).values
        self.bias = torch.zeros(size, device=device) if bias is None else bias.float() - bias.float().median()
        _require_finite(self.bias, "bias")

    def tile(self, ids: Tensor | slice) -> tuple[Tensor, Tensor]:
        if isinstance(ids, slice):
            weight = self.weight[ids].float() - self.centre
        else:
            weight = self.weight.index_select(0, ids).float().sub_(self.centre)
        _require_finite(weight, "unembedding")
        return weight, self.bias[ids]

    def slices(self) -> list[slice]:
        return [slice(start, start + self.width) for start in range(0, len(self.weight), self.width)]


class _Vocabulary(_Unembedding):
    """The unembedding, for counting against some probes, `words` of them in each cell.

    The `first` tile holds every probe id and an even sample of the rest. Thresholds are read from that
    tile's own scores, so rounding can never make a word's variant count against it.
    """

    def __init__(
        self, states: Tensor, weight: Tensor, probes: Probes, bias: Tensor | None, words: int
    ) -> None:
        super().__init__(states, weight, bias, words)
        if not len(probes) or not all(len(ids) and 0 <= min(ids) <= max(ids) < len(weight) for ids in probes):
            raise InputError(f"Give at least one probe, each with token ids from 0 to {len(weight) - 1}.")
        longest = max(map(len, probes))
        padded = [[*ids, *[ids[0]] * (longest - len(ids))] for ids in probes]
        variants = torch.tensor(padded, device=weight.device)
        first = torch.cat([variants.flatten(), self.sampled]).unique()
        self.variants, self.sample = (torch.searchsorted(first, ids) for ids in (variants, self.sampled))
        self.first = self.tile(first)
        self.bias[first] = -torch.inf  # counted once, in the first tile

    def likeliest_first(self, states: Tensor) -> Sequence[Tensor]:
        """Tiles of ids, in the order of their scores for the mean state."""
        mean = states.mean(0, keepdim=True, dtype=torch.float32)
        parts = self.weight.split(self.width if self.weight.dtype != mean.dtype else len(self.weight))
        scores = torch.cat([product(mean, part.float())[0] for part in parts]) + self.bias
        return scores.argsort(descending=True).split(self.width)


class _Block:
    """A bounded number of cells, each with a threshold and a rank so far for every word, or for its `own`."""

    def __init__(self, states: Tensor, vocabulary: _Vocabulary, own: Tensor | None = None) -> None:
        self.states, self.vocabulary, self.own = states, vocabulary, own
        self.cells = torch.arange(len(states), device=states.device)
        parts = [
            self._start(slice(row, row + vocabulary.rows)) for row in range(0, len(states), vocabulary.rows)
        ]
        self.thresholds, self.ranks, self.promise = (torch.cat(part) for part in zip(*parts, strict=True))

    def _start(self, cells: slice) -> tuple[Tensor, Tensor, Tensor]:
        scores = product(self.states[cells].float(), *self.vocabulary.first)
        _require_finite(scores, "states")
        thresholds = scores[:, self.vocabulary.variants].amax(2)
        if self.own is not None:
            thresholds = thresholds.gather(1, self.own[cells])
        spread, mean = torch.std_mean(scores[:, self.vocabulary.sample], dim=1, keepdim=True, correction=0)
        promise = ((thresholds - mean) / spread).nan_to_num()
        return thresholds, 1 + count_above(scores, thresholds), promise

    def _count(self, cells: Tensor, ids: Tensor | slice) -> None:
        tile = self.vocabulary.tile(ids)
        for part in cells.tensor_split(-(-len(cells) // self.vocabulary.rows)):
            scores = product(self.states.index_select(0, part).float(), *tile)
            self.ranks.index_add_(0, part, count_above(scores, self.thresholds.index_select(0, part)))

    def finish_all(self) -> Tensor:
        for ids in self.vocabulary.slices():
            self._count(self.cells, ids)
        return self.ranks

    def improve(self, best: Tensor, groups: Tensor) -> None:
        """Lower `best` [groups, words] to this block's minima."""
        index = groups[:, None].expand_as(self.ranks)
        top = self.promise.new_empty(best.shape).scatter_reduce_(
            0, index, self.promise, "amax", include_self=False
        )
        leads = ((self.promise == top[groups]) & (best[groups] > 0)).any(1)
        leaders, others = self.cells[leads], self.cells[~leads]
        if len(others) < max(PRUNE_FROM, len(leaders)) or not len(leaders):
            best.scatter_reduce_(0, index, self.finish_all(), "amin")
            return

        for part in self.vocabulary.slices():
            self._count(leaders, part)
        best.scatter_reduce_(0, index[leaders], self.ranks[leaders], "amin")
        to_beat = best[groups]
        for ids in self.vocabulary.likeliest_first(self.states):
            others = others[(self.ranks.index_select(0, others) < to_beat.index_select(0, others)).any(1)]
            if not len(others):
                return
            self._count(others, ids)
        best.scatter_reduce_(0, index[others], self.ranks[others], "amin")


def _tile_shape(device: torch.device, words: int) -> tuple[int, int, int]:
    """Cells in a tile, tokens in a tile, and cells in a block."""
    many = words > 256  # each tile costs a binary search a word, so many words want few, wide tiles
    if device.type != "cpu":
        return 4096, 16384, 4096 if many else 32768  # 256 MB of scores, to outweigh a kernel launch
    return (256, 16384, 2048) if many else (512, 1024, 16384)  # 2 MB of scores stay in cache


def _require_finite(values: Tensor, name: str) -> None:
    if not values.sum().isfinite():
        raise InputError(f"NaN or infinity in the {name}: no rank is defined. Check the lens and the dtype.")


def _check(states: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if states.ndim != 2 or weight.ndim != 2 or states.shape[1] != weight.shape[1]:
        raise InputError(f"Expected states [N, d] and weight [V, d], not {states.shape} and {weight.shape}.")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise InputError(f"Expected one bias for each of the {len(weight)} tokens, not {bias.shape}.")


def _count_groups(groups: Tensor, cells: int) -> int:
    used = groups.unique()
    if groups.shape != (cells,) or used.tolist() != list(range(len(used))):
        raise InputError(f"Give each of the {cells} cells a group, numbered from 0 without gaps.")
    return len(used)


def _leaves(nested: object) -> Iterator[object]:
    if isinstance(nested, np.ndarray | Tensor):
        yield from nested.flatten().tolist()
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from _leaves(item)
    else:
        yield nested
