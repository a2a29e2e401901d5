"""The `probes` argument of a search: lexicons as a params file gives them, resolved against some prompts."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from bestrank.errors import InputError, refuse, suggest
from bestrank.model.residuals import Residuals
from bestrank.options import VARIANTS, Lexicons, Unscorable, Variant, checked
from bestrank.prompts.pairs import words_in
from bestrank.prompts.probes import OwnWords, Probe, ProbeResolver, find_echoes
from bestrank.prompts.tables import read_frame
from bestrank.terminal import note, visible


def probes_for(
    residuals: Residuals,
    given: Any,
    variants: Sequence[Variant] = VARIANTS,
    unscorable: Unscorable = "refuse",
) -> Sequence[Probe]:
    """A bare list of words is one lexicon. A run's own probes are resolved already, and may be none."""
    if isinstance(given, Probe | str):
        given = [given]
    if isinstance(given, tuple | list) and given != [] and all(isinstance(one, Probe) for one in given):
        return given
    lexicons = checked(Lexicons, given if isinstance(given, Mapping) else {"probes": given}, "probes")

    vocabulary = residuals.vocabulary
    resolve = ProbeResolver(
        vocabulary,
        residuals.model.vocab_size,
        checked(list[Variant], variants, "variants"),
        checked(Unscorable, unscorable, "unscorable"),
    )
    probes = resolve(lexicons, partial(_own_words, residuals.labels))
    refuse(resolve.problems)
    if resolve.dropped:
        note(visible(f"Dropped: {', '.join(f'{one.kind} ‘{one.name}’' for one in resolve.dropped)}"))
    echoes = find_echoes(probes, residuals.prompts, vocabulary, residuals.language)
    return [probe.echoed(sorted(set(found.values()))) for probe, found in zip(probes, echoes, strict=True)]


def _own_words(labels: pd.DataFrame, column: str) -> OwnWords:
    """An arm whose cell is empty takes its pair's."""
    rows = read_frame(labels, "prompts")
    if column not in rows[0].cells:
        raise InputError(f"probes: the prompts have no column '{column}'. {suggest(column, rows[0].cells)}")
    words = {(row.name("pair"), row.name("arm")): words_in(row.exact(column), row.place) for row in rows}
    of_pair = {pair: own for (pair, _), own in reversed(words.items()) if own}
    if empty := [pair for pair, _ in words if pair not in of_pair]:
        raise InputError(f"probes: pair '{empty[0]}' has nothing in '{column}'. Fill it in.")
    return {(pair, arm): own or of_pair[pair] for (pair, arm), own in words.items()}
