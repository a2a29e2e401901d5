"""The same jobs on a Dask cluster. Workers only compute: the calling process stores every result."""

import io
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle
from distributed import Client, Future, WorkerPlugin, get_worker

from bestrank.errors import InputError
from bestrank.runs.workers import Workers

PART = 2**29  # bytes; Dask cannot send a plugin of 2 GB, and a large model's head is more
_ONE_JOB = threading.Lock()  # a model's hooks and torch's precision belong to the whole process


@dataclass
class _Shared:
    parts: list[str]


class _Part(WorkerPlugin):
    """Bytes that the scheduler hands once to every worker, also to one that joins or restarts later."""

    def __init__(self, data: bytes) -> None:
        self.data, self.value = data, None


class Cluster(Workers):
    def __init__(self, client: Client) -> None:
        self.client = client

    @contextmanager
    def sharing(self, value: Any) -> Iterator[_Shared]:
        stream, shared = io.BytesIO(cloudpickle.dumps(value)), _Shared([])
        with ExitStack() as cleanup:
            while data := stream.read(PART):
                shared.parts.append(name := f"bestrank-{uuid.uuid4().hex}")
                self.client.register_plugin(_Part(data), name=name)
                cleanup.callback(self.client.unregister_worker_plugin, name)
            stream.close()
            yield shared

    def map(self, function: Callable[..., Any], jobs: Iterable[Any], *shared: Any) -> Iterator[Any]:
        running: deque[Future] = deque()
        for job in jobs:
            running.append(self.client.submit(_work, function, job, *shared, pure=False))
            while len(running) > 2 * len(self.client.nthreads()) + 1:  # bounds the results that wait
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    try:
        client = Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler: no Dask scheduler at {address} ({error}). Check the address."
        ) from None
    with client:
        if not client.nthreads():
            print(f"  Waiting for a worker to join {address}", file=sys.stderr, flush=True)
            client.wait_for_workers(1)
        yield Cluster(client)


def _work(function: Callable[..., Any], job: Any, *shared: Any) -> Any:
    with _ONE_JOB:
        return function(job, *(_fetch(item) if isinstance(item, _Shared) else item for item in shared))


def _fetch(shared: _Shared) -> Any:
    parts = [get_worker().plugins[name] for name in shared.parts]
    first = parts[0]
    if first.value is None:
        first.value = cloudpickle.loads(b"".join(part.data for part in parts))
        for part in parts:
            part.data = b""
    return first.value
