"""The two things that we ask of a loaded model: its residuals, and its greedy continuations."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
lazy from transformers import GenerationConfig

from bestrank.errors import InputError
from bestrank.kernels import full_precision

BATCH_PROMPTS = 32
BATCH_TOKENS = 4096  # with padding


class _Enough(Exception):
    """Ends a forward pass at its last wanted block, before the costly logits."""


def batches(sequences: Sequence[Sequence[int]]) -> Iterator[slice]:
    """Runs of consecutive sequences. They depend on nothing else, so a resumed run repeats the arithmetic."""
    start = 0
    for end in range(1, len(sequences) + 1):
        grown = sequences[start : end + 1]
        if (
            end == len(sequences)
            or len(grown) > BATCH_PROMPTS
            or len(grown) * max(map(len, grown)) > BATCH_TOKENS
        ):
            yield slice(start, end)
            start = end


def residuals(
    model: Any,
    sequences: Sequence[Sequence[int]],
    layers: Sequence[int],
    positions: Sequence[Sequence[int]] | None = None,
) -> Tensor:
    """The blocks' outputs, [layers, all the sequences' tokens end to end, d], in the model's dtype.

    With `positions`, only those of each sequence are kept, in rising order.
    Padding goes on the right, where a causal model cannot see it, so no mask or position id matters.
    """
    tokens, wanted = _pad(sequences, "right")
    if positions is not None:
        wanted = torch.zeros_like(wanted)
        for row, own in zip(wanted, positions, strict=True):
            row[list(own)] = True
    kept = []

    def keep(activation: Tensor, hook: Any) -> None:
        kept.append(activation[wanted.to(activation.device)].cpu())
        if len(kept) == len(layers):
            raise _Enough

    device = torch.device(model.cfg.device)
    hooks = [(f"blocks.{layer}.hook_out", keep) for layer in layers]
    with full_precision(device), model.hooks(fwd_hooks=hooks), suppress(_Enough):
        model(tokens.to(device), attention_mask=torch.ones_like(tokens, device=device), use_cache=False)
    stacked = torch.stack(kept)
    if not stacked.isfinite().all():
        raise InputError(
            "model.dtype: the residuals hold NaN or infinity. Use float32 or bfloat16, or mend the weights."
        )
    return stacked


def continue_greedily(model: Any, sequences: Sequence[Sequence[int]], n: int, ends: list[int]) -> Tensor:
    """Up to `n` greedy tokens for each sequence, [sequences, n]. After one of `ends` comes -1."""
    inner, device = model.original_model, torch.device(model.cfg.device)
    # A fresh config, since a model's own may ask for sampling or a repetition penalty.
    own = inner.generation_config
    inner.generation_config = GenerationConfig(eos_token_id=ends or None, pad_token_id=0, do_sample=False)
    tokens, real = _pad(sequences, "left")
    try:
        with full_precision(device):
            new = inner.generate(tokens.to(device), attention_mask=real.long().to(device), max_new_tokens=n)
    finally:
        inner.generation_config = own
    new = new[:, tokens.shape[1] :].cpu()
    ended = torch.isin(new, torch.tensor(ends)).long()
    return new.masked_fill(ended.cumsum(1) > ended, -1)


def _pad(sequences: Sequence[Sequence[int]], side: str) -> tuple[Tensor, Tensor]:
    tokens = torch.nn.utils.rnn.pad_sequence(
        [torch.tensor(ids) for ids in sequences], batch_first=True, padding_value=-1, padding_side=side
    )
    return tokens.clamp(min=0), tokens >= 0
