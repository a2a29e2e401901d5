"""Finding the part of a conversation that a position rule points at.

Each function gives that turn's number, and a *hollow* copy of it with a stand-in for the part. Printing the
hollow turn shows where the chat template puts the part.
"""

import re
from itertools import count

from bestrank.errors import InputError
from bestrank.prompts.turns import Message, rewritten, texts

STAND_IN = "\ue000"  # a private-use character
MARKS = re.compile(r"(.*?)\[\[(.+?)\]\](.*)", re.DOTALL)


def has_marks(text: str) -> bool:
    return "]]" in text.partition("[[")[2]


def marked_span(turns: list[Message], place: str) -> tuple[int, Message, Message]:
    """Also the turn without its marks. If the last user turn has a span, earlier turns' brackets are text."""
    last = max(number for number, turn in enumerate(turns) if turn["role"] == "user")
    pieces = [(n, k, text) for n, turn in enumerate(turns) for k, text in enumerate(texts([turn]))]
    marked = [piece for piece in pieces if has_marks(piece[2])]
    if any(number == last for number, *_ in marked):
        marked = [piece for piece in marked if piece[0] >= last]
    marks = MARKS.fullmatch(marked[0][2]) if len(marked) == 1 else None
    if not marks or "[[" in marks[3]:
        found = "several" if marks or marked[1:] else "none"
        raise InputError(
            f"{place}: positions: span needs one [[marked span]], in any turn or the prefill, "
            f"and finds {found}."
        )
    number, piece, _ = marked[0]
    hollow, whole = (_with(turns[number], piece, marks[1] + part + marks[3]) for part in (STAND_IN, marks[2]))
    return number, hollow, whole


def last_occurrence(turns: list[Message], wanted: str, place: str) -> tuple[int, Message]:
    """In the researcher's own text: a template has line breaks and full stops too."""
    for number, turn in reversed(list(enumerate(turns))):
        for piece, text in reversed(list(enumerate(texts([turn])))):
            head, found, tail = text.rpartition(wanted)
            if found:
                return number, _with(turn, piece, head + STAND_IN + tail)
    hint = (
        'Put a line break in double quotes, as {at: "\\n"}' if "\\" in wanted else "Add it, or use {last: N}"
    )
    raise InputError(f"{place}: your own text does not hold {wanted!r}, which grid.positions names. {hint}.")


def _with(turn: Message, piece: int, new: str) -> Message:
    """With `new` in place of that one of its `texts`."""
    numbers = count()
    return rewritten(turn, lambda _, text: new if next(numbers) == piece else text)
