"""A finished run, read back as data frames."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bestrank.errors import InputError
from bestrank.files import file_digest
from bestrank.show import table, verdict_card
from bestrank.study.design.frozen import FILE_NAME, Design, read_design
from bestrank.study.manifest import Manifest


@dataclass(repr=False)
class Results:
    """Each table is also an attribute: `results.contrasts`, `results.best_rank`."""

    folder: Path
    design: Design
    tables: dict[str, pd.DataFrame]

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in vars(self).get("tables", {}):
            raise AttributeError(f"This run has no table '{name}'. See `.tables`.")
        return self.tables[name]

    def __repr__(self) -> str:
        return f"Results({self.folder.name}: {', '.join(self.tables)})"

    def _repr_html_(self) -> str:
        sizes = pd.DataFrame(
            [(name, len(frame)) for name, frame in self.tables.items()], columns=["table", "rows"]
        )
        judged = {"verdict", "diagnostics"} <= self.tables.keys()
        return (verdict_card(self.verdict, self.diagnostics) if judged else "") + table(sizes)


def load(run: str | Path) -> Results:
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
    return Results(folder, design, tables)
