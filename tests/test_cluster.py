"""Real worker processes on loopback."""

import os
import signal

import pytest
import tiny
import torch
from distributed import Client, LocalCluster

from bestrank import InputError
from bestrank.fit import command
from bestrank.lens.files import read_lens
from bestrank.model import loading
from bestrank.runs import cluster
from bestrank.runs.store import Store
from bestrank.runs.workers import SCHEDULER, open_workers
from bestrank.search import nulls, readouts, replies
from bestrank.search.reader import Reader


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as local, Client(local, set_as_default=False) as client:
        yield client


def use(client, monkeypatch):
    """From here on, this process can neither load a model nor search."""
    monkeypatch.setenv(SCHEDULER, client.scheduler.address)
    monkeypatch.setattr(loading, "_boot", None)
    monkeypatch.setattr(Reader, "_states", None)


def tables(search):
    return readouts.best_ranks(search), nulls.random_best_ranks(search), replies.continuations(search)


def test_the_tables_are_a_local_runs_also_when_a_worker_dies(study, client, monkeypatch):
    local = tables(study.search())
    use(client, monkeypatch)
    study.out, victims, store = (
        study.folder / "second",
        list(client.run(os.getpid).values())[:1],
        Store.__setitem__,
    )

    def store_and_kill(self, name, tensors):
        store(self, name, tensors)
        if name.startswith("draw") and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    monkeypatch.setattr(Store, "__setitem__", store_and_kill)
    assert all(ours.equals(theirs) for ours, theirs in zip(local, tables(study.search()), strict=True))
    assert not victims


def test_a_shared_value_reaches_each_worker_once_even_in_parts(client, monkeypatch):
    use(client, monkeypatch)
    monkeypatch.setattr(cluster, "PART", 1000)

    def count_uses(job, value):
        value["uses"] += 1
        return os.getpid(), value["uses"], float(value["big"].sum())

    with open_workers() as workers, workers.sharing({"uses": 0, "big": torch.ones(2000)}) as shared:
        seen = list(workers.map(count_uses, range(12), shared))
    assert len(set(seen)) == 12 and {total for *_, total in seen} == {2000}


def test_a_fit_is_a_local_fit(model, client, monkeypatch, tmp_path):
    (corpus := tmp_path / "c.txt").write_text("\n".join(f"{a} {b}" for _, a, b in tiny.PAIRS[:4]))
    monkeypatch.setattr(command, "_write_report", lambda *_: None)
    command.fit_lens({"name": str(model)}, str(corpus), tmp_path / "local.pt")
    use(client, monkeypatch)
    command.fit_lens({"name": str(model)}, str(corpus), tmp_path / "spread.pt")
    assert torch.equal(*(read_lens(tmp_path / name).matrix(1) for name in ("local.pt", "spread.pt")))


def test_the_option_reaches_the_notebooks(moved, finished, client):
    next(moved.glob("data/draw-*")).unlink()
    before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    tiny.command("run", moved, "--scheduler", client.scheduler.address, "--until", "nulls")
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) == before + 1
    assert len({(run / "tables/random_best_rank.parquet").read_bytes() for run in (moved, finished)}) == 1


def test_a_bad_address_is_the_users_mistake(monkeypatch):
    monkeypatch.setenv(SCHEDULER, "nonsense://127.0.0.1")
    with pytest.raises(InputError, match="no Dask scheduler"), open_workers():
        pass
