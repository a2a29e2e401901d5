"""Finding the model that a design was frozen with."""

from pathlib import Path

from bestrank.errors import InputError
from bestrank.model.source import ModelSource
from bestrank.study.design.frozen import Design


def source_of(design: Design) -> ModelSource:
    """A folder must still hold the same files."""
    facts = design.model
    source = ModelSource(design.params.model, facts.location, facts.commit)
    if not facts.commit and not (
        Path(facts.location).is_dir() and source.folder_digest(named=design.format > 1) == facts.weights
    ):
        raise InputError(
            f"{facts.location}: the model has changed or gone since the design was frozen. "
            "Put it back, or run the params file again."
        )
    return source
