"""Reading a lens file: its matrices, and what it says of itself.

| Layout | Matrices | Facts |
|---|---|---|
| Anthropic's, transformer-lens's and ours | `J` | `metadata` |
| A fit's checkpoint | `jacobian_sum` | At the top level, or in `metadata` |
| Workspace lenses | `J` | `provenance`, with JSON text as `config_json` |
| J++ | `parameters.jacobians`, or `J` | `config`; once converted, `provenance.source_config` |

Reading them here maps the file instead of loading it, and saves importing transformer-lens.
"""

import json
import pickle
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from torch import Tensor

from bestrank.errors import InputError

FORMAT = 1  # of the metadata that `bestrank fit` records
SKIP_FIRST = 16  # the standard estimator leaves out these positions, which act as attention sinks
SYNONYMS = {  # our name for a fact, and others' names for it
    "model_name": ("model_id", "hf_model_name"),
    "hub_commit": ("model_revision",),
    "n_prompts": ("n_done", "num_prompts_trained_on"),
    "target_layer": ("relative_end_transport_layer",),  # a negative one counts from the end
    "skip_first_positions": ("skip_first", "skip_first_n_positions"),
}
NUMBERS = ("n_prompts", "target_layer", "skip_first_positions", "bestrank_format")
ESTIMATORS = {
    **dict.fromkeys(("standard", "jlens", "jacobian_lens", "none"), "standard"),
    **dict.fromkeys(("relp", "rlens", "relevance"), "relevance (RelP)"),
    "jpp": "J++",
}


@dataclass
class LensFile:
    path: Path
    stored: dict[int, Tensor]
    divisor: int  # a checkpoint stores sums
    metadata: dict[str, Any]  # every fact, wherever the layout keeps it, under our name for it

    @property
    def n_prompts(self) -> int:
        """0 if the file does not say."""
        return self.metadata.get("n_prompts", 0)

    @property
    def model_name(self) -> str | None:
        name = self.metadata.get("model_name")
        return without_folders(str(name)) if name else None

    @property
    def estimator(self) -> str | None:
        facts = self.metadata
        if named := facts.get("estimator") or facts.get("method"):
            return ESTIMATORS.get(str(named).casefold(), str(named))
        if "lens_type" in facts or "relative_end_transport_layer" in facts:
            # The J++ code writes its own lenses and the plain ones that it compares them with alike.
            rules = facts.get("lrp_mode")
            return f"J++ code's {ESTIMATORS.get(str(rules), 'relevance (RelP)')}" if rules else "J++"
        return "standard" if "bestrank_format" in facts or "transformer_lens_fit" in facts else None

    def target(self, n_layers: int) -> int | None:
        """The block whose output the matrices map to, if the file shows it."""
        if (recorded := self.metadata.get("target_layer")) is not None:
            return recorded + n_layers if recorded < 0 else recorded
        # Some files store the target's own matrix, which is the identity.
        top = [layer for layer in (n_layers - 3, n_layers - 2) if layer in self.stored]
        identities = [layer for layer in top if self.matrix(layer).equal(torch.eye(len(self.stored[layer])))]
        return n_layers - 2 if identities == [n_layers - 2] else None

    def matrix(self, layer: int) -> Tensor:
        matrix = self.stored[layer].float() / self.divisor
        if not matrix.isfinite().all():
            raise InputError(
                f"{self.path}: layer {layer} holds NaN or infinity. Fit again, and save in float32."
            )
        return matrix

    def matrices(self, layers: Iterable[int], n_layers: int) -> dict[int, Tensor]:
        """A lens is the identity at the last block, and at its target block unless it stores that."""
        width, fitted = len(next(iter(self.stored.values()))), self.stored.keys() - {n_layers - 1}
        return {layer: self.matrix(layer) if layer in fitted else torch.eye(width) for layer in layers}


def without_folders(name: str) -> str:
    """A Hub id as it is, and of a path only its last name."""
    return name if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) else PureWindowsPath(name).name


def load_safely(path: Path) -> Any:
    """Tensors and plain data only: a file that needs any other class unpickled is refused."""
    if not path.is_file():
        raise InputError(f"{path}: no such lens file. Check the path, or make one with `bestrank fit`.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError, RuntimeError, OSError, EOFError, KeyError, IndexError, ValueError:
        raise InputError(
            f"{path}: is damaged, or holds more than tensors and plain data, which is unsafe to load. "
            "Download it again, or save it with JacobianLens.save."
        ) from None


def read_lens(path: Path) -> LensFile:
    payload = load_safely(path)
    try:
        finished = payload.get("J") or payload.get("parameters", {}).get("jacobians")
        stored = {int(layer): matrix for layer, matrix in (finished or payload["jacobian_sum"]).items()}
        whole = stored and all(isinstance(matrix, Tensor) for matrix in stored.values())
    except KeyError, TypeError, AttributeError, ValueError, RuntimeError:
        whole = False
    facts = _facts(payload, path) if whole else {}
    if not whole or not (finished or facts.get("n_prompts", 0) > 0):
        raise InputError(f"{path}: neither a lens nor a checkpoint with a finished prompt. Check the path.")
    if facts.get("bestrank_format", 0) > FORMAT:
        raise InputError(f"{path}: was fitted by a newer bestrank. Upgrade bestrank.")
    for fact, readable in (("lens_type", "jacobian"), ("capture_point", "block_output")):
        if facts.get(fact, readable) != readable:
            raise InputError(f"{path}: has the {fact} '{facts[fact]}'. Use a lens that has '{readable}'.")
    return LensFile(path, stored, 1 if finished else facts["n_prompts"], facts)


def _facts(payload: dict[str, Any], path: Path) -> dict[str, Any]:
    """Of two records of one fact, the first in `records` counts."""
    try:
        metadata = dict(payload.get("metadata") or {})
        provenance = payload.get("provenance") or metadata.get("provenance")  # transformer-lens moves it
        provenance = provenance if isinstance(provenance, dict) else {}
        fit = json.loads(text) if isinstance(text := provenance.get("config_json"), str) and text else text
        counted = {"n_prompts": payload.get("n_done") or payload.get("n_prompts") or None}
        top = {
            key: value
            for key, value in payload.items()
            if isinstance(value, str | int) and key not in counted
        }
        records = [
            counted,
            metadata,
            top,
            provenance,
            fit,
            provenance.get("source_config"),
            payload.get("config"),
        ]
        facts: dict[str, Any] = {}
        for record in (record for record in records if isinstance(record, dict)):
            known = {key: value for key, value in record.items() if value is not None}
            ours = {name: known[key] for name, keys in SYNONYMS.items() for key in keys if key in known}
            facts = ours | known | facts
        return facts | {name: int(facts[name]) for name in NUMBERS if name in facts}
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path}: its record of the fit cannot be read ({error}). Download it again, or mend that."
        ) from None
