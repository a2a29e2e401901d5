"""Random-J draws: transports that keep some of a fitted lens's structure and none of its meaning.

A draw's random numbers come from NumPy, seeded by (seed, draw), and serve all layers, prompts and arms.
So draw k is the same whatever the number of draws, their order or the device.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bestrank.kernels import product
from bestrank.options import Construction

Transport = Callable[[int, Tensor], Tensor]  # (layer, residuals [n, d]) -> `T_l h` for each row


class Transports:
    """A fitted lens's matrices, by layer, and the random lenses that are drawn from them."""

    def __init__(self, jacobians: dict[int, Tensor]) -> None:
        self.jacobians = jacobians

    def fitted(self, layer: int, residuals: Tensor) -> Tensor:
        return product(residuals, self.jacobians[layer])

    @cached_property
    def _spectra(self) -> dict[int, Tensor]:
        return {layer: torch.linalg.svdvals(j.double()).float() for layer, j in self.jacobians.items()}

    def draw(self, construction: Construction, seed: int, draw: int) -> Transport:
        rng = np.random.default_rng([seed, draw])
        like = next(iter(self.jacobians.values()))
        d, device = len(like), like.device
        match construction:
            case "rotated":  # Q J: keeps the spectrum, what is read, and all angles between cells
                q = haar(d, rng, device)
                return lambda layer, h: product(self.fitted(layer, h), q)
            case "gaussian":  # G ‖J‖/‖G‖: keeps only the Frobenius norm
                g = torch.from_numpy(rng.standard_normal((d, d)))
                g = (g / g.norm()).float().to(device)
                return lambda layer, h: product(h, g) * self.jacobians[layer].norm()
            case "spectrum":  # U diag(σ) V: keeps the singular values, in two random bases
                u, v = haar(d, rng, device), haar(d, rng, device)
                return lambda layer, h: product(product(h, v) * self._spectra[layer], u)
            case "permuted":  # P J, P a signed permutation: keeps what `rotated` does, and the entries' sizes
                order, signs = torch.from_numpy(rng.permutation(d)).to(device), _signs(d, rng, device)
                return lambda layer, h: self.fitted(layer, h)[:, order] * signs
            case "signs":  # S ∘ J, S of independent signs: keeps each entry's size, in place
                flips = _signs((d, d), rng, device)
                return lambda layer, h: product(h, flips * self.jacobians[layer])


def haar(d: int, rng: np.random.Generator, device: torch.device) -> Tensor:
    """A uniformly random orthogonal matrix.

    The QR decomposition of a Gaussian matrix reflects one fresh Gaussian vector after another onto an
    axis, so drawing those vectors directly gives the same law at half the cost (Stewart's method).
    Float64 keeps the result the same, after rounding, on any device and any number of threads.
    """
    vectors = torch.from_numpy(rng.standard_normal((d, d))).to(device).triu_()  # one a row
    first, length = vectors.diagonal().clone(), vectors.norm(dim=1)
    sign = torch.ones_like(first).copysign(first)
    vectors /= (first + sign * length)[:, None]
    q = torch.linalg.householder_product(vectors.T, 1 + first.abs() / length)
    return q.mul_(-sign).float().contiguous()


def _signs(shape: int | tuple[int, int], rng: np.random.Generator, device: torch.device) -> Tensor:
    return torch.from_numpy(rng.integers(2, size=shape, dtype=np.int8) * 2 - 1).to(device).float()
