"""Best-rank studies of a language model's residual stream.

The folders follow the data: `design` freezes the params, `model` extracts the residuals, `lens` and
`search` turn them into best-ranks, `stats` compares the arms, and `report` shows the result.
`runs` stores the work and executes the notebooks.
"""

from importlib import import_module
from typing import Any

# Imported on first use, so that `bestrank.ranks` needs only torch and NumPy, and `--help` is quick.
_HOMES = {
    "InputError": "errors",
    "best_rank": "ranks",
    "expected_min_rank": "stats.chance",
    "paired_contrast": "stats.paired",
    "open_run": "study.run",
    "load": "study.results",
    "explore": "study.explorer",
    "peek": "study.explorer",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "ranks":
        return import_module("bestrank.ranks")
    if name not in _HOMES:
        raise AttributeError(f"module 'bestrank' has no attribute '{name}'")
    return getattr(import_module(f"bestrank.{_HOMES[name]}"), name)
