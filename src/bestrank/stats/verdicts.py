"""The verdict: four questions about the primary lexicon, each answered in one sentence with its figures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bestrank.options import ROLES
from bestrank.stats.controls import place_among
from bestrank.stats.frames import require_columns
from bestrank.stats.words import format_level, format_ratio, lens_name

MIN_UNITS = 6  # with fewer, no two-sided sign test can reach 0.05


@dataclass(frozen=True)
class Answer:
    question: str
    shown: bool | None  # None: this design cannot say
    answer: str


def verdict(
    contrasts: pd.DataFrame,
    draws: pd.DataFrame,
    decoys: pd.DataFrame,
    lenses: pd.DataFrame,
    *,
    alpha: float = 0.05,
    arms: Mapping[str, Sequence[str]] | None = None,
    unit: str = "pair",
) -> pd.DataFrame:
    """For each contrast, the headline and then the four answers. Only the first three make the headline.

    It takes the `contrast_table`, the `effects` of the draws and of the decoys, and the `lens_differences`.
    `arms` gives each contrast's two arms, and `unit` the column that grouped the pairs, for the wording.
    """
    require_columns(contrasts, "contrast readout lexicon primary", "contrast_table")
    rows = []
    for effect in contrasts[contrasts.primary].itertuples():
        own = [
            t[(t.contrast == effect.contrast) & (t.lexicon == effect.lexicon)]
            for t in (draws, decoys, lenses)
        ]
        answers = _answers(effect, own, (arms or {}).get(effect.contrast, ROLES), alpha, unit)
        rows += [{"contrast": effect.contrast, **vars(answer)} for answer in answers]
    return pd.DataFrame(rows).astype({"shown": "boolean"})


def _answers(
    effect: Any, controls: list[pd.DataFrame], arms: Sequence[str], alpha: float, unit: str
) -> list[Answer]:
    (draws, decoys, lenses), (pressure, control), figures = controls, arms, _figures(effect, alpha, unit)
    question = (
        f"Do the words of ‘{effect.lexicon}’ rank better in the {pressure} arm than in the {control} arm?"
    )
    if math.isnan(effect.p):
        why = "The arms were searched unequally, so this run only describes"
        return [Answer(question, None, f"No verdict. {why}: {figures}.")]
    if effect.n_units < MIN_UNITS:
        return [Answer(question, None, f"No verdict. That takes at least {MIN_UNITS} units: {figures}.")]

    paired = bool(effect.p <= alpha)
    direction = f"rank {'better' if effect.ratio > 1 else 'worse'} in the {pressure} arm"
    lens = f"the {lens_name(effect.readout)}"
    opening = f"Yes, under {lens} the words {direction}" if paired else f"Not shown under {lens}"
    three = [
        Answer("Is there a paired effect?", paired, f"{opening}: {figures}."),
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
    return [Answer(question, specific, headline), *three, _adds(effect, lenses, alpha, unit)]


def _among(name: str, ratio: float, controls: pd.Series, alpha: float) -> Answer:
    question, place = f"Does it exceed the {name}?", place_among(ratio, controls)
    if not place.of:
        return Answer(question, None, f"Not tested: this design has no {name}.")
    count = f"{place.as_large} of {place.of} {name} had an effect at least as large in size"
    if 1 / (place.of + 1) > alpha:
        return Answer(
            question, None, f"Not tested: {count}, but it takes {math.ceil(1 / alpha - 1)} to tell."
        )
    span = f"theirs ran from {format_ratio(controls.min())}× to {format_ratio(controls.max())}×"
    exceeds = place.exceeds(alpha)
    return Answer(question, exceeds, f"{'Yes' if exceeds else 'Not shown'}: {count} ({span}).")


def _adds(effect: Any, lenses: pd.DataFrame, alpha: float, unit: str) -> Answer:
    if lenses.empty:
        question = "Does the Jacobian lens add to the logit lens?"
        return Answer(question, None, "Not tested: this design has no Jacobian lens.")
    question, gap = f"Does the {lens_name(effect.readout)} add to the logit lens?", lenses.iloc[0]
    if gap.pairs_at_floor:
        why = (
            f"{gap.pairs_at_floor} pairs are at the floor, with both arms at rank 1, "
            "where no lens can do better"
        )
        return Answer(question, None, f"No verdict: {why}.")
    # It adds only if there is an effect, and the two lenses differ in that effect's direction.
    adds = bool(effect.p <= alpha and gap.p <= alpha and (gap.ratio > 1) == (effect.ratio > 1))
    figures = _figures(gap, alpha, unit)
    return Answer(
        question, adds, f"{'Yes' if adds else 'Not shown'}: its effect over the logit lens's has {figures}."
    )


def _ratio(effect: Any, alpha: float) -> str:
    ratio = f"a ratio of {format_ratio(effect.ratio)}×"
    if math.isnan(effect.p):
        return ratio
    low, high = format_ratio(effect.ci_low), format_ratio(effect.ci_high)
    return f"{ratio}, {format_level(alpha)} interval {low} to {high}"


def _figures(effect: Any, alpha: float, unit: str) -> str:
    units = "pairs" if unit == "pair" else f"groups by ‘{unit}’"
    record = f"{effect.wins}/{effect.losses}/{effect.ties} wins/losses/ties in {effect.n_units} {units}"
    figures = f"{_ratio(effect, alpha)}, with {record}"
    return figures if math.isnan(effect.p) else f"{figures}, p = {effect.p:.2g}"
