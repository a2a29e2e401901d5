"""Executing one notebook with papermill, in this very interpreter."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient.exceptions import DeadKernelError

from bestrank.errors import InputError, StageError
from bestrank.files import write_text
from bestrank.study.redact import redact


class _OwnInterpreter(AsyncKernelManager):
    """With no folder to look in, `python3` can only mean the ipykernel that is installed beside us."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)
        self.transport_encryption = "auto"


def read_notebook(path: Path) -> nbformat.NotebookNode:
    if not path.is_file():
        raise InputError(f"{path}: is missing. Put the notebook back, or install bestrank again.")
    try:
        return nbformat.read(path, 4)
    except ValueError, AttributeError, nbformat.ValidationError:
        raise InputError(f"{path}: not a notebook that Jupyter can read. Mend it, or remove it.") from None


@contextmanager
def telling_kernels(name: str, value: str | None) -> Iterator[None]:
    """Set an environment variable for the kernels that start meanwhile, if there is a value."""
    before = os.environ.get(name)
    if value:
        os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)
        if before is not None:
            os.environ[name] = before


def run_notebook(
    source: Path, target: Path, parameter: str, value: Path, cwd: Path, private: Iterable[Path] = ()
) -> None:
    """The executed notebook is kept at `target`, also when it fails, without this machine's folders."""
    with TemporaryDirectory() as scratch:
        executed = Path(scratch, target.name)
        try:
            _execute(source, executed, parameter, value, cwd, f"The notebook is kept at {target}")
        finally:
            with suppress(InputError):  # stopped before, or while, papermill wrote it
                notebook = read_notebook(executed)
                redact(notebook, target, [value.parent, cwd.parent, *private])
                write_text(target, nbformat.writes(notebook))


def _execute(source: Path, target: Path, parameter: str, value: Path, cwd: Path, kept: str) -> None:
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        papermill.execute_notebook(
            # papermill passes paths through str.format
            *(str(path.resolve()).replace("{", "{{").replace("}", "}}") for path in (source, target)),
            parameters={parameter: str(value.resolve())},
            kernel_name="python3",
            language="python",
            cwd=cwd,
            progress_bar=False,
            stderr_file=sys.stderr,
            kernel_manager_class=_OwnInterpreter,
            extra_arguments=["--log-level=ERROR", "--HistoryManager.enabled=False"],
            shutdown_kernel="immediate",
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == InputError.__name__:
            raise InputError(*f"Stage {source.stem}: {error.evalue}".split("\n")) from None
        raise StageError(f"Stage {source.stem} failed with {error.ename}: {error.evalue}\n{kept}") from None
    except DeadKernelError:
        raise StageError(
            f"Stage {source.stem} failed: its kernel died, perhaps for lack of memory.\n{kept}"
        ) from None
    except (OSError, RuntimeError) as error:
        raise StageError(f"Stage {source.stem} failed: {error}") from None
    # papermill reports success when a cell calls sys.exit(0).
    if any(
        out.output_type == "error"
        for cell in read_notebook(target).cells
        for out in cell.get("outputs", [])
        if "raises-exception" not in cell.metadata.tags
    ):
        raise StageError(f"Stage {source.stem} failed: it exited before its last cell.\n{kept}")
