"""Running jobs in order: in this process, or on the Dask cluster that `--scheduler` named."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from bestrank.errors import InputError

SCHEDULER = "BESTRANK_SCHEDULER"  # in the environment, since a notebook's one parameter is the frozen file


class Workers:
    """This process. `cluster.Cluster` has the same two methods."""

    @contextmanager
    def sharing(self, value: Any) -> Iterator[Any]:
        """A stand-in for a large `value`, to pass to `map`."""
        yield value

    def map(self, function: Callable[..., Any], jobs: Iterable[Any], *shared: Any) -> Iterator[Any]:
        """`function(job, *shared)` for each job, in order."""
        return (function(job, *shared) for job in jobs)


@contextmanager
def open_workers() -> Iterator[Workers]:
    if not (address := os.environ.get(SCHEDULER)):
        yield Workers()
        return
    try:
        from bestrank.runs.cluster import connect
    except ModuleNotFoundError:
        raise InputError(
            "--scheduler needs Dask. In bestrank's checkout, run: pip install '.[dask]'"
        ) from None
    with connect(address) as cluster:
        yield cluster


def progress(label: str, total: int, done: int = 0) -> tqdm:
    """A bar with the time left. It writes to stderr, which `bestrank run` passes on to the terminal."""
    layout = "  {desc:<14} {bar:24} {n_fmt}/{total_fmt}  {elapsed}, {remaining} left"
    return tqdm(desc=label, total=total, initial=done, bar_format=layout, mininterval=1, file=sys.stderr)
