"""The errors that reach a user as a message, without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from bestrank.terminal import visible

SHOWN = 40  # problems listed in one message; a wall of thousands helps nobody


class InputError(ValueError):
    """A mistake that the user can mend. Each problem is one line, with its place and its remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(dict.fromkeys(problems))

    def __str__(self) -> str:
        hidden = len(self.problems) - SHOWN
        lines = [visible(problem) for problem in self.problems[:SHOWN]]
        return "\n".join([*lines, f"... and {hidden} more."] if hidden > 0 else lines)


class StageError(Exception):
    """A notebook stopped for a cause other than the user's input."""


def refuse(problems: list[str]) -> None:
    """Raise every problem at once, if there is any."""
    if problems:
        raise InputError(*problems)


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Add what the body refuses to `problems`, and go on."""
    try:
        yield
    except InputError as error:
        problems += error.problems


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for a name that is not among `choices`."""
    choices = list(choices)
    if close := get_close_matches(word.casefold(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices[:20])}."
