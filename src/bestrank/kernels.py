"""The operations that all the time goes into, a matrix product, a count and a sort, on any device."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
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
    _on_all_threads(lambda rows: rows.sort(axis=1), scores)
    # All searches take each step together. With no branch to mispredict, it is twice `searchsorted`'s speed.
    passed, left = torch.zeros_like(thresholds, dtype=torch.long), scores.shape[1]
    while left:
        step = max(left // 2, 1)
        passed.add_(scores[:, step - 1 :].gather(1, passed) <= thresholds, alpha=step)
        left -= step
    return passed


def rank_all(scores: Tensor) -> Tensor:
    """The rank of each of `scores` [n, v] within its row, as int32. Overwrites `scores`."""
    if not scores.is_cpu:
        return torch.cat([1 + count_above(part, part.clone()).int() for part in scores.split(64)])
    _on_all_threads(_replace_by_ranks, scores)
    return scores.view(torch.int32)


def _replace_by_ranks(rows: np.ndarray) -> None:
    """A float32 leaves the last 29 bits of a float64 empty. With each score's place in those bits, a plain
    sort does the work of `argsort`, several times faster."""
    places, spare = np.arange(rows.shape[1]), 29
    keys, order = np.empty(len(places)), np.empty_like(places)
    bits, ranks = keys.view(np.int64), (places + 1).astype(np.int32)
    for row in rows:
        np.subtract(np.float32(0), row, out=keys)  # highest first, and with no -0
        bits |= places
        keys.sort()
        np.bitwise_and(bits, 2**spare - 1, out=order)
        bits >>= spare
        found = row.view(np.int32)
        found[order] = ranks
        tied = np.flatnonzero(bits[1:] == bits[:-1])  # each with the one after it
        firsts = np.where(np.diff(tied, prepend=-2) > 1, tied, 0)
        found[order[tied + 1]] = 1 + np.maximum.accumulate(firsts)


def _on_all_threads(work: Callable[[np.ndarray], None], rows: Tensor) -> None:
    """NumPy's vectorised sort is about ten times faster than torch's, but uses one thread a call."""
    parts = rows.chunk(torch.get_num_threads())
    with ThreadPoolExecutor(len(parts)) as pool:
        list(pool.map(work, map(Tensor.numpy, parts)))
