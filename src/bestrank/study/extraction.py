"""A design's residuals: made by the core's forward pass, stored batch by batch, and read back on demand."""

import os
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path

import pandas as pd
from torch import Tensor

from bestrank.code import code_digest
from bestrank.errors import InputError, suggest
from bestrank.model import forward
from bestrank.model.head import Head, read_head
from bestrank.model.residuals import Lazy, Prompt, Residuals
from bestrank.model.source import ModelSource
from bestrank.prompts.positions import while_all_reply
from bestrank.prompts.sentences import after_the_difference
from bestrank.stats.roles import roles_of
from bestrank.study import held
from bestrank.study.design import frozen
from bestrank.study.design.frozen import Contrast, Design
from bestrank.study.design.kept import kept_positions
from bestrank.study.design.model import source_of
from bestrank.study.inputs import stored_vocabulary
from bestrank.study.scheduler import SCHEDULER, open_workers
from bestrank.study.store import ABOVE_THE_CORE, Store, entry_name
from bestrank.terminal import note, progress

LABELS = ["contrast", "pair", "arm", "role"]
AFTER_EXTRACTION = ("lens/", "lexicons.py", "ranks.py", "search", "prompts/")  # the ids are in each name

Key = tuple[str, str]  # pair, arm


@dataclass(frozen=True)
class Stored:
    """Where one input's residuals lie."""

    entry: str
    start: int  # its first place in that entry
    ids: list[int]  # with the searched part of its continuation, if the positions lie there
    kept: Sequence[int]  # the positions that are stored


Site = tuple[Sequence[str], Prompt, Stored]  # with its labels


class Extraction:
    """Making one computes whatever is not stored yet. If all is, the model is not loaded."""

    def __init__(self, design: Design, store: Store, owner: Path) -> None:
        self.design, self.store, self.owner = design, store, owner
        self.vocabulary = stored_vocabulary(design, store)
        self._code = code_digest(ABOVE_THE_CORE + AFTER_EXTRACTION, but=("study/extraction.py",))
        self._read = lru_cache(maxsize=4)(lambda entry: store[entry]["values"])  # a pair's arms lie apart
        facts = design.model
        self._model: tuple[object, ...] = (facts.commit, facts.weights, design.params.model.dtype)
        if facts.quantization or facts.own_code:
            self._model += (facts.quantization, facts.own_code)
        try:
            self._extract()
        finally:
            held.unload()

    def _extract(self) -> None:
        design = self.design
        # Each arm has batches of its own, so that adding an arm cannot move another's numbers.
        arms = [[prompt for prompt in design.prompts if prompt.arm == arm] for arm in design.params.arms]
        batches = [arm[batch] for arm in arms for batch in forward.batches([prompt.ids for prompt in arm])]
        self._head = self._name("head", self._model)
        self._store("head", {self._head: (read_head, (design.prompts[0].ids,))})
        self.replies = self._continue(batches)

        self.stored: dict[Key, Stored] = {}
        self._neutral: list[Stored] = []
        jobs: dict[str, held.Job] = {}
        searched, kept = design.params.grid.positions.generated, kept_positions(design)
        for batch in batches:
            keys = [(prompt.pair, prompt.arm) for prompt in batch]
            inputs = [design.by_arm[key].ids + self.replies[key][:searched] for key in keys]
            places = self._plan(jobs, inputs, [kept[key] for key in keys] if kept else None)
            self.stored |= dict(zip(keys, places, strict=True))
        for part in forward.batches([prompt.ids for prompt in design.neutral]):
            inputs, positions = (
                [getattr(p, name) for p in design.neutral[part]] for name in ("ids", "positions")
            )
            self._neutral += self._plan(jobs, inputs, positions if kept else None)
        self._store("residuals", jobs)

    def _plan(
        self, jobs: dict[str, held.Job], inputs: list[list[int]], wanted: list[list[int]] | None
    ) -> list[Stored]:
        """Add a batch to `jobs`, and say where its inputs will lie. Without `wanted`, all is kept."""
        layers = self.design.stored_layers
        kept: list[Sequence[int]] = [range(len(ids)) for ids in inputs]
        if wanted:  # a reply may have ended early
            kept = [[p for p in own if p < len(ids)] for own, ids in zip(wanted, inputs, strict=True)]
        name = self._name("residuals", self._model, layers, inputs, *([kept] if wanted else []))
        jobs[name] = (forward.residuals, (inputs, layers, kept))
        starts = accumulate(map(len, kept), initial=0)
        return [Stored(name, start, ids, own) for start, ids, own in zip(starts, inputs, kept, strict=False)]

    def _continue(self, batches: list[list[frozen.Prompt]]) -> dict[Key, list[int]]:
        params, context, ends = self.design.params, self.design.model.context, self.design.model.stop_tokens
        wanted = max(params.model.max_new_tokens, params.grid.positions.generated)
        key = self._model if ends is None else (*self._model, ends)
        owners = []
        for batch in batches:
            sequences = [prompt.ids for prompt in batch]
            if n := min(wanted, context - max(map(len, sequences))) if context else wanted:
                owners.append((self._name("continuations", key, n, sequences), batch, n))
        if ends is None and not all(
            name in self.store for name, *_ in owners
        ):  # format 1 froze no stop tokens
            ends = source_of(self.design).stop_tokens
        jobs: dict[str, held.Job] = {
            name: (forward.continue_greedily, ([prompt.ids for prompt in batch], n, ends))
            for name, batch, n in owners
        }
        self._store("continuations", jobs)
        found: dict[Key, list[int]] = {key: [] for key in self.design.by_arm}
        for name, batch, _ in owners:
            for prompt, row in zip(batch, self.store[name]["values"], strict=True):
                found[prompt.pair, prompt.arm] = row[row >= 0].tolist()
        return found

    def _name(self, kind: str, *inputs: object) -> str:
        return self.store.present_or_kept(
            entry_name(kind, *inputs, code=self._code), lambda: self._can_extract
        )

    @cached_property
    def _can_extract(self) -> bool:
        """Asked only where other code has stored what we need."""
        facts = self.design.model
        is_here = ModelSource(self.design.params.model, facts.location, facts.commit).is_cached
        is_reached = is_here or (facts.commit and os.environ.get(SCHEDULER))  # workers fetch it from the Hub
        if is_reached and Path(self.design.notes.source).exists():
            with suppress(InputError):
                return bool(source_of(self.design))
        note("  Keeping residuals that other code made, since the run has moved or its model is not here")
        return False

    def _store(self, label: str, jobs: dict[str, held.Job]) -> None:
        if missing := [name for name in jobs if name not in self.store]:
            self.store.require_writable()
            source = source_of(self.design)
            with (
                open_workers(self.owner) as workers,
                progress(label, len(jobs), len(jobs) - len(missing)) as bar,
            ):
                results = workers.map(held.apply, map(jobs.get, missing), source)
                for name, result in zip(missing, results, strict=True):
                    self.store[name] = result.tensors() if isinstance(result, Head) else {"values": result}
                    bar.update()

    @cached_property
    def head(self) -> Head:
        return Head(**self.store[self._head])

    def searched(self) -> Residuals:
        """Each contrast's prompts, at the frozen positions."""
        pairs = [(contrast, pair) for contrast in self.design.contrasts for pair in contrast.positions]
        return self._residuals([site for contrast, pair in pairs for site in self._sites(contrast, pair)])

    def beyond(self) -> Residuals:
        """All arms keep equally many positions, and a pair that has none there is left out."""
        sites = []
        for contrast in self.design.contrasts if self.design.is_paired else []:
            for pair in contrast.positions:
                both = self._sites(contrast, pair)
                own = [self.design.by_arm[pair, arm].ids for arm in contrast.arms]
                replies = [stored.ids[len(ids) :] for (*_, stored), ids in zip(both, own, strict=True)]
                starts = after_the_difference(own, replies, self.vocabulary)
                later = (
                    sum(p >= start for p in site[1].positions)
                    for site, start in zip(both, starts, strict=True)
                )
                if n := min(later):
                    sites += [(a, replace(p, positions=p.positions[-n:]), b) for a, p, b in both]
        return self._residuals(sites)

    def around(self, contrast: Contrast, pair: str, reach: int | None) -> Residuals:
        """One pair, from `reach` positions before the searched ones to as many after, if they are stored."""
        if pair not in contrast.positions:
            raise InputError(f"{contrast.name} has no pair '{pair}'. {suggest(pair, contrast.positions)}")
        sites = []
        for labels, prompt, stored in self._sites(contrast, pair):
            first, last, margin = (
                prompt.positions[0],
                prompt.positions[-1],
                len(prompt.ids) if reach is None else reach,
            )
            positions = [p for p in stored.kept if first - margin <= p <= last + margin]
            sites.append((labels, replace(prompt, positions=positions), stored))
        return self._residuals(sites)

    def neutral(self) -> Residuals:
        """The prompts that decoys are matched on; none, if there are no decoys."""
        both = zip(self.design.neutral, self._neutral, strict=True) if self.design.params.nulls.decoys else []
        return self._residuals(
            [
                (("neutral", str(number), "neutral", "neutral"), Prompt(prompt.ids, prompt.positions), stored)
                for number, (prompt, stored) in enumerate(both)
            ]
        )

    def _sites(self, contrast: Contrast, pair: str) -> list[Site]:
        both, positions = [self.stored[pair, arm] for arm in contrast.arms], contrast.positions[pair]
        if self.design.params.grid.positions.generated:
            positions = while_all_reply(positions, [len(stored.ids) for stored in both])
        return [
            (
                (contrast.name, pair, arm, role),
                Prompt(
                    stored.ids, searched, self.design.by_arm[pair, arm].own_text, pair, arm, contrast.name
                ),
                stored,
            )
            for stored, searched, arm, role in zip(
                both, positions, contrast.arms, roles_of(len(both)), strict=True
            )
        ]

    def _residuals(self, sites: list[Site]) -> Residuals:
        def read(site: Site) -> Tensor:
            _, prompt, stored = site
            places = [stored.start + bisect_left(stored.kept, position) for position in prompt.positions]
            return self._read(stored.entry)[:, places]

        design = self.design
        return Residuals(
            labels=pd.DataFrame([labels for labels, *_ in sites], columns=LABELS, dtype="str"),
            prompts=[prompt for _, prompt, _ in sites],
            values=Lazy(read, sites),
            layers=design.layers,
            head=self.head,
            vocabulary=self.vocabulary,
            model=design.model,
            device=design.params.model.device,
            language=design.params.prompts.language,
        )
