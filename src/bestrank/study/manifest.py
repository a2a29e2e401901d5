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

REPORT = "report"  # the last stage
LIBRARIES = ("bestrank", "torch", "transformer-lens", "transformers", "numpy", "scipy", "pandas", "papermill")


class Stage(BaseModel):
    name: str
    key: str  # a digest of the design, and of this notebook's source and those before it
    seconds: float
    versions: dict[str, str]
    files: dict[str, str]  # what it wrote, with each file's sha256


class Manifest(BaseModel):
    format: int = FORMAT
    hash: str
    finished: bool = False
    stages: list[Stage] = []

    @classmethod
    def read(cls, folder: Path, design_hash: str) -> "Manifest":
        """A missing or damaged manifest proves nothing, so it reads as an empty one."""
        path = folder / "manifest.json"
        try:
            data = dict(from_json(path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            data = {}
        require_known_format(data.get("format"), path)
        try:
            return cls.model_validate(data if data.get("hash") == design_hash else {})
        except ValueError:
            return cls(hash=design_hash)

    def save(self, folder: Path) -> None:
        self.finished = [stage.name for stage in self.stages[-1:]] == [REPORT]
        write_text(folder / "manifest.json", self.model_dump_json(indent=1) + "\n")

    @property
    def files(self) -> dict[str, str]:
        return {name: sha256 for stage in self.stages for name, sha256 in stage.files.items()}

    def survey(self, folder: Path) -> dict[str, str | None]:
        """The present sha256 of each recorded file."""
        return {
            name: file_digest(folder / name) if (folder / name).is_file() else None for name in self.files
        }

    def damaged(self, found: dict[str, str | None]) -> set[str]:
        return {name for name, sha256 in self.files.items() if found[name] != sha256}

    def keep_valid(self, folder: Path, keys: list[str], found: dict[str, str | None]) -> None:
        """Forget the first stage whose key has changed or whose files are damaged, and all after it."""
        before = self.files
        same = [stage.key == key for stage, key in zip(self.stages, keys, strict=False)]
        del self.stages[[*same, False].index(False) :]
        while damaged := self.damaged(found):
            del self.stages[[bool(damaged & stage.files.keys()) for stage in self.stages].index(True) :]
        self.save(folder)
        # What a forgotten stage showed is out of date. Stored products check themselves, and stay.
        for name in before.keys() - self.files.keys():
            if not name.startswith("data/") and (folder / name).resolve().is_relative_to(folder):
                (folder / name).unlink(missing_ok=True)

    @contextmanager
    def recording(self, folder: Path, name: str, key: str) -> Iterator[None]:
        """Add a stage, if the body finishes."""
        before, known, start = _snapshot(folder), self.files, time.perf_counter()
        yield
        seconds = round(time.perf_counter() - start, 2)
        written = [
            file
            for file, stamp in _snapshot(folder).items()
            if stamp != before.get(file) or (file.startswith("data/") and file not in known)
        ]
        versions = {"python": platform.python_version()} | {
            library: version(library) for library in LIBRARIES
        }
        files = {file: file_digest(folder / file) for file in sorted(written)}
        self.stages.append(Stage(name=name, key=key, seconds=seconds, versions=versions, files=files))
        self.save(folder)


def _snapshot(folder: Path) -> dict[str, tuple[int, int]]:
    paths = [
        path for part in ("data", "tables", "figures", "notebooks") for path in folder.glob(f"{part}/[!.]*")
    ]
    return {
        path.relative_to(folder).as_posix(): (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in (*paths, folder / "report.html")
        if path.is_file()
    }
