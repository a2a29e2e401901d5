"""A search's bookkeeping: checking its arguments, cutting the work into blocks, and labelling the answers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bestrank.errors import InputError
from bestrank.lens.lens import Draw, Lens
from bestrank.lexicons import probes_for
from bestrank.model.residuals import Lazy, Residuals, require_residuals
from bestrank.options import OWN_COLUMNS, Unscorable, Variant, naming_arguments

Tensors = dict[str, Tensor]
Columns = dict[str, np.ndarray]
Lenses = Lens | Mapping[Any, Lens] | Sequence[Lens]
SCAN_RANKS = 2**24  # in one block's answer: 67 MB


@dataclass
class Block:
    """Some prompts' cells, and the words to rank in them."""

    values: dict[int, Tensor]  # by layer: [the prompts' searched positions end to end, d]
    sizes: list[int]  # each prompt's number of positions
    words: list[list[int]]  # each word's variants
    scored: Tensor  # [prompts, words]: false where a word belongs to other pairs
    device: str


Reading = tuple[Lens, list[int]]  # a lens, and the layers that it is searched at


class Share(NamedTuple):
    """A block's share of the search."""

    prompts: np.ndarray  # their places in the residuals
    probes: np.ndarray  # the places of those that any of its prompts scores
    scored: np.ndarray  # [prompts, probes]


class Plan:
    """One call's jobs. Their answers must come block by block, and within a block lens by lens."""

    @naming_arguments()
    def __init__(
        self,
        residuals: Residuals,
        lenses: Lenses,
        probes: Any,
        variants: Sequence[Variant],
        unscorable: Unscorable,
    ) -> None:
        require_residuals(residuals)
        named = _named(lenses)
        self.residuals, self.keys = residuals, list(named)
        self.probes = probes_for(residuals, probes, variants, unscorable)
        self.readings = [(lens, lens.reads(residuals)) for lens in _matched(named, residuals)]
        shares = map(self._share, residuals.blocks() if named else [])
        self.shares = [share for share in shares if len(share.probes)]
        self.blocks = Lazy(self._block, self.shares)

    def _share(self, rows: list[int]) -> Share:
        scored = np.ones((len(rows), len(self.probes)), dtype=bool)
        by_pair: dict[Any, list[Any]] = defaultdict(list)
        for place, prompt in enumerate(self.residuals.prompts[row] for row in rows):
            by_pair[prompt.pair].append((place, prompt.arm))
        paired = _small([place for pair, own in by_pair.items() if pair is not None for place, _ in own])
        for column, probe in enumerate(self.probes):
            if probe.pairs is not None:
                scored[paired, column] = False
                for pair in by_pair.keys() & probe.pairs:
                    for place, arm in by_pair[pair]:
                        scored[place, column] = probe.has_arm(pair, arm)
        return Share(_small(rows), _small(np.flatnonzero(scored.any(0))), scored[:, scored.any(0)])

    def _block(self, share: Share) -> Block:
        words = [self.probes[place].ids for place in share.probes]
        return _block(self.residuals, share.prompts.tolist(), words, torch.tensor(share.scored))

    def best_table(self, answers: Iterable[Tensors]) -> pd.DataFrame:
        def columns(share: Share, lens: int, answer: Tensors) -> Iterator[Columns]:
            row, word = share.scored.nonzero()
            positions = _small([len(self.residuals.prompts[place].positions) for place in share.prompts])
            yield {
                "prompt": share.prompts[row],
                "probe": share.probes[word],
                "best_rank": answer["best"].long().numpy(),
                "n_cells": len(self.readings[lens][1]) * positions[row],
            }

        return self._table(answers, columns, ["best_rank", "n_cells"])

    def cell_table(self, answers: Iterable[Tensors]) -> pd.DataFrame:
        variants = _small([token for probe in self.probes for token in probe.ids])  # end to end
        first_variant = np.cumsum([0, *(len(probe.ids) for probe in self.probes)])

        def columns(share: Share, lens: int, answer: Tensors) -> Iterator[Columns]:
            start = 0
            for row, scored in zip(share.prompts, share.scored, strict=True):
                prompt = self.residuals.prompts[row]
                shape = (scored.sum(), len(self.readings[lens][1]), len(prompt.positions))
                word, layer, place = np.indices(shape, dtype=np.int32).reshape(3, -1)
                cell = (layer, start + place * shape[0] + word)
                probe, position = share.probes[scored][word], _small(prompt.positions)[place]
                yield {
                    "prompt": np.full_like(probe, row),
                    "probe": probe,
                    "layer": _small(self.readings[lens][1])[layer],
                    "position": position,
                    "rank": answer["ranks"].numpy()[cell].astype(int),
                    "from_end": len(prompt.positions) - 1 - place,
                    "at_token": _small(prompt.ids)[position],
                    "token_id": variants[first_variant[probe] + answer["variants"].numpy()[cell]],
                }
                start += len(prompt.positions) * shape[0]

        table = self._table(
            answers, columns, ["layer", "position", "rank", "from_end", "at_token", "token_id"]
        )
        return table.assign(at_token=self._labelled(table.at_token), token=self._labelled(table.token_id))

    def _table(
        self,
        answers: Iterable[Tensors],
        columns: Callable[[Share, int, Tensors], Iterator[Columns]],
        names: list[str],
    ) -> pd.DataFrame:
        """Lens by lens. `columns` gives an answer's rows: their prompts' and probes' places, and `names`."""
        by_lens: list[list[Columns]] = [[] for _ in self.readings]
        for (share, lens), answer in zip(product(self.shares, range(len(by_lens))), answers, strict=True):
            by_lens[lens] += columns(share, lens, answer)
        lens_of = _small(range(len(by_lens))).repeat(
            [sum(len(p["probe"]) for p in parts) for parts in by_lens]
        )

        def joined(name: str) -> np.ndarray:
            return np.concatenate([_small([]), *(part.pop(name) for parts in by_lens for part in parts)])

        prompt, probe = joined("prompt"), joined("probe")
        table = {
            "readout": _categories([k if isinstance(k, str) else f"draw {k}" for k in self.keys])[lens_of]
        }
        if not any(isinstance(key, str) for key in self.keys):
            table["draw"] = np.array(self.keys, dtype=int)[lens_of]
        for name, labels in self.residuals.labels.items():
            values = _categories(labels) if labels.dtype == "str" else labels.array
            table[f"prompt_{name}" if name in OWN_COLUMNS else name] = values[prompt]
        table["lexicon"] = _categories([one.lexicon for one in self.probes])[probe]
        table["probe"] = _categories([one.word for one in self.probes])[probe]
        table |= {name: joined(name) for name in names}
        table["echo"] = _categories([", ".join(one.echo) for one in self.probes])[probe]
        return pd.DataFrame(table, copy=False)

    def _labelled(self, tokens: pd.Series) -> Any:
        codes, distinct = pd.factorize(tokens)
        return _categories([self.residuals.vocabulary.label(token) for token in distinct])[codes]


@naming_arguments()
def plan_scan(residuals: Residuals, lens: Lens) -> tuple[Reading, list[list[int]], Sequence[Block]]:
    """The reading, and each block's prompts with the block. A block's answer is of bounded size too."""
    require_residuals(residuals)
    if not isinstance(lens, Lens):
        raise InputError(f"lens: expected one Lens, such as Lens.identity(), not a {type(lens).__name__}.")
    (lens,) = _matched(_named(lens), residuals)
    most = max(SCAN_RANKS // len(residuals.head.weight), 1)
    rows = [
        block[start : start + most] for block in residuals.blocks() for start in range(0, len(block), most)
    ]
    return (
        (lens, lens.reads(residuals)),
        rows,
        Lazy(lambda own: _block(residuals, own, [], torch.empty(0)), rows),
    )


def _block(residuals: Residuals, rows: list[int], words: list[list[int]], scored: Tensor) -> Block:
    values = torch.cat([residuals.values[row] for row in rows], dim=1)
    sizes = [len(residuals.prompts[row].positions) for row in rows]
    return Block(
        dict(zip(residuals.kept_layers, values, strict=True)), sizes, words, scored, residuals.device
    )


def _small(numbers: Any) -> np.ndarray:
    return np.array(numbers, dtype=np.int32)


def _categories(texts: Any) -> Any:
    """Text as categories takes a byte or two a row."""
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
