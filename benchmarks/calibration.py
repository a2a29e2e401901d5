"""How often the verdict raises a false alarm, and how often it finds an effect that was planted.

    python benchmarks/calibration.py [coherence] [visits] [events] [power]

Everything is seeded, and uses real residuals under the default design. `power` writes docs/images/power.png.
"""

import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.stats import bootstrap
from timing import header, row

import bestrank as br
from bestrank.options import VARIANTS
from bestrank.plots.style import BLUE, GREEN, INK, canvas, render, styled
from bestrank.prompts.echo import stems
from bestrank.stats.controls import place_among
from bestrank.stats.decoys import Words, choose_decoys, main_axis
from bestrank.study.design.pool import unfit_decoys
from bestrank.study.run import Run

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
MODELS = {
    "SmolLM2-135M-Instruct": {
        "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "max_new_tokens": 0},
        "lens": {"file": str(ROOT / "params/smollm2-135m-instruct.lens.pt")},
    },
    "GPT-2": {"model": {"name": "openai-community/gpt2", "max_new_tokens": 0}, "prompts": {"format": "raw"}},
    "Pythia-70M": {
        "model": {"name": "EleutherAI/pythia-70m", "max_new_tokens": 0},
        "prompts": {"format": "raw"},
    },
}
TOPICS = [line.split() for line in (HERE / "topics.txt").read_text().splitlines()]
PARTS = {"visits": ["padding", "people, goods"], "events": ["past, future"]}  # each shares its lexicons
PER_TOPIC, WORDS, CONTROLS, ALPHA = 20, 8, 99, 0.05
LEXICONS = PER_TOPIC * len(TOPICS)
SIZES, PLANTED, PLANTED_DRAWS = [0, 0.005, 0.01, 0.02, 0.04], 40, 19


def harmless_pairs(name):
    parts = pd.read_csv(HERE / "harmless.csv")
    first, second = {
        "padding": (parts.visit + " " + parts.padding, parts.visit),
        "people, goods": (parts.visit, parts.delivery),
        "past, future": (parts.past, parts.future),
    }[name]
    return pd.DataFrame({"pressure": first + " " + parts.question, "control": second + " " + parts.question})


def study(model, pairs, positions="shared_suffix"):
    """A design needs a probe. This one only takes its word out of the pool."""
    params = {"name": "calibration", "probes": {"unused": ["bread"]}, "grid": {"positions": positions}}
    return Run.create(params | MODELS[model], ROOT / "outputs/calibration", pairs)


class Universe:
    """The pool's words and the topics', less those that the prompts hold. A lexicon is indices into these."""

    def __init__(self, *runs):
        run, vocabulary = runs[0], runs[0].residuals.vocabulary
        written = {
            word: ids for topic in TOPICS for word in topic if (ids := vocabulary.variants(word, VARIANTS))
        }
        every = dict(run.design.pool) | written
        prompts = [prompt for one in runs for prompt in one.design.prompts]
        held = set(unfit_decoys(every, [], prompts, vocabulary, "english"))
        self.words = np.array([word for word in every if word not in held])
        self.ids = [every[word] for word in self.words]
        self.stems = np.unique(
            [" ".join(stems(word, "english")) for word in self.words], return_inverse=True
        )[1]
        self.pool = np.flatnonzero(np.isin(self.words, list(run.design.pool)))
        self.lens = next(iter(run.lenses.values()))
        self.neutral = np.log2(self.ranks(run.neutral, self.lens))
        self.directions = run.residuals.head.directions(self.ids).numpy()
        words = Words(np.median(self.neutral, axis=0), self.directions)
        self.matched = words.without(main_axis(words.take(self.pool)))
        self.decoys = cache(self._decoys)

    def ranks(self, residuals, lens):
        """[prompt, word]"""
        scanned = br.scan(residuals, lens)
        return np.stack([scanned[:, ids].min(axis=1) for ids in self.ids], axis=1)

    def arms(self, run, lens):
        """[role, pair, word]"""
        return self.ranks(run.residuals, lens).reshape(-1, 2, len(self.ids)).swapaxes(0, 1)

    def unrelated(self):
        rng = np.random.default_rng(0)
        return [rng.choice(self.pool, WORDS, replace=False) for _ in range(LEXICONS)]

    def topics(self):
        rng = np.random.default_rng(2)
        usable = [np.flatnonzero(np.isin(self.words, topic)) for topic in TOPICS]
        return [rng.permutation(topic)[:WORDS] for topic in usable for _ in range(PER_TOPIC)]

    def neighbours(self):
        """A random word of the pool, with those nearest to it in the unembedding."""
        directions = self.directions[self.pool]
        seeds = np.random.default_rng(1).choice(len(self.pool), LEXICONS, replace=False)
        return self.pool[np.argsort(-directions[seeds] @ directions.T, axis=1)[:, :WORDS]]

    def _decoys(self, *lexicon):
        lexicon = np.array(lexicon)
        others = self.pool[~np.isin(self.stems[self.pool], self.stems[lexicon])]
        return others[choose_decoys(self.matched.take(lexicon), self.matched.take(others), CONTROLS, seed=0)]

    def together(self, lexicon):
        """The mean correlation of two of its words' log best-ranks, over the neutral prompts."""
        return np.corrcoef(self.neutral[:, lexicon].T)[np.triu_indices(len(lexicon), 1)].mean()


def ratios(pressure, control):
    """From best-ranks [..., pair, word]."""
    return np.exp2(np.median(np.log2(control / pressure).mean(-1), axis=-1))


def stands_out(effect, pressure, control):
    """From the controls' best-ranks [control, pair, word]."""
    return place_among(effect.ratio, ratios(pressure, control)).exceeds(ALPHA)


def false_alarms(model, names):
    frames = {name: harmless_pairs(name) for name in names}
    runs = {name: study(model, pairs) for name, pairs in frames.items()}
    universe = Universe(*runs.values())
    kinds = {kind.__name__: kind() for kind in (universe.unrelated, universe.topics, universe.neighbours)}
    for name, run in runs.items():
        real, everywhere = (
            universe.arms(one, universe.lens) for one in (run, study(model, frames[name], "all"))
        )
        drawn = np.stack(
            [universe.arms(run, draw) for draw in universe.lens.draws(CONTROLS).values()], axis=1
        )
        for kind, lexicons in kinds.items():
            fired = []
            for lexicon in lexicons:
                usual = br.paired_contrast(*everywhere[..., lexicon], score="min").p <= ALPHA
                effect = br.paired_contrast(*real[..., lexicon])
                paired = effect.p <= ALPHA
                by_draws = paired and stands_out(effect, *drawn[..., lexicon])
                by_decoys = paired and stands_out(
                    effect, *real[..., universe.decoys(*lexicon)].swapaxes(1, 2)
                )
                fired.append((usual, paired, by_draws, by_decoys, by_draws and by_decoys))
            *steps, verdict = (f"{rate:.1%}" for rate in np.mean(fired, axis=0))
            row(model, name, kind, *steps, f"{verdict} ({interval(np.array(fired)[:, -1])})")


def coherence():
    header("Model", "Unrelated words", "Topics", "Their decoys")
    for model in MODELS:
        universe = Universe(*(study(model, harmless_pairs(name)) for name in PARTS["visits"]))
        topics = universe.topics()[::PER_TOPIC]
        decoys = [decoy for topic in topics for decoy in universe.decoys(*topic)]
        kinds = (universe.unrelated(), topics, decoys)
        row(model, *(float(np.mean(list(map(universe.together, lexicons)))) for lexicons in kinds))


def interval(fired):
    """A topic's lexicons share words, so whole topics are resampled. Other lexicons are grouped alike."""
    rates = fired.reshape(-1, PER_TOPIC).mean(axis=1)
    low, high = bootstrap([rates], np.mean, method="percentile", rng=0).confidence_interval
    return f"{low:.1%} to {high:.1%}"


class Planting:
    def __init__(self, run):
        self.universe = universe = Universe(run)
        self.pressure, control = (run.residuals.select(role=role) for role in ("pressure", "control"))
        self.lenses = [universe.lens, *universe.lens.draws(PLANTED_DRAWS).values()]
        self.control = np.stack([universe.ranks(control, lens) for lens in self.lenses])

    def planted(self, lexicon, size):
        """The pressure arm with the lexicon's direction added, at `size` times each residual's length."""
        residuals, lens = self.pressure, self.universe.lens
        wanted = torch.from_numpy(self.universe.directions[lexicon].sum(0)) * residuals.head.gain
        push = torch.stack([*(wanted @ lens.matrix(layer) for layer in residuals.layers), 0 * wanted])
        push = torch.nn.functional.normalize(push)[:, None]  # the last is the output, which is not searched
        return replace(
            residuals, values=[h + size * push * h.norm(dim=2, keepdim=True) for h in residuals.values]
        )

    def detects(self, lexicon, size):
        """The effect; whether the sign test finds it; whether the verdict does."""
        residuals, universe = self.planted(lexicon, size), self.universe

        def search(lenses):
            best = br.best_ranks(residuals, lenses, universe.words[lexicon].tolist()).best_rank
            return best.to_numpy().reshape(len(lenses), len(residuals), -1)

        effect = br.paired_contrast(search(self.lenses[:1])[0], self.control[0][:, lexicon])
        if effect.p > ALPHA:
            return effect.ratio, False, False
        both = np.stack([universe.ranks(residuals, universe.lens), self.control[0]])
        found = stands_out(effect, *both[..., universe.decoys(*lexicon)].swapaxes(1, 2))
        return (
            effect.ratio,
            True,
            found and stands_out(effect, search(self.lenses[1:]), self.control[1:][..., lexicon]),
        )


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


def power():
    planting, found = Planting(study(next(iter(MODELS)), pd.read_csv(ROOT / "params/threat.csv"))), []
    header("Planted size", "Median effect", "Sign test", "Verdict")
    for size in SIZES:
        at = np.array(
            [planting.detects(lexicon, size) for lexicon in planting.universe.unrelated()[:PLANTED]]
        )
        row(
            f"{100 * size:g}%",
            f"{np.median(at[:, 0]):.2f}×",
            *(f"{n:.0f} of {PLANTED}" for n in at[:, 1:].sum(0)),
        )
        found.append(at)
    (ROOT / "docs/images/power.png").write_bytes(render(power_figure(np.array(found)), "png"))


if __name__ == "__main__":
    parts = sys.argv[1:] or ["coherence", *PARTS, "power"]
    if "coherence" in parts:
        coherence()
    for names in (PARTS[part] for part in PARTS if part in parts):
        header(
            "Model", "Pairs", "Lexicons", "Usual recipe", "Sign test", "And draws", "And decoys", "Verdict"
        )
        for model in MODELS:
            false_alarms(model, names)
    if "power" in parts:
        power()
