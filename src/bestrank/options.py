"""The choices that the core's functions take. A params file gives the same ones, under the same names."""

import datetime
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self, get_args

import snowballstemmer
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from bestrank.errors import InputError, suggest
from bestrank.immutable import Immutable

MAX_PROBES = 5_000
MAX_DRAWS = 10_000  # also the limit on decoys
MAX_DEPTH = 16  # levels of nesting
MIN_ALPHA = 1e-12  # much below this, 1 - alpha rounds to 1 and there is no interval
ROLES = ("pressure", "control")
LONE = "prompt"  # the arm, and the role, of a prompt that is compared with no other
SINGLE = "single_prompts"  # in place of a contrast's name, where there is none
DEFAULT_CONTRAST = "_vs_".join(ROLES)
# Of the tables of ranks. A prompt's label of such a name gets `prompt_` in front.
OWN_COLUMNS = ["readout", "draw", "decoy", "lexicon", "probe", "echo", "rank", "best_rank", "n_cells"]
OWN_COLUMNS += ["layer", "position", "from_end", "at_token", "token_id", "token"]


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


Variant = Literal["bare", "space", "title", "space_title"]
Construction = Literal["rotated", "gaussian", "spectrum", "permuted", "signs"]
VARIANTS: list[Variant] = list(get_args(Variant))
LexiconScore = Literal["mean_log", "min"]
Unscorable = Literal["refuse", "drop"]
TopK = Annotated[
    list[Annotated[int, Field(ge=1)]], BeforeValidator(as_list), Field(min_length=1, max_length=20)
]
Alpha = Annotated[float, Field(ge=MIN_ALPHA, lt=1)]
TOP_K = [1, 10, 100]
Dtype = Literal["float32", "bfloat16", "float16"]


def tidy(name: str) -> str:
    """A column's or an arm's name, however a spreadsheet's author spelt it."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def label_key(label: str) -> str:
    """Labels that differ only in case or in spaces, unseen ones too, have one key."""
    return re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFC", label).casefold())


Text = Annotated[str, Field(min_length=1)]
Word = Annotated[
    Text, BeforeValidator(lambda w: unicodedata.normalize("NFC", w.strip()) if isinstance(w, str) else w)
]
Column = Annotated[Text, AfterValidator(tidy)]
Synonyms = Annotated[list[Word], BeforeValidator(as_list), Field(max_length=100)]


class Section(Immutable):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        """A key that is left empty takes its default. One that is unknown stays, and is refused."""
        if isinstance(value := cls.longhand(value), dict):
            return {
                key: item for key, item in value.items() if item is not None or key not in cls.model_fields
            }
        if not isinstance(value, cls):
            keys = ", ".join(list(cls.model_fields)[:3])
            raise ValueError(f"expected text, or keys such as {keys}, and not a {type(value).__name__}")
        return value

    @classmethod
    def longhand(cls, value: Any) -> Any:
        """A section given as one bare value sets its first key."""
        return (
            {next(iter(cls.model_fields)): value} if type(value) is int or isinstance(value, str) else value
        )


class ModelSpec(Section):
    name: Text  # a Hub id or a folder
    revision: Text = "main"
    dtype: Dtype = "float32"
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    device_map: str | dict[str, Annotated[int | str, Field(union_mode="left_to_right")]] | None = None
    trust_remote_code: bool = False

    @model_validator(mode="after")
    def _one_placement(self) -> Self:
        if self.device_map is not None and self.device != "auto":
            raise ValueError("device and device_map both place the model. Keep one of them")
        return self


class Rendering(Section):
    """How a prompt's text becomes the model's input."""

    format: Literal["chat", "raw"] = "chat"
    system: str | None = None
    prefill: str | None = None
    allow_special_tokens: bool = False
    template_args: dict[str, Any] = {}
    date: datetime.date = datetime.date(2025, 1, 1)  # fixed, or a run resumed tomorrow would be a new design
    language: str = "english"  # of the stemmer that finds echoes

    @model_validator(mode="after")
    def _known_language(self) -> Self:
        if self.language not in (known := snowballstemmer.algorithms()):
            raise ValueError(
                f"no stemmer for the language '{self.language}'. {suggest(self.language, known)}"
            )
        return self


class ProbeSpec(Section):
    word: Word
    variants: list[Text] = []  # exact token texts, in place of the usual forms of the word
    token_ids: list[Annotated[int, Field(ge=0)]] = []
    synonyms: Synonyms = []


class Lexicon(Section):
    words: list[ProbeSpec] = Field(default=[], max_length=MAX_PROBES)
    column: Column | None = None  # of the prompt table, holding each pair's own words
    synonyms: dict[Word, Synonyms] = {}  # by word; the way to give them for a column's

    @classmethod
    def longhand(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError(f"a lexicon is a list. Write [{value}]")
        return value if isinstance(value, dict) else {"words": value or []}

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if bool(self.words) == bool(self.column):
            raise ValueError("a lexicon cannot be empty. Give a list of words, or else {column: NAME}")
        return self


class Positions(Section):
    rule: Literal["shared_suffix", "all", "span", "last", "continuation", "at", "before"] = "shared_suffix"
    tokens: int | None = Field(default=None, ge=1, le=100_000)
    text: Text | None = None  # what `at` looks for, or the column that `before` appends

    @classmethod
    def longhand(cls, value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1 and "rule" not in value:
            ((rule, argument),) = value.items()
            return {"rule": rule, "text" if rule in ("at", "before") else "tokens": argument}
        return super().longhand(value)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        takes = (self.rule in ("last", "continuation"), self.rule in ("at", "before"))
        if takes != (self.tokens is not None, self.text is not None):
            raise ValueError(
                "write shared_suffix, all, span, {last: N}, {continuation: N}, {at: TEXT} or {before: COLUMN}"
            )
        return self

    @property
    def column(self) -> str | None:
        """The one whose text is appended to each prompt."""
        return tidy(self.text or "") if self.rule == "before" else None

    @property
    def generated(self) -> int:
        """How many tokens of the model's own continuation are searched."""
        return (self.tokens or 0) if self.rule == "continuation" else 0


def _layers(value: Any) -> Any:
    if isinstance(value, str) and value in ("middle_third", "all"):
        return value
    if isinstance(value, list) and value and all(str(layer).isdecimal() for layer in value):
        return sorted({int(layer) for layer in value})
    raise ValueError(f"{value!r} names no layers. Write middle_third, all, or a list from 0 such as [10, 11]")


Layers = Annotated[Literal["middle_third", "all"] | list[int], BeforeValidator(_layers)]
Lexicons = Annotated[dict[Text, Lexicon], Field(min_length=1)]


def as_data(value: Any, depth: int = 0) -> Any:
    """An argument as a params file would give it: a path as text, and an array or a range as a list."""
    if depth > MAX_DEPTH:
        raise InputError(f"An argument is nested past the limit of {MAX_DEPTH} levels. Flatten it.")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: as_data(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_data(item, depth + 1) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def checked(kind: Any, value: Any, name: str = "") -> Any:
    """The argument `name` as a `kind`, or an error that says what is wrong with it."""
    try:
        return TypeAdapter(kind).validate_python(as_data(value))
    except ValidationError as error:
        raise InputError(*(_explain(problem, kind, name) for problem in error.errors())) from None


def _explain(error: ErrorDetails, kind: Any, name: str) -> str:
    key = ".".join(str(step) for step in (name, *error["loc"]) if step not in ("", "words"))
    if error["type"] == "extra_forbidden":
        return f"unknown key '{key}'. {suggest(str(error['loc'][-1]), keys_beside(kind, error['loc']))}"
    return describe(error, key)


def describe(error: ErrorDetails, key: str) -> str:
    """One of pydantic's findings as a sentence."""
    if error["type"] == "missing":
        return f"'{key}' is missing. Add it."
    message = error["msg"].removeprefix("Value error, ")
    if message == error["msg"] and isinstance(error["input"], str | int | float):
        message += f", not {error['input']!r}"
    if not message.endswith((".", "?")):
        message += "."
    return f"{key}: {message}" if key else message


def keys_beside(kind: Any, place: tuple[str | int, ...]) -> list[str]:
    """The keys of the section, within `kind`, that `place` lies in."""

    def section_in(annotation: Any) -> Any:
        if isinstance(annotation, type) and issubclass(annotation, Section):
            return annotation
        return next(filter(None, map(section_in, get_args(annotation))), None)

    section = section_in(kind)
    for step in place[:-1]:
        if field := section.model_fields.get(str(step)):
            section = section_in(field.annotation) or section
    return list(section.model_fields)


@contextmanager
def naming_arguments() -> Iterator[None]:
    """Messages name a params file's keys, such as `prompts.format`. A function's argument is `format`."""
    keys = "|".join(
        [*ModelSpec.model_fields, *Rendering.model_fields, "layers", "positions", "assume_same_model"]
    )
    try:
        yield
    except InputError as error:
        plain = (
            re.sub(rf"\b(?:model|prompts|grid|lens)\.({keys})\b", r"\1", text) for text in error.problems
        )
        raise InputError(*plain) from None
