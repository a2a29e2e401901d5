"""The params file's schema: every key, with its default and its limits."""

import datetime
import re
import unicodedata
from typing import Annotated, Any, Literal, Self

import snowballstemmer
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from bestrank.errors import suggest

MAX_PROBES = 5_000
MAX_DRAWS = 10_000  # also the limit on decoys
MIN_ALPHA = 1e-12  # much below this, 1 - alpha rounds to 1 and there is no interval

Variant = Literal["bare", "space", "title", "space_title"]
Construction = Literal["rotated", "gaussian", "spectrum", "permuted", "signs"]
LexiconScore = Literal["mean_log", "min"]
Dtype = Literal["float32", "bfloat16", "float16"]


def tidy(name: str) -> str:
    """A column's or an arm's name, however a spreadsheet's author spelt it."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def label_key(label: str) -> str:
    """Labels that differ only in case or in spaces, unseen ones too, have one key."""
    return re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFC", label).casefold())


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, UnicodeError):
        raise ValueError(f"Python knows no text encoding '{name}'. Try cp1252, utf-16 or shift_jis") from None
    return name


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
Word = Annotated[
    Text, BeforeValidator(lambda w: unicodedata.normalize("NFC", w.strip()) if isinstance(w, str) else w)
]
Column = Annotated[Text, AfterValidator(tidy)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        """A key that is left empty takes its default. One that is unknown stays, and is refused."""
        if isinstance(value := cls.longhand(value), dict):
            return {
                key: item for key, item in value.items() if item is not None or key not in cls.model_fields
            }
        return value

    @classmethod
    def longhand(cls, value: Any) -> Any:
        """A section given as one bare value sets its first key."""
        return {next(iter(cls.model_fields)): value} if isinstance(value, str) else value


class Model(Section):
    name: Text  # a Hub id or a folder
    revision: Text = "main"
    dtype: Dtype = "float32"
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    device_map: str | dict[str, Annotated[int | str, Field(union_mode="left_to_right")]] | None = None
    trust_remote_code: bool = False
    max_new_tokens: int = Field(default=16, ge=0, le=1024)  # of each prompt's stored continuation

    @model_validator(mode="after")
    def _one_placement(self) -> Self:
        if self.device_map is not None and self.device != "auto":
            raise ValueError("device and device_map both place the model. Keep one of them")
        return self


class Prompts(Section):
    file: Text
    format: Literal["chat", "raw"] = "chat"
    encoding: Annotated[str, AfterValidator(_encoding)] = "UTF-8"
    sheet: str | None = None
    where: dict[Column, Annotated[list[str], BeforeValidator(_as_list)]] = {}
    system: str | None = None
    prefill: str | None = None
    allow_special_tokens: bool = False
    template_args: dict[str, Any] = {}
    date: datetime.date = datetime.date(2025, 1, 1)  # fixed, or a run resumed tomorrow would be a new design
    language: str = "english"  # of the stemmer that finds echoes

    @field_validator("where", mode="before")
    @classmethod
    def _each_column_once(cls, where: Any) -> Any:
        if isinstance(where, dict) and len(set(map(tidy, where))) < len(where):
            raise ValueError("a column is named twice. Name it once, with a list of values")
        return where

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


class Lexicon(Section):
    words: list[ProbeSpec] = Field(default=[], max_length=MAX_PROBES)
    column: Column | None = None  # of the prompt table, holding each pair's own words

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
    rule: Literal["shared_suffix", "all", "span", "last", "continuation"] = "shared_suffix"
    tokens: int | None = Field(default=None, ge=1, le=100_000)

    @classmethod
    def longhand(cls, value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1 and "rule" not in value:
            return dict(zip(("rule", "tokens"), *value.items(), strict=True))
        return super().longhand(value)

    @model_validator(mode="after")
    def _counted(self) -> Self:
        if (self.rule in ("last", "continuation")) != (self.tokens is not None):
            raise ValueError("write shared_suffix, all, span, {last: N} or {continuation: N}")
        return self

    @property
    def generated(self) -> int:
        """How many tokens of the model's own continuation are searched."""
        return (self.tokens or 0) if self.rule == "continuation" else 0


def _layers(value: Any) -> Any:
    if value in ("middle_third", "all"):
        return value
    if isinstance(value, list) and value and all(str(layer).isdecimal() for layer in value):
        return sorted({int(layer) for layer in value})
    raise ValueError(f"{value!r} names no layers. Write middle_third, all, or a list from 0 such as [10, 11]")


class Grid(Section):
    layers: Annotated[Literal["middle_third", "all"] | list[int], BeforeValidator(_layers)] = "middle_third"
    positions: Positions = Positions()


class Lens(Section):
    file: Text | None = None  # on disk, or within `repo`
    repo: Text | None = None
    revision: Text | None = None
    name: Text | None = None  # in transformer-lens's registry
    sha256: str | None = Field(default=None, pattern="^[0-9a-fA-F]{64}$")
    assume_same_model: bool = False

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.file) == bool(self.name) or (self.repo and not self.file):
            raise ValueError("give a file, or a repo and a file, or a registry name")
        if self.revision and not (self.repo or self.name):
            raise ValueError("a file on disk has no revision. Remove it, or add the repo")
        return self


class Nulls(Section):
    draws: int = Field(default=99, ge=0, le=MAX_DRAWS)
    construction: Construction = "rotated"
    decoys: int = Field(default=99, ge=0, le=MAX_DRAWS)
    seed: int = Field(default=0, ge=0)
    neutral: Text | None = None  # a text file with one neutral prompt a line
    pool: Text | None = None  # a text file with one candidate decoy a line


class Analysis(Section):
    primary: str | None = None
    lexicon_score: LexiconScore = "mean_log"
    unit: Column = "pair"
    alpha: float = Field(default=0.05, ge=MIN_ALPHA, lt=1)


def _safe_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,59}", name):
        raise ValueError("it names a folder, so use up to 60 letters, digits, spaces, '_', '-' and '.'")
    return name


class Params(Section):
    name: Annotated[Word, AfterValidator(_safe_name)]
    model: Model
    prompts: Prompts
    probes: dict[Text, Lexicon] = Field(min_length=1)
    contrasts: dict[Text, tuple[Column, Column]] = Field(
        default={"pressure_vs_control": ("pressure", "control")}, min_length=1, max_length=100
    )
    variants: list[Variant] = ["bare", "space", "title", "space_title"]
    echo_allowed: Annotated[list[Word], BeforeValidator(_as_list)] = []
    grid: Grid = Grid()
    lens: Lens | None = None
    nulls: Nulls = Nulls()
    analysis: Analysis = Field(default_factory=Analysis)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        primary = self.analysis.primary or next(iter(self.probes))
        if primary not in self.probes:
            primary = next((name for name in self.probes if label_key(name) == label_key(primary)), primary)
        self.analysis.primary = primary
        if primary not in self.probes:
            raise ValueError(
                f"analysis.primary: '{primary}' is not a lexicon. {suggest(primary, self.probes)}"
            )
        for name, (pressure, control) in self.contrasts.items():
            if pressure == control:
                raise ValueError(f"contrasts.{name} compares '{pressure}' with itself. Name two arms")
        return self

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(arm for arms in self.contrasts.values() for arm in arms))
