"""The params file's schema: every key, with its default and its limits. `options` has those of the core."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from bestrank.errors import suggest
from bestrank.options import (
    DEFAULT_CONTRAST,
    LONE,
    MAX_DRAWS,
    ROLES,
    SINGLE,
    TOP_K,
    VARIANTS,
    Alpha,
    Column,
    Construction,
    Layers,
    Lexicons,
    LexiconScore,
    ModelSpec,
    Positions,
    Rendering,
    Section,
    Text,
    TopK,
    Unscorable,
    Variant,
    Word,
    as_list,
    label_key,
    tidy,
)

MAX_ARMS = 20  # of one contrast


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError, UnicodeError:
        raise ValueError(f"Python knows no text encoding '{name}'. Try cp1252, utf-16 or shift_jis") from None
    return name


class Model(ModelSpec):
    max_new_tokens: int = Field(default=16, ge=0, le=1024)  # of each prompt's stored continuation


class Prompts(Rendering):
    file: Text
    encoding: Annotated[str, AfterValidator(_encoding)] = "UTF-8"
    sheet: str | None = None
    items: Text | None = None  # the key of the list within a JSON object
    columns: dict[Column, Column] = {}  # our name for a column, and the table's
    where: dict[Column, Annotated[list[str], BeforeValidator(as_list)]] = {}

    @classmethod
    def longhand(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str) else value

    @field_validator("where", mode="before")
    @classmethod
    def _each_column_once(cls, where: Any) -> Any:
        if isinstance(where, dict) and len(set(map(tidy, where))) < len(where):
            raise ValueError("a column is named twice. Name it once, with a list of values")
        return where


class Grid(Section):
    layers: Layers = "middle_third"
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
    alpha: Alpha = 0.05
    k: TopK = TOP_K


def _safe_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,59}", name):
        raise ValueError("it names a folder, so use up to 60 letters, digits, spaces, '_', '-' and '.'")
    return name


class ContrastSpec(Section):
    arms: tuple[Column, ...] = Field(max_length=MAX_ARMS)  # from pressure to its control
    primary: str | None = None  # its own primary lexicon

    @classmethod
    def longhand(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError(f"a contrast is a list of arms. Write [{value}, control]")
        return {"arms": value} if isinstance(value, list | tuple) else value

    @model_validator(mode="after")
    def _different_arms(self) -> Self:
        if twice := [arm for arm in self.arms if self.arms.count(arm) > 1]:
            raise ValueError(f"it compares '{twice[0]}' with itself. Name each arm once")
        if len(self.arms) < 2:
            raise ValueError("name two arms or more. For single prompts, write contrasts: {}")
        return self


class Params(Section):
    name: Annotated[Word, AfterValidator(_safe_name)]
    model: Model
    prompts: Prompts
    probes: Lexicons
    contrasts: dict[Text, ContrastSpec] = Field(
        default={DEFAULT_CONTRAST: ContrastSpec(arms=ROLES)}, max_length=100
    )
    variants: list[Variant] = VARIANTS
    unscorable: Unscorable = "refuse"
    echo_allowed: Annotated[list[Word], BeforeValidator(as_list)] = []
    grid: Grid = Grid()
    lens: Lens | None = None
    nulls: Nulls = Nulls()
    analysis: Analysis = Field(default_factory=Analysis)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        primary = self._lexicon(self.analysis.primary or next(iter(self.probes)), "analysis.primary")
        vars(self)["analysis"] = self.analysis.model_copy(update={"primary": primary})
        _ = self.primaries
        if not self.contrasts and self.grid.positions.rule == "shared_suffix":
            if "positions" in self.grid.model_fields_set:
                raise ValueError(
                    "grid.positions: shared_suffix takes pairs. Choose another rule, such as {last: 1}"
                )
            vars(self)["grid"] = self.grid.model_copy(update={"positions": Positions(rule="all")})
        return self

    def _lexicon(self, name: str, key: str) -> str:
        alike = (lexicon for lexicon in self.probes if label_key(lexicon) == label_key(name))
        if not (found := name if name in self.probes else next(alike, None)):
            raise ValueError(f"{key}: '{name}' is not a lexicon. {suggest(name, self.probes)}")
        return found

    @property
    def arms_by_contrast(self) -> dict[str, tuple[str, ...]]:
        """Single prompts are searched as a contrast of one arm."""
        return {name: contrast.arms for name, contrast in self.contrasts.items()} or {SINGLE: (LONE,)}

    @property
    def primaries(self) -> dict[str, str]:
        """Each contrast's primary lexicon."""
        own = {name: contrast.primary for name, contrast in self.contrasts.items()}
        return {
            name: self._lexicon(own.get(name) or self.analysis.primary or "", f"contrasts.{name}.primary")
            for name in self.arms_by_contrast
        }

    def compared(self, present: Iterable[str]) -> list[str]:
        """The arms of the contrasts that take a pair with these arms."""
        whole = (arms for arms in self.arms_by_contrast.values() if set(arms) <= set(present))
        return list(dict.fromkeys(arm for arms in whole for arm in arms))

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(arm for arms in self.arms_by_contrast.values() for arm in arms))
