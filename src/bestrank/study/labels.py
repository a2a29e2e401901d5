"""The prompt table's other columns, as labels in a run's tables."""

import json
from typing import Any

import pandas as pd

from bestrank.options import OWN_COLUMNS, ROLES
from bestrank.prompts.tables.rows import OPTIONAL_TEXT
from bestrank.study.design.frozen import Design

# Our tables use these names, so a label gets `prompt_` in front, and in every table alike.
TAKEN = {*OWN_COLUMNS, *ROLES, "contrast", "arm", "role", "unit", "equal", "d"}
TAKEN |= {"prompt", "continuation", "says_probes"}


def labels(design: Design) -> pd.DataFrame:
    """By pair and arm, as text. Format 1 kept one value for a pair, which may not be each arm's."""
    notes, unit = design.notes, design.params.analysis.unit
    if notes.arm_columns is None:
        return pd.DataFrame()
    rows = []
    for pair, arm in design.by_arm:
        cells = notes.columns.get(pair, {}) | notes.arm_columns.get(pair, {}).get(arm, {})
        if unit in cells:  # in its group's one spelling
            cells[unit] = design.units[pair]
        rows.append({name: _text(cell) for name, cell in cells.items() if name not in OPTIONAL_TEXT})
    table = pd.DataFrame(rows, pd.MultiIndex.from_tuples(design.by_arm), dtype="str").fillna("")
    return table.rename(columns=lambda name: f"prompt_{name}" if name in TAKEN else name)


def _text(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list | dict) else cell or ""


def labelled(table: pd.DataFrame, by_arm: pd.DataFrame) -> pd.DataFrame:
    """A table of pairs gets the labels on which no pair's arms disagree, and one of prompts gets them all."""
    by_arm = by_arm.drop(columns=by_arm.columns.intersection(table.columns))
    if "pair" not in table or by_arm.empty:
        return table
    if "arm" in table:
        known, rows = by_arm, by_arm.index.get_indexer(pd.MultiIndex.from_frame(table[["pair", "arm"]]))
    else:
        filled = by_arm.mask(by_arm == "").groupby(level=0)
        known = filled.first().loc[:, (filled.nunique() <= 1).all()].fillna("")
        rows = known.index.get_indexer(pd.Index(table.pair))
    return table.assign(
        **{str(name): pd.Categorical(known[name]).take(rows, allow_fill=True) for name in known}
    )
