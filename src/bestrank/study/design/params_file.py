"""Reading a params file, with errors that give the line.

Scalars are read as the text that was typed, and the schema converts those that are numbers or
switches. YAML's own guessing would turn the probes `no` and `007` into False and 7.
Where YAML would cut typed text short, at a comma, a # or a !, the file is refused.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bestrank.errors import InputError, suggest
from bestrank.files import MB, read_text
from bestrank.options import MAX_DEPTH, describe, keys_beside
from bestrank.study.design.params import Params, Prompts

MAX_BYTES = MB
MAX_VALUES = 100_000  # with aliases expanded
READ_BY_THE_MODEL = (("prompts", "system"), ("prompts", "prefill"))
COLON = re.compile(r"\s*:")
QUOTE_COMMAS = "Between braces a comma ends a value, so put text that holds one in quotes."

Place = tuple[str | int, ...]


def read_params(path: Path, prompt_file: str | None = None) -> Params:
    reader = _Reader(path, read_text(path, MAX_BYTES))
    try:
        root = yaml.compose(reader.shallow(), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path}: expected keys such as name, model, prompts and probes.")
        return Params.model_validate(with_prompt_file(reader.value(root, ()), prompt_file))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: not valid YAML "
            f"({getattr(error, 'problem', error)}). Indent with spaces, and put text with : # or [ in quotes."
        ) from None
    except ValidationError as error:
        raise InputError(*map(reader.explain, error.errors())) from None


def with_prompt_file(data: Mapping[str, Any], file: str | None) -> Mapping[str, Any]:
    """`data` with `file`, if there is one, in place of its own prompts.file."""
    section = Prompts.longhand(data.get("prompts") or {})
    if file and isinstance(section, Mapping):
        return {**data, "prompts": {**section, "file": file}}
    return data


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self.lines: dict[Place, int] = {}
        self.after_comma: set[Place] = set()  # keys that may be the rest of the unquoted text before them

    def shallow(self) -> str:
        """Refuse deep nesting before the recursive composer meets it."""
        depth = 0
        for event in yaml.parse(self.text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            self._within_limits(depth)
        return self.text

    def _within_limits(self, depth: int) -> None:
        if depth > MAX_DEPTH or len(self.lines) > MAX_VALUES:
            raise InputError(
                f"{self.path}: past the limit of {MAX_DEPTH} levels of nesting or {MAX_VALUES:,} values. "
                "Look for unclosed brackets, or an alias that contains itself."
            )

    def value(self, node: yaml.Node, place: Place) -> Any:
        self._within_limits(len(place))
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return dict(self._items(node, place))
        self._require_whole(node, place)
        if place[:2] == ("prompts", "template_args"):
            return _template_argument(node)
        is_word = len(place) > 2 or isinstance(place[-1], int)
        return None if node.tag.endswith("null") and not (is_word and node.value) else node.value

    def _require_whole(self, node: yaml.Node, place: Place) -> None:
        """Refuse a scalar that is not the text that its author sees."""
        where = f"{self.path}, line {node.start_mark.line + 1}"
        if re.search("[\ud800-\udfff]", node.value):
            raise InputError(
                f"{where}: YAML does not join \\u escapes into a surrogate pair. "
                "Type the character itself, or one escape such as \\U0001F600."
            )
        if node.tag.startswith("!"):
            raise InputError(f"{where}: YAML drops '{node.tag}' as a tag. Put the text in quotes.")
        unquoted = isinstance(node, yaml.ScalarNode) and not node.style
        if place in READ_BY_THE_MODEL and unquoted and node.value not in ("null", "~"):
            rest = self.text[node.end_mark.index :]
            if re.match(r",\s*}", rest):
                raise InputError(f"{where}: YAML drops the last comma of {place[-1]}. {QUOTE_COMMAS}")
            after_a_sentence = node.value.endswith((".", "!", "?")) and rest.startswith(" # ")
            if rest.startswith(" #") and not after_a_sentence:
                raise InputError(
                    f"{where}: YAML ends prompts.{place[-1]} at the #. "
                    "Put the text in quotes, or two spaces before a comment."
                )

    def _items(self, node: yaml.MappingNode, place: Place) -> Iterator[tuple[str, Any]]:
        after_unquoted = False
        for key, item in node.value:
            name, line = key.value if isinstance(key, yaml.ScalarNode) else "?", key.start_mark.line + 1
            if isinstance(key, yaml.ScalarNode):
                self._require_whole(key, ())
            if first := self.lines.get((*place, name)):
                raise InputError(
                    f"{self.path}, line {line}: duplicate key '{name}' (see line {first}). Keep one."
                )
            self.lines[*place, name] = line
            if node.flow_style and not COLON.match(self.text, key.end_mark.index):
                dotted = ".".join(map(str, (*place, name)))
                raise InputError(
                    f"{self.path}, line {line}: unknown key '{dotted}', with no value. {QUOTE_COMMAS}"
                )
            if node.flow_style and after_unquoted:
                self.after_comma.add((*place, name))
            after_unquoted = isinstance(item, yaml.ScalarNode) and not item.style
            yield name, self.value(item, (*place, name))

    def explain(self, error: ErrorDetails) -> str:
        place = error["loc"]
        if place[:1] == ("probes",) and place[2:3] == ("words",) and place[:3] not in self.lines:
            place = place[:2] + place[3:]  # written as a bare list
        known = [place[:end] for end in range(len(place), 0, -1) if place[:end] in self.lines]
        where = f"{self.path}, line {self.lines[known[0]]}" if known else str(self.path)
        key = ".".join(map(str, place))
        if error["type"] == "extra_forbidden":
            problem = (
                f"{where}: unknown key '{key}'. {suggest(str(place[-1]), keys_beside(Params, error['loc']))}"
            )
            return f"{problem} {QUOTE_COMMAS}" if place in self.after_comma else problem
        return f"{where}: {describe(error, key)}"


def _template_argument(node: yaml.Node) -> Any:
    """A template needs a real False. A number stays text unless it prints as typed, which 1.10 does not."""
    if node.tag.endswith(("bool", "null")):
        return yaml.safe_load(node.value)
    if node.tag.endswith(("int", "float")):
        with suppress(ValueError):
            if str(number := json.loads(node.value)) == node.value:
                return number
    return node.value
