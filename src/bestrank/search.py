"""From residuals to ranks, as data frames. Every lens, draw and decoy goes through these two functions.

A *cell* is one layer at one position. There a lens gives every token a score, `unembed(norm(T h))`, and a
word's *rank* is one plus the number of tokens that score above its top variant. Its *best-rank* on a
prompt is its lowest rank over the searched cells.

The work is cut into blocks of cells, and one job is one lens on one block. A `cache` runs the jobs in place
of `compute`: a study's keeps their answers, and may send them to a cluster.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bestrank.errors import InputError
from bestrank.kernels import full_precision, pick_device, product
from bestrank.lens.lens import Draw, Lens
from bestrank.lexicons import probes_for
from bestrank.model.head import Head
from bestrank.model.residuals import Lazy, Residuals
from bestrank.options import VARIANTS, Variant, naming_arguments
from bestrank.prompts.probes import Probe
from bestrank.ranks import rank_grid, search_best
from bestrank.terminal import progress

Tensors = dict[str, Tensor]
Lenses = Lens | Mapping[Any, Lens] | Sequence[Lens]
OWN_COLUMNS = ["readout", "draw", "decoy", "lexicon", "probe", "echo", "rank", "best_rank", "n_cells"]
OWN_COLUMNS += ["layer", "position", "from_end", "at_token", "token_id", "token"]


@dataclass
class Block:
    """Some prompts' cells, and the words to rank in them."""

    values: dict[int, Tensor]  # by layer: [the prompts' searched positions end to end, d]
    sizes: list[int]  # each prompt's number of positions
    words: list[list[int]]  # each word's variants
    scored: Tensor  # [prompts, words]: false where a word belongs to other pairs
    device: str


Reading = tuple[Lens, list[int]]  # a lens, and the layers that it is searched at
Job = Callable[[Reading, Block, Head], Tensors]
Cache = Callable[[Job, Sequence[Reading], Sequence[Block], Head], Iterable[Tensors]]


def cell_ranks(
    residuals: Residuals,
    lenses: Lenses,
    probes: Any,
    *,
    variants: Sequence[Variant] = VARIANTS,
    cache: Cache | None = None,
) -> pd.DataFrame:
    """Every probe's `rank` in every searched cell: a row for each readout, prompt, probe, layer and position.

    `lenses` is a dict by the names of their readouts, and `probes` a dict of lexicons as in a params file.
    Each lens costs one product of the cells with the unembedding. For a long table, see `Residuals.parts`.
    """
    search = _Search(residuals, lenses, probes, variants)
    columns: list[list[dict[str, np.ndarray]]] = [[] for _ in search.readings]
    for rows, words, scored, lens, answer in search.answers(grid, cache):
        sizes = [len(residuals.prompts[row].positions) for row in rows]
        by_prompt = (answer[name].permute(2, 0, 1).split(sizes, dim=2) for name in ("ranks", "variants"))
        for row, own, ranks, variant in zip(rows, scored, *by_prompt, strict=True):
            prompt = residuals.prompts[row]
            probe, layer, place = np.indices(ranks[own].shape, dtype=np.int32).reshape(3, -1)
            position = np.array(prompt.positions, dtype=np.int32)[place]
            found = {
                "lens": np.full_like(probe, lens),
                "prompt": np.full_like(probe, row),
                "probe": words[own][probe],
            }
            found["layer"] = np.array(search.readings[lens][1], dtype=np.int32)[layer]
            found |= {"position": position, "rank": ranks[own].flatten().long().numpy()}
            found["from_end"] = len(prompt.positions) - 1 - place
            found["at_token"] = np.array(prompt.ids, dtype=np.int32)[position]
            found["token_id"] = search.token_ids(found["probe"], variant[own].flatten().numpy())
            columns[lens].append(found)
    parts = [part for of_lens in columns for part in of_lens]
    if not parts:
        raise InputError(
            "There is nothing to rank. Give at least one lens, and a probe that these prompts score."
        )
    cells = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    cells |= {"at_token": search.labelled(cells["at_token"]), "token": search.labelled(cells["token_id"])}
    return search.table(cells.pop("lens"), cells.pop("prompt"), cells.pop("probe"), cells)


def best_ranks(
    residuals: Residuals,
    lenses: Lenses,
    probes: Any,
    *,
    variants: Sequence[Variant] = VARIANTS,
    cache: Cache | None = None,
) -> pd.DataFrame:
    """The minimum of `cell_ranks` on each prompt, as `best_rank`, and the `n_cells` that it was taken over.

    A cell is dropped as soon as it cannot win, so for a few words this takes a fraction of the time.
    """
    search = _Search(residuals, lenses, probes, variants)
    places = [np.empty((2, 0), dtype=np.int32)]
    best = [[np.empty(0, dtype=int)] for _ in search.readings]
    for rows, words, scored, lens, answer in search.answers(minima, cache):
        best[lens].append(answer["best"].numpy()[scored])
        if lens == 0:
            row, word = scored.nonzero()
            places.append(np.stack([np.array(rows, dtype=np.int32)[row], words[word]]))
    prompt, probe = np.tile(np.concatenate(places, axis=1), len(best))
    lens_of = np.arange(len(best), dtype=np.int32).repeat(len(prompt) // max(len(best), 1))
    n_layers = np.array([len(layers) for _, layers in search.readings], dtype=np.int32)
    n_positions = np.array([len(one.positions) for one in residuals.prompts], dtype=np.int32)
    columns = {
        "best_rank": np.concatenate([np.empty(0, dtype=int), *(part for parts in best for part in parts)]),
        "n_cells": n_layers[lens_of] * n_positions[prompt],
    }
    return search.table(lens_of, prompt, probe, columns)


def grid(reading: Reading, block: Block, head: Head) -> Tensors:
    """Each word's rank, and the number of its top variant, [layers, positions, words]."""
    states, head = _states(reading, block, head)
    ranks = rank_grid(states, head.weight, block.words, head.bias)
    found = {"ranks": ranks.int(), "variants": _top_variants(states, head, block.words)}
    return {name: values.unflatten(0, (len(reading[1]), -1)).cpu() for name, values in found.items()}


def minima(reading: Reading, block: Block, head: Head) -> Tensors:
    """Each prompt's best-ranks, [prompts, words]."""
    states, head = _states(reading, block, head)
    groups = torch.repeat_interleave(torch.tensor(block.sizes)).repeat(len(reading[1]))
    return {
        "best": search_best(states, head.weight, block.words, groups, head.bias, wanted=block.scored)
        .int()
        .cpu()
    }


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


class _Search:
    """The checked arguments of one call: it cuts them into jobs, and puts labels on the answers."""

    @naming_arguments()
    def __init__(
        self, residuals: Residuals, lenses: Lenses, probes: Any, variants: Sequence[Variant]
    ) -> None:
        if not isinstance(residuals, Residuals):
            raise InputError(f"residuals: expected what extract gives, not a {type(residuals).__name__}.")
        named = _named(lenses)
        self.residuals, self.keys = residuals, list(named)
        self.probes: Sequence[Probe] = probes_for(residuals, probes, variants)
        self.readings = [(lens, lens.reads(residuals)) for lens in _matched(named, residuals)]
        self._ids = np.array([token for probe in self.probes for token in probe.ids], dtype=np.int32)
        self._starts = np.cumsum([0, *(len(probe.ids) for probe in self.probes)])

    def answers(
        self, job: Job, cache: Cache | None
    ) -> Iterator[tuple[list[int], np.ndarray, np.ndarray, int, Tensors]]:
        """For each job: its prompts, its probes, which each prompt scores, its lens and its answer."""
        plans = [self._plan(rows) for rows in self.residuals.blocks()]
        plans = [plan for plan in plans if len(plan[1]) and self.readings]
        found = (cache or compute)(job, self.readings, Lazy(self._block, plans), self.residuals.head)
        jobs = ((*plan, lens) for plan in plans for lens in range(len(self.readings)))
        return ((*about, answer) for about, answer in zip(jobs, found, strict=True))

    def _plan(self, rows: list[int]) -> tuple[list[int], np.ndarray, np.ndarray]:
        scored = np.ones((len(rows), len(self.probes)), dtype=bool)
        for column, probe in enumerate(self.probes):
            if probe.pairs is not None:
                scored[:, column] = [probe.is_scored_in(self.residuals.prompts[row].pair) for row in rows]
        words = np.flatnonzero(scored.any(0)).astype(np.int32)
        return rows, words, scored[:, words]

    def _block(self, plan: tuple[list[int], np.ndarray, np.ndarray]) -> Block:
        (rows, words, scored), residuals = plan, self.residuals
        values = torch.cat([residuals.values[row] for row in rows], dim=1)
        return Block(
            dict(zip(residuals.kept_layers, values, strict=True)),
            [len(residuals.prompts[row].positions) for row in rows],
            [self.probes[word].ids for word in words],
            torch.tensor(scored),
            residuals.device,
        )

    def token_ids(self, probe: np.ndarray, variant: np.ndarray) -> np.ndarray:
        return self._ids[self._starts[probe] + variant]

    def labelled(self, tokens: np.ndarray) -> Any:
        codes, distinct = pd.factorize(tokens)
        return _categories([self.residuals.vocabulary.label(int(token)) for token in distinct])[codes]

    def table(
        self, lens: np.ndarray, prompt: np.ndarray, probe: np.ndarray, columns: dict[str, Any]
    ) -> pd.DataFrame:
        """Text is held as categories, which take a byte or two a row."""
        table = {
            "readout": _categories([key if isinstance(key, str) else f"draw {key}" for key in self.keys])[
                lens
            ]
        }
        if not any(isinstance(key, str) for key in self.keys):
            table["draw"] = np.array(self.keys, dtype=int)[lens]
        for name, labels in self.residuals.labels.items():
            values = _categories(labels) if labels.dtype == "str" else labels.array
            table[f"prompt_{name}" if name in OWN_COLUMNS else name] = values[prompt]
        table["lexicon"] = _categories([one.lexicon for one in self.probes])[probe]
        table["probe"] = _categories([one.word for one in self.probes])[probe]
        echo = _categories([", ".join(one.echo) for one in self.probes])[probe]
        return pd.DataFrame(table | columns | {"echo": echo}, copy=False)


def _categories(texts: Any) -> Any:
    codes, distinct = pd.factorize(pd.Series(texts, dtype="str"))
    return pd.Categorical.from_codes(codes, distinct)


def _named(lenses: Any) -> dict[str | int, Lens]:
    """Numbers name draws. A lens without a name gets its kind's."""
    if isinstance(lenses, Lens):
        lenses = [lenses]
    if isinstance(lenses, list | tuple) and all(isinstance(lens, Lens) for lens in lenses):
        names = [lens.recipe[2] if isinstance(lens, Draw) else lens.name for lens in lenses]
        if len(set(names)) < len(names):
            raise InputError('lenses: two are of one kind. Name them in a dict, as in {"mine": lens}.')
        lenses = dict(zip(names, lenses, strict=True))
    if not (isinstance(lenses, Mapping) and all(isinstance(lens, Lens) for lens in lenses.values())):
        raise InputError(
            'lenses: expected a Lens, or a dict of them by name, such as {"logit": Lens.identity()}. '
            "Make one from matrices with Lens({layer: matrix}), or from a file with Lens.load(path)."
        )
    return {int(key) if isinstance(key, int | np.integer) else str(key): lens for key, lens in lenses.items()}


def _matched(lenses: dict[str | int, Lens], residuals: Residuals) -> list[Lens]:
    bases: dict[Lens, Lens] = {}  # many draws share one
    for name, lens in lenses.items():
        if lens.base not in bases:
            try:
                bases[lens.base] = lens.base.matched_to(residuals)
            except InputError as error:
                raise InputError(*(f"lenses[{name!r}]: {problem}" for problem in error.problems)) from None
    return [lens.with_base(bases[lens.base]) for lens in lenses.values()]
