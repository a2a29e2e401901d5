"""Real worker processes on loopback."""

import os
import shutil
import signal

import pytest
import tiny
import torch
from distributed import Client, LocalCluster

import bestrank
from bestrank import InputError, search
from bestrank.fit import command
from bestrank.lens.files import read_lens
from bestrank.model import loading
from bestrank.study import cluster, held
from bestrank.study.scheduler import SCHEDULER, leaving_workers_clean, open_workers
from bestrank.study.store import Store


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as local, Client(local, set_as_default=False) as client:
        yield client


def use(client, monkeypatch):
    """From here on, this process can neither load a model nor search."""
    monkeypatch.setenv(SCHEDULER, client.scheduler.address)
    monkeypatch.setattr(loading, "load", None)
    monkeypatch.setattr(search, "_states", None)


def draws(run):
    lenses = run.lenses["jacobian"].draws(run.design.draws)
    return bestrank.best_ranks(run.residuals, lenses, run.probes, cache=run.cache)


def tables(run):
    return tiny.best_ranks(run), draws(run), run.continuations()


def test_the_tables_are_a_local_runs_also_when_a_worker_dies(study, client, monkeypatch):
    local = tables(study.run())
    use(client, monkeypatch)
    shutil.rmtree(study.out)
    victims, store = list(client.run(os.getpid).values())[:1], Store.__setitem__

    def store_and_kill(self, name, tensors):
        store(self, name, tensors)
        if name.startswith("draw") and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    monkeypatch.setattr(Store, "__setitem__", store_and_kill)
    assert all(ours.equals(theirs) for ours, theirs in zip(local, tables(study.run()), strict=True))
    assert not victims


class Counted:
    """A value that logs each arrival in a process."""

    def __init__(self, log, name):
        self.log, self.name = log, name

    def __reduce__(self):
        def arrive(log, name):
            with log.open("a") as file:
                print(name, os.getpid(), file=file)
            return name

        return arrive, (self.log, self.name)


def test_a_large_value_reaches_a_worker_once_and_only_if_it_is_needed(client, monkeypatch, tmp_path):
    use(client, monkeypatch)
    log, sizes = tmp_path / "log", {"a": 9, "b": 1, "c": 1, "d": 4}
    with leaving_workers_clean(tmp_path):
        for notebook in ("1", "2"):
            groups = [(Counted(log, notebook + name), range(size)) for name, size in sizes.items()]
            with open_workers(tmp_path) as workers:
                head = workers.share("head", Counted(log, "head"))
                assert list(workers.map_groups(lambda *arguments: arguments, groups, head)) == [
                    (job, value.name, "head") for value, jobs in groups for job in jobs
                ]
                assert [name for name in client.list_datasets() if workers.prefix in name] == [head.name]
    arrivals = log.read_text().splitlines()
    assert len(set(arrivals)) == len(arrivals) and sum(line.startswith("1b") for line in arrivals) == 1
    assert head.name not in client.list_datasets()
    assert workers.prefix not in str(client.run(lambda: list(cluster._HELD)))


def test_a_worker_drops_the_model_before_it_searches(study, client, monkeypatch):
    use(client, monkeypatch)
    run = study.run(nulls={"draws": 9})
    assert any(client.run(lambda: len(held._HELD)).values())
    draws(run)
    searched = client.run(lambda: str(list(cluster._HELD)))
    with open_workers(run.folder) as workers:
        addresses = [address for address, slots in searched.items() if workers.prefix in slots]
    assert addresses and not any(client.run(lambda: len(held._HELD), workers=addresses).values())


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
    tiny.command("run", moved, "--scheduler", client.scheduler.address)
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) == before + 1
    assert len({(run / "tables/random_best_rank.parquet").read_bytes() for run in (moved, finished)}) == 1


def test_a_bad_address_is_the_users_mistake(monkeypatch, tmp_path):
    monkeypatch.setenv(SCHEDULER, "nonsense://127.0.0.1")
    with pytest.raises(InputError, match="no Dask scheduler"), open_workers(tmp_path):
        pass
