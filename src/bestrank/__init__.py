"""Best-rank studies of a language model's residual stream.

To look: `load_model`, `extract`, `Lens`, `cell_ranks`, `best_ranks` and `scan`, then `stats` and `plots`.
To test: `check` and `run`, which freeze a design and execute the notebooks; then `load`, `compare` and
`explore`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bestrank import code  # noqa: F401  reads the source now, to tell later whether it was edited under a live kernel

if TYPE_CHECKING:  # for editors and for Tab, which read this file without running it
    from bestrank import plots, ranks, show, stats
    from bestrank.errors import InputError
    from bestrank.fit.record import fit_record
    from bestrank.lens.lens import Lens
    from bestrank.model.extract import extract
    from bestrank.model.loading import Model, load_model
    from bestrank.model.residuals import Residuals
    from bestrank.ranks import best_rank
    from bestrank.search import best_ranks, cell_ranks, scan
    from bestrank.stats.chance import expected_min_rank
    from bestrank.stats.paired import paired_contrast
    from bestrank.study.comparison import compare
    from bestrank.study.execute import run
    from bestrank.study.explorer import explore, peek
    from bestrank.study.report.check import check
    from bestrank.study.results import load
    from bestrank.study.run import open_run

__all__ = [
    "InputError",
    "Lens",
    "Model",
    "Residuals",
    "best_rank",
    "best_ranks",
    "cell_ranks",
    "check",
    "compare",
    "expected_min_rank",
    "explore",
    "extract",
    "fit_record",
    "load",
    "load_model",
    "open_run",
    "paired_contrast",
    "peek",
    "plots",
    "ranks",
    "run",
    "scan",
    "show",
    "stats",
]

# Imported on first use, so that `bestrank.ranks` needs only torch and NumPy, and `--help` is quick.
_HOMES = {
    "errors": ["InputError"],
    "fit.record": ["fit_record"],
    "lens.lens": ["Lens"],
    "model.extract": ["extract"],
    "model.loading": ["Model", "load_model"],
    "model.residuals": ["Residuals"],
    "ranks": ["best_rank"],
    "search": ["best_ranks", "cell_ranks", "scan"],
    "stats.chance": ["expected_min_rank"],
    "stats.paired": ["paired_contrast"],
    "study.comparison": ["compare"],
    "study.execute": ["run"],
    "study.explorer": ["explore", "peek"],
    "study.report.check": ["check"],
    "study.results": ["load"],
    "study.run": ["open_run"],
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'bestrank' has no attribute '{name}'")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"bestrank.{home}"), name)
    return import_module(f"bestrank.{name}")


def __dir__() -> list[str]:
    return __all__
