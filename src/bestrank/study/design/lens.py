"""Finding the lens file that the params name, and recording what it is."""

from pathlib import Path

from bestrank.errors import InputError, suggest
from bestrank.files import file_digest, locate
from bestrank.lens.files import SKIP_FIRST, read_lens
from bestrank.lens.match import OR_ASSUME, is_named, provenance, registered_models, registry, require_sizes
from bestrank.model import hub
from bestrank.model.source import ModelSource
from bestrank.study.design.frozen import LensFacts
from bestrank.study.design.params import Lens


def inspect_lens(
    spec: Lens, folder: Path, source: ModelSource, layers: list[int], read_weights: bool
) -> LensFacts:
    """Refuse a lens that cannot serve this model at these layers."""
    lens, model = read_lens(_locate(spec, folder, source)), source.facts()
    sha256 = file_digest(lens.path)
    if spec.sha256 and spec.sha256.lower() != sha256:
        raise InputError(
            f"lens.sha256: {lens.path} has the sha256 {sha256}. Fetch the right file, or mend the key."
        )
    require_sizes(lens, model, layers)
    lens.matrices(layers, model.n_layers)  # refuses NaN
    return LensFacts(
        location=str(lens.path),
        sha256=sha256,
        n_prompts=lens.n_prompts,
        skip_first=lens.metadata.get("skip_first_positions", SKIP_FIRST),
        provenance=provenance(lens, source, spec.assume_same_model, read_weights),
        estimator=lens.estimator,
        target_layer=lens.target(model.n_layers),
    )


def _locate(spec: Lens, folder: Path, source: ModelSource) -> Path:
    if spec.name:
        if not (entry := registry().get(spec.name)):
            raise InputError(
                f"lens.name: '{spec.name}' is not in the registry. {suggest(spec.name, registry())}"
            )
        models = registered_models(entry["filename"])
        if not (spec.assume_same_model or is_named(source, models)):  # known before the long download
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
