"""The frozen design: what every stage reads, and the hash that proves it unchanged."""

import copy
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from bestrank.errors import InputError, suggest
from bestrank.files import MB, digest, read_text, write_text
from bestrank.immutable import Immutable
from bestrank.model.facts import ModelFacts
from bestrank.prompts.probes import Dropped, Probe
from bestrank.prompts.turns import Message, own_text
from bestrank.show import table
from bestrank.study.design.params import Params
from bestrank.study.design.summary import design_summary

FORMAT = 2  # of a run folder: the frozen file, the manifest, the stored data and the tables
FILE_NAME = "params.frozen.yaml"
HEADER = "# Frozen by bestrank. To change the study, edit its params file and run that.\n"

# Where things were found and how they are placed. What was found there is hashed in their stead.
UNHASHED = (
    "hash",
    "notes",
    *(f"params.model.{key}" for key in ("name", "revision", "device", "device_map", "trust_remote_code")),
    *(f"params.prompts.{key}" for key in ("file", "encoding", "sheet", "items", "columns", "where")),
    "params.prompts.allow_special_tokens",
    *(f"params.nulls.{key}" for key in ("neutral", "pool")),
    "params.lens",
    "model.location",
    "lens.location",
    "lens.provenance",
)


class LensFacts(Immutable):
    location: str
    sha256: str
    n_prompts: int  # 0 if its file does not say
    skip_first: int  # its fit left out the positions below this
    provenance: str  # what shows that it belongs to this model; starts with "unverified" if nothing does
    estimator: str | None = None  # None, here and below, if its file does not say
    target_layer: int | None = None  # the block whose output it maps to


class Prompt(Immutable):
    pair: str
    arm: str
    messages: list[Message]
    prefill: str
    ids: list[int]

    @property
    def own_text(self) -> str:
        return own_text(self.messages, self.prefill)


class Contrast(Immutable):
    name: str
    arms: tuple[str, ...]  # from pressure to its control
    positions: dict[str, list[list[int]]]  # for each pair, those searched in each arm
    unfit_decoys: list[str] = []

    @property
    def ends(self) -> tuple[str, str]:
        """The arms in the roles of pressure and control."""
        return self.arms[0], self.arms[-1]

    @property
    def wording(self) -> str:
        return (
            " against ".join(self.arms) if len(self.arms) == 2 else f"the trend over {', '.join(self.arms)}"
        )


class Neutral(Immutable):
    ids: list[int]
    positions: list[int]


class Notes(Immutable):
    """What is kept for the reader, and cannot change a number."""

    source: str  # the params file; for params given as a dict, the working folder
    columns: dict[str, dict[str, Any]]  # each pair's other cells
    arm_columns: dict[str, dict[str, dict[str, Any]]] | None = None  # those in which an arm differs from that
    trimmed: list[str]  # the prompts that lost white space, to a spreadsheet's cell or to the template
    special: list[str] = []  # the prompts whose own text spells special tokens, with those
    wordless: dict[str, list[str]] = {}  # by contrast, the pairs in which no letter or digit is searched
    dropped: list[Dropped] = []


class Design(Immutable):
    format: int = FORMAT
    hash: str = ""
    params: Params
    model: ModelFacts
    lens: LensFacts | None
    template: dict[str, str]
    layers: list[int]
    probes: list[Probe]
    contrasts: list[Contrast]
    units: dict[str, str]  # for each pair
    prompts: list[Prompt]
    neutral: list[Neutral]
    pool: dict[str, list[int]]
    notes: Notes

    @property
    def run_name(self) -> str:
        return f"{self.params.name}-{self.hash[:12]}"

    @property
    def lenses(self) -> list[str]:
        """The readouts that are tested, the primary one first."""
        return ["jacobian", "logit"] if self.lens else ["logit"]

    @property
    def primary(self) -> str:
        """The first contrast's primary lexicon."""
        return self.primaries[self.contrasts[0].name]

    @cached_property
    def primaries(self) -> dict[str, str]:
        """Each contrast's primary lexicon."""
        return self.params.primaries

    @property
    def arms(self) -> dict[str, tuple[str, ...]]:
        """By contrast."""
        return self.params.arms_by_contrast

    @property
    def draws(self) -> int:
        return self.params.nulls.draws

    @property
    def has_controls(self) -> bool:
        return bool(self.draws or self.params.nulls.decoys)

    @property
    def is_paired(self) -> bool:
        """Whether it compares arms, as against reporting on single prompts."""
        return bool(self.params.contrasts)

    @property
    def items(self) -> str:
        """What its prompt table lists, for a sentence."""
        return "pairs" if self.is_paired else "prompts"

    @property
    def descriptive(self) -> bool:
        """Whether any pair's arms were searched unequally, which rules out every test."""
        return any(len(set(map(len, arms))) > 1 for c in self.contrasts for arms in c.positions.values())

    @property
    def stored_layers(self) -> list[int]:
        return self.model.with_output(self.layers)

    @cached_property
    def by_arm(self) -> dict[tuple[str, str], Prompt]:
        return {(prompt.pair, prompt.arm): prompt for prompt in self.prompts}

    def contrast(self, name: str | None = None) -> Contrast:
        """The named contrast, or the first."""
        named = {contrast.name: contrast for contrast in self.contrasts}
        if name and name not in named:
            raise InputError(f"There is no contrast '{name}'. {suggest(name, named)}")
        return named[name] if name else self.contrasts[0]

    def n_units(self, contrast: Contrast) -> int:
        """Those in which the primary lexicon has words."""
        left_out = {
            one.name
            for one in self.notes.dropped
            if (one.lexicon, one.kind) == (self.primaries[contrast.name], "pair")
        }
        return len({self.units[pair] for pair in contrast.positions if pair not in left_out})

    def __repr__(self) -> str:
        return f"Design({self.run_name}: {len(self.prompts)} prompts, {len(self.probes)} probes)"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return table(design_summary(self), header=False)

    def with_hash(self) -> Design:
        return self.model_copy(update={"hash": digest(hashed_part(self.model_dump(mode="json")))})

    def save(self, path: Path) -> None:
        data = self.model_dump(mode="json")
        text = yaml.dump(
            data, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=None, allow_unicode=True
        )
        write_text(path, HEADER + text)


def hashed_part(data: dict[str, Any]) -> dict[str, Any]:
    """Taken from the file's own data, so that keys which later versions add leave old hashes valid."""
    data = data | {key: copy.deepcopy(data[key]) for key in ("params", "model", "lens")}
    for dotted in UNHASHED:
        *sections, key = dotted.split(".")
        section = data
        for name in sections:
            section = section[name] or {}
        section.pop(key, None)
    if data["format"] > 1:  # a digest ignores the order of keys, but decoys are drawn by their place
        data["pool"] = list(data["pool"].items())
    return data


def require_known_format(version: object, path: Path) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path}: has format {version}, and this bestrank reads up to {FORMAT}. Upgrade bestrank."
        )


def is_frozen(path: Path) -> bool:
    """Whether this is a run's folder or a frozen file, as against a params file."""
    if path.is_dir() or path.name == FILE_NAME:
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(HEADER)).startswith(HEADER.strip().encode())
    return False


def read_design(path: Path) -> Design:
    text = read_text(path, 1024 * MB)
    try:
        data = yaml.load(text, Loader=yaml.CSafeLoader)
        require_known_format(data["format"], path)
        if digest(hashed_part(data)) == data["hash"]:
            return Design.model_validate(data)
    except yaml.YAMLError, KeyError, TypeError, AttributeError:
        pass
    raise InputError(
        f"{path}: does not match its hash, so it has changed since it was frozen, or is no frozen file. "
        "Make the change in the params file, and give that to `bestrank run`."
    )
