"""`bestrank run`: freeze a design or take up its folder, execute the due stages, write the report."""

from itertools import accumulate
from pathlib import Path

import nbformat

from bestrank.errors import InputError, suggest
from bestrank.files import digest, remove_partials, write_text
from bestrank.show import paragraph, table
from bestrank.study.design.frozen import FILE_NAME
from bestrank.study.manifest import REPORT, Manifest
from bestrank.study.papermill import read_notebook, run_notebook
from bestrank.study.report.page import write_page
from bestrank.study.report.related import related_designs
from bestrank.study.run import Run, open_run
from bestrank.study.template import TEMPLATE
from bestrank.study.workers import leaving_workers_clean
from bestrank.terminal import note

NUMBERED = "[0-9]*.ipynb"


def run_study(target: Path, out: Path, until: str | None = None) -> tuple[Run, bool]:
    """`target` is a params file, or a run's folder. Returns the run, and whether it is finished."""
    run = open_run(target) if target.is_dir() or target.name == FILE_NAME else None
    params = Path(run.design.notes.source) if run else target.resolve()
    own = [params.parent.parent / "notebooks"] * params.is_file()
    folders = (*own, *([run.folder / "sources"] if run else []), TEMPLATE / "notebooks")
    notebooks = sorted(next(filter(_holds_a_study, folders)).glob(NUMBERED))
    stop = _index(until, notebooks) + 1 if until else len(notebooks) + 1
    run = run or Run.create(target, out)
    with run.locked():
        return run, _execute(run, notebooks, stop)


def _holds_a_study(folder: Path) -> bool:
    """A folder that merely has the name `notebooks` may hold anything, and must not be executed."""
    texts = (path.read_bytes() for path in folder.glob(NUMBERED))
    return any(b'"parameters"' in text and b"frozen" in text for text in texts)


def _index(until: str, notebooks: list[Path]) -> int:
    """A stage answers to its file's name, to its number, or to the rest of its name."""
    for index, notebook in enumerate(notebooks):
        number, _, word = notebook.stem.partition("_")
        if until in (notebook.name, notebook.stem, word, number, number.lstrip("0")):
            return index
    if until == REPORT:
        return len(notebooks)
    raise InputError(
        f"--until: there is no stage '{until}'. {suggest(until, [path.stem for path in notebooks])}"
    )


def _execute(run: Run, notebooks: list[Path], stop: int) -> bool:
    folder, design = run.folder, run.design
    manifest, related = Manifest.read(folder, design.hash), related_designs(run)
    for part in ("", "data", "tables", "figures", "sources", "notebooks"):
        remove_partials(folder / part)
    found = manifest.survey(folder)
    if lost := sorted(name for name in manifest.damaged(found) if name.startswith("data/")):
        _restore_inputs(run, lost)
        found = manifest.survey(folder)
    inputs = [*_keep_sources(notebooks, folder / "sources"), related.to_json()]
    keys = list(accumulate(inputs, lambda key, source: digest([key, source]), initial=design.hash))[1:]
    manifest.keep_valid(folder, keys, found)

    for notebook in notebooks[:stop][: len(manifest.stages)]:
        note(f"{notebook.stem}: done already")
    if due := list(zip(notebooks[:stop], keys, strict=False))[len(manifest.stages) :]:
        with leaving_workers_clean(folder):
            for notebook, key in due:
                note(notebook.stem)
                source, executed = folder / "sources" / notebook.name, folder / "notebooks" / notebook.name
                with manifest.recording(folder, notebook.stem, key):
                    run_notebook(
                        source, executed, "frozen", folder / FILE_NAME, notebook.parent, _private(run)
                    )
    if len(manifest.stages) == len(notebooks) <= stop:
        alone = paragraph("No other design with this name or these prompts was run in this output folder.")
        with manifest.recording(folder, REPORT, keys[-1]):
            write_page(
                folder / "report.html",
                [folder / "notebooks" / notebook.name for notebook in notebooks],
                title=design.params.name,
                subtitle=f"A best-rank study of {design.model.name}, design {design.hash[:12]}",
                after_design="<h2>Other designs tried</h2>"
                + (table(related, rows=len(related)) if len(related) else alone),
            )
    return manifest.finished


def _private(run: Run) -> list[Path]:
    """The folders of this machine that a run's notebooks may come to print."""
    design = run.design
    places = [str(run.folder), design.notes.source]
    if design.lens:
        places.append(design.lens.location)
    if not design.model.commit:
        places.append(design.model.location)
    return [Path(place).parent for place in places]


def _restore_inputs(run: Run, lost: list[str]) -> None:
    """Get back what takes the model or the lens file before any result is dropped: they may not be here."""
    from bestrank.study.extraction import extract

    more = f" and {len(lost) - 1} more" * (len(lost) > 1)
    note(f"Restoring what is missing or damaged: {run.folder / lost[0]}{more}")
    try:
        run.keep_inputs()
        extract(run)
    except InputError as error:
        remedy = "Copy the run's data/ again, or mend the cause below. Its tables and report are untouched."
        raise InputError(f"That cannot be restored here. {remedy}", *error.problems) from None


def _keep_sources(notebooks: list[Path], folder: Path) -> list[object]:
    """Copy the notebooks into the run, so that it can finish elsewhere. Returns what counts as an edit."""
    read = {path.name: read_notebook(path) for path in notebooks}
    for gone in folder.glob(NUMBERED):
        if gone.name not in read:
            gone.unlink()
    for name, notebook in read.items():
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.update(outputs=[], execution_count=None)
        write_text(folder / name, nbformat.writes(notebook))
    return [
        (name, [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in notebook.cells])
        for name, notebook in read.items()
    ]
