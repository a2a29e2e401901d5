"""The residual stream at the searched cells of some prompts, with all that it takes to rank words there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bestrank.errors import InputError, suggest
from bestrank.model.facts import ModelFacts
from bestrank.model.head import Head
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.terminal import visible
lazy from bestrank.model.source import ModelSource

BLOCK_CELLS = 16_384  # searched together
PART_ROWS = 2**21  # of a table of cells, for each lens


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    positions: list[int]  # those searched
    own_text: str = ""  # what the researcher wrote, as against the chat template
    pair: str | None = None
    arm: str | None = None
    group: str = ""  # groups are searched apart, so that adding one cannot move another's rounding


class Lazy[T](Sequence[T]):
    """`make(key)` for each key, made when it is asked for."""

    def __init__(self, make: Callable[[Any], T], keys: Sequence[Any]) -> None:
        self.make, self.keys = make, keys

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        return Lazy(self.make, self.keys[index]) if isinstance(index, slice) else self.make(self.keys[index])


@dataclass(frozen=True, eq=False, repr=False)
class Residuals:
    """What `extract` gives. `labels`, `prompts` and `values` each have one entry for each prompt."""

    labels: pd.DataFrame  # pair, arm, and any other columns
    prompts: list[Prompt]
    values: Sequence[Tensor]  # [kept_layers, searched positions, d]
    layers: list[int]  # those searched
    head: Head
    vocabulary: Vocabulary
    model: ModelFacts
    device: str = "auto"  # for the search
    language: str = "english"
    source: ModelSource | None = None  # to check lens files against

    @property
    def kept_layers(self) -> list[int]:
        return self.model.with_output(self.layers)

    def __len__(self) -> int:
        return len(self.prompts)

    def at(self, layer: int) -> Tensor:
        """One layer's residuals in float32, [all the prompts' searched positions end to end, d]."""
        if layer not in self.kept_layers:
            raise InputError(f"layer: {layer} was not extracted. Choose from {self.kept_layers}.")
        return torch.cat([values[self.kept_layers.index(layer)] for values in self.values]).float()

    def select(self, **labels: object) -> Residuals:
        """The prompts that have these labels, as in `select(pair="p1", arm="control")`."""
        kept = self.labels
        for name, value in labels.items():
            if name not in kept:
                raise InputError(f"The prompts have no label '{name}'. {suggest(name, map(str, kept))}")
            present = kept[name].astype(str)
            if not (found := (kept[name] == value) | (present == str(value))).any():
                raise InputError(
                    f"No prompt has the {name} '{value}'. {suggest(str(value), present.unique())}"
                )
            kept = kept[found]
        return self.take(kept.index.tolist())

    def take(self, rows: Sequence[int]) -> Residuals:
        """The prompts at these places."""
        labels = self.labels.iloc[list(rows)].reset_index(drop=True)
        prompts = [self.prompts[row] for row in rows]
        return replace(self, labels=labels, prompts=prompts, values=Lazy(self.values.__getitem__, rows))

    def parts(self, words: int = 1) -> Iterator[Residuals]:
        """So few prompts at a time that the table of their cells' ranks, for this many words, is small."""
        return map(self.take, self.blocks(min(BLOCK_CELLS, PART_ROWS // max(words, 1) + 1)))

    def blocks(self, cells: int | None = None) -> list[list[int]]:
        """The prompts' places, in runs of about this many cells. A prompt is never split."""
        cells, found = cells or BLOCK_CELLS, []
        for _, group in groupby(range(len(self)), lambda row: self.prompts[row].group):
            rows = np.array(list(group))
            ends = np.cumsum([len(self.prompts[row].positions) * len(self.layers) for row in rows])
            found += [
                part.tolist() for part in np.split(rows, np.flatnonzero(np.diff((ends - 1) // cells)) + 1)
            ]
        return found

    def norms(self) -> pd.DataFrame:
        """The length of each residual, by prompt, layer and position."""
        parts = []
        for row, (prompt, values) in enumerate(zip(self.prompts, self.values, strict=True)):
            cells = pd.MultiIndex.from_product(
                [self.kept_layers, prompt.positions], names=["layer", "position"]
            )
            lengths = pd.DataFrame({"norm": values.float().norm(dim=2).flatten().numpy()}, cells)
            parts.append(
                self.labels.iloc[[row]].merge(lengths.reset_index(), how="cross", suffixes=("_label", ""))
            )
        return pd.concat(parts, ignore_index=True)

    def searched(self) -> pd.DataFrame:
        """Each prompt's labels, with the number and the text of its searched tokens."""
        texts = [self.vocabulary.text([p.ids[position] for position in p.positions]) for p in self.prompts]
        texts = [text if text.strip() else visible(text).replace(" ", "␣") for text in texts]
        return self.labels.assign(n_positions=[len(p.positions) for p in self.prompts], searched=texts)

    def __repr__(self) -> str:
        cells = len(self.layers) * sum(len(prompt.positions) for prompt in self.prompts)
        return f"Residuals({len(self):,} prompts, layers {self.layers}, {cells:,} cells)"

    def _repr_html_(self) -> str:
        table = self.searched().to_html(max_rows=12, index=False, classes="mathjax_ignore tex2jax_ignore")
        return f"<p>{self!r}</p>{table}"


def require_residuals(residuals: object) -> None:
    if not isinstance(residuals, Residuals):
        raise InputError(f"residuals: expected what extract gives, not a {type(residuals).__name__}.")
