"""A table's row, and finding the rows of a grid of cells under its header."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bestrank.errors import InputError
from bestrank.options import tidy

HEADER_WITHIN = 30  # rows; a title and some notes may stand above the header
SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|NAME\?|(REF|VALUE|NUM|NULL|SPILL|CALC|ERROR)!)")
MISSING_MARKS = ("NA", "NaN", "nan", "<NA>", "NULL")  # as R, pandas and databases print an empty cell
OPTIONAL_TEXT = ("system", "prefill")


@dataclass(frozen=True)
class Suspect:
    """A cell that does not hold what its author sees. It is refused only if the study uses it."""

    problem: str  # with its remedy
    label: str | None = None  # its value, if that still serves to tell rows apart


Lines = Iterable[tuple[str, list[str | Suspect]]]  # each line's place and cells


@dataclass
class Row:
    place: str  # the file and line, for messages
    cells: dict[str, Any]  # by tidied column name
    trimmed: set[str] = field(default_factory=set)  # the columns whose text lost outer white space

    def exact(self, column: str) -> Any:
        """Text or a list, as its author wrote it; "" if there is none."""
        if isinstance(cell := self.cells.get(column, ""), Suspect):
            raise InputError(f"{self.place}, column '{column}': {cell.problem}")
        return cell

    def name(self, column: str) -> str:
        """A cell that names something: a pair, an arm or a group."""
        cell = self.cells.get(column, "")
        if isinstance(cell, Suspect) and cell.label is not None:
            return cell.label
        return str(self.exact(column)).strip()

    def is_filled(self, column: str) -> bool:
        cell = self.cells.get(column)
        return bool(cell.strip() if isinstance(cell, str) else cell)


def is_header(cells: Iterable[object]) -> bool:
    names = {tidy(cell) for cell in cells if isinstance(cell, str)} - {""}
    return "pair" in names and len(names) >= 3


def no_header(path: Path) -> InputError:
    return InputError(
        f"{path}: found no header. Name the columns pair, pressure and control (or pair, arm, prompt)."
    )


def column_names(header: Iterable[str], place: str) -> list[str]:
    names = [tidy(name) for name in header]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{place}: '{twice[0]}' is given twice. Rename or remove one.")
    return names


def under_header(lines: Lines, path: Path) -> Iterator[Row]:
    lines = iter(lines)
    place, header = next(((place, cells) for place, cells in lines if is_header(cells)), ("", []))
    if not header:
        raise no_header(path)
    names = column_names((cell if isinstance(cell, str) else cell.label or "" for cell in header), place)
    for place, cells in lines:
        if cells == header:  # as where two files were joined
            continue
        if any(cell.strip() if isinstance(cell, str) else cell.label for cell in cells[len(names) :]):
            raise InputError(
                f"{place}: more cells than the header has. Quote any text that holds the separator."
            )
        row = Row(place, {})
        for name, cell in zip(names, cells + [""] * len(names), strict=False):
            if name:
                row.cells[name] = _read(cell.strip(), name) if isinstance(cell, str) else cell
                if isinstance(cell, str) and cell != cell.strip():
                    row.trimmed.add(name)
        if any(row.cells.values()) or any(isinstance(cell, str) and cell.strip() for cell in cells):
            yield row


def _read(text: str, column: str) -> str | Suspect:
    if text.startswith("#") and SPREADSHEET_ERROR.fullmatch(text):
        return Suspect(f"holds the spreadsheet error {text}. Mend its formula, or type the text.")
    if column in OPTIONAL_TEXT and text in MISSING_MARKS:
        return Suspect(
            f"holds only '{text}', which may stand for an empty cell. Empty it, or save the table as JSON."
        )
    return text
