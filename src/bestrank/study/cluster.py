"""The same jobs on a Dask cluster. Workers only compute: the calling process stores every result.

A large value is published on the scheduler. A worker fetches it for the first job that needs it, and holds
it. So it outlives any worker and any notebook's kernel, and reaches a worker that joins late.
"""

import logging
import platform
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, Future, get_client

from bestrank.errors import InputError
from bestrank.files import digest
from bestrank.study.workers import Group, Workers

_ONE_JOB = threading.Lock()  # a model's hooks and torch's precision belong to the whole process
_HELD: dict[str, tuple[str, Any]] = {}  # in a worker: each slot's data set, by name and value


@dataclass(frozen=True)
class _Published:
    slot: str  # a worker holds one value for each, so its memory does not grow with the number of groups
    name: str


class Cluster(Workers):
    def __init__(self, client: Client, owner: Path) -> None:
        self.client = client
        self.prefix = f"bestrank-{digest([platform.node(), str(owner.resolve())])[:16]}/"

    def map(self, function: Callable[..., Any], jobs: Iterable[Any], *shared: Any) -> Iterator[Any]:
        return self._in_order(function, ((job, *shared) for job in jobs))

    def map_groups(
        self, function: Callable[..., Any], groups: Iterable[Group], *shared: Any
    ) -> Iterator[Any]:
        needed: deque[_Published] = deque()  # by each unfinished job

        def calls() -> Iterator[tuple[Any, ...]]:
            for value, jobs in groups:
                published = _Published(f"{self.prefix}group", f"{self.prefix}{uuid.uuid4().hex}")
                self.client.publish_dataset(cloudpickle.dumps(value), name=published.name)
                needed.extend([published] * len(jobs))
                yield from ((job, published, *shared) for job in jobs)

        for result in self._in_order(function, calls()):
            done = needed.popleft()
            if not needed or needed[0] != done:
                self.client.unpublish_dataset(done.name)
            yield result

    def share(self, name: str, value: Any) -> _Published:
        if (name := self.prefix + name) not in self.client.list_datasets():
            self.client.publish_dataset(cloudpickle.dumps(value), name=name)
        return _Published(name, name)

    def release(self) -> None:
        for name in self.client.list_datasets():
            if str(name).startswith(self.prefix):
                self.client.unpublish_dataset(name)
        self.client.run(_forget, self.prefix, on_error="ignore")

    def _in_order(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        running: deque[Future] = deque()
        for arguments in calls:
            running.append(self.client.submit(_work, function, *arguments, pure=False))
            while len(running) > 2 * len(self.client.nthreads()) + 1:  # bounds the results that wait
                yield self._result(running.popleft())
        while running:
            yield self._result(running.popleft())

    def _result(self, future: Future) -> Any:
        """Waits through the loss of every worker, since pre-empted ones come back, but says so."""
        while not future.done():
            try:
                return future.result(timeout=5)
            except TimeoutError:
                if not self.client.nthreads():
                    print("\n  Waiting for a worker to join the cluster", file=sys.stderr, flush=True)
                    self.client.wait_for_workers(1)
        return future.result()


@contextmanager
def connect(address: str, owner: Path) -> Iterator[Cluster]:
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # its errors reach us as exceptions
    try:
        client = Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler: no Dask scheduler at {address} ({error}). Check the address."
        ) from None
    with client:
        yield Cluster(client, owner)


def _work(function: Callable[..., Any], *arguments: Any) -> Any:
    with _ONE_JOB:
        return function(*(_fetch(item) if isinstance(item, _Published) else item for item in arguments))


def _fetch(published: _Published) -> Any:
    name, value = _HELD.get(published.slot, ("", None))
    if name != published.name:
        value = cloudpickle.loads(get_client().get_dataset(published.name))
        _HELD[published.slot] = published.name, value
    return value


def _forget(prefix: str) -> None:
    for slot in list(_HELD):
        if slot.startswith(prefix):
            del _HELD[slot]
