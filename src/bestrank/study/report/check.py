"""`bestrank check`: what a params file would search, and at what cost."""

from collections.abc import Iterable
from itertools import groupby

import pandas as pd
import torch
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bestrank.model.fidelity import require_runnable
from bestrank.model.residuals import BLOCK_CELLS
from bestrank.model.source import ModelSource
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.study.design.freeze import Given, freeze
from bestrank.study.design.frozen import Design
from bestrank.study.design.summary import cells_per_prompt, design_summary, probe_table
from bestrank.study.report.diagnostics import of_the_prompts
from bestrank.terminal import visible

RANK_BYTES = 10  # of one word in one cell: stored, and in the table of cells
LIBRARIES = 1.0e9  # bytes that Python, torch and transformers take before any weight is loaded


def check(params: Given, prompts: pd.DataFrame | None = None) -> None:
    """Show the searched tokens, variants, echoes, power and cost, or list every problem. Loads no weights.

    `params` is a params file, or a dict of the same keys. `prompts` takes the place of the prompt file.
    """
    design, vocabulary = freeze(params, prompts, read_weights=False)
    console = Console(highlight=False)

    def section(title: str, rows: Iterable[Iterable[str | Text]]) -> None:
        table = Table.grid(padding=(0, 2))
        for row in rows:
            table.add_row(
                *(cell if isinstance(cell, Text) else Text(visible(cell), overflow="fold") for cell in row)
            )
        console.print(Text(f"\n{visible(title)}", "bold"), table)

    for contrast in design.contrasts:
        section(
            f"{contrast.name}: the ⟦searched tokens⟧ of each prompt",
            (
                (
                    pair,
                    arm,
                    _highlighted(design.by_arm[pair, arm].ids, positions, vocabulary),
                    str(len(positions)),
                )
                for pair, both in contrast.positions.items()
                for arm, positions in zip(contrast.arms, both, strict=True)
            ),
        )
    probes = probe_table(design, vocabulary).itertuples()
    section(
        "Probes and their variants",
        ((p.lexicon, p.probe, p.variants, p.echo and f"† echo: {p.echo}") for p in probes),
    )
    if design.notes.dropped:
        section("Dropped", ((one.lexicon, one.kind, one.name, one.why) for one in design.notes.dropped))
    if design.notes.trimmed:
        section("Trimmed of outer white space", [[", ".join(design.notes.trimmed)]])
    if design.notes.special:
        section("Special tokens in your own text", ([line] for line in design.notes.special))
    for contrast in design.contrasts:
        if flags := [(name, seen) for name, flagged, seen in of_the_prompts(design, contrast) if flagged]:
            section(f"{contrast.name}: worth a look", flags)
    section("Design", design_summary(design).itertuples(index=False))
    source = ModelSource(design.params.model, design.model.location, design.model.commit)
    section("Cost", _cost(design, source.weight_bytes()).items())
    require_runnable(source)  # last, since the design may be meant for another machine


def _highlighted(ids: list[int], positions: list[int], vocabulary: Vocabulary) -> Text:
    line, searched = Text(overflow="fold"), set(positions)
    for inside, members in groupby(range(len(ids)), searched.__contains__):
        words = visible(vocabulary.text([ids[position] for position in members]))
        line.append(f"⟦{words}⟧" if inside else words, "bold reverse" if inside else "")
    if positions[-1] >= len(ids):
        line.append(f"⟦the next {len(positions)} tokens⟧", "bold reverse")
    return line


def _cost(design: Design, weights: int) -> dict[str, str]:
    model, width = design.model, getattr(torch, design.params.model.dtype).itemsize
    cells = sum(cells_per_prompt(design))
    tokens = sum(len(prompt.ids) for prompt in design.prompts) + sum(
        len(prompt.ids) for prompt in design.neutral
    )
    tokens += len(design.prompts) * design.params.grid.positions.generated
    head = model.vocab_size * model.d_model * width
    lens = 4 * model.d_model**2 * len(design.layers) if design.lens else 0
    ranks = len(design.probes) * (
        RANK_BYTES * len(design.lenses) * cells + 4 * len(design.prompts) * design.draws
    )
    scan = 4 * model.vocab_size * len(cells_per_prompt(design))
    disk = head + lens + ranks + scan + tokens * len(design.stored_layers) * model.d_model * width
    search = head + lens + scan + 16 * min(cells, BLOCK_CELLS) * model.d_model
    return {
        "Cells": f"{cells:,}, under each of {len(design.lenses)} lenses and {design.draws} draws",
        "Disk": f"about {disk / 1e9:.2f} GB",
        "Memory": (
            f"about {(LIBRARIES + 1.5 * weights) / 1e9:.1f} GB to extract, "
            f"and {(LIBRARIES + search) / 1e9:.1f} GB after that"
        ),
    }
