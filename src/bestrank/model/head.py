"""A model's head, its final norm and unembedding, as plain tensors that work without the model."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
lazy from accelerate.utils import align_module_device

from bestrank.errors import InputError
from bestrank.kernels import full_precision

CHECKED_POSITIONS = 64


@dataclass(frozen=True, eq=False, repr=False)
class Head:
    """Turns a residual into a score for every token."""

    weight: Tensor  # [V, d], in the model's dtype
    bias: Tensor  # [V]
    gain: Tensor  # [d]
    shift: Tensor  # [d]
    eps: Tensor
    centred: Tensor  # true for LayerNorm, false for RMSNorm
    error: Tensor  # its largest miss of the model's own logits, relative to their largest

    def norm(self, residuals: Tensor) -> Tensor:
        x = residuals.float()
        if self.centred:
            x = x - x.mean(-1, keepdim=True)
        return torch.nn.functional.rms_norm(x, self.gain.shape, self.gain, float(self.eps)).add_(self.shift)

    def scores(self, residuals: Tensor) -> Tensor:
        """Before any scale or soft cap: those keep the order, but a cap saturates."""
        states = self.norm(residuals)
        return torch.cat([states @ part.float().T for part in self.weight.split(16384)], dim=-1) + self.bias

    def directions(self, words: Sequence[Sequence[int]]) -> Tensor:
        """Each word's mean row of the unembedding, less the mean of all rows, at length 1."""
        centre = sum(part.float().sum(0) for part in self.weight.split(16384)) / len(self.weight)
        rows = torch.stack([self.weight[list(ids)].float().mean(0) for ids in words])
        return torch.nn.functional.normalize(rows - centre)

    def to(self, device: torch.device) -> Head:
        """The copy is kept, so a head travels to a GPU once."""
        if device not in self._copies:
            self._copies[device] = Head(**{name: t.to(device) for name, t in self.tensors().items()})
        return self._copies[device]

    @cached_property
    def _copies(self) -> dict[torch.device, Head]:
        return {}

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        norm = "LayerNorm" if self.centred else "RMSNorm"
        return f"Head({norm}, then from width {len(self.gain):,} to {len(self.weight):,} tokens)"


def read_head(model: Any, ids: list[int]) -> Head:
    """The head of a bridge. Refused unless it reproduces the model's own logits on `ids`."""
    device, last = torch.device(model.cfg.device), f"blocks.{model.cfg.n_layers - 1}.hook_out"
    tokens = torch.tensor([ids[:CHECKED_POSITIONS]], device=device)
    with full_precision(device):
        logits, cache = model.run_with_cache(
            tokens, names_filter=last, attention_mask=torch.ones_like(tokens)
        )
        logits, residual = logits[0].float().cpu(), cache[last][0].cpu()
        head = _copy_head(model)

        def error(candidate: Head) -> Tensor:
            ours = model.adapter.apply_output_logits_transform(candidate.scores(residual))
            return (ours - logits).abs().max() / logits.abs().max()

        # The parameters do not say whether the norm subtracts the mean, or scales by 1 + w as Gemma's does.
        forms = [
            replace(head, centred=torch.tensor(centred), gain=head.gain + offset)
            for centred in (False, True)
            for offset in (0, 1)
        ]
        head = min((replace(form, error=error(form)) for form in forms), key=lambda form: float(form.error))
    # The head's dtype sets the precision: Mamba keeps float32 residuals beside bfloat16 weights.
    if not head.error <= max(1e-4, 4 * torch.finfo(head.weight.dtype).eps):
        raise InputError(
            "model.name: the final norm and unembedding miss the model's own logits by "
            f"{head.error:.2g} of their "
            "size, so its head cannot be reproduced. Use float32 or bfloat16 weights, or another model."
        )
    return head


def _copy_head(model: Any) -> Head:
    def parameter(module: torch.nn.Module, name: str, default: Tensor) -> Tensor:
        with align_module_device(module):  # brings in weights that a device map has offloaded
            value = getattr(module, name, None)
            return default if value is None else value.detach().cpu()

    norm, unembed, width = (
        model.ln_final.original_component,
        model.unembed.original_component,
        model.cfg.d_model,
    )
    weight = parameter(unembed, "weight", torch.empty(0))
    eps = getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", None) or model.cfg.eps
    return Head(
        weight=weight,
        bias=parameter(unembed, "bias", torch.zeros(len(weight))).float(),
        gain=parameter(norm, "weight", torch.ones(width)).float(),
        shift=parameter(norm, "bias", torch.zeros(width)).float(),
        eps=torch.tensor(eps, dtype=torch.float64),
        centred=torch.tensor(False),
        error=torch.tensor(torch.nan),
    )
