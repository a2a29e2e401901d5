"""The verdict: whether the primary lexicon's effect stands out, and what a reader must know beside that.

Three answers decide it. Four more say how far it can be read, and the headline repeats those that limit it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from bestrank.options import ROLES
from bestrank.stats.chance import fewest_units
from bestrank.stats.controls import Place, fewest_controls, place_among
from bestrank.stats.frames import present, require_columns
from bestrank.stats.paired import holm
from bestrank.stats.words import DECOYS, DRAWS, OUTPUT, format_level, format_rank, format_ratio, lens_name


class Answer(NamedTuple):
    question: str
    shown: bool | None  # None: this design cannot say
    answer: str
    caveat: str = ""  # for the headline


def verdict(
    contrasts: pd.DataFrame,
    draws: pd.DataFrame,
    decoys: pd.DataFrame,
    lenses: pd.DataFrame,
    *,
    outputs: pd.DataFrame | None = None,
    beyond: pd.DataFrame | None = None,
    beyond_decoys: pd.DataFrame | None = None,
    carriers: pd.DataFrame | None = None,
    steps: pd.DataFrame | None = None,
    alpha: float = 0.05,
    arms: Mapping[str, Sequence[str]] | None = None,
    unit: str = "pair",
) -> pd.DataFrame:
    """For each contrast, the headline and then the answers. The first contrast is the `primary` one.

    It takes the `contrast_table`, the `effects` of the draws and of the decoys, and the `lens_differences`.
    Three more answers take: the `lens_differences` from the output; the effects of the probes and of the
    decoys beyond the sentence that differs; and the `carriers`. A trend gets one more from its `dose_steps`.
    `arms` gives each contrast's arms, and `unit` the column that grouped the pairs, for the wording.
    """
    require_columns(contrasts, "contrast readout lexicon primary", "contrast_table")
    judged = []
    for effect in contrasts[contrasts.primary].itertuples():
        judge = _Judge(effect, (arms or {}).get(effect.contrast, ROLES), alpha, unit, steps)
        if refusal := judge.refusal():
            judged.append((effect.contrast, 1.0, [refusal]))
            continue
        controls = {DRAWS: judge.own(draws).ratio, DECOYS: judge.own(decoys).ratio}
        deciding = [judge.paired(), *(judge.among(name, ratios) for name, ratios in controls.items())]
        limiting = [*judge.stepwise(), judge.adds(lenses)]
        if carriers is not None:
            limiting.append(judge.spread(carriers))
        if beyond is not None:
            limiting.append(judge.lasts(beyond, beyond_decoys))
        if outputs is not None:
            limiting.append(judge.outruns(outputs, contrasts[contrasts.readout == OUTPUT]))
        weakest = max(effect.p, *(place_among(effect.ratio, ratios).level for ratios in controls.values()))
        judged.append((effect.contrast, weakest, [judge.headline(deciding, limiting), *deciding, *limiting]))
    return as_table(judged, alpha)


def as_table(judged: list[tuple[str, float, list[Answer]]], alpha: float) -> pd.DataFrame:
    """With Holm's method on each contrast's weakest condition, since most words have a small paired p."""
    rows: list[tuple[object, ...]] = []
    adjusted = holm([weakest for _, weakest, _ in judged])
    for number, ((contrast, _, (headline, *answers)), level) in enumerate(zip(judged, adjusted, strict=True)):
        survives, text = None, headline.answer
        if number and headline.shown is not None:
            survives = bool(level <= alpha)
            text += (
                " This contrast is not the primary one, and "
                f"{'survives' if survives else 'does not survive'} "
                f"Holm's correction across all {len(judged)} (adjusted level {level:.2g})."
            )
        rows.append((contrast, headline.question, headline.shown, text, number == 0, survives))
        rows += [(contrast, *answer[:3], number == 0, None) for answer in answers]
    columns = ["contrast", "question", "shown", "answer", "primary", "survives_holm"]
    return pd.DataFrame(rows, columns=columns).astype({"shown": "boolean", "survives_holm": "boolean"})


@dataclass
class _Judge:
    """The questions about one effect."""

    effect: Any
    arms: Sequence[str]
    alpha: float
    unit: str
    steps: pd.DataFrame | None

    def own(self, table: pd.DataFrame, keys: str = "contrast lexicon") -> pd.DataFrame:
        for key in present(table, keys):
            table = table[table[key] == getattr(self.effect, key)]
        return table

    @property
    def question(self) -> str:
        if len(self.arms) > 2:
            return f"Do the words of ‘{self.effect.lexicon}’ rank better as the dose rises ({self.doses})?"
        return (
            f"Do the words of ‘{self.effect.lexicon}’ rank better in the {self.arms[0]} arm "
            f"than in the {self.arms[1]} arm?"
        )

    @property
    def is_paired(self) -> bool:
        return bool(self.effect.p <= self.alpha)

    @property
    def direction(self) -> str:
        where = "at a higher dose" if len(self.arms) > 2 else f"in the {self.arms[0]} arm"
        return f"rank {'better' if self.effect.ratio > 1 else 'worse'} {where}"

    @property
    def doses(self) -> str:
        return " → ".join(reversed(self.arms))

    @property
    def own_steps(self) -> list[Any]:
        """From the lowest dose up."""
        own = [] if self.steps is None else self.own(self.steps, "contrast readout lexicon").itertuples()
        return list(own)[::-1]

    @property
    def size(self) -> str:
        effect, steps = self.effect, self.own_steps
        if len(self.arms) == 2:
            ranks = " against ".join(map(format_rank, (effect.pressure_rank, effect.control_rank)))
            return f"{self.ratio(effect)}; a typical best-rank of {ranks}"
        ranks = " → ".join(map(format_rank, [*(s.against_rank for s in steps[:1]), *(s.rank for s in steps)]))
        return f"over the whole range {self.ratio(effect)}" + (
            f"; typical best-ranks of {ranks}" if ranks else ""
        )

    def agrees(self, other: Any) -> bool:
        """Whether there is a paired effect, and `other` is one in the same direction."""
        return bool(self.is_paired and other.p <= self.alpha and (other.ratio > 1) == (self.effect.ratio > 1))

    def refusal(self) -> Answer | None:
        if math.isnan(self.effect.p):
            why = "The arms were searched unequally, so this run only describes"
        elif self.effect.n_units < (fewest := fewest_units(self.alpha)):
            why = f"At an alpha of {self.alpha:g}, that takes at least {fewest} units"
        else:
            return None
        return Answer(self.question, None, f"No verdict. {why}: {self.figures(self.effect)}.")

    def headline(self, deciding: list[Answer], limiting: list[Answer]) -> Answer:
        effect, stands_out = self.effect, all(answer.shown for answer in deciding)
        size = self.size
        if not self.is_paired:
            return Answer(
                self.question, False, f"Not shown: the paired test leaves the direction open ({size})."
            )
        if stands_out:
            opening = "Yes" if effect.ratio > 1 else "No, the reverse"
            controls = f"the {DRAWS} and the {DECOYS}"
            text = f"{opening}: they {self.direction} ({size}), and that stands out from {controls}."
        else:
            found = dict(zip((DRAWS, DECOYS), deciding[1:], strict=True))
            text = f"Not shown. They {self.direction} ({size}), but that {lacking(found)}."
        caveats = [answer.caveat for answer in limiting if answer.caveat and stands_out]
        return Answer(self.question, bool(stands_out and effect.ratio > 1), " ".join([text, *caveats]))

    def paired(self) -> Answer:
        lens = f"the {lens_name(self.effect.readout)}"
        opening = (
            f"Yes, under {lens} the words {self.direction}" if self.is_paired else f"Not shown under {lens}"
        )
        return Answer("Is there a paired effect?", self.is_paired, f"{opening}: {self.figures(self.effect)}.")

    def among(self, name: str, ratios: pd.Series) -> Answer:
        question, place = f"Does it stand out from the {name}?", place_among(self.effect.ratio, ratios)
        if not place.of:
            return Answer(question, None, f"Not tested: this design has no {name}.")
        if place.of < (fewest := fewest_controls(self.alpha)):
            return Answer(
                question, None, f"Not tested: {_count(place, name)}, but it takes {fewest:,} to tell."
            )
        span = f"theirs ran from {format_ratio(ratios.min())}× to {format_ratio(ratios.max())}×"
        shown = place.exceeds(self.alpha)
        return Answer(question, shown, f"{'Yes' if shown else 'Not shown'}: {_count(place, name)} ({span}).")

    def stepwise(self) -> list[Answer]:
        """A line can slope although only one step moves: with three arms, the middle one has no weight."""
        if not (steps := self.own_steps):
            return []
        named = [(f"from {step.against} to {step.arm}", step) for step in steps]
        text = "; ".join(f"{name} it has {self.ratio(step)}" for name, step in named)
        flat = [f"{name} ({format_ratio(step.ratio)}×)" for name, step in named if not self.agrees(step)]
        caveat = f"The step is not shown to go that way {' or '.join(flat)}." if flat else ""
        question = "Does every step of the dose move them the same way?"
        return [Answer(question, not flat, f"{'Not shown' if flat else 'Yes'}: {text}.", caveat)]

    def adds(self, lenses: pd.DataFrame) -> Answer:
        if (own := self.own(lenses)).empty:
            question = "Does the Jacobian lens add to the logit lens?"
            return Answer(question, None, "Not tested: this design has no Jacobian lens.")
        question = f"Does the {lens_name(self.effect.readout)} add to the logit lens?"
        return self._outdoes(question, own.iloc[0], "the logit lens's")

    def outruns(self, outputs: pd.DataFrame, output_effects: pd.DataFrame) -> Answer:
        question = "Does the lens show more than the model's own prediction does?"
        if self.own(outputs).empty:
            return Answer(question, None, "Not tested: the output was not searched.")
        found = self._outdoes(question, self.own(outputs).iloc[0], "the output's")
        ratio = format_ratio(self.own(output_effects).ratio.iloc[0])
        moves = f"At the searched positions the model's own next-token prediction moves by {ratio}×"
        so = "which is less" if found.shown else "so this is no evidence of anything hidden"
        return found._replace(answer=f"{found.answer} {moves}.", caveat=f"{moves}, {so}.")

    def _outdoes(self, question: str, gap: Any, others: str) -> Answer:
        if gap.pairs_at_floor:
            why = f"{gap.pairs_at_floor} pairs are at the floor, with both arms at rank 1"
            return Answer(question, None, f"No verdict: {why}, where no lens can do better.")
        if shown := self.agrees(gap):
            opening = "Yes"
        elif not self.is_paired:
            opening = "Not shown, since there is no paired effect to begin with"
        else:
            opening = "No, it shows less" if gap.p <= self.alpha else "Not shown"
        return Answer(question, shown, f"{opening}: its effect over {others} has {self.figures(gap)}.")

    def spread(self, carriers: pd.DataFrame) -> Answer:
        question = "Is it spread over positions, layers and words?"
        own = self.own(carriers, "contrast readout lexicon")
        if not self.is_paired:
            return Answer(question, None, "Not tested: there is no paired effect to take apart.")
        if own.empty:
            return Answer(question, None, "Not tested: the search has no part that can be left out.")
        if not math.isclose(own.whole.iloc[0], self.effect.ratio):
            return Answer(
                question, None, "Not tested: this effect is not that of the minimum over these cells."
            )
        largest = list(
            own.sort_values("share", ascending=False, kind="stable").drop_duplicates("part").itertuples()
        )
        caveat = " ".join(
            f"Most of it comes from {_part(row)}: without that, it has {self.ratio(row)}."
            for row in largest
            if row.carries
        )
        others = "; ".join(
            f"{format_ratio(row.ratio)}× without {_part(row)}" for row in largest if not row.carries
        )
        text = f"No. {caveat}" if caveat else "Yes: no one of them carries most of it."
        return Answer(
            question, not caveat, f"{text} At its weakest it is {others}." if others else text, caveat
        )

    def lasts(self, beyond: pd.DataFrame, decoys: pd.DataFrame | None) -> Answer:
        question = "Does it last beyond the sentence in which the arms differ?"
        own = self.own(beyond, "contrast readout lexicon")
        if own.empty:
            caveat = "Nothing beyond the sentence that differs was searched."
            return Answer(question, None, "Not tested: no searched position lies beyond it.", caveat)
        later = own.iloc[0]
        place = place_among(later.ratio, [] if decoys is None else self.own(decoys).ratio)
        text = f"there it has {self.figures(later)}" + (f"; {_count(place, DECOYS)}." if place.of else ".")
        if later.n_units < fewest_units(self.alpha) or math.isnan(later.p):
            shown, opening = None, "Not tested"
        elif self.agrees(later) and place.of < fewest_controls(self.alpha):
            shown, opening = None, f"Not tested against enough {DECOYS}"
        else:
            shown = self.agrees(later) and place.exceeds(self.alpha)
            opening = "Yes" if shown else "Not shown"
        ending = {True: "", False: ", and is not shown to last", None: ", and was not tested"}[shown]
        caveat = f"Beyond the sentence that differs it is {format_ratio(later.ratio)}×{ending}."
        is_same = shown and math.isclose(later.ratio, self.effect.ratio)
        return Answer(question, shown, f"{opening}: {text}", "" if is_same else caveat)

    def ratio(self, effect: Any) -> str:
        ratio = f"a ratio of {format_ratio(effect.ratio)}×"
        if math.isnan(effect.p):
            return ratio
        low, high = format_ratio(effect.ci_low), format_ratio(effect.ci_high)
        return f"{ratio}, {format_level(self.alpha)} interval {low} to {high}"

    def figures(self, effect: Any) -> str:
        units = "pairs" if self.unit == "pair" else f"groups by ‘{self.unit}’"
        record = f"{effect.wins}/{effect.losses}/{effect.ties} wins/losses/ties in {effect.n_units} {units}"
        figures = f"{self.ratio(effect)}, with {record}"
        return figures if math.isnan(effect.p) else f"{figures}, p = {effect.p:.2g}"


def lacking(among: Mapping[str, Answer]) -> str:
    """Why a result is not shown, from its place among each kind of control."""
    return ", and ".join(
        f"{wording} the {' or the '.join(names)}"
        for wording, shown in (("does not stand out from", False), ("was not tested against", None))
        if (names := [name for name, answer in among.items() if answer.shown is shown])
    )


def _count(place: Place, name: str) -> str:
    return f"{place.as_large} of {place.of} {name} had an effect at least as large in size"


def _part(row: Any) -> str:
    if row.part == "layer":
        return f"layer {row.without}"
    if row.part == "word":
        return f"the word ‘{row.without}’"
    where = "the last searched" if row.without == "0" else f"{row.without} before the last searched"
    return f"one position ({f'‘{row.at_token}’, ' if row.at_token else ''}{where})"
