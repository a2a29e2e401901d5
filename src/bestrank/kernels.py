"""The two operations that all the time goes into, a matrix product and a count, on any device."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor

# One comparison pass for each threshold is cheaper than a sort until there are this many.
SORT_FROM = 40


def pick_device(requested: str) -> torch.device:
    """The requested device if this machine has it, or else its GPU, or else its CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = {"cpu", *(f"cuda:{n}" for n in range(gpus))}
    if torch.backends.mps.is_available():
        present.add("mps")
    if requested in present:
        return torch.device(requested)
    return torch.device("cuda" if gpus else "cpu")


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switch off gradients, autocast, TF32 and bfloat16 products, and restore them afterwards."""
    backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` in float32.

    On a CPU this goes through oneDNN, which picks its kernel by instruction set. torch's default, MKL,
    picks by vendor, and reaches half the speed on AMD's AVX-512 processors.
    """
    if x.is_cpu and torch.backends.mkldnn.is_available():
        return torch.nn.functional.linear(x.to_mkldnn(), weight, bias).to_dense()
    return torch.nn.functional.linear(x, weight, bias)


def count_above(scores: Tensor, thresholds: Tensor) -> Tensor:
    """How many of each row's `scores` [n, v] exceed each of its `thresholds` [n, k]. Reorders `scores`."""
    if thresholds.shape[1] >= SORT_FROM:
        return scores.shape[1] - _count_up_to(scores, thresholds)
    # Summing booleans is slow; zeros and ones in float32 sum quickly, and exactly up to 2**24.
    above = torch.empty_like(scores)
    counts = [torch.gt(scores, column[:, None], out=above).sum(1) for column in thresholds.T.contiguous()]
    return torch.stack(counts, dim=1).long()


def _count_up_to(scores: Tensor, thresholds: Tensor) -> Tensor:
    """By sorting each row, and a binary search for each threshold."""
    if not scores.is_cpu:
        return torch.searchsorted(scores.sort(dim=1).values, thresholds, right=True)
    # NumPy's vectorised sort is about ten times faster than torch's, but uses one thread a call.
    parts = scores.chunk(torch.get_num_threads())
    with ThreadPoolExecutor(len(parts)) as pool:
        list(pool.map(lambda part: part.numpy().sort(axis=1), parts))
    # All searches take each step together. With no branch to mispredict, it is twice `searchsorted`'s speed.
    passed, left = torch.zeros_like(thresholds, dtype=torch.long), scores.shape[1]
    while left:
        step = max(left // 2, 1)
        passed.add_(scores[:, step - 1 :].gather(1, passed) <= thresholds, alpha=step)
        left -= step
    return passed
