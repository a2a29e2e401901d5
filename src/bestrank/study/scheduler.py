"""Choosing who runs the jobs: this process, or the Dask cluster that `--scheduler` named."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bestrank.errors import InputError
from bestrank.study.workers import Workers

SCHEDULER = "BESTRANK_SCHEDULER"  # in the environment, since a notebook's one parameter is the frozen file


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
