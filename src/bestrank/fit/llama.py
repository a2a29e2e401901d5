"""A passage's Jacobians through Llama-style blocks, with about half of autograd's arithmetic.

`J_l` is the mean over source positions t of `Σ_{t' ≥ t} ∂h_last[t'] / ∂h_l[t]`, over the positions from
`SKIP_FIRST` up to but not including the last. All its rows go back together, block by block:

- The positions outside that range need no gradient, since attention only looks back.
- At each position the MLP's Jacobian `W_down (D₁ W_gate + D₂ W_up)` is composed once, with one wide
  product, where autograd pays for three.
- Attention between its projections is left to autograd.

Memory above the model is the gradient, `4 × positions × rows × d` bytes, and one block in float32.
Rows are taken in as few passes as keep the gradient within `GRADIENT_BYTES`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bestrank.kernels import full_precision, product
from bestrank.lens.files import SKIP_FIRST
from bestrank.model import forward

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
GRADIENT_BYTES = {"cpu": 2 * 2**30, "cuda": 8 * 2**30}  # 8 GiB holds all rows at d = 4,096 and 128 tokens
ATTENTION_VALUES = {"cpu": 2**20, "cuda": 2**26}  # of the gradient, in one step through attention


def is_llama_style(model: Any, n_tokens: int) -> bool:
    config = model.original_model.config
    return config.model_type in FAMILIES and n_tokens <= (getattr(config, "sliding_window", None) or n_tokens)


def jacobians(model: Any, ids: list[int], layers: list[int]) -> dict[int, Tensor]:
    inner, device, d = model.original_model.model, torch.device(model.cfg.device), model.cfg.d_model
    kind = "cpu" if device.type == "cpu" else "cuda"
    below = list(range(min(layers), model.cfg.n_layers - 1))
    inputs = forward.residuals(model, [ids], below)[:, :-1].to(device, torch.float32)
    n = inputs.shape[1]
    found = {layer: torch.empty(d, d) for layer in layers}
    with full_precision(device):
        rotation = inner.rotary_emb(inputs[:1], torch.arange(n + 1, device=device)[None])
        rotation = [part[0, :n].float() for part in rotation]
        for rows in torch.arange(d).split(max(1, GRADIENT_BYTES[kind] // (4 * (n - SKIP_FIRST) * d))):
            gradient = functional.one_hot(rows, d).float().to(device).repeat(n - SKIP_FIRST, 1, 1)
            copies = min(len(rows), max(1, ATTENTION_VALUES[kind] // (n * d)))
            for layer, x in zip(below[::-1], inputs.flip(0), strict=True):
                block = _Block(inner.layers[layer + 1], model.original_model.config, x, rotation, copies)
                block.back_through_mlp(gradient)
                block.back_through_attention(gradient)
                if layer in found:
                    found[layer][rows] = gradient.mean(0).cpu()
            del gradient
    return found


class _Block:
    """A block's forward pass on `x` [positions, d]. It takes gradients [positions, rows, d] back in place."""

    def __init__(self, block: Any, config: Any, x: Tensor, rotation: list[Tensor], copies: int) -> None:
        self.attention, self.mlp, self.eps = block.self_attn, block.mlp, config.rms_norm_eps
        self.heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
        projections = [self.attention.q_proj, self.attention.k_proj, self.attention.v_proj]

        self.unit, self.scale = self._normalise(x)
        gain = block.input_layernorm.weight.float()
        qkv = torch.cat([_linear(projection, self.unit * gain) for projection in projections], dim=1)
        self.from_qkv = (torch.cat([p.weight for p in projections]).float() * gain).T.contiguous()
        with torch.enable_grad():  # one copy for each row that goes back at once
            self.qkv = qkv.repeat(copies, 1, 1).requires_grad_()
            self.attended = self._attend(self.qkv, *rotation)

        self.middle = x + _linear(self.attention.o_proj, self.attended[0].detach())
        self.mlp_gain = block.post_attention_layernorm.weight.float()

    def _normalise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps)
        return x * scale, scale

    def _attend(self, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        q, k, v = qkv.unflatten(2, (sum(self.heads), -1)).transpose(1, 2).split(self.heads, dim=1)

        def placed(x: Tensor, norm: Any) -> Tensor:
            x = x if norm is None else self._normalise(x)[0] * norm.weight.float()  # Qwen3 has these norms
            first, second = x.chunk(2, dim=-1)
            return x * cos + torch.cat([-second, first], dim=-1) * sin

        q, k = (
            placed(q, getattr(self.attention, "q_norm", None)),
            placed(k, getattr(self.attention, "k_norm", None)),
        )
        return (
            functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            .transpose(1, 2)
            .flatten(2)
        )

    def back_through_mlp(self, gradient: Tensor) -> None:
        units, scales = self._normalise(self.middle[SKIP_FIRST:])
        with torch.enable_grad():
            gate, up = (
                _linear(p, units * self.mlp_gain).requires_grad_()
                for p in (self.mlp.gate_proj, self.mlp.up_proj)
            )
            slopes = torch.autograd.grad((self.mlp.act_fn(gate) * up).sum(), (gate, up))
        from_gate, from_up = (
            (p.weight.float() * self.mlp_gain).T.contiguous() for p in (self.mlp.gate_proj, self.mlp.up_proj)
        )
        down, inner = self.mlp.down_proj.weight.float(), torch.empty_like(from_gate)
        (rows, d), wide = gradient.shape[1:], down.shape[1]
        compose = d * (wide + rows) < 2 * rows * wide  # it pays only for enough rows
        for at, unit, by_gate, by_up in zip(
            gradient, units, *(slope * scales for slope in slopes), strict=True
        ):
            torch.mul(from_gate, by_gate, out=inner).addcmul_(from_up, by_up)
            back = product(at, product(inner, down)) if compose else product(at @ down, inner)
            at.add_(back).addr_(back @ unit, unit, alpha=-1 / d)  # a norm ignores its input's own direction

    def back_through_attention(self, gradient: Tensor) -> None:
        from_out = self.attention.o_proj.weight.float().T.contiguous()
        unit, scale, d = self.unit[SKIP_FIRST:, None], self.scale[SKIP_FIRST:, None], gradient.shape[2]
        seed = torch.zeros_like(self.attended)
        for part in gradient.split(len(seed), dim=1):
            n = part.shape[1]
            seed[:n, SKIP_FIRST:] = product(part.contiguous(), from_out).transpose(0, 1)
            (qkv,) = torch.autograd.grad(self.attended, self.qkv, seed, retain_graph=True)
            back = product(qkv[:n, SKIP_FIRST:].transpose(0, 1).contiguous(), self.from_qkv)
            part.addcmul_(back, scale).addcmul_(back @ unit.mT, unit * scale, value=-1 / d)


def _linear(module: Any, x: Tensor) -> Tensor:
    return product(x, module.weight.float(), None if module.bias is None else module.bias.float())
