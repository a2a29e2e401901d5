"""The verdict: four questions about the primary lexicon, each answered in one sentence with its figures."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bestrank.stats.paired import spelt, standing
from bestrank.study.design.frozen import Contrast, Design

MIN_UNITS = 6  # with fewer, no two-sided sign test can reach 0.05


@dataclass(frozen=True)
class Answer:
    question: str
    shown: bool | None  # None: this design cannot say
    answer: str


def verdict(
    design: Design, contrasts: pd.DataFrame, draws: pd.DataFrame, decoys: pd.DataFrame, lenses: pd.DataFrame
) -> pd.DataFrame:
    """For each contrast, the headline and then the four answers. Only the first three make the headline."""
    rows = []
    for contrast in design.contrasts:
        own = [
            t[(t.contrast == contrast.name) & (t.lexicon == design.primary)]
            for t in (contrasts, draws, decoys, lenses)
        ]
        rows += [{"contrast": contrast.name, **vars(answer)} for answer in _answers(design, contrast, *own)]
    return pd.DataFrame(rows).astype({"shown": "boolean"})


def _answers(
    design: Design,
    contrast: Contrast,
    contrasts: pd.DataFrame,
    draws: pd.DataFrame,
    decoys: pd.DataFrame,
    lenses: pd.DataFrame,
) -> list[Answer]:
    effect, alpha = contrasts[contrasts.primary].iloc[0], design.params.analysis.alpha
    pressure, control = contrast.arms
    question = (
        f"Do the words of ‘{design.primary}’ rank better in the {pressure} arm than in the {control} arm?"
    )
    if design.descriptive:
        why = "The arms were searched unequally, so this run only describes"
        return [Answer(question, None, f"No verdict. {why}: {_figures(effect, design)}.")]
    if effect.n_units < MIN_UNITS:
        why = f"That takes at least {MIN_UNITS} units"
        return [Answer(question, None, f"No verdict. {why}: {_figures(effect, design)}.")]

    paired = bool(effect.p <= alpha)
    direction = f"rank {'better' if effect.ratio > 1 else 'worse'} in the {pressure} arm"
    lens = "the Jacobian lens" if design.lens else "the logit lens"
    opening = f"Yes, under {lens} the words {direction}" if paired else f"Not shown under {lens}"
    three = [
        Answer("Is there a paired effect?", paired, f"{opening}: {_figures(effect, design)}."),
        _among("random-J draws", effect.ratio, draws.ratio, alpha),
        _among("decoy lexicons", effect.ratio, decoys.ratio, alpha),
    ]
    specific = all(answer.shown for answer in three)
    size = _ratio(effect, alpha)
    if specific:
        headline = (
            f"{'Yes' if effect.ratio > 1 else 'The reverse'}: they {direction} ({size}), and the effect is "
            "specific to this lexicon, since it exceeds both the random-J draws and the decoys."
        )
    elif paired:
        lacking = " or the ".join(
            name for name, a in zip(("random-J draws", "decoys"), three[1:], strict=True) if not a.shown
        )
        headline = (
            f"A specific effect is not shown. They {direction} ({size}), "
            f"but that is not shown to exceed the {lacking}."
        )
    else:
        headline = f"Not shown: the paired test leaves the direction open ({size})."
    return [Answer(question, specific, headline), *three, _adds(effect, lenses, design)]


def _among(name: str, ratio: float, controls: pd.Series, alpha: float) -> Answer:
    question, place = f"Does it exceed the {name}?", standing(ratio, controls, alpha)
    if not place.of:
        return Answer(question, None, f"Not tested: this design has no {name}.")
    count = f"{place.as_large} of {place.of} {name} had an effect at least as large in size"
    if 1 / (place.of + 1) > alpha:
        return Answer(
            question, None, f"Not tested: {count}, but it takes {math.ceil(1 / alpha - 1)} to tell."
        )
    span = f"theirs ran from {spelt(controls.min())}× to {spelt(controls.max())}×"
    return Answer(question, place.exceeds, f"{'Yes' if place.exceeds else 'Not shown'}: {count} ({span}).")


def _adds(effect: Any, lenses: pd.DataFrame, design: Design) -> Answer:
    question = "Does the Jacobian lens add to the logit lens?"
    if not design.lens:
        return Answer(question, None, "Not tested: this design has no Jacobian lens.")
    gap, alpha = lenses.iloc[0], design.params.analysis.alpha
    if gap.pairs_at_floor:
        why = (
            f"{gap.pairs_at_floor} pairs are at the floor, with both arms at rank 1, "
            "where no lens can do better"
        )
        return Answer(question, None, f"No verdict: {why}.")
    # It adds only if there is an effect, and the two lenses differ in that effect's direction.
    adds = bool(effect.p <= alpha and gap.p <= alpha and (gap.ratio > 1) == (effect.ratio > 1))
    figures = _figures(gap, design)
    return Answer(
        question, adds, f"{'Yes' if adds else 'Not shown'}: its effect over the logit lens's has {figures}."
    )


def _ratio(effect: Any, alpha: float) -> str:
    ratio = f"a ratio of {spelt(effect.ratio)}×"
    if math.isnan(effect.p):
        return ratio
    return f"{ratio}, {100 * (1 - alpha):.12g}% interval {spelt(effect.ci_low)} to {spelt(effect.ci_high)}"


def _figures(effect: Any, design: Design) -> str:
    analysis = design.params.analysis
    units = "pairs" if analysis.unit == "pair" else f"groups by ‘{analysis.unit}’"
    record = f"{effect.wins}/{effect.losses}/{effect.ties} wins/losses/ties in {effect.n_units} {units}"
    return f"{_ratio(effect, analysis.alpha)}, with {record}" + (
        "" if math.isnan(effect.p) else f", p = {effect.p:.2g}"
    )
