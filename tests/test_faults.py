"""Stopped, moved and starved runs end with the tables of an undisturbed one."""

import os
import resource
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
import tiny

import bestrank


def start(*arguments, **options):
    return subprocess.Popen(
        [tiny.BESTRANK, "run", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def assert_same_tables(run, finished):
    assert bestrank.load(run).tables.keys() == bestrank.load(finished).tables.keys()
    for table in (finished / "tables").iterdir():
        assert (run / "tables" / table.name).read_bytes() == table.read_bytes()


def kernel_of(process):
    while process.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children():
                if "ipykernel" in str(child.cmdline()):
                    return child
        time.sleep(0.05)
    pytest.fail(process.stderr.read())


def ends(process):
    for _ in range(100):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.1)
    return False


def test_kills_at_work_lose_nothing_and_leave_no_kernel(moved, finished):
    """The run has no model and no network either, and two processes finish it at once."""
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    for path in moved.glob("data/draw-*"):
        path.unlink()
    for kind, victim, status in (
        (signal.SIGINT, "run", 130),
        (signal.SIGTERM, "run", 130),
        (signal.SIGKILL, "run", -9),
        (signal.SIGKILL, "kernel", 1),
    ):
        saved = {path: path.stat().st_ino for path in moved.glob("data/draw-*")}
        with start(moved, env=offline) as process:
            kernel = kernel_of(process)
            while not saved and not list(moved.glob("data/draw-*")) and process.poll() is None:
                time.sleep(0.002)
            os.kill(kernel.pid if victim == "kernel" else process.pid, kind)
            assert "Traceback" not in process.communicate(timeout=120)[1]
        assert process.returncode == status and ends(kernel)
        assert all(path.stat().st_ino == inode for path, inode in saved.items())
        assert_same_tables(moved, finished)  # the record stands until its replacement is whole

    both = [start(moved, env=offline) for _ in range(2)]
    said = "".join(process.communicate(timeout=300)[1] for process in both)
    assert [process.returncode for process in both] == [0, 0] and "Waiting for another process" in said
    assert_same_tables(moved, finished)
    assert not list(moved.parent.rglob("*.partial"))


def test_a_write_that_fails_halfway_is_reported_and_made_good(moved, finished):
    """A limit on file size stands in for a full disk."""
    (moved / "report.html").unlink()
    limit = (200_000, 200_000)
    failed = tiny.command(
        "run", moved, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert (
        f"{moved / 'report.html'}: File too large" in failed.stderr and not (moved / "report.html").exists()
    )
    tiny.command("run", moved)
    assert_same_tables(moved, finished)
