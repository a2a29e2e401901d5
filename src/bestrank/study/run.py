"""A run as a notebook sees it: the frozen design as the core's objects, and a place for tables and figures.

Much is imported only when asked for, so that a notebook that reads tables does not wait for torch.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from bestrank import show
from bestrank.errors import InputError
from bestrank.files import locked, replacing
from bestrank.prompts.probes import Probe
from bestrank.study.decoys import POOL, decoy_lexicons, stand_ins
from bestrank.study.design import summary
from bestrank.study.design.frozen import FILE_NAME, Design, is_frozen, read_design
from bestrank.study.design.methods import methods
from bestrank.study.labels import labelled, labels
from bestrank.study.layout import CELLS, REPORT, TEMPLATE, find_study, outputs_for
from bestrank.study.manifest import Manifest, is_record
from bestrank.study.report.diagnostics import diagnose
from bestrank.study.report.wording import arm_words, subject
from bestrank.study.tables import read_cells, write_cells, write_table
from bestrank.study.workspace import RUNNING, Workspace
lazy from bestrank.lens.lens import Lens
lazy from bestrank.model.residuals import Residuals
lazy from bestrank.plots.style import picture, render
lazy from bestrank.study.cache import Cache
lazy from bestrank.study.design.freeze import freeze
lazy from bestrank.study.extraction import Extraction
lazy from bestrank.study.inputs import stored_lenses, stored_vocabulary
lazy from bestrank.study.replies import continuations, probes_with_echoes
lazy from bestrank.study.store import Store

DEFAULT = Path("params/default.yaml")


class Run:
    def __init__(
        self, folder: Path, design: Design, writable: bool = True, *, in_batch: bool = False
    ) -> None:
        self._space, self._in_batch = Workspace(folder.resolve(), design, writable), in_batch

    @classmethod
    def create(
        cls, params: Any, out: Path, prompts: pd.DataFrame | None = None, *, in_batch: bool = False
    ) -> Run:
        """Freeze a design into `out/<name>-<hash>/`, with the tokenizer and the lens."""
        design, vocabulary = freeze(params, prompts)
        run = cls(out / design.run_name, design, in_batch=in_batch)
        if in_batch or not (run.folder / FILE_NAME).exists():
            with locked(run._space.folders.lock):
                stored_vocabulary(design, run._store, vocabulary)
                stored_lenses(design, run._store)
                design.save(run.folder / FILE_NAME)
        return run

    @property
    def design(self) -> Design:
        return self._space.design

    @property
    def folder(self) -> Path:
        return self._space.folders.work

    # The design, as the core's objects.

    @cached_property
    def residuals(self) -> Residuals:
        """Each contrast's prompts at the frozen positions. The model loads only if they are not stored."""
        return self._extraction.searched()

    @cached_property
    def neutral(self) -> Residuals:
        """The prompts that decoys are matched on."""
        return self._extraction.neutral()

    @cached_property
    def beyond(self) -> Residuals:
        """`residuals`, at only the positions after the sentence in which a pair's arms differ."""
        return self._extraction.beyond()

    def around(self, pair: str, contrast: str | None = None, reach: int | None = 12) -> Residuals:
        """One pair with `reach` more positions on each side, or all for None. For pictures, not tests."""
        return self._extraction.around(self.design.contrast(contrast), str(pair), reach)

    @property
    def lenses(self) -> dict[str, Lens]:
        """By readout, the primary one first."""
        return dict(self._lenses)

    @cached_property
    def probes(self) -> tuple[Probe, ...]:
        return probes_with_echoes(self._extraction)

    @cached_property
    def pool(self) -> tuple[Probe, ...]:
        """The candidates for decoys."""
        return tuple(Probe(lexicon=POOL, word=word, ids=ids) for word, ids in self.design.pool.items())

    @cached_property
    def cache(self) -> Cache:
        """For `cell_ranks` and `best_ranks`: it keeps their answers, and uses the cluster if there is one."""
        return Cache(self._store, self._space.folders.home)

    # What takes knowledge of the design.

    def probe_table(self) -> pd.DataFrame:
        """Each probe, with the tokens that count for it."""
        return summary.probe_table(self.design, self._extraction.vocabulary)

    def dropped(self) -> pd.DataFrame:
        """The words that were left out for having no single-token form, and the pairs that went with them."""
        return summary.dropped_table(self.design)

    def continuations(self) -> pd.DataFrame:
        """What the model says after each prompt, greedily, and which probes it says."""
        return continuations(self._extraction)

    def choose_decoys(self, of_probes: pd.Series, of_pool: pd.Series) -> pd.DataFrame:
        """The word that stands in for each probe in each decoy lexicon, from the baselines of both.

        Each decoy lexicon's words are also as alike as its probes are.
        """
        return decoy_lexicons(self.design, of_probes, of_pool, self._extraction.head.directions)

    def stand_ins(self, words: pd.DataFrame) -> tuple[Probe, ...]:
        """The words that `choose_decoys` chose, each to be scored in the pairs where it replaces a probe."""
        return stand_ins(self.design, words)

    def primary(
        self, table: pd.DataFrame, contrast: str | None = None, every: str | None = None
    ) -> pd.DataFrame:
        """The rows of the primary readout and lexicon, in one contrast: by default the first.

        `every` names one of those three columns to keep whole: with all contrasts, each has its own primary
        lexicon, and otherwise the primary rows come first.
        """
        name = self.design.contrast(contrast).name
        wanted = {"contrast": name, "lexicon": self.design.primaries[name], "readout": self.design.lenses[0]}
        if every == "contrast":
            own = table.lexicon.astype(str) == table.contrast.astype(str).map(self.design.primaries)
            return table[own & (table.get("readout", wanted["readout"]) == wanted["readout"])]
        for key, value in wanted.items():
            if key in table and key != every:
                table = table[table[key] == value]
        if not every:
            return table
        return table.sort_values(every, key=lambda names: names != wanted[every], kind="stable")

    def diagnose(self, best: pd.DataFrame) -> pd.DataFrame:
        """Checks for known artefacts, in each contrast."""
        return diagnose(best, self.design)

    def arm_words(self) -> pd.DataFrame:
        """The words that one arm's prompts have far more often than the other's."""
        return arm_words(self.design)

    def subject(self) -> pd.DataFrame:
        """What the first contrast compares, in a few lines: one pair, and the primary lexicon's words."""
        return subject(self.design)

    def methods(self) -> str:
        """A paragraph to paste into a paper."""
        return methods(self.design, Manifest.read(self.folder, self.design.hash).own_notebooks)

    # What one notebook hands to the next.

    def save_table(self, name: str, frame: pd.DataFrame) -> pd.DataFrame:
        """Write `tables/<name>.parquet` and `.csv`, and return the frame.

        If it has the column `pair`, the prompt table's other columns are saved with it.
        """
        if not isinstance(frame, pd.DataFrame):
            raise InputError(
                f"save_table: expected a data frame, not a {type(frame).__name__}. Try its reset_index()."
            )
        with self._space.writing(f"tables/{_file_name(name)}.parquet") as path:
            write_table(path, labelled(frame, self._labels))
        return frame

    def table(self, name: str) -> pd.DataFrame:
        """What a notebook before this one saved."""
        call = rf"""save_table\(\s*["']{re.escape(name)}["']"""
        return pd.read_parquet(self._space.reading(f"tables/{_file_name(name)}.parquet", call))

    def save_cells(self, parts: pd.DataFrame | Iterable[pd.DataFrame]) -> int:
        """Write what `cell_ranks` gave, whole or part by part. Returns the number of rows."""
        with self._space.writing(CELLS) as path:
            return write_cells(path, [parts] if isinstance(parts, pd.DataFrame) else parts)

    def cells(self) -> Iterator[pd.DataFrame]:
        """The saved cells, in parts that fit in memory. Each has one readout, and whole prompts."""
        return read_cells(self._space.reading(CELLS, r"save_cells\("))

    def save_figure(self, name: str, figure: Figure | None) -> show.Html | None:
        """Write `figures/<name>.pdf` and `.png`, and show the picture."""
        if figure is None:
            return None
        images = {kind: render(figure, kind) for kind in ("pdf", "png")}
        for kind, image in images.items():
            with (
                self._space.writing(f"figures/{_file_name(name)}.{kind}") as path,
                replacing(path) as scratch,
            ):
                scratch.write_bytes(image)
        return picture(figure, images["png"])

    @cached_property
    def _labels(self) -> pd.DataFrame:
        return labels(self.design)

    @cached_property
    def _store(self) -> Store:
        space, home = self._space, self._space.folders.home
        adds = self._in_batch or space.is_recording or not is_record(home, self.design.hash)
        return Store(home, adds_to_run=adds and space.writable, writable=space.writable)

    @cached_property
    def _extraction(self) -> Extraction:
        return Extraction(self.design, self._store, self._space.folders.home)

    @cached_property
    def _lenses(self) -> dict[str, Lens]:
        return stored_lenses(self.design, self._store)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"Run({self.design.run_name})"

    def _repr_html_(self) -> str:
        return self.design._repr_html_()


def _file_name(name: str) -> str:
    if not re.fullmatch(r"[^./\\\0][^/\\\0]*", str(name)):
        raise InputError(f"'{name}' cannot name a table or a figure. Use a plain name, without a folder.")
    return name


def open_run(frozen: str | os.PathLike[str] = "", *, writable: bool = True) -> Run:
    """The run of a folder or of its frozen file; or of a params file, which is frozen for it.

    Left empty, it is the study's `params/default.yaml`; or, for reading only, the study's latest run.
    A path may be relative to the study's folder.
    """
    study = find_study(Path.cwd()) or Path.cwd()
    if not (frozen := frozen or os.environ.get(RUNNING, "")):
        return _default(study) if writable else _latest(study / "outputs")
    path = Path(frozen).expanduser()
    if not path.exists() and (study / path).exists():
        path = study / path
    if is_frozen(path):
        path = path / FILE_NAME if path.is_dir() else path
        return Run(path.parent, read_design(path), writable)
    if writable:
        return Run.create(path, outputs_for(path))
    if not (folder := outputs_for(path) / freeze(path)[0].run_name).is_dir():
        raise InputError(f"{path}: has not been run as it is now. Run `bestrank run {path}` first.")
    return open_run(folder, writable=False)


def _default(study: Path) -> Run:
    return Run.create(
        study / DEFAULT if (study / DEFAULT).is_file() else TEMPLATE / DEFAULT, study / "outputs"
    )


def _latest(out: Path) -> Run:
    if not (done := list(out.glob(f"*/{REPORT}"))):
        raise InputError(
            f"{out}: holds no finished run. Run `bestrank run {DEFAULT}` first, or name a run's folder."
        )
    return open_run(max(done, key=lambda path: path.stat().st_mtime).parent, writable=False)
