"""Putting turns through the model's chat template, and making sure that all of their text comes out.

A template is free to skip a role or a field, to cut a turn, or to print a list as Python would, and
transformers says nothing when it does.
"""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from jinja2 import TemplateError

from bestrank.errors import InputError
from bestrank.options import Rendering
from bestrank.prompts.turns import REASONING, Message, rewritten, without_lone_parts

CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")  # how a chat template asks for the date
JOIN = "Give each turn's content as one text"
TAG = "Zq{}qZ"  # put after a piece of text, it shows that this very piece was printed, and not its twin


class ChatTemplate:
    def __init__(self, tokenizer: Any, spec: Rendering) -> None:
        if not tokenizer.chat_template:
            raise InputError("prompts.format: this model has no chat template. Set format: raw.")
        self.tokenizer, self.spec = tokenizer, spec
        self.source = tokenizer.get_chat_template(tools=spec.template_args.get("tools"))
        # transformers lets a caller pass data, but not another clock, so the design's date is written in.
        self._dated = CLOCK.sub(lambda call: call[1] + spec.date.strftime(call[2]) + call[1], self.source)

    def apply(self, messages: list[Message], place: str) -> str:
        """Up to the start of the reply; or, if the last turn is the assistant's, up to that turn's end."""
        continued: str | bool = False
        if messages[-1]["role"] == "assistant":
            continued = next(field for field in ("content", *REASONING) if field in messages[-1])
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                chat_template=self._dated,
                tokenize=False,
                add_generation_prompt=not continued,
                continue_final_message=continued,
                **self.spec.template_args,
            )
        except (TemplateError, TypeError, ValueError, AttributeError) as error:
            cause = re.split("[!\n]", str(error))[0][:300]  # transformers goes on to quote the whole input
            remedy = JOIN if any(map(_text_parts, messages)) else "Mend the turns or template_args"
            raise InputError(f"{place}: the chat template refused ({cause}). {remedy}.") from None

    def accept(self, messages: list[Message], place: str) -> tuple[list[Message], str, bool]:
        """The turns in a form that the template prints whole, their text, and whether it lost white space."""
        try:
            return messages, *self._verified(messages, place)
        except InputError:
            if (plain := without_lone_parts(messages)) == messages:
                raise
        return plain, *self._verified(plain, place)

    def _verified(self, messages: list[Message], place: str) -> tuple[str, bool]:
        pieces: list[tuple[str, str]] = []

        def tag(number: int, field: str, piece: str) -> str:
            pieces.append((f"the {field} of turn {number} ({messages[number - 1]['role']})", piece))
            return piece + TAG.format(len(pieces))

        tagged = [rewritten(message, partial(tag, number)) for number, message in enumerate(messages, 1)]
        text, tagged_text = self.apply(messages, place), self.apply(tagged, place)
        for parts in filter(None, map(_text_parts, tagged)):
            if str(parts) in tagged_text or any(
                json.dumps(parts, ensure_ascii=a) in tagged_text for a in (False, True)
            ):
                raise InputError(
                    f"{place}: the chat template prints a list of parts with its brackets. {JOIN}."
                )
        printed, trimmed = set(re.findall(TAG.format(r"(\d+)"), tagged_text)), False
        for index, (name, piece) in enumerate(pieces, 1):
            if str(index) not in printed:
                remedy = JOIN if any(map(_text_parts, messages)) else "Move it into a turn that is printed"
                raise InputError(
                    f"{place}: the chat template leaves out {name}, so the model would not read "
                    f"'{piece[:40]}'. {remedy}, or remove it."
                )
            if not any(form in text for form in _escapings(piece)):
                if not any(_packed(form) in _packed(text) for form in _escapings(piece)):
                    raise InputError(
                        f"{place}: the chat template cuts or changes {name}, '{piece[:40]}'. Take out the "
                        "markup that it acts on, or write the whole input yourself with prompts.format: raw."
                    )
                trimmed = True
        return text, trimmed

    def settings(self) -> dict[str, str]:
        """The switches as used, with a thinking switch and a date even where left alone."""
        unset = {"enable_thinking": "the template's default"} if "enable_thinking" in self.source else {}
        if CLOCK.search(self.source):
            unset["date"] = str(self.spec.date)
        return unset | {name: str(value) for name, value in self.spec.template_args.items()}


def _text_parts(message: Message) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) and any("text" in part for part in content) else []


def _escapings(text: str) -> Iterator[str]:
    """A template prints tool calls and their results as JSON, or as Python."""
    yield text
    yield from (json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (False, True))
    yield repr(text)[1:-1]


def _packed(text: str) -> str:
    return "".join(text.split())
