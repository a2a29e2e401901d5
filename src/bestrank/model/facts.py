"""What identifies a model, and its sizes."""

from collections.abc import Iterable
from pathlib import PureWindowsPath

from bestrank.immutable import Immutable


class ModelFacts(Immutable):
    location: str  # a Hub id, or a folder's absolute path
    commit: str | None  # for a Hub model
    weights: str | None = None  # for a folder: a digest of its weights and its config
    tokenizer: str  # a digest
    n_layers: int
    d_model: int
    vocab_size: int
    context: int | None
    stop_tokens: list[int] | None = None  # None in format 1
    quantization: str | None = None
    own_code: bool = False  # whether the model's own code runs, in place of transformers'

    @property
    def name(self) -> str:
        """For what is sent to others: of a folder, only its last name."""
        return self.location if self.commit else PureWindowsPath(self.location).name

    def with_output(self, layers: Iterable[int]) -> list[int]:
        """The layers to keep for a search of these: the last block's output is the model's own."""
        return sorted({*layers, self.n_layers - 1})
