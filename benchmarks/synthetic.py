"""The search on a synthetic head of a frontier model's size, on a GPU if any.

python benchmarks/synthetic.py [search] [scan] [draws]   # on a CPU, draws runs only if named
"""

import sys
from functools import partial
from pathlib import Path

import torch
from timing import assert_exact, bare_product, header, row, seconds

from bestrank import Lens
from bestrank.ranks import rank_grid, scan_best, search_best

VOCAB, WIDTH = 248_320, 4096
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def measured(work):
    """Seconds, and the peak megabytes above what was held before. On a CPU this reads Linux's /proc."""

    def resident(key):
        return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) * 1024

    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, took = torch.cuda.memory_allocated(), seconds(work)
        return took, round((torch.cuda.max_memory_allocated() - before) / 1e6)
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before, took = resident("VmRSS"), seconds(work, 1)
    return took, round((resident("VmHWM") - before) / 1e6)


def search():
    torch.manual_seed(0)
    weight = torch.randn(VOCAB, WIDTH, device=DEVICE)
    probes = torch.randint(VOCAB, (8, 3)).tolist()
    states = torch.randn(1280, WIDTH, device=DEVICE)
    groups = torch.arange(len(states), device=DEVICE) // 640
    torch.set_float32_matmul_precision("high")  # a caller's TF32 must not change a rank
    assert_exact(rank_grid(states[:64], weight, probes), states[:64], weight, probes)
    assert_exact(
        search_best(states, weight[:30_000], [[1, 2], [3]], groups),
        states,
        weight[:30_000],
        [[1, 2], [3]],
        groups,
    )
    torch.set_float32_matmul_precision("highest")

    print(f"V = {VOCAB:,}, d = {WIDTH:,}, 8 words, 1,000 cells a prompt, on {DEVICE}")
    header("Cells", "Bare product, s", "`rank_grid`, s", "MB", "`search_best`, s", "MB")
    for cells in (2000, 4000, 8000, 32_000):
        states, groups = torch.randn(cells, WIDTH, device=DEVICE), torch.arange(cells, device=DEVICE) // 1000
        search = measured(partial(search_best, states, weight, probes, groups))
        if cells > 8000 and DEVICE == "cpu":  # minutes each
            row(f"{cells:,}", "", "", "", *search)
            continue
        bare = seconds(partial(bare_product, states, weight), 1 + (DEVICE == "cuda"))
        row(f"{cells:,}", bare, *measured(partial(rank_grid, states, weight, probes)), *search)


def scan():
    """Sorting does not get cheaper with the width, so a narrow head is the scan's hardest case."""
    header("d", "Prompts", "Cells", "Bare product, s", "`scan_best`, s", "÷ bare product", "MB")
    for width, prompts, cells in ((1024, 60, 1200), (1024, 600, 6000), (WIDTH, 600, 1200)):
        weight, states = (torch.randn(rows, width, device=DEVICE) for rows in (VOCAB, cells))
        groups = torch.arange(cells, device=DEVICE) % prompts
        bare = seconds(partial(bare_product, states, weight), 1 + (DEVICE == "cuda"))
        took, memory = measured(partial(scan_best, states, weight, groups))
        row(f"{width:,}", prompts, f"{cells:,}", bare, took, took / bare, memory)


def draws():
    """A study's controls: 99 draws over 100 prompts, 10 layers and 16 positions, for 16 words."""
    torch.manual_seed(0)
    weight, probes = torch.randn(VOCAB, WIDTH, device=DEVICE), torch.randint(VOCAB, (16, 3)).tolist()
    residuals = torch.randn(10, 1600, WIDTH, device=DEVICE)
    lens = Lens({layer: torch.randn(WIDTH, WIDTH) / WIDTH**0.5 for layer in range(len(residuals))})
    groups = torch.arange(16_000, device=DEVICE) % 1600 // 16

    def transported(draw):
        return torch.cat([draw.transport(h, layer) for layer, h in enumerate(residuals)])

    bare = seconds(partial(bare_product, transported(lens), weight))
    drawing = searching = 0
    for draw in lens.draws(99).values():
        drawing += seconds(partial(transported, draw), 1)
        searching += seconds(partial(search_best, transported(draw), weight, probes, groups), 1)
    header("99 bare products, s", "Making and applying 99 draws, s", "99 searches, s")
    row(99 * bare, drawing, searching)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["search", "scan", *["draws"] * (DEVICE == "cuda")]:
        {"search": search, "scan": scan, "draws": draws}[part]()
