"""Loading a model through transformer-lens, and the two things we ask of it: residuals and greedy text."""

import gc
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from bestrank.errors import InputError
from bestrank.kernels import full_precision
from bestrank.model import hub
from bestrank.model.source import ModelSource

Job = tuple[Callable[..., Any], tuple[Any, ...]]  # a function of the model, and its other arguments
_LOADED: dict[str, Any] = {}  # at most one model a process; a Dask worker keeps it between jobs


def load(source: ModelSource) -> Any:
    """The raw `TransformerBridge` of `source`."""
    key = repr((source, source.folder_digest()))
    if key not in _LOADED:
        unload()
        _LOADED[key] = _boot(source)
    return _LOADED[key]


def apply(job: Job, source: ModelSource) -> Any:
    """Do a job on the model, in whichever process this is."""
    function, arguments = job
    return function(load(source), *arguments)


def unload() -> None:
    if _LOADED:
        _LOADED.clear()
        gc.collect()  # the bridge and its hooks form cycles
        torch.cuda.empty_cache()


def _boot(source: ModelSource) -> Any:
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.tools.analysis import JacobianLens
    from transformers.utils import logging

    spec = source.spec
    if spec.device != "auto" and str(pick_device(spec.device)) != spec.device:
        raise InputError(f"model.device: this machine has no {spec.device}. Set it to auto.")
    placement = {"device_map": spec.device_map} if spec.device_map else {"device": pick_device(spec.device)}
    logging.disable_progress_bar()
    try:
        with hub.explained(source.location, "model.name"):
            model = TransformerBridge.boot_transformers(
                source.location,
                revision=source.commit,
                dtype=getattr(torch, spec.dtype),
                trust_remote_code=spec.trust_remote_code,
                **placement,
            )
        # transformer-lens's own test that a model is causal, with one stream and a direct head.
        width = model.cfg.d_model
        JacobianLens({0: torch.eye(width)}, n_prompts=0, d_model=width).validate_model(model)
    except InputError:
        raise
    except (ValueError, NotImplementedError) as error:
        raise source.unreadable(error) from None
    return model.eval().requires_grad_(False)


def pick_device(wish: str) -> torch.device:
    """The device wished for if this machine has it, or else its GPU, or else its CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = {"cpu", *["mps"] * torch.backends.mps.is_available(), *(f"cuda:{n}" for n in range(gpus))}
    return torch.device(wish if wish in present else "cuda" if gpus else "cpu")


class _Enough(Exception):
    """Ends a forward pass at its last wanted block, before the costly logits."""


def residuals(model: Any, sequences: Sequence[Sequence[int]], layers: Sequence[int]) -> Tensor:
    """The blocks' outputs, [layers, all the sequences' tokens end to end, d], in the model's dtype.

    Padding goes on the right, where a causal model cannot see it, so no mask or position id matters.
    """
    tokens, real = _pad(sequences, "right")
    kept = []

    def keep(activation: Tensor, hook: Any) -> None:
        kept.append(activation[real.to(activation.device)].cpu())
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


def continue_greedily(model: Any, sequences: Sequence[Sequence[int]], n: int) -> Tensor:
    """Up to `n` greedy tokens for each sequence, [sequences, n]. After the token that ends a turn comes -1."""
    from transformers import GenerationConfig

    inner, device = model.original_model, torch.device(model.cfg.device)
    listed = inner.generation_config.eos_token_id
    ends = [*(listed if isinstance(listed, list) else [listed]), model.tokenizer.eos_token_id]
    ends = sorted(set(ends) - {None})
    # A fresh config, since a model's own may ask for sampling or a repetition penalty.
    inner.generation_config = GenerationConfig(eos_token_id=ends, pad_token_id=0, do_sample=False)
    tokens, real = _pad(sequences, "left")
    with full_precision(device):
        new = inner.generate(tokens.to(device), attention_mask=real.long().to(device), max_new_tokens=n)
    new = new[:, tokens.shape[1] :].cpu()
    ended = torch.isin(new, torch.tensor(ends)).long()
    return new.masked_fill(ended.cumsum(1) > ended, -1)


def _pad(sequences: Sequence[Sequence[int]], side: str) -> tuple[Tensor, Tensor]:
    tokens = torch.nn.utils.rnn.pad_sequence(
        [torch.tensor(ids) for ids in sequences], batch_first=True, padding_value=-1, padding_side=side
    )
    return tokens.clamp(min=0), tokens >= 0
