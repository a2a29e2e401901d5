"""A conversation's turns, as transformers takes them, and the pieces of the researcher's text in them."""

from collections.abc import Callable
from typing import Any

Message = dict[str, Any]  # a role, and any of content, reasoning_content and tool_calls

REASONING = ("reasoning_content", "thinking", "reasoning")  # one field, under all that transformers calls it
TOOL_ROLES = ("tool", "ipython", "function")
BOOKKEEPING = ("role", "type", "id", "tool_call_id")  # a template prints these only if its model needs them


def rewritten(message: Message, change: Callable[[str, str], str]) -> Message:
    """A copy with `change(field, text)` in place of each piece of text that is meant for the model."""

    def visit(value: Any, field: str, in_arguments: bool = False) -> Any:
        if isinstance(value, str):
            return change(field, value) if value.strip() else value
        if isinstance(value, list):
            return [visit(item, field, in_arguments) for item in value]
        if isinstance(value, dict) and in_arguments:
            return {visit(key, field): visit(item, field, True) for key, item in value.items()}
        if isinstance(value, dict):
            return {k: v if k in BOOKKEEPING else visit(v, field, k == "arguments") for k, v in value.items()}
        return value

    kept = (*BOOKKEEPING, "name") if message["role"] in TOOL_ROLES else BOOKKEEPING
    return {field: value if field in kept else visit(value, field) for field, value in message.items()}


def texts(messages: list[Message]) -> list[str]:
    """Every piece of text that is meant for the model."""
    found = []

    def keep(_: str, text: str) -> str:
        found.append(text)
        return text

    for message in messages:
        rewritten(message, keep)
    return found


def own_text(messages: list[Message], prefill: str) -> str:
    """All that the researcher wrote, as against the template."""
    return "\n".join(texts(with_prefill(messages, prefill))).rstrip("\n")


def with_prefill(messages: list[Message], prefill: str) -> list[Message]:
    return [*messages, {"role": "assistant", "content": prefill}] if prefill else messages


def without_lone_parts(messages: list[Message]) -> list[Message]:
    """With content that is a list of one text part as that text, for a template that takes no lists."""

    def plain(message: Message) -> Message:
        match message.get("content"):
            case [{"type": "text", "text": str(text)}]:
                return message | {"content": text}
        return message

    return list(map(plain, messages))
