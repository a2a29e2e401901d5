"""Running jobs in order: in this process, or on the Dask cluster that `--scheduler` named."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from bestrank.errors import InputError

SCHEDULER = "BESTRANK_SCHEDULER"  # in the environment, since a notebook's one parameter is the frozen file

Group = tuple[Any, Sequence[Any]]  # a large value, and the jobs that need it


class Workers:
    """This process. `cluster.Cluster` has the same methods."""

    def map(self, function: Callable[..., Any], jobs: Iterable[Any], *shared: Any) -> Iterator[Any]:
        """`function(job, *shared)` for each job, in order."""
        return (function(job, *shared) for job in jobs)

    def map_groups(
        self, function: Callable[..., Any], groups: Iterable[Group], *shared: Any
    ) -> Iterator[Any]:
        """`function(job, value, *shared)` for each job of each group, in order."""
        return (function(job, value, *shared) for value, jobs in groups for job in jobs)

    def share(self, name: str, make: Callable[[], Any]) -> Any:
        """What to pass in `shared` for a large value that all of a run's notebooks need."""
        return make()

    def release(self) -> None:
        """Let go of all that was shared for this run."""


@contextmanager
def open_workers(owner: Path) -> Iterator[Workers]:
    """`owner` is the run's folder or the lens file. It keeps apart the commands that use one cluster."""
    if not (address := os.environ.get(SCHEDULER)):
        yield Workers()
        return
    try:
        from bestrank.study.cluster import connect
    except ModuleNotFoundError:
        raise InputError(
            "--scheduler needs Dask. In bestrank's checkout, run: pip install '.[dask]'"
        ) from None
    with connect(address, owner) as cluster:
        yield cluster


@contextmanager
def leaving_workers_clean(owner: Path) -> Iterator[None]:
    """Release before, for a command that was killed, and after, unless the cluster has gone meanwhile."""
    with open_workers(owner) as workers:
        workers.release()
    try:
        yield
    finally:
        with suppress(InputError, OSError), open_workers(owner) as workers:
            workers.release()


def progress(label: str, total: int, done: int = 0) -> tqdm:
    """A bar with the time left. It writes to stderr, which `bestrank run` passes on to the terminal."""
    layout = "  {desc:<14} {bar:24} {n_fmt}/{total_fmt}  {elapsed}, {remaining} left"
    return tqdm(desc=label, total=total, initial=done, bar_format=layout, mininterval=1, file=sys.stderr)
