"""Reading a prompt table's rows, as people and their programs save them.

Every cell stays text: `NA` and `001` are not a missing value and a number. Only a format that has
missing values of its own, or lists, gives empty cells or lists for them.
"""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import pandas as pd

from bestrank.errors import InputError
from bestrank.files import MB, read_text, require_file
from bestrank.options import tidy
from bestrank.prompts.tables.delimited import delimited_lines
from bestrank.prompts.tables.records import frame_rows, json_items, json_lines, parquet_rows
from bestrank.prompts.tables.rows import Header, Row, under_header
lazy from bestrank.prompts.tables.workbook import sheet_lines

MAX_BYTES = 64 * MB  # also once unpacked
MAX_ROWS = 200_000
OTHER_ENCODING = (
    'Save it again as UTF-8 (in Excel, as "CSV UTF-8"), or name its encoding in prompts.encoding: '
    'cp1252 for Excel\'s plain "CSV" in western languages, utf-16 for its "Unicode Text".'
)


def read_rows(path: Path, header: Header, sheet: str | None, encoding: str, items: str | None) -> list[Row]:
    """`sheet` picks a workbook's, and `items` the list within a JSON object."""
    if items and path.suffix.lower() != ".json":
        raise InputError(
            f"prompts.items: only a .json file has a list under a key, and not {path.name}. Remove it."
        )
    if path.name.startswith("~$"):
        raise InputError(f"{path}: is Excel's lock file, not a workbook. Name {path.name[2:]} instead.")
    require_file(path, MAX_BYTES)

    def text() -> str:
        return read_text(path, MAX_BYTES, encoding, OTHER_ENCODING)

    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            rows = under_header(delimited_lines(text(), path, header), path, header)
        case ".xlsx":
            rows = under_header(sheet_lines(path, sheet, MAX_BYTES, header), path, header)
        case ".json":
            rows = json_items(text(), path, items)
        case ".jsonl" | ".ndjson":
            rows = json_lines(text(), path)
        case ".parquet":
            rows = parquet_rows(path, MAX_BYTES)
        case _:
            raise InputError(
                f"{path}: unknown kind of file. Save it as .csv, .tsv, .xlsx, .parquet, .json or .jsonl."
            )
    return header.in_our_names(_within_limits(rows, path), str(path))


def with_pair_ids(frame: pd.DataFrame, renamed: Iterable[str] = ()) -> pd.DataFrame:
    """A named index becomes a column. Rows that are whole pairs are numbered, if they have no ids."""
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame] or [])
    if {"pair", "arm"}.isdisjoint(tidy(str(name)) for name in (*frame, *renamed)):
        return frame.assign(pair=frame.index if frame.index.is_unique else range(len(frame)))
    return frame


def read_frame(frame: pd.DataFrame, origin: str) -> list[Row]:
    return _within_limits(frame_rows(frame.head(MAX_ROWS + 1), origin), origin)


def _within_limits(rows: Iterable[Row], origin: Path | str) -> list[Row]:
    found = list(islice(rows, MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise InputError(f"{origin}: past the limit of {MAX_ROWS:,} rows. Keep only this study's rows.")
    if not found:
        raise InputError(f"{origin}: has no rows. Add one for each pair.")
    return found
