"""Where a notebook's tables and figures go, and where the next notebook finds them.

| The notebook is run | It writes to | It reads from |
|---|---|---|
| By `bestrank run` | The run, or its replacement | The same |
| By hand, on an unfinished run | The run | The same |
| By hand, on a finished run or one that is running | A draft beside it | The draft, and then the run |
"""

import filecmp
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bestrank.errors import InputError
from bestrank.files import trying_lock
from bestrank.study.design.frozen import FILE_NAME, Design
from bestrank.study.layout import Folders
from bestrank.study.manifest import is_record
from bestrank.terminal import note
lazy from bestrank.study.notebooks import choose_notebooks, maker_of, notebooks_of
lazy from bestrank.study.papermill import run_notebook, telling_kernels

RUNNING = "BESTRANK_RUNNING"  # in a kernel that `bestrank run` started: the folder that it is writing
MAKING = (
    "BESTRANK_MAKING"  # in a kernel that makes what a notebook run by hand lacks: the notebooks so started
)


class Workspace:
    def __init__(self, folder: Path, design: Design, writable: bool) -> None:
        self.folders, self.design, self.writable = Folders.around(folder), design, writable
        self.is_recording = os.environ.get(RUNNING) == str(folder)
        self._has_warned = False

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """The path for this file, decided anew each time, since a run may finish while a kernel lives."""
        folders = self.folders
        if not self.writable:
            raise InputError(f"{folders.home} is open for reading only. Open it with open_run to save to it.")
        if self.is_recording:
            yield folders.work / name
            return
        if running := os.environ.get(RUNNING):
            raise InputError(
                f"This notebook was started for {Path(running).name}, but saves to {folders.home.name}. "
                "Set `frozen` only in the cell tagged `parameters`, and pass it to open_run."
            )
        if not is_record(folders.home, self.design.hash):
            with trying_lock(folders.lock) as is_free:
                if is_free and not is_record(folders.home, self.design.hash):
                    yield folders.home / name
                    (folders.draft / name).unlink(missing_ok=True)
                    return
        if not self._has_warned:
            self._has_warned = True
            note(f"The run stays as it is. What you save by hand goes to .drafts/{folders.home.name}.")
        yield folders.draft / name

    def reading(self, name: str, saved_by: str) -> Path:
        """By hand, a missing file is made by the notebook whose code matches the pattern `saved_by`."""
        if not (path := self._find(name)) and self.writable and not os.environ.get(RUNNING):
            self._make(name, saved_by)
            path = self._find(name)
        if not path:
            raise InputError(
                f"{name}: no notebook before this one has saved it. Check its name, and save it first."
            )
        return path

    def _find(self, name: str) -> Path | None:
        recorded, draft = self.folders.work / name, self.folders.draft / name
        if self.writable and not os.environ.get(RUNNING) and draft.is_file():
            if recorded.is_file() and not filecmp.cmp(draft, recorded, shallow=False):
                note(f"{name} is as you last saved it by hand, which differs from the run's record.")
            return draft
        return recorded if recorded.is_file() else None

    def _make(self, name: str, saved_by: str) -> None:
        home, making = self.folders.home, os.environ.get(MAKING, "")
        notebooks, _ = choose_notebooks(notebooks_of(Path(self.design.notes.source), home), renew=True)
        if (maker := maker_of(saved_by, notebooks)) and maker.name not in making.split("/"):
            note(f"{name} is not saved yet, so {maker.name} runs first.")
            executed = self.folders.draft / "notebooks" / maker.path.name
            with telling_kernels(MAKING, f"{making}/{maker.name}"):
                run_notebook(maker.path, executed, "frozen", home / FILE_NAME, maker.path.parent)
