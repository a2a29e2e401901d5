"""Finding a word in the text that the model reads. An echo ranks well without being on its mind."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

import snowballstemmer

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han: scripts that put no spaces between words.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
# A word is letters and digits, with the vowel signs of Indic scripts, which `\w` leaves out.
LETTER = f"(?:[^\\W_{UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"
WORD = re.compile(f"{LETTER}+")


@cache
def _stem(word: str, language: str) -> str:
    return snowballstemmer.stemmer(language).stemWord(word)


def stems(text: str, language: str) -> list[str]:
    return [_stem(word, language) for word in WORD.findall(unicodedata.normalize("NFKC", text).casefold())]


class Passage:
    """Some text, with the ids of the whole input that it stands in."""

    def __init__(self, text: str, ids: Iterable[int], language: str) -> None:
        self.text, self.ids, self.language = text, set(ids), language
        words = stems(text, language)
        self._words, self._line = set(words), f" {' '.join(words)} "

    def says(self, spellings: Iterable[str], ids: Sequence[int]) -> bool:
        """Whether the text holds a probe as a whole word, in any inflection."""
        for spelling in spellings:
            words = stems(spelling, self.language)
            if not words or re.search(f"[{UNSPACED}]", spelling):
                if self.has_token(ids) and spelling.strip() in self.text:
                    return True
            elif words[0] in self._words and f" {' '.join(words)} " in self._line:
                return True
        return False

    def has_token(self, ids: Sequence[int]) -> bool:
        return not self.ids.isdisjoint(ids)
