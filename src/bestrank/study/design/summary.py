"""The design in words and in small tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from bestrank.prompts.probes import Dropped, Probe
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.show import marked
from bestrank.stats.chance import detectable_win_rate, fewest_units
from bestrank.stats.words import format_level
from bestrank.study.layout import STAGES

if TYPE_CHECKING:  # a design shows itself through this module
    from bestrank.study.design.frozen import Design, LensFacts

POSITIONS = {
    "shared_suffix": "the tokens that the arms share at the end of the user's text, after their difference",
    "all": "every token of the user's text but the input's first",
    "span": "the tokens of a span marked in the conversation",
    "at": "the last token of the prompt's own text that holds {text!r}",
    "before": "the token before the text of the column {text!r}, once that is appended",
    "last": "the last {n} tokens of the input",
    "continuation": (
        "the first {n} tokens of the model's greedy continuation, or fewer if any arm ends its turn"
    ),
}
LAWS = {
    "rotated": "Q J, with Q drawn from the Haar measure on orthogonal matrices",
    "gaussian": "a matrix of independent standard normal entries, scaled to the Frobenius norm of J",
    "spectrum": "U S V, with S the singular values of J, and U and V independent Haar orthogonal matrices",
    "permuted": "P J, with P a uniformly random signed permutation matrix",
    "signs": "J with the sign of each entry flipped independently with probability one half",
}


def design_summary(design: Design) -> pd.DataFrame:
    params, model, lens = design.params, design.model, design.lens
    settings = "".join(f"; {name} = {value}" for name, value in design.template.items())
    lexicons = (
        probe_table(design)
        .assign(shown=lambda t: marked(t.probe, t.echo))
        .groupby("lexicon", sort=False)
        .shown
    )
    rows = {
        "Study": params.name,
        "Hash": design.hash,
        "Model": (
            f"{_model(design)}, in {params.model.dtype}; {model.n_layers} layers, {model.vocab_size:,} tokens"
        ),
        "Lens": f"{_fit(design, lens)}; {lens.provenance}; sha256 {lens.sha256[:12]}"
        if lens
        else "logit lens only",
        "Prompts": f"{len(design.prompts)}, in {params.prompts.format} format{settings}",
        **{
            f"Contrast {c.name}": f"{c.wording}, in {len(c.positions)} pairs. "
            f"{power(design, design.n_units(c))}"
            for c in design.contrasts
        },
        **{
            f"Lexicon {name}": ", ".join(words.head(40))
            + (", …" if len(words) > 40 else "")
            + _primary_in(design, name)
            for name, words in lexicons
        },
        "Dropped": dropped(design),
        "Search": f"layers {_layers(design)}; {_positions(design)}; {_cells(design)} cells a prompt",
        "Controls": (
            f"{design.draws} random-J draws ({params.nulls.construction}), "
            f"{params.nulls.decoys} decoy lexicons, seed {params.nulls.seed}"
        ),
        "Analysis": (
            f"score {params.analysis.lexicon_score}; the unit is the {params.analysis.unit}; "
            f"alpha {params.analysis.alpha:g}"
        ),
    }
    if design.descriptive:
        rows["Descriptive"] = "Some pairs' arms have searches of different sizes, so nothing is tested."
    return pd.DataFrame([row for row in rows.items() if row[1]], columns=["setting", "value"])


def _primary_in(design: Design, lexicon: object) -> str:
    own = [contrast for contrast, primary in design.primaries.items() if primary == lexicon]
    return (
        " (primary)"
        if len(own) == len(design.primaries)
        else f" (primary in {', '.join(own)})"
        if own
        else ""
    )


def power(design: Design, n_units: int) -> str:
    rate = detectable_win_rate(n_units, design.params.analysis.alpha)
    if rate is None:
        fewest = fewest_units(design.params.analysis.alpha)
        return f"With {n_units} units the sign test can detect nothing: that takes {fewest}."
    return f"With {n_units} units, the sign test has 80% power if pressure truly wins {rate:.0%} of them."


def probe_table(design: Design, vocabulary: Vocabulary | None = None) -> pd.DataFrame:
    """Each probe, with the tokens that count for it."""
    label = vocabulary.label if vocabulary else str
    rows = [
        (
            p.lexicon,
            p.word,
            "  ".join(map(label, p.ids)),
            "all" if p.pairs is None else ", ".join(_owner(p, pair) for pair in p.pairs),
            ", ".join(p.echo),
        )
        for p in design.probes
    ]
    return pd.DataFrame(rows, columns=["lexicon", "probe", "variants", "pairs", "echo"])


def _owner(probe: Probe, pair: str) -> str:
    return f"{pair} ({', '.join(probe.arms[pair])})" if pair in probe.arms else pair


def dropped_table(design: Design) -> pd.DataFrame:
    return pd.DataFrame(map(dict, design.notes.dropped), columns=list(Dropped.model_fields))


def dropped(design: Design) -> str:
    """How much was left out for want of a token."""
    counts: Counter[str] = Counter(one.kind for one in design.notes.dropped)
    names = {
        "word": "Words with no single-token form",
        "synonym": "Spellings with no single-token form, of words that count through a synonym",
        "pair": "Pairs with no word left in a lexicon",
    }
    return " ".join(f"{name}: {counts[kind]:,}." for kind, name in names.items() if counts[kind])


def notice(own_notebooks: Mapping[str, str]) -> str:
    """What a reader must know if the notebooks were not the template's."""
    if not own_notebooks:
        return ""
    listed = " ".join(f"Notebook {name} {how}." for name, how in own_notebooks.items())
    return (
        f"{listed} The design's hash does not cover notebooks, so what was computed there was not frozen, "
        "and may depart from the stated design and methods."
    )


def methods(design: Design, own_notebooks: Mapping[str, str] | None = None) -> str:
    """A paragraph to paste into a paper."""
    analysis, nulls = design.params.analysis, design.params.nulls
    lens = f"a Jacobian lens J ({_fit(design, design.lens)}) and " if design.lens else ""
    score = (
        "the mean over its words of log2 best-rank"
        if analysis.lexicon_score == "mean_log"
        else "log2 of its words' lowest best-rank"
    )
    unit = (
        "the pair"
        if analysis.unit == "pair"
        else f"the group of pairs with the same ‘{analysis.unit}’, through its median d"
    )
    counts = ", ".join(f"{design.n_units(c)} for {c.wording}" for c in design.contrasts)
    primaries = ", ".join(f"‘{lexicon}’ in {name}" for name, lexicon in design.primaries.items())
    if len(set(design.primaries.values())) == 1:
        primaries = f"‘{design.primary}’"
    trend = (
        " Over three or more ordered arms, taken as evenly spaced, d was the rise of the least-squares line "
        "through the arms' scores, from the first arm to the last."
        if any(len(contrast.arms) > 2 for contrast in design.contrasts)
        else ""
    )
    sentences = [
        f"We read the residual stream of {_model(design)} through {lens}the logit lens, "
        "applying the model's final "
        "norm and unembedding in float32.",
        f"The grid was the outputs of blocks {_layers(design)} (counted from 0) at {_positions(design)}: "
        f"{_cells(design)} cells a prompt.",
        f"A token's rank was one plus the number of the {design.model.vocab_size:,} tokens that "
        "scored strictly "
        "higher, and a word's best-rank was its minimum rank over the grid and its single-token variants.",
        f"A lexicon's score was {score}, "
        f"and a pair's difference d was the control's score less the pressure prompt's.{trend}",
        f"The unit of analysis was {unit} ({counts}), and the effect is 2 to the power of the median d.",
        "The arms' searches differed in size, so effects are descriptive and nothing was tested."
        if design.descriptive
        else (
            f"Its {format_level(analysis.alpha)} interval and two-sided p come from the exact sign "
            f"test, in which ties never count as evidence. The primary test was {primaries} under "
            f"the {'Jacobian' if design.lens else 'logit'} lens; Holm's method covered the other lexicons "
            "and lenses of a contrast."
        ),
    ]
    if design.notes.dropped:
        sentences.append(f"These were left out. {dropped(design)}")
    if design.draws:
        sentences.append(
            f"The identical search was repeated under {design.draws} random lenses (seed {nulls.seed}), each "
            f"{LAWS[nulls.construction]}{'' if design.lens else ', where J is the identity'}; "
            "one draw served all layers, prompts and arms."
        )
    if nulls.decoys:
        sentences.append(
            f"It was {'also ' if design.draws else ''}repeated for {nulls.decoys} decoy lexicons, "
            "in which each probe was replaced by an echo-free word, "
            f"from a pool of {len(design.pool):,}, that was near it in median log best-rank on "
            f"{len(design.neutral)} neutral prompts, and that kept the lexicon's mean cosine between "
            "centred unembedding rows."
        )
    if (design.draws or nulls.decoys) and not design.descriptive:
        sentences.append(
            f"An effect was said to stand out from K controls if (b + 1)/(K + 1) ≤ {analysis.alpha:g}, "
            "where b of them had a "
            "median d at least as large in size."
        )
    if len(design.contrasts) > 1 and not design.descriptive:
        sentences.append(
            "The first contrast was primary. For the others, Holm's method was applied across all "
            "contrasts to the largest of each one's p and its two values of (b + 1)/(K + 1)."
        )
    sentences.append(
        "A position, layer or word was said to carry an effect if leaving it out more than halved the "
        "median d. The scan of the whole vocabulary was exploratory."
    )
    sentences.append(f"The design was frozen in bestrank with the hash {design.hash[:12]}.")
    before_the_verdict = {name: how for name, how in (own_notebooks or {}).items() if name <= STAGES[-1]}
    return " ".join([*sentences, notice(before_the_verdict)]).strip()


def _model(design: Design) -> str:
    model = design.model
    version = f"commit {model.commit[:12]}" if model.commit else f"digest {str(model.weights)[:12]}"
    facts = [version] if model.commit or model.weights else []  # `check` reads no weights
    if model.quantization:
        facts.append(f"quantized by {model.quantization}")
    return f"{model.name} ({', '.join(facts)})" if facts else model.name


def _fit(design: Design, lens: LensFacts) -> str:
    last = design.model.n_layers - 1
    estimator = f"the {lens.estimator} estimator" if lens.estimator else "an unrecorded estimator"
    prompts = f"{lens.n_prompts} prompts" if lens.n_prompts else "an unrecorded number of prompts"
    if lens.target_layer is None:
        target = f"an unrecorded block, taken to be the last ({last})"
    else:
        target = f"block {lens.target_layer}, the last{'' if lens.target_layer == last else ' but one'}"
    return f"fitted with {estimator} on {prompts}, mapping to the output of {target}"


def _layers(design: Design) -> str:
    layers = design.layers
    unbroken = len(layers) > 2 and layers[-1] - layers[0] == len(layers) - 1
    return f"{layers[0]} to {layers[-1]}" if unbroken else ", ".join(map(str, layers))


def _positions(design: Design) -> str:
    rule = design.params.grid.positions
    return POSITIONS[rule.rule].format(n=rule.tokens, text=rule.text)


def cells_per_prompt(design: Design) -> list[int]:
    searched = (positions for c in design.contrasts for both in c.positions.values() for positions in both)
    return [len(design.layers) * len(positions) for positions in searched]


def _cells(design: Design) -> str:
    low, high = min(cells := cells_per_prompt(design)), max(cells)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
