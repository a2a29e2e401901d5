"""One passage's Jacobians: by the fast path where autograd confirms it, and otherwise by transformer-lens."""

from typing import Any

import torch
from torch import Tensor
lazy from transformer_lens.tools.analysis import JacobianLens

from bestrank.fit import llama
from bestrank.fit.corpus import Passage
from bestrank.kernels import full_precision
from bestrank.lens.files import SKIP_FIRST

CHECKED_ROWS = 2
DIM_BATCH = 16


def passage_jacobians(model: Any, passage: Passage, layers: list[int]) -> tuple[dict[int, Tensor], bool]:
    """The matrices by layer, and whether the fast path made them."""
    if llama.is_llama_style(model, len(passage.ids)):
        found = llama.jacobians(model, passage.ids, layers)
        if agrees_with_autograd(model, passage.ids, found):
            return found, True
    with full_precision(torch.device(model.cfg.device)):
        options = {"source_layers": layers, "max_seq_len": len(passage.ids), "dim_batch": DIM_BATCH}
        return JacobianLens.fit(
            model, [passage.text], corpus="passage", show_progress=False, **options
        ).jacobians, False


def agrees_with_autograd(model: Any, ids: list[int], jacobians: dict[int, Tensor]) -> bool:
    """Compare a few rows at every layer. They are rows in a random basis, so an error in any row shows."""
    device, layers = torch.device(model.cfg.device), [*jacobians, model.cfg.n_layers - 1]
    directions = torch.randn(CHECKED_ROWS, model.cfg.d_model, generator=torch.Generator().manual_seed(0))
    tokens, outputs = torch.tensor([ids] * CHECKED_ROWS, device=device), []

    def keep(activation: Tensor, hook: Any) -> Tensor:
        outputs.append(activation.requires_grad_())
        return activation

    with (
        full_precision(device),
        torch.enable_grad(),
        model.hooks(fwd_hooks=[(f"blocks.{n}.hook_out", keep) for n in layers]),
    ):
        model(tokens, attention_mask=torch.ones_like(tokens), return_type=None)
        *sources, last = outputs
        gradients = torch.autograd.grad(
            (last[:, SKIP_FIRST:-1] * directions.to(device)[:, None]).sum(), sources
        )
    tolerance = max(1e-3, 16 * torch.finfo(last.dtype).eps)  # autograd itself works in the model's dtype
    expected = [gradient[:, SKIP_FIRST:-1].float().mean(1).cpu() for gradient in gradients]
    return all(
        (directions @ jacobian - rows).norm() <= tolerance * rows.norm()
        for jacobian, rows in zip(jacobians.values(), expected, strict=True)
    )
