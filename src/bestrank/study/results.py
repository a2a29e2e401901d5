"""A finished run, read back as data frames."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bestrank import show
from bestrank.errors import InputError
from bestrank.files import file_digest
from bestrank.study.design.frozen import FILE_NAME, Design, read_design
from bestrank.study.design.summary import notice
from bestrank.study.layout import REPORT
from bestrank.study.manifest import Manifest
from bestrank.terminal import visible


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """Each table is also an attribute: `results.contrasts`, `results.best_rank`."""

    folder: Path
    design: Design
    tables: dict[str, pd.DataFrame]
    own_notebooks: dict[str, str]  # those that were not the template's, and how

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in vars(self).get("tables", {}):
            raise AttributeError(f"This run has no table '{name}'. See `.tables`.")
        return self.tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        headlines = self.verdict.drop_duplicates("contrast").answer if "verdict" in self.tables else []
        return "\n".join(
            [f"Results({self.folder.name})", *map(visible, headlines), notice(self.own_notebooks)]
        ).strip()

    def _repr_html_(self) -> str:
        parts = [show.paragraph(notice(self.own_notebooks))] if self.own_notebooks else []
        if {"verdict", "diagnostics"} <= self.tables.keys():
            parts.append(show.verdict(self.verdict, self.diagnostics))
        where = {
            "Report": f"{self.folder.parent.name}/{self.folder.name}/{REPORT}",
            "Tables": ", ".join(self.tables),
        }
        return "".join([*parts, show.table(pd.DataFrame(where.items()), header=False)])


def load(run: str | os.PathLike[str]) -> Results:
    """The design and tables of the finished run in this folder. A table that has changed since is refused."""
    folder = Path(run)
    design = read_design(folder / FILE_NAME)
    manifest = Manifest.read(folder, design.hash)
    if not manifest.finished:
        raise InputError(f"{folder}: this run is not finished. `bestrank run {folder}` continues it.")
    tables = {}
    for name, sha256 in manifest.files.items():
        if (path := folder / name).match("tables/*.parquet"):
            if not path.is_file() or file_digest(path) != sha256:
                raise InputError(f"{path}: is missing or has changed. `bestrank run {folder}` restores it.")
            tables[path.stem] = pd.read_parquet(path)
    return Results(folder, design, tables, manifest.own_notebooks)
