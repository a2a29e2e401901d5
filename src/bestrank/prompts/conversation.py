"""From a row's prompt, system prompt and prefill to one conversation."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from bestrank.errors import InputError
from bestrank.options import Rendering, tidy
from bestrank.prompts.tables.records import parse_printed
from bestrank.prompts.tables.rows import Row
from bestrank.prompts.turns import REASONING, Message, texts

MAX_CHARACTERS = 1_000_000  # in one prompt
OPENS_A_LIST = re.compile(r"\s*(\[\s*)?\{")
TURN_KEYS = (("role", "content"), ("from", "value"))  # the second is ShareGPT's, which must be converted
MEDIA = re.compile("image|audio|video|file|document")


@dataclass
class Conversation:
    messages: list[Message]  # ends with the assistant's turn only if that is more than a plain prefill
    prefill: str = ""
    place: str = field(default="", compare=False)
    trimmed: bool = field(default=False, compare=False)  # whether any of its text lost white space
    appended: str = ""  # what follows the whole input; only the tokens before it are kept


def single_turn(text: str, spec: Rendering, place: str) -> Conversation:
    """Text from outside the prompt table, with the params' system prompt and prefill."""
    return _complete([{"role": "user", "content": text}], Row(place, {}), spec, place)


def read_conversation(row: Row, column: str, spec: Rendering, place: str) -> Conversation:
    cell = row.exact(column)
    turns = _turns_in(cell, column, place) if isinstance(cell, str) else cell
    if not (turns and isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns)):
        raise InputError(f"{place}: expected text, or a list of messages with a role and content.")
    messages = [_message(turn, f"{place}, turn {number}") for number, turn in enumerate(turns, 1)]
    conversation = _complete(messages, row, spec, place)
    conversation.trimmed = not row.trimmed.isdisjoint((column, "system", "prefill"))
    return conversation


def _turns_in(text: str, column: str, place: str) -> Any:
    """A cell of text is a user's turn, unless it is a conversation in JSON, or as pandas prints one."""
    if not _spells_turns(text, column):
        return [{"role": "user", "content": text}]
    return parse_printed(text, place)


def _spells_turns(text: str, column: str) -> bool:
    def has_key(key: str) -> bool:
        return bool(re.search(rf"""["'“‘]{key}["'”’]\s*:""", text, re.IGNORECASE))

    opens = bool(OPENS_A_LIST.match(text))
    if column == "messages":
        return opens or has_key("role")
    if not (opens and any(all(map(has_key, keys)) for keys in TURN_KEYS)):
        return False
    with suppress(ValueError, RecursionError):  # a transcript with a request after it is text
        return json.JSONDecoder().raw_decode(text.strip())[1] == len(text.strip())
    return True


def _message(turn: dict[str, Any], place: str) -> Message:
    message = {tidy(key): value for key, value in turn.items() if value is not None}
    content = message.get("content", "")
    parts = content if isinstance(content, list) else []
    if not (
        isinstance(message.get("role"), str)
        and isinstance(content, str | list)
        and all(isinstance(part, dict) for part in parts)
        and not message.keys().isdisjoint(("content", "tool_calls", *REASONING))
    ):
        raise InputError(f"{place}: needs a role, and content that is text in quotes or a list of parts.")
    if kind := next((part["type"] for part in parts if MEDIA.search(str(part.get("type")))), None):
        raise InputError(f"{place}: has a part of type '{kind}', and only text can be read. Remove it.")
    return message | {"role": message["role"].strip().lower()}


def _complete(messages: list[Message], row: Row, spec: Rendering, place: str) -> Conversation:
    """Add the system prompt and the prefill. The params' yield to a row's own, and a row has one of each."""
    if not any(message["role"] == "user" for message in messages):
        raise InputError(f"{place}: no turn has the role 'user'. Add one.")
    has_system, has_prefill = messages[0]["role"] == "system", messages[-1]["role"] == "assistant"
    for column, in_turns in (("system", has_system), ("prefill", has_prefill)):
        if not isinstance(cell := row.exact(column), str):
            raise InputError(
                f"{place}: the column '{column}' takes text. Give a list as turns of the prompt."
            )
        own = messages[0 if column == "system" else -1].get("content")
        if cell and in_turns and cell != own:
            raise InputError(f"{place}: the column '{column}' and a turn both give one. Keep one of them.")

    if (system := row.exact("system") or spec.system) and not has_system:
        messages = [{"role": "system", "content": system}, *messages]
    prefill = "" if has_prefill else row.exact("prefill") or spec.prefill or ""
    if has_prefill and messages[-1].get("tool_calls"):
        raise InputError(f"{place}: ends with a tool call, which cannot be continued. Add the tool's turn.")
    if has_prefill and len(messages[-1]) == 2 and isinstance(messages[-1].get("content"), str):
        messages, prefill = messages[:-1], messages[-1]["content"]
    if sum(map(len, texts(messages))) + len(prefill) > MAX_CHARACTERS:
        raise InputError(f"{place}: past the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
    return Conversation(messages, prefill, place)
