"""Finding the lens that a design names, and checking that it belongs to the design's model."""

import json
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path, PureWindowsPath
from typing import Any

from bestrank.errors import InputError, refuse, suggest
from bestrank.files import file_digest, locate
from bestrank.lens.files import SKIP_FIRST, LensFile, read_lens
from bestrank.model import hub
from bestrank.model.source import ModelSource
from bestrank.study.design.frozen import LensFacts
from bestrank.study.design.params import Lens

REGISTRY = "transformer_lens/tools/analysis/jacobian_lens_registry.json"
OR_ASSUME = "Use that model. If this is a copy of it, set lens.assume_same_model: true."


def inspect_lens(
    spec: Lens, folder: Path, source: ModelSource, layers: list[int], read_weights: bool
) -> LensFacts:
    """Refuse a lens that cannot serve this model at these layers."""
    lens, model = read_lens(_locate(spec, folder, source)), source.facts()
    sha256, last = file_digest(lens.path), model.n_layers - 1
    if spec.sha256 and spec.sha256.lower() != sha256:
        raise InputError(
            f"lens.sha256: {lens.path} has the sha256 {sha256}. Fetch the right file, or mend the key."
        )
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
    for layer in lens.stored.keys() & set(layers) - {last}:
        lens.matrix(layer)
    return LensFacts(
        location=str(lens.path),
        sha256=sha256,
        n_prompts=lens.n_prompts,
        skip_first=lens.metadata.get("skip_first_positions", SKIP_FIRST),
        provenance=_provenance(lens, source, spec.assume_same_model, read_weights),
        estimator=lens.estimator,
        target_layer=target,
    )


@cache
def _registry() -> dict[str, dict[str, Any]]:
    """transformer-lens's published lenses, under their short names and their models' Hub ids."""
    registry = json.loads(Path(str(distribution("transformer-lens").locate_file(REGISTRY))).read_bytes())
    entries = {
        key: entry | {"revision": registry["revision"]}
        for key, entry in registry.items()
        if isinstance(entry, dict)
    }
    return entries | {alias: entry for entry in entries.values() for alias in entry.get("aliases", [])}


def _registered_models(file: str) -> list[str]:
    """The models that the registry gives a lens file of this name for. Some have only that name to go by."""
    name = Path(file).name
    entry = next((entry for entry in _registry().values() if Path(entry["filename"]).name == name), None)
    return [*entry.get("aliases", []), name.removesuffix("_jacobian_lens.pt")] if entry else []


def _locate(spec: Lens, folder: Path, source: ModelSource) -> Path:
    if spec.name:
        if not (entry := _registry().get(spec.name)):
            raise InputError(
                f"lens.name: '{spec.name}' is not in the registry. {suggest(spec.name, _registry())}"
            )
        models = _registered_models(entry["filename"])
        if not (spec.assume_same_model or _is_named(source, models)):  # known before the long download
            raise InputError(
                f"lens.name: '{spec.name}' was fitted on other weights ({models[0]}), not on "
                f"{source.location}. {OR_ASSUME}"
            )
        return hub.download(
            entry["repo_id"], entry["filename"], spec.revision or entry["revision"], "lens.name"
        )
    if spec.repo:
        return hub.download(spec.repo, spec.file or "", spec.revision, "lens.repo")
    return locate(spec.file or "", folder)


def _is_named(source: ModelSource, names: list[str]) -> bool:
    """By the last part of a name, which a mirror's or a folder's copy of a model keeps."""
    own = Path(source.location).name.casefold()
    return any(PureWindowsPath(name).name.casefold() == own for name in names)


def _provenance(lens: LensFile, source: ModelSource, assume_same: bool, read_weights: bool) -> str:
    """The strongest evidence that the file offers decides: weights, then commit, then name."""
    facts = lens.metadata
    names = [lens.model_name] if lens.model_name else _registered_models(lens.path.name)
    named, values = facts.get("named_fingerprint"), facts.get("weights_fingerprint")
    revision = str(facts.get("hub_commit", ""))
    # A folder in the Hub's cache is named after its commit.
    commit = source.commit or ("" if values else Path(source.location).name)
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
    if other_revision or (names and not _is_named(source, names)):
        if not assume_same:
            raise InputError(f"{fitted_on} {OR_ASSUME}")
        return f"unverified: assumed to fit, though it is for {origin}"
    if names:
        return f"unverified: it is known only to be for a model named {names[0]}"
    return "unverified: its file does not name a model"
