"""Kill runs 50 times at seeded random moments, and check that each ends as an undisturbed run does.

python benchmarks/kills.py [KILLS SEED]   # about a quarter of an hour, on a tiny model
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import tiny

KILLS, SEED = map(int, sys.argv[1:] or (50, 0))
KINDS = [(signal.SIGINT, "run"), (signal.SIGTERM, "run"), (signal.SIGKILL, "run"), (signal.SIGKILL, "kernel")]


def tables(out):
    return {path.name: path.read_bytes() for path in out.glob("*/tables/*")}


def entries(out):
    return {path: path.stat().st_ino for path in out.glob("*/data/*.safetensors")}


def kernels(mark):
    """Every live kernel that a command with this mark in its environment started, orphans too."""
    found = psutil.process_iter(["cmdline", "environ"])
    return [
        p
        for p in found
        if "ipykernel" in str(p.info["cmdline"]) and (p.info["environ"] or {}).get("KILLS") == mark
    ]


def attempt(params, out, delay, kind, victim):
    """Start the command and strike after `delay`. Returns whether that hit, and whether the run finished."""
    before, mark = entries(out), str(out)
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [tiny.BESTRANK, "run", params, "--out", out],
            stdout=log,
            stderr=log,
            env=os.environ | {"KILLS": mark},
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(delay)
        targets = [process] * (process.poll() is None) if victim == "run" else kernels(mark)
        for target in targets:
            with suppress(psutil.NoSuchProcess):
                target.send_signal(kind)
        if not targets and process.poll() is None:  # between two kernels
            process.kill()
        process.wait(120)
        log.seek(0)
        assert "Traceback" not in (said := log.read()), said
    deadline = time.time() + 5
    while kernels(mark):
        assert time.time() < deadline, "a kernel was left running"
        time.sleep(0.1)
    assert before.items() <= entries(out).items(), "finished work was redone"
    return bool(targets), process.returncode == 0


def main(folder):
    rng, landed = random.Random(SEED), Counter()
    study = tiny.Study(folder, tiny.save(tiny.random_model(), folder / "model"))
    params, start = study.params(nulls={"draws": 499}), time.perf_counter()
    tiny.command("run", params, "--out", folder / "undisturbed")
    span, expected, runs = time.perf_counter() - start, tables(folder / "undisturbed"), 0
    while landed.total() < KILLS:
        out, finished, runs = folder / f"run{runs}", False, runs + 1
        while not finished and landed.total() < KILLS:
            kind, victim = rng.choice(KINDS)
            hit, finished = attempt(params, out, rng.uniform(0.3, 0.5 * span), kind, victim)
            landed[f"{kind.name} to the {victim}"] += hit and not finished
        tiny.command("run", params, "--out", out)
        assert tables(out) == expected, f"{out} ended with other tables"
    print(f"{dict(landed)}\nAll {runs} runs ended with the same {len(expected)} table files, byte for byte.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
