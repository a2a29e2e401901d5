"""`bestrank check`: what a params file would search, and at what cost."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bestrank.errors import InputError
from bestrank.model.fidelity import require_runnable
from bestrank.model.source import ModelSource
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.study.design.freeze import Given, freeze
from bestrank.study.design.frozen import Design
from bestrank.study.design.summary import design_summary, probe_table
from bestrank.study.report.cost import cost
from bestrank.study.report.diagnostics import of_the_prompts
from bestrank.terminal import visible

Row = Sequence[str | Text]
Sections = Iterator[tuple[str, Iterable[Row]]]

FEW = 3  # examples of each thing
CONTEXT = 8  # tokens on each side of those searched
NAMES = 8  # in a list on one line


def check(params: Given, prompts: pd.DataFrame | None = None, *, everything: bool = False) -> None:
    """Summarise the design, its flags and its cost, or list every problem. Loads no weights.

    `params` is a params file, or a dict of the same keys. `prompts` takes the place of the prompt file.
    With `everything`, each prompt, probe and problem is shown, in place of a few examples.
    """
    try:
        design, vocabulary = freeze(params, prompts, read_weights=False)
    except InputError as error:
        error.is_abridged = not everything
        raise
    source = ModelSource(design.params.model, design.model.location, design.model.commit)
    console = Console(highlight=False)
    for title, rows in (
        *(_in_full if everything else _in_brief)(design, vocabulary),
        ("Cost", cost(design, source.count_parameters()).items()),
        ("Worth a look", _flags(design)),
    ):
        table = Table.grid(padding=(0, 2))
        for row in rows:
            table.add_row(*(c if isinstance(c, Text) else Text(visible(c), overflow="fold") for c in row))
        if table.rows:
            console.print(Text(f"\n{visible(title)}", "bold"), table)
    if not everything:
        console.print("\nFor every prompt and probe, add --all (in Python, everything=True).")
    require_runnable(source)  # last, since the design may be meant for another machine


def _in_full(design: Design, vocabulary: Vocabulary) -> Sections:
    for contrast in design.contrasts:
        yield (
            f"{contrast.name}: the ⟦searched tokens⟧ of each prompt",
            (
                (*label, _highlighted(ids, positions, vocabulary), str(len(positions)))
                for label, ids, positions in _prompts(design, contrast.name)
            ),
        )
    probes = probe_table(design, vocabulary).itertuples()
    yield (
        "Probes and their variants",
        ((p.lexicon, p.probe, p.variants, p.echo and f"† echo: {p.echo}") for p in probes),
    )
    yield "Dropped", ((one.lexicon, one.kind, one.name, one.why) for one in design.notes.dropped)
    yield "Trimmed of outer white space", ([name] for name in design.notes.trimmed)
    yield "Special tokens in your own text", ([line] for line in design.notes.special)
    yield "Design", design_summary(design).itertuples(index=False)


def _in_brief(design: Design, vocabulary: Vocabulary) -> Sections:
    contrast = design.contrasts[0]
    shown = min(max(FEW + 1, len(contrast.arms)) // len(contrast.arms), len(contrast.positions))
    yield (
        f"The ⟦searched tokens⟧ in {shown} of {len(contrast.positions):,} {design.items}"
        + (f" of {contrast.name}" if len(design.contrasts) > 1 else ""),
        (
            (*label, _highlighted(ids, positions, vocabulary, CONTEXT))
            for label, ids, positions in islice(_prompts(design, contrast.name), shown * len(contrast.arms))
        ),
    )
    probes = probe_table(design, vocabulary)
    few = probes.groupby("lexicon").head(FEW).head(FEW + 1)
    yield (
        f"The tokens that count for {len(few)} of {len(probes):,} probes",
        few[["probe", "variants"]].to_numpy(),
    )

    dropped = design.notes.dropped
    lists = {
        "Echoes (†)": [probe.word for probe in design.probes if probe.echo],
        "Dropped words": [one.name for one in dropped if one.kind == "word"],
        "Dropped spellings": [one.name for one in dropped if one.kind == "synonym"],
        f"Dropped {design.items}": [one.name for one in dropped if one.kind == "pair"],
        "Trimmed of white space": design.notes.trimmed,
        "Special tokens": design.notes.special,
    }
    summary = design_summary(design).query("setting != 'Dropped'")
    rows: list[Row] = []
    for kind, alike in summary.groupby(summary.setting.str.split().str[0], sort=False):
        rows += alike.head(FEW).itertuples(index=False)
        if len(alike) > FEW:
            rows.append((f"More {str(kind).lower()}s", _some(alike.setting.str.partition(" ")[2][FEW:])))
    yield "Design", [*rows, *((name, _some(names)) for name, names in lists.items() if names)]


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:NAMES]) + (f", and {len(names) - NAMES:,} more" if len(names) > NAMES else "")


def _prompts(design: Design, name: str) -> Iterator[tuple[tuple[str, ...], list[int], list[int]]]:
    contrast = design.contrast(name)
    for pair, by_arm in contrast.positions.items():
        for arm, positions in zip(contrast.arms, by_arm, strict=True):
            yield (pair, arm) if design.is_paired else (pair,), design.by_arm[pair, arm].ids, positions


def _flags(design: Design) -> Iterator[Row]:
    for contrast in design.contrasts:
        where = f", in {contrast.name}" if len(design.contrasts) > 1 else ""
        yield from (
            (name + where, seen) for name, flagged, seen in of_the_prompts(design, contrast) if flagged
        )


def _highlighted(ids: list[int], positions: list[int], vocabulary: Vocabulary, context: int = 0) -> Text:
    """With `context`, only that many tokens are kept on each side of an edge of the search."""
    line, searched = Text(overflow="fold"), set(positions)
    for inside, members in groupby(range(len(ids)), searched.__contains__):
        run = list(members)
        parts = [run]
        if context:  # the far ends of what is not searched go first
            start = run[:context] if inside or run[0] else []
            end = run[-context:] if inside or run[-1] < len(ids) - 1 or positions[-1] >= len(ids) else []
            parts = [start, end] if len(start) + len(end) + context // 2 < len(run) else parts
        words = "…".join(visible(vocabulary.text([ids[position] for position in part])) for part in parts)
        line.append(f"⟦{words}⟧" if inside else words, "bold reverse" if inside else "")
    if positions[-1] >= len(ids):
        line.append(f"⟦the next {len(positions)} tokens⟧", "bold reverse")
    return line
