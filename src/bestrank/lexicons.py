"""The `probes` argument of a search: lexicons as a params file gives them, resolved against some prompts."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from bestrank.errors import InputError, refuse, suggest
from bestrank.model.residuals import Residuals
from bestrank.options import VARIANTS, Lexicons, Variant, checked
from bestrank.prompts.pairs import words_in
from bestrank.prompts.probes import Probe, find_echoes, resolve_probes
from bestrank.prompts.tables import read_frame


def probes_for(residuals: Residuals, given: Any, variants: Sequence[Variant] = VARIANTS) -> Sequence[Probe]:
    """A bare list of words is one lexicon. A run's own probes are resolved already, and may be none."""
    if isinstance(given, Probe | str):
        given = [given]
    if isinstance(given, tuple | list) and given != [] and all(isinstance(one, Probe) for one in given):
        return given
    lexicons = checked(Lexicons, given if isinstance(given, Mapping) else {"probes": given}, "probes")

    own_words = partial(_words_by_pair, residuals.labels)
    problems: list[str] = []
    vocabulary, forms = residuals.vocabulary, checked(list[Variant], variants, "variants")
    probes = resolve_probes(lexicons, own_words, forms, vocabulary, residuals.model.vocab_size, problems)
    refuse(problems)
    echoes = find_echoes(probes, residuals.prompts, vocabulary, residuals.language)
    return [probe.echoed(sorted(set(found.values()))) for probe, found in zip(probes, echoes, strict=True)]


def _words_by_pair(labels: pd.DataFrame, column: str) -> dict[str, list[str]]:
    rows = read_frame(labels, "prompts")
    if column not in rows[0].cells:
        raise InputError(f"probes: the prompts have no column '{column}'. {suggest(column, rows[0].cells)}")
    words: dict[str, list[str]] = {}
    for row in rows:
        pair, own = row.name("pair"), words_in(row.exact(column))
        if own and words.setdefault(pair, own) != own:
            raise InputError(f"probes: the arms of pair '{pair}' differ in '{column}'. Make them agree.")
    if empty := [row.name("pair") for row in rows if row.name("pair") not in words]:
        raise InputError(f"probes: pair '{empty[0]}' has nothing in '{column}'. Fill it in.")
    return words
