"""The record of a run's finished stages. It is written after each stage, and is the only proof of one."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import from_json

from bestrank.files import file_digest, write_text
from bestrank.study.design.frozen import FORMAT, require_known_format
from bestrank.study.layout import CELLS, LAST_STAGE, REPORT, Folders

LIBRARIES = ("bestrank", "torch", "transformer-lens", "transformers", "numpy", "scipy", "pandas", "papermill")

Survey = dict[str, str | None]  # each recorded file's present sha256


class Stage(BaseModel):
    name: str
    key: str  # a digest of the design, the library, and this notebook's source and those before it
    seconds: float
    versions: dict[str, str]
    files: dict[str, str]  # what it wrote, with each file's sha256


class Manifest(BaseModel):
    format: int = FORMAT
    hash: str
    finished: bool = False
    own_notebooks: dict[str, str] = {}  # those that are not the template's, and how
    stages: list[Stage] = []

    @classmethod
    def read(cls, folder: Path, design_hash: str) -> Manifest:
        """A missing or damaged manifest proves nothing, so it reads as an empty one."""
        path = folder / "manifest.json"
        try:
            data = dict(from_json(path.read_bytes()))
        except FileNotFoundError, ValueError, TypeError:
            data = {}
        require_known_format(data.get("format"), path)
        try:
            return cls.model_validate(data if data.get("hash") == design_hash else {})
        except ValueError:
            return cls(hash=design_hash)

    def save(self, folder: Path) -> None:
        self.finished = [stage.name for stage in self.stages[-1:]] == [LAST_STAGE]
        write_text(folder / "manifest.json", self.model_dump_json(indent=1) + "\n")

    @property
    def files(self) -> dict[str, str]:
        return {name: sha256 for stage in self.stages for name, sha256 in stage.files.items()}

    def survey(self, folders: Folders) -> Survey:
        paths = {name: folders.path(name) for name in self.files}
        return {name: file_digest(path) if path.is_file() else None for name, path in paths.items()}

    def damaged(self, found: Survey) -> set[str]:
        return {name for name, sha256 in self.files.items() if found[name] != sha256}

    def still_valid(self, keys: list[str], found: Survey) -> Manifest:
        """A manifest of the stages before the first whose key has changed or whose files are damaged."""
        same = [stage.key == key for stage, key in zip(self.stages, keys, strict=False)]
        valid = Manifest(hash=self.hash, stages=self.stages[: [*same, False].index(False)])
        while damaged := valid.damaged(found):
            del valid.stages[[bool(damaged & stage.files.keys()) for stage in valid.stages].index(True) :]
        return valid

    @contextmanager
    def recording(self, folders: Folders, name: str, key: str) -> Iterator[None]:
        """Add a stage, if the body finishes."""
        before, known, start = _snapshot(folders), self.files, time.perf_counter()
        yield
        seconds = round(time.perf_counter() - start, 2)
        written = [
            file
            for file, stamp in _snapshot(folders).items()
            if stamp != before.get(file) or (file.startswith("data/") and file not in known)
        ]
        versions = {"python": platform.python_version()} | {
            library: version(library) for library in LIBRARIES
        }
        files = {file: file_digest(folders.path(file)) for file in sorted(written)}
        self.stages.append(Stage(name=name, key=key, seconds=seconds, versions=versions, files=files))
        self.save(folders.work)


def is_record(folder: Path, design_hash: str) -> bool:
    """Whether the run has been finished. Its report counts too, in case its manifest is damaged."""
    return (folder / REPORT).exists() or Manifest.read(folder, design_hash).finished


def _snapshot(folders: Folders) -> dict[str, tuple[int, int]]:
    parts = ("data/", "tables/", "figures/", "notebooks/")
    names = [part + path.name for part in parts for path in folders.path(part).glob("[!.]*")]
    paths = {name: folders.path(name) for name in (*names, CELLS, REPORT)}
    return {
        name: (path.stat().st_ino, path.stat().st_mtime_ns) for name, path in paths.items() if path.is_file()
    }
