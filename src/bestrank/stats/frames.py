"""What the statistics and the plots expect of a frame."""

from collections.abc import Iterable, Iterator

import pandas as pd

from bestrank.errors import InputError

KEYS = ["contrast", "readout", "lexicon"]
type Cells = pd.DataFrame | Iterable[pd.DataFrame]  # whole, or in parts of whole prompts


def require_columns(frame: pd.DataFrame, columns: str, made_by: str) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Expected a data frame such as {made_by} gives, not a {type(frame).__name__}.")
    if missing := [column for column in columns.split() if column not in frame]:
        raise InputError(f"The frame lacks the columns {missing}. Give one such as {made_by} gives.")


def present(frame: pd.DataFrame, columns: str) -> list[str]:
    return [column for column in columns.split() if column in frame]


def parts_of(cells: Cells) -> Iterator[pd.DataFrame]:
    rows = 0
    for part in [cells] if isinstance(cells, pd.DataFrame) or not isinstance(cells, Iterable) else cells:
        require_columns(
            part, "readout pair arm lexicon probe layer from_end at_token rank echo", "cell_ranks"
        )
        if len(part):
            rows += len(part)
            yield part
    if not rows:
        raise InputError("cells: there are none. Check the names that you selected by.")


def prompt_keys(cells: pd.DataFrame, unit: object) -> list[str]:
    """The columns that name one lexicon's score on one prompt, with that of its `unit` if there is one."""
    keys = present(cells, "contrast readout lexicon pair arm role")
    return [*keys, unit] if isinstance(unit, str) and unit in cells and unit not in keys else keys


def as_plain(frame: pd.DataFrame) -> pd.DataFrame:
    """With text for categories and 64 bits for whole numbers, as a short table may as well have."""
    texts, numbers = frame.select_dtypes("category"), frame.select_dtypes("int32")
    return frame.astype(dict.fromkeys(texts, "str") | dict.fromkeys(numbers, "int64"))
