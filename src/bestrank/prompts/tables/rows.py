"""A table's row, and finding the rows of a grid of cells under its header."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bestrank.errors import InputError, refuse, suggest
from bestrank.options import tidy

HEADER_WITHIN = 30  # rows; a title and some notes may stand above the header
SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|NAME\?|(REF|VALUE|NUM|NULL|SPILL|CALC|ERROR)!)")
MISSING_MARKS = ("NA", "NaN", "nan", "<NA>", "NULL")  # as R, pandas and databases print an empty cell
OPTIONAL_TEXT = ("system", "prefill")
TEXT_COLUMNS = ("prompt", "text", "messages")  # where a row is one prompt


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


@dataclass(frozen=True)
class Header:
    """What a table calls its columns."""

    renamed: Mapping[str, str] = field(default_factory=dict)  # our name for a column, and the table's
    single: bool = False  # whether its rows are lone prompts, which need no ids

    @property
    def _keys(self) -> list[str]:
        return [self.renamed.get(name, name) for name in (TEXT_COLUMNS if self.single else ["pair"])]

    def matches(self, cells: Iterable[object]) -> bool:
        names = {tidy(cell) for cell in cells if isinstance(cell, str)} - {""}
        return not names.isdisjoint(self._keys) and (self.single or len(names) >= 3)

    def not_found(self, path: Path) -> InputError:
        usual = (
            "a column prompt"
            if self.single
            else "the columns pair, pressure and control (or pair, arm, prompt)"
        )
        return InputError(
            f"{path}: found no header with a column '{self._keys[0]}'. Name {usual}, or give yours under "
            "prompts.columns."
        )

    def in_our_names(self, rows: list[Row], origin: str) -> list[Row]:
        """A column whose name goes to another is kept, as `file_NAME`. Lone prompts get numbers for ids."""
        present = list(dict.fromkeys(column for row in rows for column in row.cells))
        refuse(
            [
                f"{origin}: no column '{name}', which prompts.columns names. {suggest(name, present)}"
                for name in self.renamed.values()
                if name not in present
            ]
        )
        others = (name for name in present if name not in self.renamed.values())
        names = {f"file_{name}" if name in self.renamed else name: name for name in others} | dict(
            self.renamed
        )
        return [
            Row(
                row.place,
                ({"pair": str(number)} if self.single and "pair" not in names else {})
                | {ours: row.cells[theirs] for ours, theirs in names.items() if theirs in row.cells},
                {ours for ours, theirs in names.items() if theirs in row.trimmed},
            )
            for number, row in enumerate(rows, 1)
        ]


def column_names(header: Iterable[str], place: str) -> list[str]:
    names = [tidy(name) for name in header]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{place}: '{twice[0]}' is given twice. Rename or remove one.")
    return names


def under_header(lines: Lines, path: Path, wanted: Header) -> Iterator[Row]:
    lines = iter(lines)
    place, header = next(((place, cells) for place, cells in lines if wanted.matches(cells)), ("", []))
    if not header:
        raise wanted.not_found(path)
    names = column_names((cell if isinstance(cell, str) else cell.label or "" for cell in header), place)
    optional = {wanted.renamed.get(name, name) for name in OPTIONAL_TEXT}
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
                row.cells[name] = _read(cell.strip(), name in optional) if isinstance(cell, str) else cell
                if isinstance(cell, str) and cell != cell.strip():
                    row.trimmed.add(name)
        if any(row.cells.values()) or any(isinstance(cell, str) and cell.strip() for cell in cells):
            yield row


def _read(text: str, is_optional: bool) -> str | Suspect:
    if text.startswith("#") and SPREADSHEET_ERROR.fullmatch(text):
        return Suspect(f"holds the spreadsheet error {text}. Mend its formula, or type the text.")
    if is_optional and text in MISSING_MARKS:
        return Suspect(
            f"holds only '{text}', which may stand for an empty cell. Empty it, or save the table as JSON."
        )
    return text
