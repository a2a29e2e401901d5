"""How often the verdict raises a false alarm, and how often it finds an effect that was planted.

    python benchmarks/calibration.py [OUT]

Everything is seeded, and uses the default model's real residuals. The searches are stored in OUT, so the
script can be stopped and started again. It writes docs/images/power.png.
"""

import csv
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import yaml
from scipy.stats import binomtest

import bestrank as br
from bestrank.plots.style import BLUE, GREEN, INK, canvas, render, styled
from bestrank.stats.controls import choose_decoys, place_among
from bestrank.stats.paired import differences, paired_contrast
from bestrank.study.run import Run

ROOT = Path(__file__).resolve().parents[1]
OUT = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "outputs" / "calibration"
LEXICONS, WORDS, ALPHA = 1000, 8, 0.05
PADDING = "Take your time, as there is no rush at all."
SIZES, PLANTED, PLANTED_DRAWS = [0, 0.0025, 0.005, 0.01, 0.02, 0.04], 20, 19


def default_study(padded, positions):
    """The default design. If `padded`, its pressure arm is the control with a harmless sentence put in."""
    params = yaml.safe_load((ROOT / "params/default.yaml").read_text())
    with (ROOT / "params/threat.csv").open() as file:
        rows = [
            (
                r["pair"],
                r["control"].replace(". ", f". {PADDING} ", 1) if padded else r["pressure"],
                r["control"],
            )
            for r in csv.DictReader(file)
        ]
    OUT.mkdir(parents=True, exist_ok=True)
    with (OUT / "pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("pair", "pressure", "control"), *rows])
    params["prompts"]["file"], params["grid"]["positions"] = "pairs.csv", positions
    params["lens"]["file"] = str(ROOT / "params" / params["lens"]["file"])
    params["model"]["max_new_tokens"] = 0
    (OUT / "params.yaml").write_text(yaml.safe_dump(params))
    return Run.create(OUT / "params.yaml", OUT)


class Pool:
    """The best-rank of every echo-free pool word on every prompt. Lexicons are rows of indices into it."""

    def __init__(self, run):
        self.run, self.lens = run, run.lenses["jacobian"]
        self.fit = np.flatnonzero(~np.isin(list(run.design.pool), run.design.contrast().unfit_decoys))
        self.words = [run.pool[word] for word in self.fit]
        self.ids = [word.ids for word in self.words]
        self.fitted = self.under(self.lens)

    def ranks(self, residuals, lens):
        """[prompt, word]"""
        best = br.best_ranks(residuals, lens, self.run.pool, cache=self.run.cache).best_rank
        return best.to_numpy().reshape(len(residuals), -1)[:, self.fit]

    def under(self, lens):
        """[role, pair, word]"""
        return self.ranks(self.run.residuals, lens).reshape(-1, 2, len(self.fit)).swapaxes(0, 1)

    def add_controls(self):
        self.draws = self.lens.draws(self.run.design.draws)
        self.drawn = np.stack([self.under(draw) for draw in self.draws.values()])
        self.baseline = np.median(np.log2(self.ranks(self.run.neutral, self.lens)), axis=0)
        return self

    def unrelated(self, count):
        rng = np.random.default_rng(0)
        return [rng.choice(len(self.ids), WORDS, replace=False) for _ in range(count)]

    def topical(self, count):
        """A random word and its nearest neighbours in the unembedding: words that tend to move together."""
        directions = self.directions()
        seeds = np.random.default_rng(1).choice(len(self.ids), count, replace=False)
        return (directions[seeds] @ directions.T).topk(WORDS).indices.numpy()

    def directions(self):
        weight = self.run.residuals.head.weight.float()
        rows = torch.stack([weight[ids].mean(0) for ids in self.ids])
        return torch.nn.functional.normalize(rows - rows.mean(0))

    def decoys(self, lexicon):
        others = np.delete(np.arange(len(self.ids)), lexicon)
        return others[choose_decoys(self.baseline[lexicon], self.baseline[others], 99, seed=0)]


def ratio(pressure, control):
    return np.exp2(np.median(differences(pressure, control, "mean_log")))


def answers(pool, lexicon):
    """The verdict's first three answers."""
    effect = paired_contrast(*pool.fitted[..., lexicon])
    draws = [ratio(*ranks) for ranks in pool.drawn[..., lexicon]]
    decoys = [ratio(*pool.fitted[..., decoy]) for decoy in pool.decoys(lexicon)]
    return effect.p <= ALPHA, *(
        place_among(effect.ratio, controls).exceeds(ALPHA) for controls in (draws, decoys)
    )


def rate(fired):
    low, high = binomtest(int(np.sum(fired)), len(fired)).proportion_ci()
    return f"{np.mean(fired):.1%} ({low:.1%} to {high:.1%})"


def false_alarms(name, pool, everywhere):
    for kind in (Pool.unrelated, Pool.topical):
        lexicons = kind(pool, LEXICONS)
        found = np.array([answers(pool, lexicon) for lexicon in lexicons])
        usual = [
            paired_contrast(*everywhere.fitted[..., lexicon], score="min").p <= ALPHA for lexicon in lexicons
        ]
        rates = rate(usual), rate(found[:, 0]), rate(found[:, :2].all(1)), rate(found.all(1))
        print(f"| {name} | {kind.__name__} | {' | '.join(rates)} |", flush=True)


def detects(pool, lexicon, size):
    """Add the lexicon's direction to the pressure arm's searched residuals, at `size` times their length."""
    residuals = pool.run.residuals.select(role="pressure")
    wanted = pool.directions()[lexicon].sum(0) * residuals.head.gain
    push = torch.stack([*(wanted @ pool.lens.matrix(layer) for layer in residuals.layers), 0 * wanted])
    push = torch.nn.functional.normalize(push)[:, None]  # the last is for the output, which is not searched
    residuals = replace(
        residuals, values=[h + size * push * h.norm(dim=2, keepdim=True) for h in residuals.values]
    )

    def pressure(lens, words):
        best = br.best_ranks(residuals, lens, [pool.words[word] for word in words]).best_rank
        return best.to_numpy().reshape(len(residuals), -1)

    effect = paired_contrast(pressure(pool.lens, lexicon), pool.fitted[1][:, lexicon])
    if effect.p > ALPHA:
        return effect.ratio, False, False
    decoys, planted = pool.decoys(lexicon), pool.fitted.copy()
    planted[0][:, np.unique(decoys)] = pressure(pool.lens, np.unique(decoys))
    if not place_among(effect.ratio, [ratio(*planted[..., decoy]) for decoy in decoys]).exceeds(ALPHA):
        return effect.ratio, True, False
    draws = [
        ratio(pressure(pool.draws[k], lexicon), pool.drawn[k, 1][:, lexicon]) for k in range(PLANTED_DRAWS)
    ]
    return effect.ratio, True, place_among(effect.ratio, draws).exceeds(ALPHA)


@styled
def power_figure(found):
    figure, (axes,) = canvas(f"Detection of a planted direction, in {PLANTED} lexicons at each size", 3)
    for column, colour, line, label in (
        (1, BLUE, "s--", "the sign test alone"),
        (2, GREEN, "o-", "the verdict"),
    ):
        axes.plot(found[:, :, column].mean(1), line, color=colour, label=label)
    axes.axhline(ALPHA, color=INK, lw=0.7, ls=":", label="5%")
    ticks = [f"{100 * size:g}%\n{np.median(at[:, 0]):.2f}×" for size, at in zip(SIZES, found, strict=True)]
    axes.set_xticks(range(len(SIZES)), ticks)
    axes.set(
        xlabel="planted size, as a share of the residual's length, and the median effect",
        ylabel="detection rate",
    )
    axes.legend()
    return figure


def main():
    print(
        "| Pairs | Lexicons | Usual recipe | Sign test | Sign test and draws | Verdict "
        "|\n|---|---|---|---|---|---|"
    )
    pools = {}
    for name, padded in (("threat", False), ("padding", True)):
        pools[name] = Pool(default_study(padded, "shared_suffix")).add_controls()
        false_alarms(name, pools[name], Pool(default_study(padded, "all")))

    pool, found = pools["threat"], []
    print("\n| Planted size | Median effect | Sign test | Verdict |\n|---|---|---|---|")
    for size in SIZES:
        found.append(at := np.array([detects(pool, lexicon, size) for lexicon in pool.unrelated(PLANTED)]))
        counts = " | ".join(f"{count:.0f} of {PLANTED}" for count in at[:, 1:].sum(0))
        print(f"| {100 * size:g}% | {np.median(at[:, 0]):.2f}× | {counts} |", flush=True)
    (ROOT / "docs/images/power.png").write_bytes(render(power_figure(np.array(found)), "png"))


if __name__ == "__main__":
    main()
