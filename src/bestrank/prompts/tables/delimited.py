"""CSV and TSV: finding the separator, and what the quotes mean."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bestrank.errors import InputError
from bestrank.prompts.tables.rows import HEADER_WITHIN, Header, Lines

QUOTED = r'"(?:[^"]++|"")*+"'  # a cell as a spreadsheet quotes it
ALL_QUOTED = re.compile(rf'(?:(?: *+{QUOTED}|[^"\t\n]*+)(?:[\t\n]|\Z))*+')
ONE_QUOTED = re.compile(rf"(?:^|(?<=\t)){QUOTED}(?=\t|$)", re.MULTILINE)
OPENED = re.compile(r'(?:^|\t)"', re.MULTILINE)


def delimited_lines(text: str, path: Path, header: Header) -> Lines:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    top = text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"  # a single column fits any
    found = (d for line in top for d in delimiters if header.matches(line.replace('"', "").split(d)))
    if (delimiter := next(found, None)) is None:
        raise header.not_found(path)
    if delimiter == "\t" and _quotes_are_text(text, path):
        return _lines(text, path, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    return _lines(text, path, delimiter=delimiter, skipinitialspace=_is_spaced(text, delimiter))


def _lines(text: str, path: Path, **dialect: Any) -> Iterator[tuple[str, list[Any]]]:
    reader, line = csv.reader(io.StringIO(text), strict=True, **dialect), 1
    try:
        for cells in reader:
            yield f"{path}, line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quote is out of place ({error}). "
            'Quote the whole cell, and double each " in it.'
        ) from None


def _is_spaced(text: str, delimiter: str) -> bool:
    """Whether a space stands before a quoted cell, as people type it: a, "b, c"."""
    cell = rf'{QUOTED}|( +")|[^{re.escape(delimiter)}\n]++'
    return ' "' in text and any(match[1] for match in re.finditer(cell, text))


def _quotes_are_text(text: str, path: Path) -> bool:
    """A spreadsheet quotes every cell of a TSV file that holds a quote. A plain one quotes none.

    So a quote where no spreadsheet would put it shows a plain file, unless other cells look quoted.
    """
    if ALL_QUOTED.fullmatch(text):
        return False
    # A cell that only starts with a quote proves more than one with a quote inside, which a hand may add.
    proven = OPENED.search(ONE_QUOTED.sub("", text))
    for cell in ONE_QUOTED.finditer(text):
        if not proven or re.search('["\t\n]', cell[0][1:-1]):
            line = text.count("\n", 0, cell.start()) + 1
            raise InputError(
                f"{path}, line {line}: a cell is quoted as by a spreadsheet, but other quotes are plain "
                'text. Quote each cell that holds a " and double that, or save the table as .xlsx.'
            )
    return True
