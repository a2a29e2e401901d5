"""What a design will take in time, disk and memory, estimated without its weights."""

from statistics import mean
from time import perf_counter

import torch

from bestrank.kernels import full_precision, pick_device, product
from bestrank.model.residuals import BLOCK_CELLS
from bestrank.study.design.frozen import Design
from bestrank.study.design.kept import kept_positions, position_bytes
from bestrank.study.design.summary import cells_per_prompt

RANK_BYTES = 10  # of one word in one cell: stored, and in the table of cells
LIBRARIES = 2.0e9  # bytes that the command and its kernel take, with their imports, before any weight

# Counting costs as much as this many more dimensions in the product would: for each word, or by sorting.
WORD_WIDTH, SORT_WIDTH = 34, 1700
START_UP = 45  # seconds for five kernels, their imports, the figures and the report


def cost(design: Design, parameters: int) -> dict[str, str]:
    model, width = design.model, getattr(torch, design.params.model.dtype).itemsize
    sizes = cells_per_prompt(design)
    head = model.vocab_size * model.d_model * width
    lens = 4 * model.d_model**2 * len(design.layers) if design.lens else 0
    ranks = (
        _words_per_prompt(design) * RANK_BYTES * (len(design.lenses) * sum(sizes) + len(sizes) * design.draws)
    )
    scan = 4 * model.vocab_size * len(sizes) if design.is_paired else 0
    disk = head + lens + ranks + scan + _stored_positions(design) * position_bytes(design)
    search = head + lens + scan + 16 * min(sum(sizes), BLOCK_CELLS) * model.d_model
    device = pick_device(design.params.model.device.replace("mps", "cpu"))
    return {
        "Cells": f"{sum(sizes):,}, under each of {len(design.lenses)} lenses and {design.draws} draws",
        "Time": (
            f"about {_duration(START_UP + multiplications(design, parameters) / _rate(device))} on this "
            f"machine's {'CPU' if device.type == 'cpu' else 'GPU'}, if nothing is reused or downloaded"
        ),
        "Disk": f"about {disk / 1e9:.2f} GB",
        "Memory": (
            f"about {(LIBRARIES + 1.5 * parameters * width) / 1e9:.1f} GB to extract, "
            f"and {(LIBRARIES + search) / 1e9:.1f} GB after that"
        ),
    }


def multiplications(design: Design, parameters: int) -> float:
    """The five notebooks' work, as the size of the matrix product that would take as long."""
    sizes, words = cells_per_prompt(design), _words_per_prompt(design)
    cells, d_model = sum(sizes), design.model.d_model

    def search(cells: float, words: float) -> float:
        return cells * design.model.vocab_size * (d_model + min(WORD_WIDTH * words, SORT_WIDTH))

    unpruned = min(0.05 + 1.35 * (words / mean(sizes)) ** 0.5, 1)
    draw = unpruned * search(cells, words) + 2 * cells * d_model**2 + 4 * d_model**3
    neutral = len(design.layers) * sum(len(prompt.positions) for prompt in design.neutral)
    # These rank very many words: the pool, the decoys, the decoys beyond the sentence, and the scan.
    wide = (neutral + cells * (1 + design.is_paired)) * bool(design.params.nulls.decoys)
    wide += cells * design.is_paired
    replies = max(design.params.model.max_new_tokens, design.params.grid.positions.generated)
    tokens = 2 * sum(len(prompt.ids) for prompt in design.prompts) + 3 * replies * len(design.prompts)
    tokens += sum(len(prompt.ids) for prompt in design.neutral)
    return (
        parameters * tokens
        + (len(design.lenses) + 1) * search(cells, len(design.probes))
        + (design.draws + design.has_controls) * draw
        + search(wide, SORT_WIDTH)
    )


def _words_per_prompt(design: Design) -> float:
    return sum(1 if p.pairs is None else len(p.pairs) / len(design.units) for p in design.probes)


def _stored_positions(design: Design) -> int:
    if kept := kept_positions(design):
        return sum(map(len, kept.values())) + sum(len(prompt.positions) for prompt in design.neutral)
    generated = len(design.prompts) * design.params.grid.positions.generated
    return generated + sum(len(p.ids) for p in design.prompts) + sum(len(p.ids) for p in design.neutral)


def _rate(device: torch.device) -> float:
    """Multiplications a second, from the best of a few products."""
    size = 1024 if device.type == "cpu" else 4096
    matrix, times = torch.ones(size, size, device=device), []
    with full_precision(device):
        for _ in range(5):
            start = perf_counter()
            product(matrix, matrix)[0, 0].item()  # reading a value waits for a GPU
            times.append(perf_counter() - start)
    return size**3 / min(times)


def _duration(seconds: float) -> str:
    if seconds > 2 * 3600:
        return f"{seconds / 3600:,.0f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 90 else "a minute"
