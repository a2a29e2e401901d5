"""What a token says, and which tokens say a word."""

import re
from collections.abc import Sequence

from tokenizers import Tokenizer

from bestrank.options import Variant
from bestrank.prompts.echo import LETTER, UNSPACED
from bestrank.terminal import visible

WHOLE = re.compile(f" ((?:(?!\\d){LETTER}){{3,}})| ?((?:(?=\\w)[{UNSPACED}]){{2,}})")


class Vocabulary:
    def __init__(self, serialized: str) -> None:
        self.tokenizer = Tokenizer.from_str(serialized)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self._anchor = self.encode("a")[-1:]

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def text(self, ids: Sequence[int]) -> str:
        """What `ids` say in mid-text. Decoded alone, a SentencePiece token loses its leading space."""
        before, after = (
            self.tokenizer.decode([*self._anchor, *tail], skip_special_tokens=False) for tail in ([], ids)
        )
        return after.removeprefix(before)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """What each token adds to the text. A character that spans tokens goes with the last of them."""
        pieces, start = [], 0
        for end in range(1, len(ids) + 1):
            text = self.text(ids[start:end])
            is_open = text.endswith("\ufffd") and end - start < 16  # a reply's bytes may never close
            pieces.append("" if is_open else text)
            start = start if is_open else end
        return pieces

    def label(self, token: int) -> str:
        return visible(self.text([token])).replace(" ", "␣") or f"<{token}>"

    def words(self) -> list[str]:
        """The tokens that are three letters or more after a space, in lower case or in a script with none.

        They come in the order of their ids, which is roughly that of frequency. Some only begin a word.
        """
        ids = [[*self._anchor, token] for token in range(self.tokenizer.get_vocab_size())]
        texts = self.tokenizer.decode_batch(ids)
        start = len(self.tokenizer.decode(self._anchor))
        return [
            found[1] or found[2]
            for text in texts
            if (found := WHOLE.fullmatch(text, start)) and text == text.lower()
        ]

    def single(self, text: str) -> int | None:
        """The one token that says exactly `text`, if there is one."""
        # SentencePiece puts a space before any text, so the token without one shows only after a line break.
        candidates = [
            i for spelling in (text, text.lstrip(), f"\n{text}") for i in self.encode(spelling)[-1:]
        ]
        return next((token for token in candidates if self.text([token]) == text), None)

    def variants(self, word: str, rule: Sequence[Variant]) -> list[int]:
        lower, title = word.lower(), word.capitalize()
        forms = {"bare": lower, "space": f" {lower}", "title": title, "space_title": f" {title}"}
        tokens = {self.single(form) for form in {word, f" {word}", *(forms[name] for name in rule)}}
        return sorted(token for token in tokens if token is not None)
