"""What else moved: every token's paired effect, from a `scan`. It is exploratory, and tests nothing.

The largest of V effects is large by selection alone. `held_out_movers` therefore chooses on half of the
units and measures on the other half.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from bestrank.errors import InputError
from bestrank.options import ROLES, checked
from bestrank.prompts.echo import Passage
from bestrank.stats.contrasts import Unit, units_of
from bestrank.stats.paired import zero_ties
from bestrank.stats.roles import Arms, line_ends, require_all_arms, roles_in, with_roles
lazy from bestrank.lexicons import probes_for
lazy from bestrank.model.residuals import Residuals, require_residuals

ENTRIES = 2**21  # pairs × tokens in one step
WAYS = {"better": 1, "worse": -1}
MOVER = ["contrast", "direction", "token_id", "token", "echo"]
Count = Annotated[int, Field(ge=0)]


def movers(
    scan: np.ndarray, residuals: Residuals, top: int = 25, *, unit: Unit = "pair", arms: Arms = None
) -> pd.DataFrame:
    """The `top` tokens that moved most each way, with their `ratio`, `wins` and `losses` over all units."""
    found = []
    for contrast, pairs in _contrasts(scan, residuals, unit, arms):
        moved = _effects(scan, pairs)
        found.append(_furthest(moved.ratio, top, contrast, pairs, residuals).join(moved, on="token_id"))
    return (
        pd.concat(found, ignore_index=True)
        if found
        else pd.DataFrame(columns=[*MOVER, "ratio", "wins", "losses"])
    )


def held_out_movers(
    scan: np.ndarray,
    residuals: Residuals,
    top: int = 25,
    seed: int = 0,
    *,
    unit: Unit = "pair",
    arms: Arms = None,
) -> pd.DataFrame:
    """Movers by their `chosen_ratio` on a random half of the units, with their effect on the others."""
    found = []
    for contrast, pairs in _contrasts(scan, residuals, unit, arms):
        units = pairs.unit.unique()
        if len(units) > 1:
            order = np.random.default_rng([checked(Count, seed, "seed"), 0, 2]).permutation(len(units))
            chooses = pairs.unit.isin(units[order[: len(units) // 2]])
            ratios = _effects(scan, pairs[chooses]).ratio
            chosen = _furthest(ratios, top, contrast, pairs, residuals)
            measured = _effects(scan[:, chosen.token_id], pairs[~chooses])
            found.append(chosen.join(ratios.rename("chosen_ratio"), on="token_id").join(measured))
    columns = [*MOVER, "chosen_ratio", "ratio", "wins", "losses"]
    return pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=columns)


def standing(
    scan: np.ndarray,
    residuals: Residuals,
    probes: Any,
    *,
    unit: Unit = "pair",
    arms: Arms = None,
) -> pd.DataFrame:
    """Each probe's `ratio`, its `place` among all tokens' with 1 the highest, and the share that lie `below`.

    A probe that belongs to some pairs is set among the tokens' ratios on those pairs.
    """
    by_pairs, rows = defaultdict(list), []
    for probe in probes_for(residuals, probes):
        by_pairs[tuple(probe.pairs or ())].append(probe)
    for contrast, pairs in _contrasts(scan, residuals, unit, arms):
        for owners, words in by_pairs.items():
            if len(own := pairs[pairs.index.isin(owners)] if owners else pairs):
                ratios = _effects(scan, own).ratio.to_numpy()
                best = np.stack([scan[:, probe.ids].min(axis=1) for probe in words], axis=1)
                for probe, ratio in zip(words, _effects(best, own).ratio, strict=True):
                    place, below = 1 + np.sum(ratios > ratio), np.mean(ratios < ratio)
                    rows.append(
                        (contrast, probe.lexicon, probe.word, ", ".join(probe.echo), ratio, place, below)
                    )
    return pd.DataFrame(rows, columns=["contrast", "lexicon", "probe", "echo", "ratio", "place", "below"])


def _contrasts(
    scan: np.ndarray, residuals: Residuals, unit: Unit, arms: Arms
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each with its pairs: each role's row of the scan, and last their `unit`."""
    require_residuals(residuals)
    if (shape := getattr(scan, "shape", None)) != (expected := (len(residuals), len(residuals.head.weight))):
        raise InputError(
            f"scan: expected what scan gives for these residuals, of shape {expected}, not {shape}."
        )
    prompts = with_roles(residuals.labels.assign(row=range(len(residuals))), arms)
    for contrast, own in prompts.groupby("contrast", sort=False):
        pairs = own.pivot(index="pair", columns="role", values="row").reindex(
            own.pair.unique(), columns=roles_in(own)
        )
        require_all_arms(pairs)
        yield str(contrast), pairs.assign(unit=units_of(pairs.index.to_series(), own, unit))


def _effects(best: np.ndarray, pairs: pd.DataFrame) -> pd.DataFrame:
    """For each column of `best`. A group of paraphrases gives its median."""
    step, parts = max(ENTRIES // len(pairs), 1), []
    for start in range(0, best.shape[1], step) or [0]:
        ranks = {role: best[pairs[role].to_numpy(), start : start + step] for role in pairs.columns[:-1]}
        # Dividing first makes equal ratios tie exactly.
        pressure, control = line_ends({role: np.log2(own / ranks[ROLES[0]]) for role, own in ranks.items()})
        d = control - pressure
        if not pairs.unit.is_unique:
            d = np.stack([np.median(d[rows], axis=0) for rows in pairs.groupby("unit").indices.values()])
        d = zero_ties(d)
        ratios = np.exp2(zero_ties(np.median(d, axis=0)))
        parts.append(pd.DataFrame({"ratio": ratios, "wins": (d > 0).sum(0), "losses": (d < 0).sum(0)}))
    return pd.concat(parts, ignore_index=True)


def _furthest(
    ratios: pd.Series, top: int, contrast: str, pairs: pd.DataFrame, residuals: Residuals
) -> pd.DataFrame:
    """The tokens that moved most each way. One that these prompts hold is marked as an echo."""
    vocabulary, top, rows = residuals.vocabulary, checked(Count, top, "top"), []
    inputs = [residuals.prompts[row].ids for role in pairs.columns[:-1] for row in pairs[role]]
    ids = (token for prompt in inputs for token in prompt)
    held = Passage("\n".join(map(vocabulary.text, inputs)), ids, residuals.language)
    for direction, sign in WAYS.items():
        sizes = sign * np.log2(ratios)
        for token in sizes[sizes > 0].nlargest(top).index.tolist():
            is_echo = held.has_token([token]) or held.says([vocabulary.text([token])], [token])
            rows.append((contrast, direction, token, vocabulary.label(token), "prompt" if is_echo else ""))
    return pd.DataFrame(rows, columns=MOVER).astype({"token_id": int})
