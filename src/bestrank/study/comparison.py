"""Finished runs side by side: their primary results, and where their designs differ."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from bestrank import show
from bestrank.errors import InputError, suggest
from bestrank.stats.controls import place_among
from bestrank.stats.passing import primary_k
from bestrank.study.report.settings import settings
from bestrank.study.results import Results, load
from bestrank.terminal import visible
lazy from bestrank.plots import runs
lazy from bestrank.plots.style import picture

EFFECT = ["n_units", "ratio", "ci_low", "ci_high", "p"]
PASSING = ["n_units", "k", "share", "ci_low", "ci_high"]
PLACES = ["draws", "draws_as_large", "decoys", "decoys_as_large"]
CAUTION = (
    "Each run is tested alone, and nothing here tests a difference between runs or adjusts for their number. "
    "Ranks depend on the vocabulary and on the size of the search."
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    table: pd.DataFrame  # a row for each run and contrast
    differences: pd.DataFrame  # a row for each `setting` on which the runs differ, and a column for each run

    @cached_property
    def figure(self) -> Figure:
        return runs(self.table)

    @property
    def _brief(self) -> pd.DataFrame:
        return self.table.drop(columns=["model", "alpha", "headline"])

    def __repr__(self) -> str:
        differences = self.differences.map(visible).to_string(index=False, max_colwidth=60)
        table = self._brief.map(lambda cell: visible(cell) if isinstance(cell, str) else cell)
        parts = table.to_string(index=False, float_format="{:.3g}".format), CAUTION
        return "\n\n".join([*parts, differences if len(self.differences) else "The designs do not differ."])

    def _repr_html_(self) -> str:
        parts = [picture(self.figure), show.table(self._brief, rows=len(self.table)), show.paragraph(CAUTION)]
        if self.differences.empty:
            return "".join([*parts, show.paragraph("The designs do not differ.")])
        differences = show.table(self.differences, rows=len(self.differences))
        return "".join([*parts, show.paragraph("The designs differ in these settings."), differences])


def compare(*runs: Any, readout: str | None = None) -> Comparison:
    """Set finished runs side by side, in a `.table` and a forest plot, `.figure`, with their `.differences`.

    Give results or their folders: one by one, as a list, or as a dict by the names to show. Each run is read
    under its primary readout, unless `readout` names one.
    """
    given = runs[0] if len(runs) == 1 and not isinstance(runs[0], str | os.PathLike) else runs
    each = list(given.values() if isinstance(given, Mapping) else given if hasattr(given, "__iter__") else [])
    if len(each) < 2 or not all(isinstance(one, str | os.PathLike) for one in each):
        raise InputError(
            "compare: give two finished runs or more, as what `run` returns or as their folders."
        )
    loaded = [one if isinstance(one, Results) else load(one) for one in each]
    names = _distinct(list(map(str, given))) if isinstance(given, Mapping) else _names(loaded)

    rows = [
        {"run": name} | row for name, one in zip(names, loaded, strict=True) for row in _rows(one, readout)
    ]
    table = pd.DataFrame(rows)
    order = ["run", "model", "contrast", "lexicon", "readout", "n_units", "k", "share", *EFFECT[1:], *PLACES]
    table = table[[*(name for name in order if name in table), "shown", "alpha", "headline"]]
    table = table.astype({name: "Int64" for name in ("k", *PLACES) if name in table} | {"shown": "boolean"})

    by_run = [dict(settings(one.design, one.own_notebooks)) for one in loaded]
    keys = dict.fromkeys(key for own in by_run for key in own)
    values = ([key, *(own.get(key, "–") for own in by_run)] for key in keys)
    differing = [row for row in values if len(set(row[1:])) > 1]
    return Comparison(table, pd.DataFrame(differing, columns=["setting", *names], dtype="str"))


def _names(runs: list[Results]) -> list[str]:
    """The plainest kind that tells them all apart."""
    designs = [run.design for run in runs]
    kinds = (
        [design.params.name for design in designs],
        [design.model.name.rpartition("/")[2] for design in designs],
        [design.params.model.revision[:20] for design in designs],
    )
    distinct = (names for names in kinds if len(set(names)) == len(runs))
    return next(distinct, None) or _distinct([design.run_name for design in designs])


def _distinct(names: list[str]) -> list[str]:
    return [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]


def _rows(run: Results, readout: str | None) -> Iterator[dict[str, Any]]:
    design, needed = run.design, "contrasts" if run.design.is_paired else "pass_at_k"
    if missing := {needed, "verdict"} - run.tables.keys():
        raise InputError(f"{run.folder.name}: its notebooks saved no table '{min(missing)}'. Leave it out.")
    readout, results = readout or design.lenses[0], run.tables[needed]
    if readout not in (readouts := list(results.readout.unique())):
        raise InputError(f"{run.folder.name}: has no readout '{readout}'. {suggest(readout, readouts)}")
    for contrast, lexicon in design.primaries.items():
        keys = {"contrast": contrast, "lexicon": lexicon, "readout": readout}
        row: dict[str, Any] = keys | {"model": design.model.name, "alpha": design.params.analysis.alpha}
        if design.is_paired:
            found = _where(results, keys).iloc[0]
            row |= found[EFFECT].to_dict()
            places = [
                place_among(found.ratio, _where(run.tables[f"{kind}_contrasts"], keys).ratio)
                for kind in ("draw", "decoy")
            ]
            counts = [count if place.of else None for place in places for count in (place.of, place.as_large)]
        else:
            found = _where(results, keys | {"k": primary_k(results.k.tolist())}).iloc[0]
            row |= found[PASSING].to_dict()
            counts = [found[name.replace("large", "high")] for name in PLACES]
        judged = dict.fromkeys([*PLACES, "shown", "headline"])
        if readout == design.lenses[0]:  # the controls and the verdict are that readout's
            headline = _where(run.verdict, {"contrast": contrast}).iloc[0]
            # Format 1 also stored a reversed effect as shown.
            shown = headline.shown if pd.isna(headline.shown) else headline.shown and row.get("ratio", 2) > 1
            judged = dict(zip(judged, [*counts, shown, headline.answer], strict=True))
        yield row | judged


def _where(table: pd.DataFrame, keys: Mapping[str, object]) -> pd.DataFrame:
    for key, value in keys.items():
        table = table[table[key] == value] if key in table else table
    return table
