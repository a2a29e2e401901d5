"""Messages and progress. A terminal would obey any control character in a user's text."""

import sys
from typing import Any, TextIO

lazy from tqdm import tqdm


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


def progress(label: str, total: int, done: int = 0, delay: float = 0) -> Any:
    """A bar with the time left, on stderr. Work that ends within `delay` seconds shows none."""
    layout = "  {desc:<14} {bar:24} {n_fmt}/{total_fmt}  {elapsed}, {remaining} left"
    return tqdm(
        desc=label, total=total, initial=done, bar_format=layout, mininterval=1, delay=delay, file=sys.stderr
    )
