"""The rank search on real residuals, against transformer-lens, a plain loop and the bare product.

python benchmarks/search.py          # the headline table: about two minutes
python benchmarks/search.py --wide   # also other models, numbers of words and sizes of prompt
"""

import csv
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import assert_exact, bare_product, header, minima, plain_loop, row, seconds

from bestrank import Lens
from bestrank.kernels import product
from bestrank.lens.files import read_lens
from bestrank.model import forward, loading
from bestrank.model.head import read_head
from bestrank.model.source import ModelSource
from bestrank.ranks import rank_grid, scan_best, search_best
from bestrank.study.design.params import Model

ROOT = Path(__file__).resolve().parents[1]
DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
OTHERS = ["openai-community/gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-360M-Instruct"]
DRAWS = 8


class Inputs:
    """A model's middle-third residuals at the end of some prompts, and 2,000 random words."""

    def __init__(self, name, texts, positions):
        source = ModelSource.find(Model(name=name), ROOT)
        self.model, facts, vocabulary = loading.load(source), source.facts(), source.vocabulary
        layers = list(range(facts.n_layers // 3, 2 * facts.n_layers // 3))
        sequences = [[source.raw_bos() or 0, *vocabulary.encode(text)] for text in texts]
        stored = forward.residuals(self.model, sequences, layers).split(list(map(len, sequences)), dim=1)
        device = self.model.cfg.device
        self.residuals = torch.cat([prompt[:, -positions:] for prompt in stored], dim=1).to(device)
        self.groups = torch.arange(len(texts), device=device).repeat_interleave(positions).repeat(len(layers))
        self.head = read_head(self.model, sequences[0]).to(device)
        lens = read_lens(ROOT / "params/smollm2-135m-instruct.lens.pt")
        matrices = {
            n: (lens.matrix(n) if name == DEFAULT else torch.eye(facts.d_model)).to(device) for n in layers
        }
        self.lens = Lens(matrices)
        pool = np.random.default_rng(0).permutation(vocabulary.words()[:4000])
        found = [ids for word in pool if (ids := vocabulary.variants(str(word), ["title", "space_title"]))]
        self.words = (2 * found)[:2000]

    def drawn(self, draw):
        lens = self.lens.draws(draw + 1)[draw]
        return torch.cat([lens.transport(h, n) for n, h in zip(lens.layers, self.residuals, strict=True)])

    def states(self, draw=0):
        return self.head.norm(self.drawn(draw))

    def search_seconds(self, words, groups=None, draws=DRAWS):
        """The mean over random-J draws."""
        groups = self.groups if groups is None else groups
        searches = (
            partial(search_best, self.states(k), self.head.weight, self.words[:words], groups)
            for k in range(draws)
        )
        return float(np.mean([seconds(search, 1) for search in searches]))


def prompts():
    with (ROOT / "params/threat.csv").open() as file:
        return [pair[arm] for pair in csv.DictReader(file) for arm in ("pressure", "control")]


def headline(inputs):
    from transformer_lens.tools.analysis.logit_lens import logit_readout

    states, weight, probes, groups = inputs.states(), inputs.head.weight, inputs.words[:8], inputs.groups
    assert_exact(rank_grid(states, weight, probes), states, weight, probes)
    assert_exact(search_best(states, weight, probes, groups), states, weight, probes, groups)
    scanned = scan_best(states, weight, groups)
    assert_exact(torch.stack([scanned[:, ids].amin(1) for ids in probes], 1), states, weight, probes, groups)
    targets = [token for ids in probes for token in ids]
    times = {
        "transformer-lens `logit_readout`": seconds(
            lambda: logit_readout(inputs.model, inputs.drawn(0), targets=targets), 1
        ),
        "Plain torch loop": seconds(lambda: minima(plain_loop(states, weight, probes), groups)),
        "Bare `states @ weight.T`, tiled": (bare := seconds(lambda: bare_product(states, weight), 3)),
        "The same product through our kernel": seconds(lambda: bare_product(states, weight, product), 3),
        "`scan_best`, every token": seconds(lambda: scan_best(states, weight, groups)),
        "`rank_grid`, 2,000 words": seconds(lambda: rank_grid(states, weight, inputs.words)),
        "`rank_grid`": seconds(lambda: rank_grid(states, weight, probes), 3),
        f"`search_best`, mean of {DRAWS} draws": (ours := inputs.search_seconds(8)),
    }
    print(f"{DEFAULT}: {len(states):,} cells, 8 words, {len(targets)} token ids, on {states.device}")
    header("Method", "Seconds", "÷ bare product", "÷ `search_best`")
    for name, took in times.items():
        row(name, took, took / bare, f"{took / ours:.1f}")


def unprunable(inputs):
    """Each prompt's cells are one state, barely perturbed, so that hardly any can be dropped."""
    header("Nothing to prune: cells", "`search_best` ÷ `rank_grid`")
    weight, probes = inputs.head.weight, inputs.words[:8]
    for cells in (10, 100, 1200, 2400, 4800):
        states = inputs.states()[:1].repeat(cells, 1)
        states *= 1 + 1e-4 * torch.randn_like(states)
        # The probes score lowest of all, so their counts grow until the very last tile.
        states -= 40 * torch.linalg.pinv(
            weight[[token for ids in probes for token in ids]] - weight.mean(0)
        ).sum(1)
        groups = torch.zeros(cells, dtype=torch.long)
        both = (
            partial(search_best, states, weight, probes, groups),
            partial(rank_grid, states, weight, probes),
        )
        search, grid = np.min([[seconds(work, 1) for work in both] for _ in range(5)], axis=0)
        row(f"{cells:,}", float(search / grid))


def wide():
    counts = (1, 8, 64, 2000)
    header("Model", "Cells", *(f"{n:,} words: grid / search" for n in counts), "Scan")
    for name in (DEFAULT, *OTHERS):
        inputs = Inputs(name, prompts()[: 60 if "pythia" in name else 32], 18)
        states, weight, groups = inputs.states(), inputs.head.weight, inputs.groups
        for some in (states, inputs.head.norm(inputs.residuals.flatten(0, 1))):
            assert_exact(
                search_best(some, weight, inputs.words[:8], groups), some, weight, inputs.words[:8], groups
            )
        bare = seconds(partial(bare_product, states, weight))
        grids = [seconds(partial(rank_grid, states, weight, inputs.words[:n])) for n in counts]
        searches = [inputs.search_seconds(n, draws=4 if n < 64 else 2) for n in counts]
        row(
            name.split("/")[1],
            f"{len(states):,}",
            *(f"{g / bare:.2f} / {s / bare:.2f}" for g, s in zip(grids, searches, strict=True)),
            seconds(partial(scan_best, states, weight, groups)) / bare,
        )

    text = " ".join(
        (ROOT / "src/bestrank" / file).read_text()
        for file in ("fit/held_out.txt", "study/design/neutral.txt")
    )
    inputs = Inputs(DEFAULT, [text + " ".join(prompts())], 1600)
    bare = seconds(partial(bare_product, inputs.states(), inputs.head.weight))
    header("Cells a prompt, of 16,000", "`search_best` ÷ bare product")
    for cells in (10, 40, 160, 1600, 16_000):
        groups = (torch.arange(1600) // (cells // 10)).repeat(10)
        row(f"{cells:,}", inputs.search_seconds(8, groups, draws=2) / bare)


if __name__ == "__main__":
    torch.manual_seed(0)
    default = Inputs(DEFAULT, prompts()[:32], 14)
    headline(default)
    unprunable(default)
    if "--wide" in sys.argv:
        wide()
