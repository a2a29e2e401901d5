"""The design in words and in small tables."""

from collections import Counter
from collections.abc import Mapping

import pandas as pd

from bestrank.prompts.probes import Dropped, Probe
from bestrank.prompts.vocabulary import Vocabulary
from bestrank.show import marked
from bestrank.stats.chance import detectable_win_rate, fewest_units
from bestrank.stats.passing import primary_k
lazy from bestrank.study.design.frozen import Design, LensFacts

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


def design_summary(design: Design) -> pd.DataFrame:
    params, model, lens = design.params, design.model, design.lens
    settings = "".join(f"; {name} = {value}" for name, value in design.template.items())
    kind = "" if design.is_paired else " single ones"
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
            f"{describe_model(design)}, in {params.model.dtype}; "
            f"{model.n_layers} layers, {model.vocab_size:,} tokens"
        ),
        "Lens": f"{describe_fit(design, lens)}; {lens.provenance}; sha256 {lens.sha256[:12]}"
        if lens
        else "logit lens only",
        "Prompts": f"{len(design.prompts):,}{kind}, in {params.prompts.format} format{settings}",
        **{
            f"Contrast {c.name}": f"{c.wording}, in {len(c.positions)} pairs. "
            f"{power(design, design.n_units(c))}"
            for c in design.contrasts
            if design.is_paired
        },
        **{
            f"Lexicon {name}": ", ".join(words.head(24))
            + (", …" if len(words) > 24 else "")
            + _primary_in(design, name)
            for name, words in lexicons
        },
        "Dropped": dropped(design),
        "Search": (
            f"layers {describe_layers(design)}; {describe_positions(design)}; "
            f"{describe_cells(design)} cells a prompt"
        ),
        "Controls": (
            f"{design.draws} random-J draws ({params.nulls.construction}), "
            f"{params.nulls.decoys} decoy lexicons, seed {params.nulls.seed}"
        ),
        "Analysis": (
            (
                f"score {params.analysis.lexicon_score}"
                if design.is_paired
                else f"pass@{primary_k(params.analysis.k)}"
            )
            + f"; the unit is the {_unit(design)}; "
            f"alpha {params.analysis.alpha:g}"
        ),
    }
    if design.descriptive:
        rows["Descriptive"] = "Some pairs' arms have searches of different sizes, so nothing is tested."
    return pd.DataFrame([row for row in rows.items() if row[1]], columns=["setting", "value"])


def _unit(design: Design) -> str:
    unit = design.params.analysis.unit
    return design.items[:-1] if unit == "pair" else unit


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
        "pair": f"{design.items.title()} with no word left in a lexicon",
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


def describe_model(design: Design) -> str:
    model = design.model
    version = f"commit {model.commit[:12]}" if model.commit else f"digest {str(model.weights)[:12]}"
    facts = [version] if model.commit or model.weights else []  # `check` reads no weights
    if model.quantization:
        facts.append(f"quantized by {model.quantization}")
    return f"{model.name} ({', '.join(facts)})" if facts else model.name


def describe_fit(design: Design, lens: LensFacts) -> str:
    last = design.model.n_layers - 1
    estimator = f"the {lens.estimator} estimator" if lens.estimator else "an unrecorded estimator"
    prompts = f"{lens.n_prompts} prompts" if lens.n_prompts else "an unrecorded number of prompts"
    if lens.target_layer is None:
        target = f"an unrecorded block, taken to be the last ({last})"
    else:
        target = f"block {lens.target_layer}, the last{'' if lens.target_layer == last else ' but one'}"
    return f"fitted with {estimator} on {prompts}, mapping to the output of {target}"


def describe_layers(design: Design) -> str:
    layers = design.layers
    unbroken = len(layers) > 2 and layers[-1] - layers[0] == len(layers) - 1
    return f"{layers[0]} to {layers[-1]}" if unbroken else ", ".join(map(str, layers))


def describe_positions(design: Design) -> str:
    rule = design.params.grid.positions
    return POSITIONS[rule.rule].format(n=rule.tokens, text=rule.text)


def cells_per_prompt(design: Design) -> list[int]:
    searched = (positions for c in design.contrasts for both in c.positions.values() for positions in both)
    return [len(design.layers) * len(positions) for positions in searched]


def describe_cells(design: Design) -> str:
    low, high = min(cells := cells_per_prompt(design)), max(cells)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"
