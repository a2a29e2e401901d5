"""A design as a flat list of settings, for telling runs apart. A digest stands for what is long."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from bestrank.files import digest
from bestrank.study.design import summary
from bestrank.study.design.frozen import Design


def settings(design: Design, own_notebooks: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """All that can change a number, with no path of this machine."""
    yield "model", summary.describe_model(design)
    yield "model's size", f"{design.model.n_layers} layers of width {design.model.d_model:,}"
    yield "tokenizer", f"{design.model.vocab_size:,} tokens ({design.model.tokenizer[:8]})"
    yield "lens", f"sha256 {design.lens.sha256[:12]}" if design.lens else "logit lens only"
    yield "layers", summary.describe_layers(design)
    yield "positions", summary.describe_positions(design)
    yield "cells a prompt", summary.describe_cells(design)
    yield from _prompts(design)
    for lexicon in design.params.probes:
        yield f"words of {lexicon}", _listed(sorted(p.word for p in design.probes if p.lexicon == lexicon))
    yield "notebooks", "; ".join(f"{name} {how}" for name, how in own_notebooks.items()) or "the template's"
    yield "run format", str(design.format)

    params = design.params.model_dump(mode="json")
    skipped = {"name", "revision", "device", "device_map", "trust_remote_code", "max_new_tokens"}
    skipped |= {"file", "encoding", "sheet", "items", "columns", "where", "neutral", "pool"}
    for section in ("model", "prompts", "probes", "contrasts", "nulls", "analysis"):
        for key, value in params[section].items():
            if section == "probes":  # their variants and synonyms, where the words are the same
                yield f"definition of {key}", digest(value)[:8]
            elif section == "contrasts" or key not in skipped:
                yield f"{section}.{key}", json.dumps(value, ensure_ascii=False)
    for key in ("variants", "unscorable"):
        yield key, json.dumps(params[key])


def _prompts(design: Design) -> Iterator[tuple[str, str]]:
    def counted(things: list[Any]) -> str:
        return f"{len(things):,} ({digest(things)[:8]})"

    yield (
        "prompts",
        counted(sorted((p.pair, p.arm, json.dumps(p.messages), p.prefill) for p in design.prompts)),
    )
    yield "input tokens", counted([token for _, p in sorted(design.by_arm.items()) for token in p.ids])
    searched = ((c.name, pair, arms) for c in design.contrasts for pair, arms in c.positions.items())
    yield "searched positions", counted([p for *_, arms in sorted(searched) for own in arms for p in own])
    yield "units", f"{len(set(design.units.values())):,} ({digest(design.units)[:8]})"
    if owners := [(p.lexicon, p.word, p.pairs, p.arms) for p in design.probes if p.pairs]:
        yield "prompts' own words", counted(sorted(owners, key=lambda owner: owner[:2]))
    if design.params.nulls.decoys:
        yield "decoy pool", counted(list(design.pool))
        yield "neutral prompts", counted([prompt.ids for prompt in design.neutral])


def _listed(words: list[str]) -> str:
    if len(words) <= 12:
        return ", ".join(words)
    return f"{len(words):,}: {', '.join(words[:5])}, … ({digest(words)[:8]})"
