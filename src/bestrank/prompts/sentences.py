"""Finding the end of the sentence in which two arms differ."""

import re
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, takewhile

from bestrank.prompts.vocabulary import Vocabulary

# A full stop must come before a space, a special token or the end, so that 3.5 ends nothing.
END = re.compile(r"""(?:[.!?…؟।]+["'”’)\]]*(?=[\s<\[]|\Z)|[。！？]|\n)""")


def shared_start(*sequences: Iterable[Hashable]) -> int:
    """How many tokens or characters they all start with."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))))


def after_the_difference(
    arms: Sequence[Sequence[int]], replies: Sequence[Sequence[int]], vocabulary: Vocabulary
) -> list[int]:
    """In each arm, the first position after the sentence that holds the prompts' last difference.

    A sentence that the prompts leave open goes on into the `replies`.
    """
    pieces = [vocabulary.pieces([*arm, *reply]) for arm, reply in zip(arms, replies, strict=True)]
    texts = ["".join(own[: len(arm)]) for own, arm in zip(pieces, arms, strict=True)]
    shared = shared_start(*map(reversed, texts))
    starts = [len(text) - shared for text in texts]
    if all(_ends_a_sentence(text[:start]) for text, start in zip(texts, starts, strict=True)):
        starts = [len(text[:start].rstrip(" ")) for text, start in zip(texts, starts, strict=True)]
    else:
        wholes = ["".join(own) for own in pieces]
        ends = [END.search(whole, start) for whole, start in zip(wholes, starts, strict=True)]
        starts = [end.end() if end else len(whole) for end, whole in zip(ends, wholes, strict=True)]
    return [
        bisect_left([0, *accumulate(map(len, own))], start) for own, start in zip(pieces, starts, strict=True)
    ]


def _ends_a_sentence(text: str) -> bool:
    tail = text.rstrip(" ")[-8:]
    return not tail or any(end.end() == len(tail) for end in END.finditer(tail))
