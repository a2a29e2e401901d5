"""Which notebooks a run executes.

The template's five always run: the study's copy if it has one of that name, and otherwise the template's.
Any other numbered notebook joins them, in the order of the names, if its `parameters` cell has
`frozen = ""` or a path, unless it is a copy that Jupyter or a file manager named.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nbformat

from bestrank.errors import InputError, suggest
from bestrank.files import digest
from bestrank.study.layout import LAST_STAGE, STAGES, TEMPLATE, find_study
from bestrank.study.papermill import read_notebook
from bestrank.study.upgrade import is_as_released, require_upgraded

NUMBERED = "[0-9]*.ipynb"
COPY = re.compile(r"(-Copy\d*| (- )?copy( \d+)?| \(.*\)|-checkpoint)$", re.IGNORECASE)
FROZEN = re.compile(
    r"""^frozen\s*(?::[^=\n]*)?=\s*r?(["'])(|[^"'\n]*(?:[/\\]|\.ya?ml)[^"'\n]*)\1""", re.MULTILINE
)
MEANT_FOR_A_RUN = re.compile(r"""open_run\(|^frozen = (''|"")""", re.MULTILINE)
TEMPLATES = "the template's"
DIFFERS = "differs from the template's"
ADDED = "is not in the template"
# Digests of `Notebook.cells`. In a clone the template is the study, so the files cannot be compared.
AS_SHIPPED = {
    "01_extract": "364f40fad8fe8ec8",
    "02_readouts": "8416917c9a391e03",
    "03_best_rank": "a50296ab944ced2a",
    "04_nulls": "13f638dda76127a2",
    "05_contrasts": "4c4b8af800bc59ab",
}


@dataclass
class Notebook:
    path: Path
    content: nbformat.NotebookNode

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def cells(self) -> list[object]:
        """What counts as an edit: not its outputs, nor the run that it was last pointed at by hand."""
        return [
            (
                cell.cell_type,
                FROZEN.sub("", cell.source) if _is_parameters(cell) else cell.source,
                _tags(cell),
            )
            for cell in self.content.cells
            if cell.source.strip()
        ]

    @property
    def origin(self) -> str:
        if self.name not in STAGES:
            return ADDED
        return TEMPLATES if digest(self.cells)[:16] == AS_SHIPPED[self.name] else DIFFERS

    def without_outputs(self) -> str:
        for cell in self.content.cells:
            if cell.cell_type == "code":
                cell.update(outputs=[], execution_count=None)
        return nbformat.writes(self.content)


def choose_notebooks(folder: Path | None, renew: bool = False) -> tuple[list[Notebook], dict[str, str]]:
    """Those that run, and why the others in `folder` do not. With `renew`, 0.1.0's yield to today's."""
    chosen, skipped = {}, {}
    for path in sorted(folder.glob(NUMBERED)) if folder else []:
        if COPY.search(path.stem):
            skipped[path.name] = "it is a copy"
            continue
        notebook = Notebook(path, read_notebook(path))
        if renew and path.stem in STAGES and is_as_released(notebook.content):
            continue
        if _takes_a_run(notebook):
            require_upgraded(notebook.content, path)
            chosen[path.stem] = notebook
        elif path.stem in STAGES or any(map(MEANT_FOR_A_RUN.search, _code(notebook))):
            raise InputError(
                f'{path}: has no cell tagged `parameters` that holds frozen = "", so it cannot be told which '
                "run to work on. Add the cell or its tag, or take the number off the notebook's name."
            )
        else:
            skipped[path.name] = 'it has no `parameters` cell with frozen = ""'
    return [chosen.get(name) or _template(name) for name in sorted({*STAGES, *chosen})], skipped


def count_until(until: str, notebooks: list[Notebook]) -> int:
    """How many run. A notebook answers to its file's name, to its number, or to the rest of its name."""
    for count, notebook in enumerate(notebooks, 1):
        number, _, word = notebook.name.partition("_")
        if until in (notebook.path.name, notebook.name, word, number, number.lstrip("0")):
            return count
    if until == LAST_STAGE:
        return len(notebooks)
    raise InputError(
        f"--until: there is no stage '{until}'. {suggest(until, [one.name for one in notebooks])}"
    )


def notebooks_of(origin: Path, run: Path | None = None) -> Path | None:
    """The folder of the study that `origin` lies in; or, if that is gone, the copies that `run` keeps."""
    study = find_study(origin) if origin.exists() else None
    if study and (study / "notebooks").is_dir():
        return study / "notebooks"
    return run / "sources" if run else None


def maker_of(call: str, notebooks: list[Notebook]) -> Notebook | None:
    """The first notebook whose code matches the pattern `call`."""
    return next((one for one in notebooks if any(re.search(call, code) for code in _code(one))), None)


def _takes_a_run(notebook: Notebook) -> bool:
    """papermill puts the run's path after the first tagged cell."""
    tagged = next((cell.source for cell in notebook.content.cells if _is_parameters(cell)), "")
    is_ours = notebook.name in STAGES or any("open_run(" in code for code in _code(notebook))
    return bool(re.search(r"^frozen\b", tagged, re.MULTILINE) if is_ours else FROZEN.search(tagged))


def _template(stage: str) -> Notebook:
    path = TEMPLATE / "notebooks" / f"{stage}.ipynb"
    return Notebook(path, read_notebook(path))


def _code(notebook: Notebook) -> Iterator[str]:
    return (cell.source for cell in notebook.content.cells if cell.cell_type == "code")


def _tags(cell: nbformat.NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def _is_parameters(cell: nbformat.NotebookNode) -> bool:
    return cell.cell_type == "code" and "parameters" in _tags(cell)
