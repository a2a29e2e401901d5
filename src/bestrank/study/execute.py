"""`bestrank run`: freeze a design or take up its folder, execute the due notebooks, write the report."""

import os
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd

from bestrank import show
from bestrank.code import code_digest
from bestrank.errors import InputError
from bestrank.files import digest, locked, write_text
from bestrank.study import record
from bestrank.study.design.frozen import FILE_NAME, Design, is_frozen, read_design
from bestrank.study.design.summary import notice
from bestrank.study.layout import LAST_STAGE, REPORT, Folders, outputs_for
from bestrank.study.manifest import Manifest, Survey
from bestrank.study.notebooks import (
    NUMBERED,
    TEMPLATES,
    Notebook,
    choose_notebooks,
    count_until,
    notebooks_of,
)
from bestrank.study.papermill import run_notebook, telling_kernels
from bestrank.study.report.page import write_page
from bestrank.study.report.related import related_designs
from bestrank.study.results import Results, load
from bestrank.study.run import Run
from bestrank.study.scheduler import SCHEDULER, leaving_workers_clean
from bestrank.study.workspace import RUNNING
from bestrank.terminal import note

Location = str | os.PathLike[str]


def run(
    params: Location | Mapping[str, Any],
    prompts: pd.DataFrame | None = None,
    out: Location | None = None,
    *,
    until: str | None = None,
    scheduler: str | None = None,
) -> Results | Run:
    """Freeze the design, execute the notebooks and write the report. Returns what `load` gives.

    `params` is a params file, a dict of the same keys, or a run's folder to continue. `prompts` takes the
    place of the prompt file. The run's folder goes into `out`: by default the study's `outputs/`.
    Finished work is not repeated. If `until` names a notebook to stop after, the unfinished run is returned.
    """
    path = Path(params).expanduser() if isinstance(params, str | os.PathLike) else None
    home = design = None
    if path and is_frozen(path):
        if prompts is not None:
            raise InputError(
                "prompts: a run's prompts are frozen. Give new ones with the params, for a new run."
            )
        home = (path if path.is_dir() else path.parent).resolve()
        design = read_design(home / FILE_NAME)
    folder = notebooks_of(Path(design.notes.source) if design else path or Path.cwd(), home)
    notebooks, skipped = choose_notebooks(folder, renew=bool(design and design.format == 1))
    count = count_until(str(until), notebooks) if until else len(notebooks)
    if home and design:
        current = Run(home, design, in_batch=True)
    else:
        outputs = Path(out).expanduser() if out else outputs_for(path)
        current = Run.create(path or params, outputs, prompts, in_batch=True)

    note("Notebooks:")
    width = max(len(notebook.name) for notebook in notebooks)
    for notebook in notebooks:
        note(f"  {notebook.name:<{width}}  {notebook.origin}")
    for name, why in skipped.items():
        note(f"  Not run: {name}, since {why}")
    with locked(Folders.around(current.folder).lock), telling_kernels(SCHEDULER, scheduler):
        finished = _execute(current, notebooks, count)
    return load(current.folder) if finished else Run(current.folder, current.design)


def _execute(current: Run, notebooks: list[Notebook], count: int) -> bool:
    """The first `count` notebooks, and the report if those are all. Returns whether the run is finished."""
    home, design = current.folder, current.design
    old, related = Manifest.read(home, design.hash), related_designs(design, home.parent)
    inputs = [*((notebook.name, notebook.cells) for notebook in notebooks), related.to_json()]
    start = digest([design.hash, code_digest(), design.notes.columns, design.notes.arm_columns])
    keys = list(accumulate(inputs, lambda key, source: digest([key, source]), initial=start))[1:]
    valid = old.still_valid(keys, _survey(current, old))
    was_current, folders = len(valid.stages) == len(keys), Folders(home, home)
    valid.own_notebooks = {one.name: one.origin for one in notebooks if one.origin != TEMPLATES}
    if len(valid.stages) < count:  # a report alone replaces the old one in one step
        folders, valid = record.begin(home, old, valid, keys)
        _keep_sources(notebooks, folders.work / "sources")
    _run_due(notebooks[:count], keys, valid, folders, design)
    if len(valid.stages) == len(notebooks) == count:
        with valid.recording(folders, LAST_STAGE, keys[-1]):
            _write_report(folders.work, design, notebooks, related, valid.own_notebooks)
    if len(valid.stages) < len(keys):
        return False
    if not was_current:
        record.complete(folders, old, valid)
        _drop_sources(notebooks, home / "sources")
    record.clear_scratch(home)
    return True


def _run_due(
    notebooks: list[Notebook], keys: list[str], done: Manifest, folders: Folders, design: Design
) -> None:
    """Execute those that `done` lacks, and add each to it."""
    for notebook in notebooks[: len(done.stages)]:
        note(f"{notebook.name}: done already")
    if not (due := list(zip(notebooks, keys, strict=False))[len(done.stages) :]):
        return
    frozen, private = folders.work / FILE_NAME, _private(design, folders.home)
    with leaving_workers_clean(folders.home), telling_kernels(RUNNING, str(folders.work)):
        for notebook, key in due:
            note(notebook.name)
            source, executed = (folders.work / part / notebook.path.name for part in ("sources", "notebooks"))
            with done.recording(folders, notebook.name, key):
                run_notebook(source, executed, "frozen", frozen, notebook.path.parent, private)


def _survey(current: Run, manifest: Manifest) -> Survey:
    """First get back any lost data that takes the model or the lens file: they may not be here."""
    folders = Folders.around(current.folder)
    found = manifest.survey(folders)
    if not (lost := sorted(name for name in manifest.damaged(found) if name.startswith("data/"))):
        return found
    more = f" and {len(lost) - 1} more" if lost[1:] else ""
    note(f"Restoring what is missing or damaged: {current.folder / lost[0]}{more}")
    try:
        _ = current.lenses, current.residuals
    except InputError as error:
        remedy = "Copy the run's data/ again, or mend the cause below. Its tables and report are untouched."
        raise InputError(f"That cannot be restored here. {remedy}", *error.problems) from None
    return manifest.survey(folders)


def _keep_sources(notebooks: list[Notebook], folder: Path) -> None:
    """Copy the notebooks into the run, so that it can finish elsewhere."""
    for notebook in notebooks:
        write_text(folder / notebook.path.name, notebook.without_outputs())
    _drop_sources(notebooks, folder)


def _drop_sources(notebooks: list[Notebook], folder: Path) -> None:
    """Those of notebooks that no longer run."""
    for path in folder.glob(NUMBERED):
        if path.stem not in (notebook.name for notebook in notebooks):
            path.unlink()


def _private(design: Design, home: Path) -> list[Path]:
    """The folders of this machine that a run's notebooks may come to print."""
    places = [str(home), design.notes.source]
    if design.lens:
        places.append(design.lens.location)
    if not design.model.commit:
        places.append(design.model.location)
    return [Path(place).parent for place in places]


def _write_report(
    folder: Path, design: Design, notebooks: list[Notebook], related: pd.DataFrame, own: dict[str, str]
) -> None:
    alone = show.paragraph("No other design with this name or these prompts was run in this output folder.")
    write_page(
        folder / REPORT,
        [folder / "notebooks" / notebook.path.name for notebook in notebooks],
        title=design.params.name,
        subtitle=f"A best-rank study of {design.model.name}, design {design.hash[:12]}"
        + ("" if own else ", by the template's notebooks"),
        notice=notice(own),
        paired=design.is_paired,
        after_design="<h2>Other designs tried</h2>"
        + (show.table(related, rows=len(related)) if len(related) else alone),
    )
