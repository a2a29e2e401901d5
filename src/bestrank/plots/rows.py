"""Choosing the rows that a figure shows, and naming them."""

from itertools import chain, cycle
from typing import Any, NamedTuple

import pandas as pd

from bestrank.errors import InputError
from bestrank.options import DEFAULT_CONTRAST, SINGLE
from bestrank.plots.style import BLUE, OTHER_COLOURS, RED, text
from bestrank.stats.frames import present


class Arm(NamedTuple):
    name: str
    rows: pd.DataFrame
    colour: Any
    marker: str


def first(frame: pd.DataFrame, keys: str) -> pd.DataFrame:
    """The rows that share the first row's `keys`. A figure shows one of each, and its title says which."""
    if frame.empty:
        raise InputError("The frame has no rows to draw. Check the names that you selected by.")
    for key in present(frame, keys):
        frame = frame[frame[key] == frame[key].iloc[0]]
    return frame


def arms_of(frame: pd.DataFrame) -> list[Arm]:
    """In their order, which puts pressure before its control."""
    looks = zip(chain([RED, BLUE], cycle(OTHER_COLOURS)), cycle("os^Dv"), strict=False)
    groups = frame.groupby("arm", sort=False)
    return [Arm(text(name), rows, *look) for (name, rows), look in zip(groups, looks, strict=False)]


def subject(frame: pd.DataFrame) -> str:
    """The lexicon for a title, with its contrast."""
    return f"‘{text(frame.lexicon.iloc[0])}’{in_contrast(frame)}"


def in_contrast(frame: pd.DataFrame) -> str:
    """For a title, if the contrast has a name of its own."""
    contrast = frame.iloc[0].get("contrast", DEFAULT_CONTRAST)
    return "" if contrast in (DEFAULT_CONTRAST, SINGLE) else f" in ‘{text(contrast)}’"
