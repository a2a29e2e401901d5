"""Extraction: the one stage that loads the model. It stores the head, the continuations and the residuals."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from bestrank.model import forward, loading
from bestrank.model.head import Head, read_head
from bestrank.study.design.frozen import Prompt
from bestrank.study.design.model import source_of
from bestrank.study.run import Run
from bestrank.study.store import product_name
from bestrank.study.workers import open_workers, progress

BATCH_PROMPTS = 32
BATCH_TOKENS = 4096  # with padding

Key = tuple[str, str]  # pair, arm


@dataclass(frozen=True)
class Stored:
    """Where one input's residuals lie."""

    product: str
    start: int  # its first token's place in that product
    ids: list[int]  # with the searched part of its continuation, if the positions lie there


@dataclass
class Extraction:
    continuations: dict[Key, list[int]]
    prompts: dict[Key, Stored]
    neutral: list[Stored]


def extract(run: Run) -> Extraction:
    """Compute whatever is not stored yet. If all is, the model is not loaded."""
    design = run.design
    # Each arm has batches of its own, so that adding an arm cannot move another's numbers.
    arms = [[prompt for prompt in design.prompts if prompt.arm == arm] for arm in design.params.arms]
    batches = [batch for arm in arms for batch in _batches(arm)]
    try:
        _store(run, "head", {run.head_name: (read_head, (design.prompts[0].ids,))})
        continuations = _continuations(run, batches)

        searched = design.params.grid.positions.generated
        inputs = [[p.ids + continuations[p.pair, p.arm][:searched] for p in batch] for batch in batches]
        inputs += [[prompt.ids for prompt in batch] for batch in _batches(design.neutral)]
        names = [product_name("residuals", run.model_key, design.stored_layers, batch) for batch in inputs]
        jobs = [(forward.residuals, (batch, design.stored_layers)) for batch in inputs]
        _store(run, "residuals", dict(zip(names, jobs, strict=True)))
    finally:
        loading.unload()

    stored = [
        Stored(name, sum(map(len, batch[:row])), ids)
        for name, batch in zip(names, inputs, strict=True)
        for row, ids in enumerate(batch)
    ]
    keys = [(prompt.pair, prompt.arm) for batch in batches for prompt in batch]
    return Extraction(continuations, dict(zip(keys, stored, strict=False)), stored[len(keys) :])


def _batches(prompts: Iterable[Any]) -> Iterator[list[Any]]:
    """Consecutive prompts. The design alone fixes them, so a resumed run repeats the same arithmetic."""
    batch: list[Any] = []
    for prompt in prompts:
        padded = (len(batch) + 1) * max(len(other.ids) for other in (*batch, prompt))
        if batch and (len(batch) == BATCH_PROMPTS or padded > BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(prompt)
    if batch:
        yield batch


def _continuations(run: Run, batches: list[list[Prompt]]) -> dict[Key, list[int]]:
    params, context = run.design.params, run.design.model.context
    wanted = max(params.model.max_new_tokens, params.grid.positions.generated)
    ends = run.design.model.stop_tokens
    key = run.model_key if ends is None else (*run.model_key, ends)
    owners = []
    for batch in batches:
        sequences = [prompt.ids for prompt in batch]
        if n := min(wanted, context - max(map(len, sequences))) if context else wanted:
            owners.append((product_name("continuations", key, n, sequences), batch, n))
    if ends is None and not all(name in run.store for name, *_ in owners):  # format 1 froze no stop tokens
        ends = source_of(run.design).stop_tokens
    jobs: dict[str, loading.Job] = {
        name: (forward.continue_greedily, ([prompt.ids for prompt in batch], n, ends))
        for name, batch, n in owners
    }
    _store(run, "continuations", jobs)
    found: dict[Key, list[int]] = {(prompt.pair, prompt.arm): [] for prompt in run.design.prompts}
    for name, batch, _ in owners:
        for prompt, row in zip(batch, run.store[name]["values"], strict=True):
            found[prompt.pair, prompt.arm] = row[row >= 0].tolist()
    return found


def _store(run: Run, label: str, jobs: dict[str, loading.Job]) -> None:
    if missing := [name for name in jobs if name not in run.store]:
        source = source_of(run.design)
        with open_workers(run.folder) as workers, progress(label, len(jobs), len(jobs) - len(missing)) as bar:
            results = workers.map(loading.apply, map(jobs.get, missing), source)
            for name, result in zip(missing, results, strict=True):
                run.store[name] = vars(result) if isinstance(result, Head) else {"values": result}
                bar.update()
