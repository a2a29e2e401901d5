"""What the benchmarks share: a clock, the baselines, and the test of exactness. Needs only torch."""

import time

import torch


def seconds(work, repeats=2):
    """The fastest of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def bare_product(states, weight, multiply=lambda x, w: x @ w.T):
    """All the scores, in tiles, and nothing done with them."""
    rows, width = (1024, 2048) if states.is_cpu else (8192, 16384)
    for tile in weight.split(width):
        for part in states.split(rows):
            multiply(part, tile)


def plain_loop(states, weight, probes):
    """What one would write first: full logits, then compare and sum for each word."""
    ranks = []
    for part in states.split(128):
        logits = part @ weight.T
        ranks.append(torch.stack([1 + (logits > logits[:, ids].amax(1, True)).sum(1) for ids in probes], 1))
    return torch.cat(ranks)


def minima(ranks, groups):
    return torch.stack([ranks[groups == group].amin(0) for group in groups.unique()])


def assert_exact(found, states, weight, probes, groups=None):
    """Between the float64 ranks for thresholds moved by ±1e-4 of the scores' standard deviation."""
    bounds = [], []
    for part in states.split(256):
        scores = torch.cat([part.double() @ tile.double().T for tile in weight.split(8192)], 1)
        tops = torch.stack([scores[:, ids].amax(1) for ids in probes], 1)
        for bound, shift in zip(bounds, (1e-4, -1e-4), strict=True):
            moved = tops + shift * scores.std(1, keepdim=True)
            above = [
                (scores > t[:, None]).sum(1) - (scores[:, ids] > t[:, None]).sum(1)
                for ids, t in zip(probes, moved.T, strict=True)
            ]
            bound.append(1 + torch.stack(above, 1))
    low, high = (torch.cat(bound) if groups is None else minima(torch.cat(bound), groups) for bound in bounds)
    assert ((low <= found) & (found <= high)).all(), "a rank lies outside the exact band"


def header(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    print(
        "|",
        " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )
