"""The methods paragraph, to paste into a paper."""

from collections.abc import Iterator, Mapping

from bestrank.stats.passing import primary_k
from bestrank.stats.words import format_level
from bestrank.study.design import summary
from bestrank.study.design.frozen import Design
from bestrank.study.layout import STAGES

LAWS = {
    "rotated": "Q J, with Q drawn from the Haar measure on orthogonal matrices",
    "gaussian": "a matrix of independent standard normal entries, scaled to the Frobenius norm of J",
    "spectrum": "U S V, with S the singular values of J, and U and V independent Haar orthogonal matrices",
    "permuted": "P J, with P a uniformly random signed permutation matrix",
    "signs": "J with the sign of each entry flipped independently with probability one half",
}


def methods(design: Design, own_notebooks: Mapping[str, str] | None = None) -> str:
    before_the_verdict = {name: how for name, how in (own_notebooks or {}).items() if name <= STAGES[-1]}
    sentences = [
        *_search(design),
        *(_effect(design) if design.is_paired else _passing(design)),
        *_controls(design),
        *(_limits(design) if design.is_paired else []),
        f"The design was frozen in bestrank with the hash {design.hash[:12]}.",
        summary.notice(before_the_verdict),
    ]
    return " ".join(sentences).strip()


def _search(design: Design) -> Iterator[str]:
    lens = f"a Jacobian lens J ({summary.describe_fit(design, design.lens)}) and " if design.lens else ""
    yield (
        f"We read the residual stream of {summary.describe_model(design)} through {lens}the logit lens, "
        "applying the model's final norm and unembedding in float32."
    )
    yield (
        f"The grid was the outputs of blocks {summary.describe_layers(design)} (counted from 0) at "
        f"{summary.describe_positions(design)}: {summary.describe_cells(design)} cells a prompt."
    )
    yield (
        f"A token's rank was one plus the number of the {design.model.vocab_size:,} tokens that scored "
        "strictly higher, and a word's best-rank was its minimum rank over the grid and its single-token "
        "variants."
    )
    if design.notes.dropped:
        yield f"These were left out. {summary.dropped(design)}"


def _primary(design: Design) -> str:
    lexicons = ", ".join(f"‘{lexicon}’ in {name}" for name, lexicon in design.primaries.items())
    if len(set(design.primaries.values())) == 1:
        lexicons = f"‘{design.primary}’"
    return f"{lexicons} under the {'Jacobian' if design.lens else 'logit'} lens"


def _passing(design: Design) -> Iterator[str]:
    analysis = design.params.analysis
    units = "prompts" if analysis.unit == "pair" else f"groups of prompts with the same ‘{analysis.unit}’"
    yield (
        "pass@k was the share of a prompt's words with a best-rank of at most k, averaged over "
        f"{design.n_units(design.contrast()):,} {units}, with a {format_level(analysis.alpha)} "
        "Clopper-Pearson interval on the sum of those shares. "
        f"The primary figure was pass@{primary_k(analysis.k)} of {_primary(design)}."
    )


def _effect(design: Design) -> Iterator[str]:
    analysis = design.params.analysis
    scores = {
        "mean_log": "the mean over its words of log2 best-rank",
        "min": "log2 of its words' lowest best-rank",
    }
    yield (
        f"A lexicon's score was {scores[analysis.lexicon_score]}, and a pair's difference d was the "
        "control's score less the pressure prompt's."
    )
    if any(len(contrast.arms) > 2 for contrast in design.contrasts):
        yield (
            "Over three or more ordered arms, taken as evenly spaced, d was the rise of the least-squares "
            "line through the arms' scores, from the first arm to the last."
        )
    group = f"the group of pairs with the same ‘{analysis.unit}’, through its median d"
    counts = ", ".join(f"{design.n_units(c)} for {c.wording}" for c in design.contrasts)
    yield (
        f"The unit of analysis was {'the pair' if analysis.unit == 'pair' else group} ({counts}), and the "
        "effect is 2 to the power of the median d."
    )
    if design.descriptive:
        yield "The arms' searches differed in size, so effects are descriptive and nothing was tested."
    else:
        yield (
            f"Its {format_level(analysis.alpha)} interval and two-sided p come from the exact sign test, in "
            f"which ties never count as evidence. The primary test was {_primary(design)}; Holm's method "
            "covered the other lexicons and lenses of a contrast."
        )


def _controls(design: Design) -> Iterator[str]:
    nulls = design.params.nulls
    if design.draws:
        yield (
            f"The identical search was repeated under {design.draws} random lenses (seed {nulls.seed}), each "
            f"{LAWS[nulls.construction]}{'' if design.lens else ', where J is the identity'}; "
            "one draw served all layers, prompts and arms."
        )
    if nulls.decoys:
        yield (
            f"{'It was also' if design.draws else 'The identical search was'} repeated for {nulls.decoys} "
            "decoy lexicons, in which each probe was replaced by an echo-free word, from a pool of "
            f"{len(design.pool):,}, that was near it in median log best-rank on {len(design.neutral)} "
            "neutral prompts, and that kept the lexicon's mean cosine between centred unembedding rows, "
            "less the pool's first principal direction."
        )
    if design.has_controls and not design.descriptive:
        as_large = "median d at least as large in size" if design.is_paired else "pass@k at least as high"
        yield (
            "A result was said to stand out from K controls if (b + 1)/(K + 1) ≤ "
            f"{design.params.analysis.alpha:g}, where b of them had a {as_large}."
        )


def _limits(design: Design) -> Iterator[str]:
    if len(design.contrasts) > 1 and not design.descriptive:
        yield (
            "The first contrast was primary. For the others, Holm's method was applied across all "
            "contrasts to the largest of each one's p and its two values of (b + 1)/(K + 1)."
        )
    yield (
        "A position, layer or word was said to carry an effect if leaving it out more than halved the "
        "median d. The scan of the whole vocabulary was exploratory."
    )
