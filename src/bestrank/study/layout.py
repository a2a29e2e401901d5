"""Where things lie: a study's folder, its runs, and the work that must not touch a finished one."""

from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the template inside the package. In a checkout it is the repository itself.
TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parents[1]
STAGES = ("01_extract", "02_readouts", "03_best_rank", "04_nulls", "05_contrasts")
LAST_STAGE = "report"  # after the notebooks
CELLS = "cells.parquet"
REPORT = "report.html"


def find_study(start: Path) -> Path | None:
    """The nearest folder above `start` whose params/ holds it, or that is laid out as a study."""
    for folder in (start := start.resolve(), *start.parents):
        if folder.name == "params" and folder.is_dir():
            return folder.parent
        has_stage = any((folder / "notebooks" / f"{stage}.ipynb").is_file() for stage in STAGES)
        beside = (folder / "notebooks").is_dir() or (folder / "outputs").is_dir()
        if has_stage or (beside and (folder / "params").is_dir()):
            return folder
    return None


def outputs_for(params: Path | None = None) -> Path:
    """Those of the params file's study; or else of the study that we are in; or else here."""
    return ((params and find_study(params)) or find_study(Path.cwd()) or Path.cwd()) / "outputs"


@dataclass(frozen=True)
class Folders:
    """A run's own folder, and the one that its notebooks write to, which differs while a run is redone."""

    home: Path
    work: Path

    @classmethod
    def around(cls, work: Path) -> Folders:
        return cls(work.parents[1] / work.name if work.parent.name == ".pending" else work, work)

    @property
    def pending(self) -> Path:
        """Where a finished run's replacement is built."""
        return self.home.parent / ".pending" / self.home.name

    @property
    def draft(self) -> Path:
        """Where work by hand on a finished run goes."""
        return self.home.parent / ".drafts" / self.home.name

    @property
    def lock(self) -> Path:
        return self.home / ".lock"

    def path(self, name: str) -> Path:
        """Stored data is only ever added to, so it goes straight to the run's own folder."""
        return (self.home if name.startswith("data/") else self.work) / name
