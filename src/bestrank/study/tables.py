"""Writing a run's tables, and the table of its cells, which may be too long for memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from bestrank.errors import InputError
from bestrank.files import replacing

CSV_ROWS = 100_000  # a longer table is of no use in a spreadsheet, and is saved as Parquet only


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """`path` ends in .parquet, and a CSV file goes beside it."""
    with replacing(path) as scratch:
        frame.to_parquet(scratch, index=False)
    if len(frame) > CSV_ROWS:
        path.with_suffix(".csv").unlink(missing_ok=True)
        return
    with replacing(path.with_suffix(".csv")) as scratch:
        _as_text_cells(frame).to_csv(scratch, index=False)


def _as_text_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet runs a cell that starts like a formula. An apostrophe keeps it text."""
    text = frame.select_dtypes(["str", "category", "object"]).astype("str")
    return frame.assign(
        **{name: cells.str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name, cells in text.items()}
    )


def write_cells(path: Path, parts: Iterable[pd.DataFrame]) -> int:
    """Each readout of each part becomes a row group, so no prompt's cells are split. Returns the rows."""
    writer, rows = None, 0
    with replacing(path) as scratch, ExitStack() as stack:
        for _, cells in (group for part in parts for group in part.groupby("readout", sort=False)):
            table = pa.Table.from_pandas(cells, preserve_index=False)
            writer = writer or stack.enter_context(parquet.ParquetWriter(scratch, _roomy(table.schema)))
            writer.write_table(table.cast(writer.schema), row_group_size=len(cells))
            rows += len(cells)
        if not rows:
            raise InputError("save_cells: there are no cells to save. Give what cell_ranks gives.")
    return rows


def _roomy(schema: pa.Schema) -> pa.Schema:
    """A later part may have more categories than the first one's codes can number."""
    wide = pa.dictionary(pa.int32(), pa.string())
    return pa.schema(
        [field.with_type(wide) if pa.types.is_dictionary(field.type) else field for field in schema]
    )


def read_cells(path: Path) -> Iterator[pd.DataFrame]:
    """Readout by readout."""
    with parquet.ParquetFile(path) as file:
        readouts = [file.read_row_group(n, ["readout"])[0][0].as_py() for n in range(file.num_row_groups)]
        for number in sorted(range(len(readouts)), key=lambda n: readouts.index(readouts[n])):
            yield file.read_row_group(number).to_pandas()
