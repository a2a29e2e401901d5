"""An Excel sheet, as its author sees it: a merged cell fills its range, and a formula needs a value."""

import datetime
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import openpyxl
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.cell_range import CellRange

from bestrank.errors import InputError, suggest
from bestrank.files import MB
from bestrank.options import label_key
from bestrank.prompts.tables.rows import HEADER_WITHIN, Header, Lines, Suspect

SHOWN_AS_STORED = ("General", "@", "0")  # number formats


def sheet_lines(path: Path, name: str | None, limit: int, header: Header) -> Lines:
    with _explained(path), zipfile.ZipFile(path) as archive, path.open("rb") as file:
        if sum(item.file_size for item in archive.infolist()) > limit:
            raise InputError(f"{path}: unpacks past the limit of {limit // MB} MB. Keep only one sheet.")
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            sheet = _choose(book.worksheets, name, path, header)
            merges, uncomputed = _survey(archive, sheet)
            lines = ([_cell(cell, uncomputed) for cell in row] for row in sheet.iter_rows())
            for number, cells in enumerate(_unmerged(lines, merges, header), 1):
                yield f"{path}, row {number}", cells


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError, PermissionError:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(
            f"{path}: is damaged, or not an Excel workbook. Save it again as .xlsx, without a password."
        ) from None


def _choose(sheets: list[Any], name: str | None, path: Path, header: Header) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # some writers record a wrong size, which would cut the table
    tables = {s.title: s for s in sheets if any(map(header.matches, islice(s.values, HEADER_WITHIN)))}
    if not tables:
        raise header.not_found(path)
    if name in tables:
        return tables[name]
    named = [sheet for title, sheet in tables.items() if not name or label_key(title) == label_key(name)]
    if len(named) != 1:
        raise InputError(
            f"{path}: set prompts.sheet to the sheet with the prompts. {suggest(name or '', tables)}"
        )
    return named[0]


def _survey(archive: zipfile.ZipFile, sheet: Any) -> tuple[list[CellRange], set[str]]:
    """The merged ranges, and the formulas that were never computed.

    openpyxl's streaming reader tells neither, and its other one makes an object of every merged cell.
    """
    # A program that cannot compute a formula stores nothing or 0, and asks Excel to do it on opening.
    placeholders = ("", "0") if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") else ("",)
    merges, uncomputed = [], set()
    with archive.open(sheet._worksheet_path) as source:
        for _, element in iterparse(source):
            match element.tag.rpartition("}")[2]:
                case "mergeCell":
                    merges.append(CellRange(element.attrib["ref"]))
                case "c" if len(element) and element[0].tag.endswith("}f"):
                    value = element.findtext("{*}v")
                    if value is None or (element.get("t") != "str" and value in placeholders):
                        uncomputed.add(element.attrib["r"])
                case "row":
                    element.clear()
    return merges, uncomputed


def _cell(cell: Any, uncomputed: set[str]) -> str | Suspect:
    value = cell.value
    if uncomputed and getattr(cell, "coordinate", None) in uncomputed:
        return Suspect(
            f"cell {cell.coordinate} is a formula with no stored value. Open the workbook in Excel and "
            "save it, or store the cell as text."
        )
    if value is None:
        return ""
    if cell.data_type == "e":
        return Suspect(f"cell {cell.coordinate} holds the error {value}. Mend its formula, or type the text.")
    if isinstance(value, str):
        # Excel writes a control character as _x000D_, and openpyxl leaves it so.
        return re.sub("_x00[01][0-9A-F]_", lambda code: unescape(code[0]), value).replace("\r\n", "\n")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if isinstance(value, bool | datetime.date | datetime.time) or cell.number_format not in SHOWN_AS_STORED:
        return Suspect(
            f"cell {cell.coordinate} is stored as {text}, not as it is shown. Format it as text and "
            "type it again.",
            label=text,
        )
    return text


def _unmerged(
    lines: Iterator[list[str | Suspect]], merges: list[CellRange], header: Header
) -> Iterator[list[str | Suspect]]:
    """Under the header, each cell of a merged range gets the value that its first one holds."""
    starting = defaultdict(list)
    for merge in merges:
        starting[merge.min_row].append(merge)
    open_merges: list[tuple[CellRange, str | Suspect]] = []
    width = 0  # of the header, once it is found
    for number, cells in enumerate(lines, 1):
        if not width:
            width = len(cells) if header.matches(cells) else 0
        else:
            cells += [""] * (width - len(cells))
            open_merges = [(merge, value) for merge, value in open_merges if merge.max_row >= number]
            open_merges += [(m, cells[m.min_col - 1]) for m in starting.get(number, []) if m.min_col <= width]
            for merge, value in open_merges:
                for column in range(merge.min_col - 1, min(merge.max_col, width)):
                    cells[column] = value
        yield cells
