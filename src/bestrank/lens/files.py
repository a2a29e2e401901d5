"""Finding and reading lens files, and checking that a lens belongs to a model.

The format is that of Anthropic's reference implementation and of `JacobianLens.load`: a finished lens
holds `J`, and a fit's checkpoint holds `jacobian_sum`. Reading it here maps the file instead of
loading it, and saves importing transformer-lens.
"""

import json
import pickle
import zipfile
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bestrank.design.frozen import LensFacts
from bestrank.design.params import Lens
from bestrank.errors import InputError, refuse, suggest
from bestrank.files import file_digest, locate
from bestrank.model import hub
from bestrank.model.source import ModelSource

FORMAT = 1  # of the metadata that `bestrank fit` records
SKIP_FIRST = 16  # the standard estimator leaves out these positions, which act as attention sinks
REGISTRY = "transformer_lens/tools/analysis/jacobian_lens_registry.json"


@dataclass
class LensFile:
    path: Path
    stored: dict[int, Tensor]
    divisor: int  # a checkpoint stores sums
    n_prompts: int
    metadata: dict[str, Any]

    def matrix(self, layer: int) -> Tensor:
        matrix = self.stored[layer].float() / self.divisor
        if not matrix.isfinite().all():
            raise InputError(
                f"{self.path}: layer {layer} holds NaN or infinity. Fit again, and save in float32."
            )
        return matrix


def load_safely(path: Path) -> Any:
    """Tensors and plain data only: a file that needs any other class unpickled is refused."""
    if not path.is_file():
        raise InputError(f"{path}: no such lens file. Check the path, or make one with `bestrank fit`.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, KeyError, IndexError, ValueError):
        raise InputError(
            f"{path}: is damaged, or holds more than tensors and plain data, which is unsafe to load. "
            "Download it again, or save it with JacobianLens.save."
        ) from None


def read_lens(path: Path) -> LensFile:
    payload = load_safely(path)
    try:
        finished = "J" in payload
        stored = {int(layer): m for layer, m in payload["J" if finished else "jacobian_sum"].items()}
        n_prompts = int(payload.get("n_done", payload.get("n_prompts", 0)))
        flat = ("model_name", "model_revision", "target_layer", "skip_first")
        metadata = {key: payload[key] for key in flat if key in payload} | dict(payload.get("metadata") or {})
        whole = stored and all(isinstance(m, Tensor) for m in stored.values()) and (finished or n_prompts > 0)
    except (KeyError, TypeError, AttributeError, ValueError, RuntimeError):
        whole = False
    if not whole:
        raise InputError(f"{path}: neither a lens nor a checkpoint with a finished prompt. Check the path.")
    if metadata.get("bestrank_format", 0) > FORMAT:
        raise InputError(f"{path}: was fitted by a newer bestrank. Upgrade bestrank.")
    return LensFile(path, stored, 1 if finished else n_prompts, n_prompts, metadata)


def locate_lens(spec: Lens, folder: Path) -> Path:
    if spec.name:
        registry = json.loads(Path(str(distribution("transformer-lens").locate_file(REGISTRY))).read_text())
        entries = {key: entry for key, entry in registry.items() if isinstance(entry, dict)}
        entries |= {alias: entry for entry in entries.values() for alias in entry.get("aliases", [])}
        if not (entry := entries.get(spec.name)):
            raise InputError(
                f"lens.name: '{spec.name}' is not in the registry. {suggest(spec.name, entries)}"
            )
        return hub.download(
            entry["repo_id"], entry["filename"], spec.revision or registry["revision"], "lens.name"
        )
    if spec.repo:
        return hub.download(spec.repo, spec.file or "", spec.revision, "lens.repo")
    return locate(spec.file or "", folder)


def inspect_lens(
    spec: Lens, folder: Path, source: ModelSource, layers: list[int], read_weights: bool
) -> LensFacts:
    """Refuse a lens that cannot serve this model at these layers."""
    lens, model = read_lens(locate_lens(spec, folder)), source.facts()
    sha256, last, metadata = file_digest(lens.path), model.n_layers - 1, lens.metadata
    if spec.sha256 and spec.sha256.lower() != sha256:
        raise InputError(
            f"lens.sha256: {lens.path} has the sha256 {sha256}. Fetch the right file, or mend the key."
        )
    if any(m.shape != (model.d_model,) * 2 for m in lens.stored.values()) or max(lens.stored) > last:
        raise InputError(
            f"{lens.path}: does not fit a model of width {model.d_model} with {model.n_layers} layers. "
            "Use this model's lens, or make one with `bestrank fit`."
        )
    problems = []
    if (target := metadata.get("target_layer")) not in (None, last, -1):
        problems.append(
            f"{lens.path}: maps to layer {target}, not to this model's last ({last}). Fit another."
        )
    if missing := [layer for layer in layers if layer != last and layer not in lens.stored]:
        problems.append(f"grid.layers: the lens lacks layers {missing}. Choose from {sorted(lens.stored)}.")
    refuse(problems)
    for layer in set(layers) - {last}:
        lens.matrix(layer)
    return LensFacts(
        location=str(lens.path),
        sha256=sha256,
        n_prompts=lens.n_prompts,
        skip_first=metadata.get("skip_first_positions", metadata.get("skip_first", SKIP_FIRST)),
        provenance=_provenance(lens, source, spec.assume_same_model, read_weights),
    )


def _provenance(lens: LensFile, source: ModelSource, assume_same: bool, read_weights: bool) -> str:
    """The strongest evidence that the file offers decides: weights, then commit, then name."""
    name, weights = lens.metadata.get("model_name"), lens.metadata.get("weights_fingerprint")
    commit = lens.metadata.get("hub_commit") or lens.metadata.get("model_revision")
    here = Path(source.location).name  # a folder in the Hub's cache is named after its commit
    if commit and commit == (source.commit or (None if weights else here)):
        return "verified by the model's commit"
    if weights and not read_weights:
        return "to be verified against the weights when the study runs"
    if weights and weights == source.fingerprint():
        return "verified by a fingerprint of the weights"
    fitted_on = (
        f"{lens.path}: was fitted on other weights ({name or 'no name'}, commit {commit or 'unknown'})."
    )
    if weights:
        raise InputError(f"{fitted_on} Use that model, or fit a lens for this one with `bestrank fit`.")
    differs = (commit and source.commit) or (name and Path(str(name)).name.casefold() != here.casefold())
    if differs and not assume_same:
        raise InputError(
            f"{fitted_on} Use that model. If this is a copy of it, set lens.assume_same_model: true."
        )
    return f"unverified: its file names only {name}" if name else "unverified: its file does not name a model"
