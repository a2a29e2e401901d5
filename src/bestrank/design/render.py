"""From a conversation to the exact token ids that the model reads, and where the user's text lies."""

import re
from dataclasses import dataclass
from functools import cached_property

from jinja2 import TemplateError

from bestrank.design.pairs import Conversation, Message
from bestrank.design.params import Prompts
from bestrank.errors import InputError
from bestrank.model.source import ModelSource

STAND_IN = "\ue000"  # a private-use character: put in place of some text, it shows where a template puts it
CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")  # how a chat template asks for the date
MARKS = re.compile(r"(.*?)\[\[(.+?)\]\](.*)", re.DOTALL)


@dataclass
class Rendered:
    ids: list[int]
    turns: list[list[int]]  # the positions of each user turn's text
    span: list[int]  # the positions of the marked text, if marks were looked for
    conversation: Conversation  # without the marks


class Renderer:
    def __init__(self, source: ModelSource, spec: Prompts) -> None:
        if spec.format == "chat" and not source.tokenizer.chat_template:
            raise InputError("prompts.format: this model has no chat template. Set format: raw.")
        if spec.format == "raw" and spec.template_args:
            raise InputError(
                "prompts.template_args: raw text has no template. Remove them, or set format: chat."
            )
        self.tokenizer, self.spec = source.tokenizer, spec
        self.bos = source.raw_bos() if spec.format == "raw" else None  # a chat template writes its own
        self.context = source.facts().context

    def __call__(self, conversation: Conversation, marked: bool = False, generated: int = 0) -> Rendered:
        """With `marked`, the text has a [[span]]. The context must have room for `generated` more tokens."""
        messages, prefill, place = list(conversation.messages), conversation.prefill, conversation.place
        if self.spec.format == "raw" and (len(messages) > 1 or prefill):
            raise InputError(
                f"{place}: a system prompt, several turns and a prefill need prompts.format: chat."
            )
        if marked:
            marks = MARKS.fullmatch(messages[-1]["content"])
            if not marks or "[[" in marks[3]:
                raise InputError(f"{place}: positions: span needs one [[marked span]] in the last user turn.")
            messages[-1] = {"role": "user", "content": "".join(marks.groups())}

        text = self._text(messages, place)
        encoded = self.tokenizer(text + prefill, add_special_tokens=False, return_offsets_mapping=True)
        ids, offsets = list(encoded["input_ids"]), list(encoded["offset_mapping"])
        if self.bos is not None and ids[:1] != [self.bos]:
            ids, offsets = [self.bos, *ids], [(0, 0), *offsets]
        if self.context and (length := len(ids) + generated) > self.context:
            raise InputError(
                f"{place}: too long, at {length:,} tokens for a context of {self.context:,}. Shorten it."
            )

        def positions(turn: int, before: str = "", after: str = "") -> list[int]:
            """Those of a turn's text, less the text `before` and `after`."""
            hollow = [
                *messages[:turn],
                {"role": "user", "content": before + STAND_IN + after},
                *messages[turn + 1 :],
            ]
            head, found, tail = self._text(hollow, place).partition(STAND_IN)
            if not (found and text.startswith(head) and text.endswith(tail)):
                raise InputError(f"{place}: the template hides where the user's text lies. Use format: raw.")
            start, end = len(head), len(text) - len(tail)
            # A tokenizer that trims its offsets gives a token of white space no width, at its own end.
            return [p for p, (a, b) in enumerate(offsets) if b > start and min(a, b - 1) < end]

        turns = [positions(turn) for turn, message in enumerate(messages) if message["role"] == "user"]
        span = positions(len(messages) - 1, marks[1], marks[3]) if marked and marks else []
        return Rendered(ids, turns, span, Conversation(messages, prefill, place, conversation.trimmed))

    @cached_property
    def _dated_template(self) -> str:
        """With the design's date written in. transformers lets a caller pass data, but not another clock."""
        template = self.tokenizer.get_chat_template()
        return CLOCK.sub(lambda call: call[1] + self.spec.date.strftime(call[2]) + call[1], template)

    def _text(self, messages: list[Message], place: str) -> str:
        if self.spec.format == "raw":
            return messages[0]["content"]
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                chat_template=self._dated_template,
                tokenize=False,
                add_generation_prompt=True,
                **self.spec.template_args,
            )
        except (TemplateError, TypeError) as error:
            raise InputError(
                f"{place}: the chat template refused ({error}). Mend the turns or template_args."
            ) from None

    def settings(self) -> dict[str, str]:
        """The template's switches as used, with a thinking switch and a date even where left alone."""
        template = str(self.tokenizer.chat_template) if self.spec.format == "chat" else ""
        unset = {"enable_thinking": "the template's default"} if "enable_thinking" in template else {}
        if CLOCK.search(template):
            unset["date"] = str(self.spec.date)
        return unset | {name: str(value) for name, value in self.spec.template_args.items()}

    def unused_arguments(self) -> list[str]:
        template = str(self.tokenizer.chat_template)
        return [
            name for name in self.spec.template_args if not re.search(rf"\b{re.escape(name)}\b", template)
        ]
