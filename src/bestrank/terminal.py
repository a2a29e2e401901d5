"""Showing users' text in a terminal, which would obey any control character in it."""

import sys
from typing import TextIO


def visible(text: str) -> str:
    """`text` on one line, with control characters and unusual spaces spelt out."""
    marks = {"\n": "↵", "\t": "⇥"}
    return "".join(c if c.isprintable() else marks.get(c, ascii(c)[1:-1]) for c in text)


def say(text: str, file: TextIO | None = None) -> None:
    """Print `text` line by line, with nothing else that could move the cursor."""
    print(*map(visible, text.split("\n")), sep="\n", file=file, flush=True)


def note(text: str) -> None:
    """Say something that is not the command's result."""
    say(text, sys.stderr)
