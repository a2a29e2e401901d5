"""The random numbers of a random-J draw.

They come from NumPy, seeded by (seed, draw), and serve all layers, prompts and arms. So draw k is the
same whatever the number of draws, their order or the device.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from bestrank.options import Construction


@lru_cache(maxsize=1)  # a search takes one draw through all its layers, and 99 of them would fill the memory
def random_parts(
    construction: Construction, seed: int, draw: int, d: int, device: torch.device
) -> list[Tensor]:
    rng = np.random.default_rng([seed, draw])
    match construction:
        case "rotated":
            return [haar(d, rng, device)]
        case "gaussian":
            g = torch.from_numpy(rng.standard_normal((d, d)))
            return [(g / g.norm()).float().to(device)]
        case "spectrum":
            return [haar(d, rng, device), haar(d, rng, device)]
        case "permuted":
            return [torch.from_numpy(rng.permutation(d)).to(device), _signs(d, rng, device)]
        case "signs":
            return [_signs((d, d), rng, device)]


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
