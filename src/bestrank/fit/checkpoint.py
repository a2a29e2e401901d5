"""A fit in progress. Its file is a checkpoint in the reference format, so it also loads as a lens."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from torch import Tensor

from bestrank.errors import InputError
from bestrank.files import replacing
from bestrank.lens.files import load_safely

# What must be the same for a fit to go on, and what to call it.
IDENTITY = {
    "weights_fingerprint": "model",
    "named_fingerprint": "model",
    "setup_sha256": "config or tokenizer",
    "corpus_sha256": "corpus or number of passages",
    "layers": "--layers",
    "max_seq_len": "--max-tokens",
    "fit_dtype": "--dtype",
}
OPTIONAL = ("named_fingerprint", "setup_sha256")  # not every fit of lens format 1 records these


@dataclass
class Checkpoint:
    metadata: dict[str, Any]
    n_done: int = 0
    jacobian_sum: dict[int, Tensor] = field(default_factory=dict)
    odd_sum: dict[int, Tensor] = field(
        default_factory=dict
    )  # of every second passage: one half of the corpus
    changes: list[list[float]] = field(default_factory=list)  # each later passage's move of each layer's mean
    n_fast: int = 0

    @classmethod
    def open(cls, path: Path, metadata: dict[str, Any]) -> Checkpoint:
        if not path.exists():
            return cls(metadata)
        if not _is_intact(path):
            raise InputError(f"{path}: is damaged. Delete it, and the fit starts again.")
        stored = load_safely(path)
        require_same_fit(stored.get("metadata") or {}, metadata, path)
        # Copies, so that the file is not mapped when the next save replaces it.
        sums = {key: {n: m.clone() for n, m in stored[key].items()} for key in ("jacobian_sum", "odd_sum")}
        return cls(**stored | sums | {"metadata": metadata})

    def save(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            torch.save(vars(self), file)

    def add(self, jacobians: dict[int, Tensor], fast: bool) -> None:
        if not all(matrix.isfinite().all() for matrix in jacobians.values()):
            raise InputError(f"Passage {self.n_done + 1} gave NaN or infinity. Fit with --dtype float32.")
        n, changes = self.n_done, []
        for layer, matrix in jacobians.items():
            total = self.jacobian_sum.setdefault(layer, torch.zeros_like(matrix))
            changes.append(float((matrix - total / max(n, 1)).norm() / (total + matrix).norm()))
            total += matrix
            if n % 2:
                self.odd_sum.setdefault(layer, torch.zeros_like(matrix)).add_(matrix)
        if n > 0:
            self.changes.append(changes)
        self.n_done, self.n_fast = n + 1, self.n_fast + fast

    def mean(self) -> dict[int, Tensor]:
        return {layer: total / self.n_done for layer, total in self.jacobian_sum.items()}

    def halves_cosine(self) -> list[float]:
        """For each layer, between the fits on the odd and on the even passages. Empty for one passage."""
        halves = (
            (odd.flatten(), (self.jacobian_sum[layer] - odd).flatten()) for layer, odd in self.odd_sum.items()
        )
        return [float(torch.cosine_similarity(odd.double(), even.double(), dim=0)) for odd, even in halves]


def _is_intact(path: Path) -> bool:
    """torch writes a zip file with checksums, but does not check them when it maps one."""
    try:
        with ZipFile(path) as archive:
            return archive.testzip() is None
    except BadZipFile:
        return False


def require_same_fit(stored: dict[str, Any], wanted: dict[str, Any], path: Path) -> None:
    stored = {key: wanted[key] for key in OPTIONAL} | stored
    if differing := dict.fromkeys(name for key, name in IDENTITY.items() if stored.get(key) != wanted[key]):
        raise InputError(
            f"{path}: belongs to a fit with another {', '.join(differing)}. "
            "Repeat the command that made it, choose another --out, or delete that file."
        )
