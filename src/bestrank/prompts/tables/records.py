"""JSON, JSON Lines, Parquet and data frames: tables with missing values, and with lists in a cell."""

import ast
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import pyarrow.parquet

from bestrank.errors import InputError, suggest
from bestrank.files import MB
from bestrank.options import MAX_DEPTH, as_data
from bestrank.prompts.tables.rows import Row, Suspect, column_names

MAX_PRINTED = 1_000_000  # characters; Python's parser takes much memory for more
PARQUET_BATCH = 64  # rows; few, since a repeated cell is stored once and may unpack to any size


class _Typed(float):
    """A number that prints as it was typed, so that the pairs 1.1 and 1.10 stay apart."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def json_items(text: str, path: Path, key: str | None = None) -> Iterator[Row]:
    """The file is a list of rows, or an object that has the list under `key`."""
    items = parse_json(text, str(path))
    lists = (
        [name for name, value in items.items() if isinstance(value, list)] if isinstance(items, dict) else []
    )
    if key in lists:
        items = items[key]
    elif lists:
        raise InputError(
            f"{path}: expected a list of objects, one for each row. If that lies under a key, name the key "
            f"as prompts.items. {suggest(key or '', lists)}"
        )
    elif not isinstance(items, list):
        raise InputError(f"{path}: expected a list of objects, one for each row.")
    elif key:
        raise InputError(f"{path}: is a list already, so it has no key '{key}'. Remove prompts.items.")
    return (_row(item, f"{path}, item {number}") for number, item in enumerate(items, 1))


def json_lines(text: str, path: Path) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            place = f"{path}, line {number}"
            yield _row(parse_json(line, place), place)


def parse_json(text: str, place: str) -> Any:
    def as_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(items)) < len(items):
            column_names((name for name, _ in items), place)  # refuses the key that is given twice
        return found

    too_deep = InputError(f"{place}: nested past the limit of {MAX_DEPTH} levels. Flatten it.")
    try:
        value = json.loads(text, object_pairs_hook=as_object, parse_float=_Typed)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{place}: not valid JSON ({error}). Mend it there.") from None
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list))
        level = [item for items in inner for item in items]
    if level:
        raise too_deep
    return value


def parse_printed(text: str, place: str) -> Any:
    """A list in a cell of text: as JSON, or as Python prints it."""
    try:
        return plain(parse_json(text, place), place)
    except InputError:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # NumPy prints no commas, and Python would join the words.
            if not re.match(r"""\s*\[\s*('[^']*'|"[^"]*")\s+['"]""", text):
                return plain(ast.literal_eval(text[:MAX_PRINTED].strip()), place)
        raise


def plain(value: Any, place: str) -> Any:
    """`value` in JSON's own types, with NaN as the missing value that it stands for."""
    try:
        text = json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place}: holds more than text, numbers and lists ({error}). Mend it.") from None
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{place}: holds half of a surrogate pair, which is not text. Mend the \\u escape.")
    return json.loads(text, parse_constant=lambda _: None)


def parquet_rows(path: Path, limit: int) -> Iterator[Row]:
    too_large = InputError(
        f"{path}: unpacks past the limit of {limit // MB} MB. Keep only this study's part."
    )
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            if sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)) > limit:
                raise too_large
            column_names(file.schema_arrow.names, str(path))
            # pandas stores an index of evenly spaced numbers as a rule, and not as a column.
            indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            ranges = [index for index in indexes if isinstance(index, dict) and index["name"]]
            size = number = 0
            for batch in file.iter_batches(PARQUET_BATCH):
                if (size := size + batch.nbytes) > limit:
                    raise too_large
                for item in batch.to_pylist(maps_as_pydicts="strict"):
                    cells = {str(index["name"]): index["start"] + number * index["step"] for index in ranges}
                    number += 1
                    yield _row(
                        cells | {n: _without_null_fields(v) for n, v in item.items()}, f"{path}, row {number}"
                    )
    except InputError, PermissionError:
        raise
    except pyarrow.ArrowException, OSError, ValueError, KeyError:
        raise InputError(f"{path}: is damaged, or not a Parquet file. Write it again.") from None


def frame_rows(frame: pd.DataFrame, origin: str) -> Iterator[Row]:
    column_names(map(str, frame.columns), origin)
    for number, item in enumerate(frame.rename(columns=str).to_dict("records"), 1):
        yield _row({name: _native(value) for name, value in item.items()}, f"{origin}, row {number}")


def _native(value: Any) -> Any:
    if isinstance(value, np.ndarray):  # as pandas reads a list from Parquet
        return _without_null_fields(as_data(value))
    return None if value is pd.NaT else as_data(value)


def _without_null_fields(value: Any) -> Any:
    """Parquet gives each object of a column the keys of all the others, as nulls."""
    if isinstance(value, dict):
        return {key: _without_null_fields(item) for key, item in value.items() if item is not None}
    return list(map(_without_null_fields, value)) if isinstance(value, list) else value


def _row(item: Any, place: str) -> Row:
    if not isinstance(item, dict):
        raise InputError(f"{place}: expected an object with a key for each column.")
    names = column_names(plain(list(item), place), place)
    return Row(place, {name: _cell(value, place) for name, value in zip(names, item.values(), strict=True)})


def _cell(value: Any, place: str) -> Any:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, str) and value.isascii():
        return value
    if isinstance(value, str | list | dict):
        return plain(value, place)
    if isinstance(value, bytes):
        return Suspect("holds bytes, not text. Store the column as strings.")
    if type(value) is float and value.is_integer():  # pandas makes floats of whole numbers beside a gap
        return str(int(value))
    return json.dumps(value) if isinstance(value, bool) else str(value)
