"""The verdict on single prompts: whether pass@k stands out from what the same search gives by chance."""

from typing import Any

import pandas as pd
from scipy.stats import binomtest

from bestrank.errors import InputError
from bestrank.stats.contrasts import Unit
from bestrank.stats.controls import Place, fewest_controls
from bestrank.stats.frames import require_columns
from bestrank.stats.paired import zero_ties
from bestrank.stats.passing import primary_k, prompt_shares
from bestrank.stats.verdicts import Answer, as_table, lacking
from bestrank.stats.words import DECOYS, DRAWS, OUTPUT, format_level, format_share, lens_name

CONTROLS = {DRAWS: "draws", DECOYS: "decoys"}  # and their columns
LIMIT = "With no control prompts, it does not show that a word ranks well because of its own prompt."


def pass_verdict(
    passes: pd.DataFrame,
    best: pd.DataFrame,
    *,
    readout: str,
    lexicon: str,
    unit: Unit = "pair",
    alpha: float = 0.05,
) -> pd.DataFrame:
    """The headline and its answers, as `verdict` gives them, at the middle one of the table's `k`.

    `passes` is what `beside_controls` gives for the best-ranks `best`.
    """
    require_columns(passes, "readout lexicon arm k share draws decoys", "beside_controls")
    own = passes[(passes.lexicon == lexicon) & (passes.k == primary_k(passes.k.tolist()))]
    if (own.readout == readout).sum() != 1:
        raise InputError(
            f"passes: expected one arm's, with the lexicon '{lexicon}' under the readout '{readout}'."
        )
    rows: dict[Any, Any] = {row.readout: row for row in own.itertuples()}
    found = rows.pop(readout)
    deciding = {name: _among(found, name, alpha) for name in CONTROLS}
    answers = [_headline(found, rows, deciding, alpha), *deciding.values()]
    if "logit" in rows:
        answers.append(_adds(found, rows["logit"], best[best.lexicon == lexicon], unit, alpha))
    return as_table([(getattr(found, "contrast", ""), 1.0, answers)], alpha)


def _headline(found: Any, others: dict[str, Any], deciding: dict[str, Answer], alpha: float) -> Answer:
    question = f"Do the words of ‘{found.lexicon}’ reach the top {found.k:,} more often than by chance?"
    interval = f"{format_level(alpha)} interval {format_share(found.ci_low)} to {format_share(found.ci_high)}"
    size = (
        f"pass@{found.k} is {format_share(found.share)} under the {lens_name(found.readout)} "
        f"({interval}, on {found.n_units:,} unit{'s' if found.n_units > 1 else ''})"
    )
    shown = all(answer.shown for answer in deciding.values())
    if shown:
        sentences = [f"Yes: {size}, which stands out from the {DRAWS} and the {DECOYS}."]
    else:
        sentences = [f"Not shown: {size}, and that {lacking(deciding)}."]
    if means := [
        f"the {name} {format_share(getattr(found, f'{column}_mean'))}"
        for name, column in CONTROLS.items()
        if pd.notna(getattr(found, column))
    ]:
        sentences.append(f"On average the same search gives {' and '.join(means)}.")
    names = {OUTPUT: "model's own next-token prediction"}
    sentences += [
        f"The {names.get(name, lens_name(name))} reaches {format_share(row.share)}."
        for name, row in others.items()
    ]
    return Answer(question, shown, " ".join([*sentences, LIMIT] if shown else sentences))


def _among(found: Any, name: str, alpha: float) -> Answer:
    question, column = f"Does it stand out from the {name}?", CONTROLS[name]
    if pd.isna(getattr(found, column)):
        return Answer(question, None, f"Not tested: this design has no {name}.")
    place = Place(int(getattr(found, f"{column}_as_high")), int(getattr(found, column)))
    count = f"{place.as_large} of {place.of} {name} had a pass@{found.k} at least as high"
    if place.of < (fewest := fewest_controls(alpha)):
        return Answer(question, None, f"Not tested: {count}, but it takes {fewest:,} to tell.")
    shown, highest = place.exceeds(alpha), format_share(getattr(found, f"{column}_max"))
    return Answer(question, shown, f"{'Yes' if shown else 'Not shown'}: {count} (the highest was {highest}).")


def _adds(found: Any, logit: Any, best: pd.DataFrame, unit: Unit, alpha: float) -> Answer:
    """Most units pass or fail under both lenses, so only the others count, as in McNemar's exact test."""
    shares = prompt_shares(best, [found.k], ["readout"], unit)[found.k].groupby(["readout", "unit"]).mean()
    gaps = zero_ties(shares[found.readout] - shares["logit"])
    more, fewer = int((gaps > 0).sum()), int((gaps < 0).sum())
    p = binomtest(more, more + fewer).pvalue if more + fewer else 1.0
    opening = "Not shown" if p > alpha else "Yes" if more > fewer else "No, it shows less"
    return Answer(
        f"Does the {lens_name(found.readout)} add to the logit lens?",
        opening == "Yes",
        f"{opening}: {format_share(found.share)} against {format_share(logit.share)}. More words pass in "
        f"{more} units, and fewer in {fewer}, p = {p:.2g}.",
    )
