"""`extract`: the one step that runs the model."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import pandas as pd
from torch import Tensor

from bestrank.errors import InputError
from bestrank.model import forward
from bestrank.model.head import Head, read_head
from bestrank.model.loading import Model
from bestrank.model.residuals import Prompt, Residuals
from bestrank.options import Column, Layers, Positions, Rendering, checked, naming_arguments
from bestrank.prompts.frames import render_frame
from bestrank.prompts.positions import resolve_layers, while_all_reply
from bestrank.prompts.turns import own_text
from bestrank.terminal import progress


@naming_arguments()
def extract(
    model: Model,
    prompts: pd.DataFrame | Sequence[Any],
    layers: str | Sequence[int] = "middle_third",
    positions: str | dict[str, Any] | None = None,
    format: Literal["chat", "raw"] = "chat",
    *,
    arms: Sequence[str] | None = None,
    system: str | None = None,
    prefill: str | None = None,
    template_args: dict[str, Any] | None = None,
    allow_special_tokens: bool = False,
    date: datetime.date | str | None = None,
    language: str = "english",
) -> Residuals:
    """The outputs of the blocks `layers`, at the searched `positions` of each prompt.

    `prompts` is a data frame in either shape of a prompt file, or a list of texts. They come back ordered
    by pair and then by arm, with the frame's other columns as labels. `arms` names the arms to read, if
    those are columns other than pressure and control. `positions` is shared_suffix for pairs, and all for
    single prompts. The other arguments take what the params file's keys of their names take.

    It costs one forward pass a prompt, and holds `(layers + 1) × searched positions × d` values.
    """
    if not isinstance(model, Model):
        raise InputError(
            f"model: expected what load_model gives, not a {type(model).__name__}. Pass it through that."
        )
    options: dict[str, Any] = {
        "format": format,
        "system": system,
        "prefill": prefill,
        "template_args": template_args,
    }
    options |= {"allow_special_tokens": allow_special_tokens, "date": date, "language": language}
    source, bridge, facts = model.source, model.bridge, model.source.facts()
    searched = resolve_layers(checked(Layers, layers, "layers"), facts.n_layers)
    labels, pairs, rule = render_frame(
        prompts,
        checked(list[Column] | None, arms, "arms"),
        checked(Positions | None, positions, "positions"),
        source.renderer(checked(Rendering, options)),
    )
    inputs = [
        Prompt(arm.ids, found, own_text(arm.conversation.messages, arm.conversation.prefill), pair.id, name)
        for pair in pairs
        for (name, arm), found in zip(pair.arms.items(), pair.positions, strict=True)
    ]
    n_arms = len(pairs[0].arms)
    if rule.generated:
        inputs = _with_replies(model, inputs, n_arms, rule.generated)

    head = read_head(bridge, inputs[0].ids)
    if not source.has_files:  # its owner may go on to train it
        head = Head(**{name: tensor.clone() for name, tensor in head.tensors().items()})
    kept = facts.with_output(searched)
    values: dict[int, Tensor] = {}
    for rows in _batches(inputs, n_arms, "residuals"):
        sequences, wanted = [inputs[row].ids for row in rows], [inputs[row].positions for row in rows]
        found = forward.residuals(bridge, sequences, kept, wanted).split(list(map(len, wanted)), dim=1)
        values |= {row: own.contiguous() for row, own in zip(rows, found, strict=True)}
    ordered = [values[row] for row in range(len(inputs))]
    device = str(bridge.cfg.device)
    return Residuals(
        labels, inputs, ordered, searched, head, source.vocabulary, facts, device, language, source
    )


def _batches(prompts: list[Prompt], n_arms: int, label: str) -> Iterator[range]:
    """Each arm has batches of its own, so that adding an arm cannot move another's numbers."""
    with progress(label, len(prompts), delay=0.5) as bar:
        for arm in range(n_arms):
            rows = range(arm, len(prompts), n_arms)
            for batch in forward.batches([prompts[row].ids for row in rows]):
                yield rows[batch]
                bar.update(len(rows[batch]))


def _with_replies(model: Model, prompts: list[Prompt], n_arms: int, n: int) -> list[Prompt]:
    """Each prompt with up to `n` tokens of its greedy reply, which are the ones searched."""
    ids = [prompt.ids for prompt in prompts]
    for rows in _batches(prompts, n_arms, "continuations"):
        replies = forward.continue_greedily(
            model.bridge, [ids[row] for row in rows], n, model.source.stop_tokens
        )
        for row, reply in zip(rows, replies, strict=True):
            ids[row] = ids[row] + reply[reply >= 0].tolist()
    longer = []
    for start in range(0, len(prompts), n_arms):
        pair, wholes = prompts[start : start + n_arms], ids[start : start + n_arms]
        searched = while_all_reply([prompt.positions for prompt in pair], list(map(len, wholes)))
        longer += [replace(p, ids=i, positions=s) for p, i, s in zip(pair, wholes, searched, strict=True)]
    return longer
