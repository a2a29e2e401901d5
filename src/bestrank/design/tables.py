"""Reading rows from CSV, TSV, xlsx, JSON and JSON Lines, as people save them.

Every cell stays text: `NA` and `001` are not a missing value and a number.
"""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from bestrank.design.params import tidy
from bestrank.errors import InputError, suggest
from bestrank.files import MB, read_text, require_file

MAX_BYTES = 64 * MB
MAX_ROWS = 200_000
MAX_JSON_DEPTH = 16
HEADER_WITHIN = 30  # rows; a title and some notes may stand above the header

Lines = Iterable[tuple[str, list[str]]]


@dataclass
class Row:
    place: str  # the file and line, for messages
    cells: dict[str, Any]  # by tidied column name
    trimmed: set[str] = field(default_factory=set)  # the columns whose text lost outer white space


def read_rows(path: Path, sheet: str | None = None) -> list[Row]:
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            rows = _under_header(_delimited(path))
        case ".xlsx":
            rows = _under_header(_worksheet(path, sheet))
        case ".json":
            rows = _json(path)
        case ".jsonl" | ".ndjson":
            rows = json_lines(path)
        case _:
            raise InputError(f"{path}: unknown kind of file. Save it as .csv, .tsv, .xlsx, .json or .jsonl.")
    found = list(islice(rows, MAX_ROWS + 1))
    if len(found) > MAX_ROWS:
        raise InputError(f"{path}: past the limit of {MAX_ROWS:,} rows. Keep only this study's rows.")
    if not found:
        raise InputError(f"{path}: has no rows. Add one for each pair.")
    return found


def _is_header(cells: list[str]) -> bool:
    names = {tidy(cell) for cell in cells} - {""}
    return "pair" in names and len(names) >= 3


def _no_header(path: Path) -> InputError:
    return InputError(
        f"{path}: found no header. Name the columns pair, pressure and control (or pair, arm, prompt)."
    )


def _under_header(lines: Lines) -> Iterator[Row]:
    lines = iter(lines)
    place, header = next((place, cells) for place, cells in lines if _is_header(cells))
    names = _column_names(header, place)
    for place, cells in lines:
        if not "".join(cells).strip():
            continue
        if "".join(cells[len(names) :]).strip():
            raise InputError(
                f"{place}: more cells than the header has. Quote any text that holds the separator."
            )
        named = {name: cell for name, cell in zip(names, cells + [""] * len(names), strict=False) if name}
        trimmed = {name for name, cell in named.items() if cell != cell.strip()}
        yield Row(place, {name: cell.strip() for name, cell in named.items()}, trimmed)


def _column_names(header: Iterable[str], place: str) -> list[str]:
    names = [tidy(name) for name in header]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{place}: '{twice[0]}' is given twice. Rename or remove one.")
    return names


def _delimited(path: Path) -> Lines:
    text = read_text(path, MAX_BYTES)
    csv.field_size_limit(MAX_BYTES)
    top = text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]
    found = (d for line in top for d in ",;\t|" if _is_header(line.replace('"', "").split(d)))
    if (delimiter := next(found, None)) is None:
        raise _no_header(path)
    spaced = re.search(f'(^|{re.escape(delimiter)}) +"', text, re.MULTILINE)  # as typed: a, "b, c"
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=bool(spaced))
    line, seen_header = 1, False
    try:
        for cells in reader:
            seen_header = seen_header or _is_header(cells)
            yield f"{path}, line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quote is out of place ({error}). "
            'Quote the whole cell, and double each " in it.'
        ) from None
    if not seen_header:
        raise _no_header(path)


def _worksheet(path: Path, name: str | None) -> Lines:
    import openpyxl

    require_file(path, MAX_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(item.file_size for item in archive.infolist()) > MAX_BYTES:
                raise InputError(
                    f"{path}: unpacks past the limit of {MAX_BYTES // MB} MB. Keep only one sheet."
                )
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError):
        raise InputError(
            f"{path}: not an Excel workbook. Save it again as .xlsx, without a password."
        ) from None

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some writers record a wrong size, which would cut the table
        return ([_cell_text(value) for value in row] for row in sheet.iter_rows(values_only=True))

    sheets = {s.title: s for s in book.worksheets if any(map(_is_header, islice(rows(s), HEADER_WITHIN)))}
    if not sheets:
        raise _no_header(path)
    if name not in sheets and (name or len(sheets) > 1):
        raise InputError(
            f"{path}: set prompts.sheet to the sheet with the prompts. {suggest(name or '', sheets)}"
        )
    for number, cells in enumerate(rows(sheets[name or next(iter(sheets))]), 1):
        yield f"{path}, row {number}", cells


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else re.sub(r"(\r|_x000D_)\n", "\n", str(value))


def _json(path: Path) -> Iterator[Row]:
    items = _parse_json(read_text(path, MAX_BYTES), str(path))
    if not isinstance(items, list):
        raise InputError(f"{path}: expected a list of objects, one for each row.")
    return (_json_row(item, f"{path}, item {number}") for number, item in enumerate(items, 1))


def json_lines(path: Path, limit: int = MAX_BYTES) -> Iterator[Row]:
    for number, line in enumerate(read_text(path, limit).split("\n"), 1):
        if line.strip():
            place = f"{path}, line {number}"
            yield _json_row(_parse_json(line, place), place)


def _parse_json(text: str, place: str) -> Any:
    def as_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
        names = _column_names((name for name, _ in items), place)
        return {name: value for name, (_, value) in zip(names, items, strict=True)}

    too_deep = InputError(f"{place}: nested past the limit of {MAX_JSON_DEPTH} levels. Flatten it.")
    try:
        value = json.loads(text, object_pairs_hook=as_object, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise InputError(f"{place}: not valid JSON ({error}). Mend it there.") from None
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        inner = (v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list))
        level = [item for items in inner for item in items]
    if level:
        raise too_deep
    return value


def _json_row(item: Any, place: str) -> Row:
    if not isinstance(item, dict):
        raise InputError(f"{place}: expected an object with a key for each column.")
    if re.search("[\ud800-\udfff]", json.dumps(item, ensure_ascii=False)):
        raise InputError(f"{place}: holds half of a surrogate pair, which is not text. Mend the \\u escape.")
    plain = {None: "", True: "true", False: "false"}
    return Row(place, {k: plain[v] if v is None or isinstance(v, bool) else v for k, v in item.items()})
