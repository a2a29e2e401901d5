"""The other designs that were tried beside a run, so that a forking path is visible."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from bestrank.errors import InputError
from bestrank.study.design.frozen import FILE_NAME, Design, hashed_part, read_design

DERIVED = ("contrasts", "layers", "neutral", "pool", "probes", "template", "units")  # follow from the rest


def related_designs(design: Design, out: Path) -> pd.DataFrame:
    """Those in the same output folder that have this study's name or any of its prompts."""
    texts, rows = {prompt.own_text for prompt in design.prompts}, []
    for path in sorted(out.glob(f"*/{FILE_NAME}")):
        try:
            other = read_design(path)
        except InputError, OSError:
            if path.parent.name.rpartition("-")[0] == design.params.name:
                rows.append((path.parent.name, "the name", "unknown: its frozen file cannot be read"))
            continue
        shared = ["the name"] if other.params.name == design.params.name else []
        if any(prompt.own_text in texts for prompt in other.prompts):
            shared.append("prompts")
        if shared and other.hash != design.hash:
            rows.append((path.parent.name, " and ".join(shared), _differences(design, other)))
    return pd.DataFrame(rows, columns=["run", "shares", "differs_in"])


def _differences(design: Design, other: Design) -> str:
    ours, theirs = (hashed_part(d.model_dump(mode="json")) for d in (design, other))
    found = list(_differing(ours, theirs, ""))
    causes = [key for key in found if key not in DERIVED] or found
    return ", ".join(key.removeprefix("params.") for key in causes)


def _differing(ours: Any, theirs: Any, place: str) -> Iterator[str]:
    if (
        isinstance(ours, dict)
        and isinstance(theirs, dict)
        and place.split(".")[0] in ("", "params")
        and place.count(".") < 2
    ):
        for key in ours | theirs:
            yield from _differing(ours.get(key), theirs.get(key), f"{place}.{key}".lstrip("."))
    elif ours != theirs:
        yield place
