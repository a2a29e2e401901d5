"""Reading a prompt table's rows, as people and their programs save them.

Every cell stays text: `NA` and `001` are not a missing value and a number. Only a format that has
missing values of its own, or lists, gives empty cells or lists for them.
"""

from itertools import islice
from pathlib import Path

from bestrank.errors import InputError
from bestrank.files import MB, read_text, require_file
from bestrank.prompts.tables.delimited import delimited_lines
from bestrank.prompts.tables.records import json_items, json_lines, parquet_rows
from bestrank.prompts.tables.rows import Row, under_header

MAX_BYTES = 64 * MB  # also once unpacked
MAX_ROWS = 200_000
OTHER_ENCODING = (
    'Save it again as UTF-8 (in Excel, as "CSV UTF-8"), or name its encoding in prompts.encoding: '
    'cp1252 for Excel\'s plain "CSV" in western languages, utf-16 for its "Unicode Text".'
)


def read_rows(path: Path, sheet: str | None = None, encoding: str = "UTF-8") -> list[Row]:
    if path.name.startswith("~$"):
        raise InputError(f"{path}: is Excel's lock file, not a workbook. Name {path.name[2:]} instead.")
    require_file(path, MAX_BYTES)

    def text() -> str:
        return read_text(path, MAX_BYTES, encoding, OTHER_ENCODING)

    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            rows = under_header(delimited_lines(text(), path), path)
        case ".xlsx":
            from bestrank.prompts.tables.workbook import sheet_lines

            rows = under_header(sheet_lines(path, sheet, MAX_BYTES), path)
        case ".json":
            rows = json_items(text(), path)
        case ".jsonl" | ".ndjson":
            rows = json_lines(text(), path)
        case ".parquet":
            rows = parquet_rows(path, MAX_BYTES)
        case _:
            raise InputError(
                f"{path}: unknown kind of file. Save it as .csv, .tsv, .xlsx, .parquet, .json or .jsonl."
            )
    found = list(islice(rows, MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise InputError(f"{path}: past the limit of {MAX_ROWS:,} rows. Keep only this study's rows.")
    if not found:
        raise InputError(f"{path}: has no rows. Add one for each pair.")
    return found
