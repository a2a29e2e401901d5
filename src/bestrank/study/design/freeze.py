"""Resolving params into a design, without loading the model, and with all problems listed at once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bestrank.errors import InputError, noting
from bestrank.files import locate
from bestrank.model.fidelity import require_faithful
from bestrank.model.source import ModelSource
from bestrank.options import checked
from bestrank.prompts.pairs import Layout, Pair, read_pairs
from bestrank.prompts.positions import resolve_layers, resolve_positions
from bestrank.prompts.render import Rendered, Renderer
from bestrank.prompts.tables import read_frame, read_rows, with_pair_ids
from bestrank.prompts.tables.rows import Header
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.study.design.frozen import Contrast, Design, Notes, Prompt
from bestrank.study.design.lens import inspect_lens
from bestrank.study.design.params import Params
from bestrank.study.design.params_file import read_params, with_prompt_file
from bestrank.study.design.pool import require_enough, resolve_neutral, resolve_pool, unfit_decoys
from bestrank.study.design.probes import freeze_probes, with_echoes

FRAME = "(a data frame)"  # in place of prompts.file

Arms = dict[tuple[str, str], Rendered]
Given = str | Path | Mapping[str, Any]  # a params file, or its contents


def freeze(
    given: Given, frame: pd.DataFrame | None = None, *, read_weights: bool = True
) -> tuple[Design, Vocabulary]:
    """`frame` takes the place of the prompt file. Without `read_weights`, the design gets no hash."""
    if not (frame is None or isinstance(frame, pd.DataFrame)):
        raise InputError(
            "prompts: expected a data frame of pairs. Name a file in the params, as prompts.file."
        )

    file = None if frame is None else FRAME
    if isinstance(given, Mapping):
        params, source, where = checked(Params, with_prompt_file(given, file)), Path.cwd(), ""
    elif isinstance(given, str | Path):
        params, source, where = read_params(Path(given), file), Path(given).resolve(), f"{given}: "
    else:
        raise InputError(f"params: expected a params file's path or a dict, not a {type(given).__name__}.")
    problems: list[str] = []
    with noting(problems):
        design, vocabulary = _resolve(params, frame, source, read_weights, problems)
    if problems:
        keys = tuple(f"{key}{end}" for key in Params.model_fields for end in ".:")
        raise InputError(*(where + problem if problem.startswith(keys) else problem for problem in problems))
    return design.with_hash() if read_weights else design, vocabulary


def _resolve(
    params: Params, frame: pd.DataFrame | None, origin: Path, read_weights: bool, problems: list[str]
) -> tuple[Design, Vocabulary]:
    folder = origin if origin.is_dir() else origin.parent
    pairs, layers, lens = [], [], None
    with noting(problems):
        pairs = _read_pairs(params, frame, folder, problems)
    source = ModelSource.find(params.model, folder)
    model, vocabulary = source.facts(), source.vocabulary
    with noting(problems):
        require_faithful(source)
    with noting(problems):
        layers = resolve_layers(params.grid.layers, model.n_layers)

    pairs, probes, dropped = freeze_probes(params, pairs, vocabulary, model.vocab_size, problems)

    render = source.renderer(params.prompts)
    problems += render.unused_arguments()
    arms = _render_arms(params, pairs, render, problems)
    prompts = [
        Prompt(
            pair=pair, arm=arm, messages=r.conversation.messages, prefill=r.conversation.prefill, ids=r.ids
        )
        for (pair, arm), r in arms.items()
    ]
    probes = with_echoes(params, probes, prompts, vocabulary, problems)
    positions = {name: _positions(name, params, pairs, arms, problems) for name in params.arms_by_contrast}

    neutral, pool, unfit = [], {}, {}
    # Neutral prompts are extracted even without decoys, so that turning those on needs no model.
    with noting(problems if params.nulls.decoys else []):
        neutral = resolve_neutral(params, folder, render)
    if params.nulls.decoys:
        with noting(problems):
            pool = resolve_pool(params, folder, probes, vocabulary, model.vocab_size)
            for name, names in params.arms_by_contrast.items():
                own = [p for p in prompts if p.arm in names and p.pair in positions[name]]
                unfit[name] = unfit_decoys(pool, probes, own, vocabulary, params.prompts.language)
                require_enough(len(pool) - len(unfit[name]), probes)

    # Hashing a large model's weights takes minutes, so it waits until all else is sound.
    if params.lens:
        with noting(problems):
            lens = inspect_lens(params.lens, folder, source, layers, read_weights and not problems)
    if read_weights and not problems:
        model = model.model_copy(update={"weights": source.folder_digest()})

    unit = params.analysis.unit
    design = Design(
        params=params,
        model=model,
        lens=lens,
        template=render.chat.settings() if render.chat else {},
        layers=layers,
        probes=probes,
        contrasts=[
            Contrast(name=name, arms=names, positions=positions[name], unfit_decoys=unfit.get(name, []))
            for name, names in params.arms_by_contrast.items()
        ],
        units={pair.id: pair.id if unit == "pair" else str(pair.columns[unit]) for pair in pairs},
        prompts=prompts,
        neutral=neutral,
        pool=pool,
        notes=Notes(
            source=str(origin),
            columns={pair.id: pair.columns for pair in pairs if pair.columns},
            arm_columns={
                pair.id: by_arm
                for pair in pairs
                if (by_arm := {arm: cells for arm in pair.rows if (cells := pair.own_cells(arm))})
            },
            trimmed=[f"{pair} ({arm})" for (pair, arm), r in arms.items() if r.conversation.trimmed],
            special=[
                f"{pair} ({arm}): {' '.join(r.special)}" for (pair, arm), r in arms.items() if r.special
            ],
            dropped=dropped,
            wordless={
                name: _wordless(params.arms_by_contrast[name], found, arms, vocabulary)
                for name, found in positions.items()
            },
        ),
    )
    return design, vocabulary


def _read_pairs(params: Params, frame: pd.DataFrame | None, folder: Path, problems: list[str]) -> list[Pair]:
    spec = params.prompts
    columns = [lexicon.column for lexicon in params.probes.values() if lexicon.column]
    layout = Layout(
        list(params.arms_by_contrast.values()),
        spec,
        columns,
        params.analysis.unit,
        spec.where,
        appended=params.grid.positions.column,
    )
    header = Header(spec.columns, layout.single)
    if frame is not None:
        rows = header.in_our_names(read_frame(with_pair_ids(frame, spec.columns), "prompts"), "prompts")
        return read_pairs(rows, layout, "prompts", problems)
    path = locate(spec.file, folder)
    rows = read_rows(path, header, spec.sheet, spec.encoding, spec.items)
    return read_pairs(rows, layout, str(path), problems)


def _render_arms(params: Params, pairs: list[Pair], render: Renderer, problems: list[str]) -> Arms:
    arms = {}
    for pair in pairs:
        for arm in params.compared(pair.arms):
            with noting(problems):
                arms[pair.id, arm] = render(pair.arms[arm], params.grid.positions)
    return arms


def _positions(
    name: str, params: Params, pairs: list[Pair], arms: Arms, problems: list[str]
) -> dict[str, list[list[int]]]:
    """Those that the contrast `name` searches in each of its pairs."""
    found, names = {}, params.arms_by_contrast[name]
    for pair in pairs:
        rendered = [arms[pair.id, arm] for arm in names if (pair.id, arm) in arms]
        if len(rendered) == len(names):
            with noting(problems):
                found[pair.id] = resolve_positions(params.grid.positions, *rendered)
    if not found and not problems:
        problems.append(f"contrasts.{name}: no pair has all of the arms {names}. Check their names.")
    return found


def _wordless(
    names: tuple[str, ...], positions: dict[str, list[list[int]]], arms: Arms, vocabulary: Vocabulary
) -> list[str]:
    """The pairs in which only punctuation or white space is searched. A reply is not known yet."""

    def is_wordless(ids: list[int], searched: list[int]) -> bool:
        return searched[-1] < len(ids) and not any(
            map(str.isalnum, vocabulary.text([ids[p] for p in searched]))
        )

    return [
        pair
        for pair, searches in positions.items()
        if any(
            is_wordless(arms[pair, arm].ids, searched) for arm, searched in zip(names, searches, strict=True)
        )
    ]
