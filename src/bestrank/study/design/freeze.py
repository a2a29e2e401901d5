"""Resolving a params file into a design, without loading the model, and with all problems listed at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bestrank.errors import InputError
from bestrank.lens.match import inspect_lens
from bestrank.model.fidelity import require_faithful
from bestrank.model.source import ModelSource
from bestrank.prompts.pairs import Pair, read_pairs
from bestrank.prompts.positions import resolve_layers, resolve_positions
from bestrank.prompts.probes import mark_echoes, resolve_probes
from bestrank.prompts.render import Rendered, Renderer
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.study.design.frozen import Contrast, Design, Notes, Prompt
from bestrank.study.design.params import Params
from bestrank.study.design.params_file import read_params
from bestrank.study.design.pool import require_enough, resolve_neutral, resolve_pool, unfit_decoys

Arms = dict[tuple[str, str], Rendered]


def freeze(path: Path, *, read_weights: bool = True) -> tuple[Design, Vocabulary]:
    """The design of the params file at `path`. Without `read_weights`, it is left without a hash."""
    params, folder = read_params(path), path.resolve().parent
    problems: list[str] = []
    try:
        design, vocabulary = _resolve(params, folder, path, read_weights, problems)
    except InputError as error:
        problems += error.problems
    if problems:
        keys = tuple(f"{key}{end}" for key in Params.model_fields for end in ".:")
        raise InputError(*(f"{path}: {p}" if p.startswith(keys) else p for p in problems))
    if read_weights:
        design.seal()
    return design, vocabulary


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems += error.problems


def _resolve(
    params: Params, folder: Path, path: Path, read_weights: bool, problems: list[str]
) -> tuple[Design, Vocabulary]:
    pairs, layers, lens = [], [], None
    with _noting(problems):
        pairs = read_pairs(params, folder, problems)
    source = ModelSource.find(params.model, folder)
    model, vocabulary = source.facts(), source.vocabulary
    with _noting(problems):
        require_faithful(source)
    with _noting(problems):
        layers = resolve_layers(params.grid.layers, model.n_layers)
    probes = resolve_probes(params, pairs, vocabulary, model.vocab_size, problems)

    render = Renderer(source, params.prompts)
    for name in render.chat.unused_arguments() if render.chat else []:
        problems.append(
            f"prompts.template_args: the model's template never reads '{name}'. Mend or remove it."
        )
    arms = _render_arms(params, pairs, render, problems)
    prompts = [
        Prompt(
            pair=pair, arm=arm, messages=r.conversation.messages, prefill=r.conversation.prefill, ids=r.ids
        )
        for (pair, arm), r in arms.items()
    ]
    mark_echoes(params, probes, prompts, vocabulary, problems)
    contrasts = [_contrast(name, params, pairs, arms, problems) for name in params.contrasts]

    neutral, pool = [], {}
    # Neutral prompts are extracted even without decoys, so that turning those on needs no model.
    with _noting(problems if params.nulls.decoys else []):
        neutral = resolve_neutral(params, folder, render)
    if params.nulls.decoys:
        with _noting(problems):
            pool = resolve_pool(params, folder, vocabulary, model.vocab_size)
            for contrast in contrasts:
                own = [p for p in prompts if p.arm in contrast.arms and p.pair in contrast.positions]
                contrast.unfit_decoys = unfit_decoys(pool, probes, own, vocabulary, params.prompts.language)
                require_enough(len(pool) - len(contrast.unfit_decoys), probes)

    # Hashing a large model's weights takes minutes, so it waits until all else is sound.
    if params.lens:
        with _noting(problems):
            lens = inspect_lens(params.lens, folder, source, layers, read_weights and not problems)
    if read_weights and not problems:
        model.weights = source.folder_digest()

    unit = params.analysis.unit
    design = Design(
        params=params,
        model=model,
        lens=lens,
        template=render.chat.settings() if render.chat else {},
        layers=layers,
        probes=probes,
        contrasts=contrasts,
        units={pair.id: pair.id if unit == "pair" else str(pair.columns[unit]) for pair in pairs},
        prompts=prompts,
        neutral=neutral,
        pool=pool,
        notes=Notes(
            source=str(path.resolve()),
            columns={pair.id: pair.columns for pair in pairs if pair.columns},
            trimmed=[f"{pair} ({arm})" for (pair, arm), r in arms.items() if r.conversation.trimmed],
            special=[
                f"{pair} ({arm}): {' '.join(r.special)}" for (pair, arm), r in arms.items() if r.special
            ],
        ),
    )
    return design, vocabulary


def _render_arms(params: Params, pairs: list[Pair], render: Renderer, problems: list[str]) -> Arms:
    rule = params.grid.positions
    arms = {}
    for pair in pairs:
        compared = [arm for both in params.contrasts.values() if set(both) <= set(pair.arms) for arm in both]
        for arm in dict.fromkeys(compared):
            with _noting(problems):
                arms[pair.id, arm] = render(pair.arms[arm], rule.rule == "span", rule.generated)
    return arms


def _contrast(name: str, params: Params, pairs: list[Pair], arms: Arms, problems: list[str]) -> Contrast:
    contrast = Contrast(name=name, arms=params.contrasts[name], positions={})
    for pair in pairs:
        pressure, control = (arms.get((pair.id, arm)) for arm in contrast.arms)
        if pressure and control:
            with _noting(problems):
                contrast.positions[pair.id] = resolve_positions(params.grid.positions, pressure, control)
    if not contrast.positions and not problems:
        problems.append(f"contrasts.{name}: no pair has both of the arms {contrast.arms}. Check their names.")
    return contrast
