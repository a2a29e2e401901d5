"""From a conversation to the exact token ids that the model reads, and where the user's text lies."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from bestrank.errors import InputError
from bestrank.options import Positions, Rendering
from bestrank.prompts.chat import ChatTemplate
from bestrank.prompts.conversation import Conversation
from bestrank.prompts.echo import WORD
from bestrank.prompts.marks import STAND_IN, last_occurrence, marked_span
from bestrank.prompts.turns import Message, texts, with_prefill, without_lone_parts

Offsets = list[tuple[int, int]]  # each token's characters


@dataclass
class Rendered:
    ids: list[int]
    turns: list[list[int]]  # the positions of each user turn's text
    span: list[int]  # the positions of the text that the rule points at, if it does
    conversation: Conversation  # without the marks
    special: list[str]  # the special tokens that the researcher's own text spells


class Renderer:
    def __init__(self, tokenizer: Any, spec: Rendering, bos: int | None, context: int | None) -> None:
        """`bos` goes before the text, and `context` is the most tokens that the model takes."""
        if spec.format == "raw" and spec.template_args:
            raise InputError(
                "prompts.template_args: raw text has no template. Remove them, or set format: chat."
            )
        self.tokenizer, self.spec, self.bos, self.context = tokenizer, spec, bos, context
        self.chat = ChatTemplate(self.tokenizer, spec) if spec.format == "chat" else None
        # Some markup, such as Qwen's <think>, is not flagged as special, but its template writes it.
        template = str(self.tokenizer.chat_template)
        self._special = [
            token.content
            for token in self.tokenizer.added_tokens_decoder.values()
            if token.special or (token.content.startswith(("<", "[")) and token.content in template)
        ]

    def __call__(self, conversation: Conversation, rule: Positions | None = None) -> Rendered:
        """`rule` may point at a part of the text, or need room in the context for a reply."""
        rule, place = rule or Positions(), conversation.place
        turns, pointed = with_prefill(list(conversation.messages), conversation.prefill), None
        if rule.rule == "span":
            number, hollow, whole = marked_span(turns, place)
            turns, pointed = [*turns[:number], whole, *turns[number + 1 :]], (number, hollow)
        elif rule.rule == "at":
            pointed = last_occurrence(turns, rule.text or "", place)
        turns, text, trimmed = self._accept(turns, place)

        ids, offsets = self._encode(text + conversation.appended, place)
        if conversation.appended:
            end = _before_the_end(text, conversation.appended, offsets, place)
            ids, offsets = ids[:end], offsets[:end]
        if self.context and (length := len(ids) + rule.generated) > self.context:
            raise InputError(
                f"{place}: too long, at {length:,} tokens for a context of {self.context:,}. Shorten it."
            )

        def positions(turn: int, hollow: Message) -> list[int]:
            """Those of the text that `hollow` lacks, in this turn."""
            if not isinstance(turns[turn].get("content"), list):
                (hollow,) = without_lone_parts([hollow])
            others = [*turns[:turn], hollow, *turns[turn + 1 :]]
            printed = self.chat.apply(others, place) if self.chat else hollow["content"]
            head, found, tail = printed.partition(STAND_IN)
            if not (found and text.startswith(head) and text.endswith(tail)):
                raise InputError(f"{place}: the template hides where the user's text lies. Use format: raw.")
            return _tokens_of(len(head), len(text) - len(tail), offsets)

        span, n = positions(*pointed) if pointed else [], len(conversation.messages)
        if pointed and not span:
            raise InputError(f"{place}: the template trims the white space to be searched. Use format: raw.")
        return Rendered(
            ids,
            [
                positions(number, turn | {"content": [{"type": "text", "text": STAND_IN}]})
                for number, turn in enumerate(turns)
                if turn["role"] == "user"
            ],
            span,
            Conversation(
                turns[:n], turns[n]["content"] if turns[n:] else "", place, conversation.trimmed or trimmed
            ),
            self._special_tokens(turns, place),
        )

    def _encode(self, text: str, place: str) -> tuple[list[int], Offsets]:
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        ids, offsets = list(encoded["input_ids"]), list(encoded["offset_mapping"])
        if self.bos is not None and ids[:1] != [self.bos]:
            ids, offsets = [self.bos, *ids], [(0, 0), *offsets]
        self._require_every_character(text, ids, place)
        return ids, offsets

    def unused_arguments(self) -> list[str]:
        return [
            f"prompts.template_args: the model's template never reads '{name}'. Mend or remove it."
            for name in self.spec.template_args
            if self.chat and not re.search(rf"\b{re.escape(name)}\b", self.chat.source)
        ]

    def _accept(self, turns: list[Message], place: str) -> tuple[list[Message], str, bool]:
        if self.chat:
            return self.chat.accept(turns, place)
        match turns := without_lone_parts(turns):
            case [{"content": str(text)}] if texts(turns) in ([text], []):
                return turns, text, False
        raise InputError(
            f"{place}: a system prompt, several turns or parts, and a prefill need prompts.format: chat."
        )

    def _special_tokens(self, turns: list[Message], place: str) -> list[str]:
        own = "\n".join(texts(turns))
        if self.bos is not None:  # raw text starts with it in any case
            own = own.removeprefix(self.tokenizer.convert_ids_to_tokens(self.bos))
        found = [token for token in self._special if token in own]
        if found and not self.spec.allow_special_tokens:
            raise InputError(
                f"{place}: the model would read {' and '.join(found[:5])} as its own special tokens, not as "
                "text. Reword the prompt; or, if that is meant, set prompts.allow_special_tokens: true."
            )
        return found

    def _require_every_character(self, text: str, ids: list[int], place: str) -> None:
        """A tokenizer that cannot fall back on bytes drops what it lacks, or writes its unknown token."""

        def characters(some: str) -> set[str]:
            folded = set(unicodedata.normalize("NFKD", some).casefold())
            return {c for c in folded if unicodedata.category(c)[0] in "LNPS"}  # no spaces, marks or controls

        if lost := characters(text) - characters(self.tokenizer.backend_tokenizer.decode(ids, False)):
            raise InputError(
                f"{place}: the model's tokenizer has no token for {' '.join(sorted(lost)[:10])}. Reword it."
            )


def _tokens_of(start: int, end: int, offsets: Offsets) -> list[int]:
    """A tokenizer that trims its offsets gives a token of white space no width, at its own end."""
    return [p for p, (a, b) in enumerate(offsets) if b > start and min(a, b - 1) < end > start]


def _before_the_end(text: str, appended: str, offsets: Offsets, place: str) -> int:
    """How many tokens come before the first that holds any of `appended`, which may take a space with it."""
    first = next((p for p, (_, end) in enumerate(offsets) if end > len(text)), len(offsets))
    start = offsets[first][0] if first < len(offsets) else len(text)
    if start < len(text) and WORD.fullmatch(text[-1] + appended[0]):
        raise InputError(
            f"{place}: '{appended[:30]}' would join the last word, '{text.split()[-1][-30:]}', in one token. "
            "End the text with a space. A spreadsheet's cells lose theirs, so save the table as JSON."
        )
    return first
