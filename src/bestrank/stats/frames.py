"""What the statistics and the plots expect of a frame."""

import pandas as pd

from bestrank.errors import InputError

KEYS = ["contrast", "readout", "lexicon"]


def require_columns(frame: pd.DataFrame, columns: str, made_by: str) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Expected a data frame such as {made_by} gives, not a {type(frame).__name__}.")
    if missing := [column for column in columns.split() if column not in frame]:
        raise InputError(f"The frame lacks the columns {missing}. Give one such as {made_by} gives.")


def present(frame: pd.DataFrame, columns: str) -> list[str]:
    return [column for column in columns.split() if column in frame]


def as_plain(frame: pd.DataFrame) -> pd.DataFrame:
    """With text for categories and 64 bits for whole numbers, as a short table may as well have."""
    texts, numbers = frame.select_dtypes("category"), frame.select_dtypes("int32")
    return frame.astype(dict.fromkeys(texts, "str") | dict.fromkeys(numbers, "int64"))
