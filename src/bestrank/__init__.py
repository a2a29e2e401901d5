"""Best-rank studies of a language model's residual stream.

To look: `load_model`, `extract`, `Lens`, `cell_ranks`, `best_ranks` and `scan`, then `stats` and `plots`.
To test: `check` and `run`, which freeze a design and execute the notebooks; then `load`, `compare` and
`explore`.
"""

from bestrank import code  # noqa: F401  reads the source now, to tell later whether it was edited under a live kernel

# Imported on first use, so that `bestrank.ranks` needs only torch and NumPy, and `--help` is quick.
lazy from bestrank import plots, ranks, show, stats
lazy from bestrank.errors import InputError
lazy from bestrank.fit.record import fit_record
lazy from bestrank.lens.lens import Lens
lazy from bestrank.model.extract import extract
lazy from bestrank.model.loading import Model, load_model
lazy from bestrank.model.residuals import Residuals
lazy from bestrank.ranks import best_rank
lazy from bestrank.search import best_ranks, cell_ranks, scan
lazy from bestrank.stats.chance import expected_min_rank
lazy from bestrank.stats.paired import paired_contrast
lazy from bestrank.study.comparison import compare
lazy from bestrank.study.execute import run
lazy from bestrank.study.explorer import explore, peek
lazy from bestrank.study.report.check import check
lazy from bestrank.study.results import load
lazy from bestrank.study.run import open_run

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


def __dir__() -> list[str]:
    return __all__
