"""Checking that a lens file belongs to a model."""

import json
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path, PureWindowsPath
from typing import Any

from bestrank.errors import InputError, refuse
from bestrank.lens.files import LensFile
from bestrank.model.facts import ModelFacts
from bestrank.model.source import ModelSource

REGISTRY = "transformer_lens/tools/analysis/jacobian_lens_registry.json"
OR_ASSUME = "Use that model. If this is a copy of it, set lens.assume_same_model: true."


def require_sizes(lens: LensFile, model: ModelFacts, layers: list[int]) -> None:
    """Refuse a lens that has not this model's width and depth, or lacks one of these layers."""
    last = model.n_layers - 1
    if any(m.shape != (model.d_model,) * 2 or not 0 <= layer <= last for layer, m in lens.stored.items()):
        raise InputError(
            f"{lens.path}: does not fit a model of width {model.d_model} with {model.n_layers} layers. "
            "Use this model's lens, or make one with `bestrank fit`."
        )
    problems = []
    if (target := lens.target(model.n_layers)) not in (None, last, last - 1):
        problems.append(
            f"{lens.path}: maps to layer {target}, not to this model's last ({last}) or last but one. "
            "Fit another."
        )
    if missing := [layer for layer in layers if layer not in (*lens.stored, target, last)]:
        problems.append(f"grid.layers: the lens lacks layers {missing}. Choose from {sorted(lens.stored)}.")
    refuse(problems)


@cache
def registry() -> dict[str, dict[str, Any]]:
    """transformer-lens's published lenses, under their short names and their models' Hub ids."""
    listed = json.loads(Path(str(distribution("transformer-lens").locate_file(REGISTRY))).read_bytes())
    entries = {
        key: entry | {"revision": listed["revision"]}
        for key, entry in listed.items()
        if isinstance(entry, dict)
    }
    return entries | {alias: entry for entry in entries.values() for alias in entry.get("aliases", [])}


def registered_models(file: str) -> list[str]:
    """The models that the registry gives a lens file of this name for. Some have only that name to go by."""
    name = Path(file).name
    entry = next((entry for entry in registry().values() if Path(entry["filename"]).name == name), None)
    return [*entry.get("aliases", []), name.removesuffix("_jacobian_lens.pt")] if entry else []


def is_named(source: ModelSource, names: list[str]) -> bool:
    """By the last part of a name, which a mirror's or a folder's copy of a model keeps."""
    own = Path(source.location).name.casefold()
    return any(PureWindowsPath(name).name.casefold() == own for name in names)


def provenance(lens: LensFile, source: ModelSource, assume_same: bool, read_weights: bool) -> str:
    """The strongest evidence that the file offers decides: weights, then commit, then name."""
    facts = lens.metadata
    names = [lens.model_name] if lens.model_name else registered_models(lens.path.name)
    named, values = facts.get("named_fingerprint"), facts.get("weights_fingerprint")
    if not source.has_files:  # its weights may have changed in memory, so only its name can speak
        names, values = names if source.location else [], None
    revision = str(facts.get("hub_commit", ""))
    # A folder in the Hub's cache is named after its commit.
    commit = source.commit or ("" if values or not source.has_files else Path(source.location).name)
    if re.fullmatch("[0-9a-f]{7,40}", revision) and commit.startswith(revision):
        return "verified by the model's commit"
    origin = f"{names[0] if names else 'an unnamed model'}, commit {revision or 'unknown'}"
    fitted_on = f"{lens.path}: was fitted on other weights ({origin})."
    if values and not read_weights:
        return "to be verified against the weights when the study runs"
    if values:
        found = source.fingerprint()
        if found.values != values or named not in (None, found.named):
            raise InputError(f"{fitted_on} Use that model, or fit a lens for this one with `bestrank fit`.")
        return "verified by a fingerprint of the weights"
    other_revision = source.commit and revision not in ("", source.spec.revision)
    if other_revision or (names and not is_named(source, names)):
        if not assume_same:
            raise InputError(f"{fitted_on} {OR_ASSUME}")
        return f"unverified: assumed to fit, though it is for {origin}"
    if names:
        return f"unverified: it is known only to be for a model named {names[0]}"
    return "unverified: its file does not name a model"
