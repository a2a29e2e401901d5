"""The errors that reach a user as a message, without a traceback."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice

from bestrank.terminal import visible

SHOWN = 20  # problems listed in full; a wall of thousands helps nobody
ALIKE = 3  # beyond that, of each kind
PARTICULARS = re.compile(r"'[^']*'|‘[^’]*’|\([^()]*\)|\d+")  # what two problems of one kind differ in


class InputError(ValueError):
    """A mistake that the user can mend. Each problem is one line, with its place and its remedy."""

    is_abridged = True

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(dict.fromkeys(problems))

    def __str__(self) -> str:
        is_long = self.is_abridged and len(self.problems) > SHOWN
        return "\n".join(map(visible, _abridged(self.problems) if is_long else self.problems))


def _abridged(problems: list[str]) -> Iterator[str]:
    """A few of each kind, so that a common problem does not hide a rare one."""
    kinds = defaultdict(list)
    for problem in problems:
        kinds[PARTICULARS.sub("", problem)].append(problem)
    for alike in islice(kinds.values(), SHOWN):
        yield from alike[:ALIKE]
        if len(alike) > ALIKE:
            yield f"... and {len(alike) - ALIKE:,} more like that."
    yield f"That is {len(problems):,} problems in all. `bestrank check --all` lists each of a params file's."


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
