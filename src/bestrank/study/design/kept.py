"""Which positions' residuals a run stores.

A search of much of each prompt keeps them all, so that another position rule needs no model. A narrow one
keeps what it searches, and as many neighbours as a fixed budget allows, for the explorer.
"""

from collections import defaultdict

import torch

from bestrank.study.design.frozen import Design

NARROW = 1 / 8  # of the prompts' tokens
BUDGET = 64e6  # bytes, for the neighbours
REACH = 12  # the most on each side, and what the explorer shows


def position_bytes(design: Design) -> int:
    return (
        len(design.stored_layers) * design.model.d_model * getattr(torch, design.params.model.dtype).itemsize
    )


def kept_positions(design: Design) -> dict[tuple[str, str], list[int]] | None:
    """By pair and arm, in a prompt with its searched reply at full length. None if all are kept."""
    searched: dict[tuple[str, str], set[int]] = defaultdict(set)
    for contrast in design.contrasts:
        for pair, by_arm in contrast.positions.items():
            for arm, positions in zip(contrast.arms, by_arm, strict=True):
                searched[pair, arm].update(positions)
    generated = design.params.grid.positions.generated
    lengths = {key: len(prompt.ids) + generated for key, prompt in design.by_arm.items()}
    if design.format == 1 or sum(map(len, searched.values())) >= NARROW * sum(lengths.values()):
        return None
    reach = min(int(BUDGET / (2 * len(lengths) * position_bytes(design))), REACH)
    example = next(iter(design.contrasts[0].positions))  # the notebooks draw it whole
    kept = {}
    for key, length in lengths.items():
        near = {position + step for position in searched[key] for step in range(-reach, reach + 1)}
        kept[key] = [p for p in range(length) if p in near or key[0] == example]
    return kept
