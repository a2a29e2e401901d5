"""A run: a folder with its frozen design, its stored products, its tables and its figures."""

from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import torch

from bestrank.errors import InputError
from bestrank.files import file_digest, locked, replacing
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.show import Html
from bestrank.study.design.frozen import FILE_NAME, Design, read_design
from bestrank.study.store import Store, Tensors, product_name
from bestrank.study.template import TEMPLATE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CSV_ROWS = 100_000  # a longer table is of no use in a spreadsheet, and is saved as Parquet only


class Run:
    def __init__(self, folder: Path, design: Design, writable: bool = True) -> None:
        self.folder, self.design = folder.resolve(), design
        self.store = Store(self.folder / "data", self.folder.parent / ".store" if writable else None)
        model = design.model
        self.model_key: tuple[object, ...] = (model.commit, model.weights, design.params.model.dtype)
        if model.quantization or model.own_code:
            self.model_key += (model.quantization, model.own_code)
        self.lens_key = design.lens and design.lens.sha256
        self.head_name = product_name("head", self.model_key)
        self._tokenizer_name = product_name("tokenizer", model.commit, model.tokenizer)

    @classmethod
    def create(cls, params: Path, out: Path) -> "Run":
        """Freeze a params file into `out/<name>-<hash>/`, with the tokenizer and the lens."""
        from bestrank.study.design.freeze import freeze

        design, vocabulary = freeze(params)
        run = cls(out / design.run_name, design)
        with run.locked():
            run.keep_inputs(vocabulary)
            design.save(run.folder / FILE_NAME)
        return run

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.folder / ".lock")

    def keep_inputs(self, vocabulary: Vocabulary | None = None) -> None:
        """Store the tokenizer and the lens, if they are not stored yet."""
        if self._tokenizer_name not in self.store:
            from bestrank.study.design.model import source_of

            text = (vocabulary or source_of(self.design).vocabulary).tokenizer.to_str()
            data = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
            self.store[self._tokenizer_name] = {"json": data}
        self.jacobians()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if self._tokenizer_name not in self.store:
            self.keep_inputs()
        return Vocabulary(self.store[self._tokenizer_name]["json"].numpy().tobytes().decode())

    def jacobians(self) -> dict[int, torch.Tensor]:
        """The fitted lens at the grid's layers, in float32. It is the identity from its target block on."""
        design = self.design
        if design.lens is None:
            return {}
        name = product_name("lens", self.lens_key, design.layers)
        if name not in self.store:
            from bestrank.lens.files import read_lens

            lens = read_lens(Path(design.lens.location))
            if file_digest(lens.path) != design.lens.sha256:
                raise InputError(
                    f"{lens.path}: has changed since the design was frozen. Run the params file again."
                )
            identity = torch.eye(design.model.d_model)
            fitted = lens.stored.keys() - {design.model.n_layers - 1}
            self.store[name] = {str(n): lens.matrix(n) if n in fitted else identity for n in design.layers}
        stored: Tensors = self.store[name]
        return {layer: stored[str(layer)] for layer in design.layers}

    def save_table(self, name: str, frame: pd.DataFrame) -> pd.DataFrame:
        """Write `tables/<name>.parquet` and `.csv`, and return the frame."""
        with replacing(self.folder / "tables" / f"{name}.parquet") as scratch:
            frame.to_parquet(scratch, index=False)
        if len(frame) <= CSV_ROWS:
            with replacing(self.folder / "tables" / f"{name}.csv") as scratch:
                _as_text_cells(frame).to_csv(scratch, index=False)
        return frame

    def save_figure(self, name: str, figure: "Figure | None") -> Html | None:
        """Write `figures/<name>.pdf` and `.png`, and show the picture."""
        from bestrank.plots.style import picture, render

        if figure is None:
            return None
        images = {kind: render(figure, kind) for kind in ("pdf", "png")}
        for kind, image in images.items():
            with replacing(self.folder / "figures" / f"{name}.{kind}") as scratch:
                scratch.write_bytes(image)
        return picture(figure, images["png"])

    def _repr_html_(self) -> str:
        return self.design._repr_html_()


def _as_text_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet runs a cell that starts like a formula. An apostrophe keeps it text."""
    text = frame.select_dtypes(["str", "category", "object"]).astype("str")
    return frame.assign(
        **{name: cells.str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name, cells in text.items()}
    )


def open_run(frozen: str | Path = "", *, writable: bool = True) -> Run:
    """The run of a frozen file, or of its folder.

    Left empty, the study's `params/default.yaml` is frozen; or, for reading only, its latest run is opened.
    """
    if frozen:
        path = Path(frozen) / FILE_NAME if Path(frozen).is_dir() else Path(frozen)
        return Run(path.parent, read_design(path), writable)
    default = Path("params/default.yaml")
    study = next((folder for folder in (Path.cwd(), Path.cwd().parent) if (folder / default).is_file()), None)
    out = (study or Path.cwd()) / "outputs"
    if writable:
        return Run.create((study or TEMPLATE) / default, out)
    if not (done := list(out.glob("*/tables/contrasts.parquet"))):
        raise InputError(
            f"{out}: holds no finished run. Run `bestrank run {default}` first, or name a run's folder."
        )
    return open_run(max(done, key=lambda path: path.stat().st_mtime).parents[1], writable=False)
