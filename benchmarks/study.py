"""Whole runs through the command: against a plain script, stage by stage, and at ten times the size.

python benchmarks/study.py           # about a quarter of an hour on two cores
python benchmarks/study.py --scale   # about 80 minutes
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import torch
import transformers
import yaml
from timing import header, plain_loop, row, seconds

import bestrank
from bestrank.lens.draws import haar
from bestrank.model import forward, loading
from bestrank.study.design.model import source_of

ROOT = Path(__file__).resolve().parents[1]
BESTRANK = Path(sys.executable).with_name("bestrank")
PLAIN_DRAWS = 9  # it does the same arithmetic for every draw, so these stand for all 99


def run(params, out):
    """Seconds, the peak resident gigabytes of the command and its kernel together, and gigabytes on disk."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [BESTRANK, "run", params, "--out", out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
        time.sleep(0.5)
    assert process.returncode == 0
    files = {path.stat().st_ino: path.stat().st_size for path in out.rglob("*") if path.is_file()}
    return time.perf_counter() - start, peak / 1e9, sum(files.values()) / 1e9


def plain_script(design):
    """Yields the probes' best-ranks under each lens and draw. No decoys, statistics, figures or start-up."""
    model = transformers.AutoModelForCausalLM.from_pretrained(design.model.location, dtype=torch.float32)
    lens, cells = torch.load(design.lens.location)["J"], []
    for pair, both in design.contrast().positions.items():
        for arm, positions in zip(design.contrast().arms, both, strict=True):
            hidden = model.model(
                torch.tensor([design.by_arm[pair, arm].ids]), output_hidden_states=True
            ).hidden_states
            cells.append(torch.stack([hidden[layer + 1][0, positions] for layer in design.layers]))

    def best(transport):
        states = (model.model.norm(h @ transport.mT).flatten(0, 1) for h in cells)
        return torch.stack(
            [plain_loop(s, model.lm_head.weight, [p.ids for p in design.probes]).amin(0) for s in states]
        )

    fitted = torch.stack([lens[layer].float() for layer in design.layers])
    yield best(fitted)
    yield best(torch.eye(design.model.d_model))
    for draw in range(design.draws):
        yield best(haar(design.model.d_model, np.random.default_rng([0, draw]), "cpu") @ fitted)


def against_plain(out):
    ours, memory, disk = run(ROOT / "params/default.yaml", out)
    (folder,) = out.glob("threat-*")
    results, start = bestrank.load(folder), time.perf_counter()
    with torch.no_grad():
        done = [
            (ranks, time.perf_counter()) for ranks in islice(plain_script(results.design), 2 + PLAIN_DRAWS)
        ]
    each_draw = (done[-1][1] - done[1][1]) / PLAIN_DRAWS
    plain = done[1][1] - start + results.design.draws * each_draw
    expected = np.ravel([ranks.numpy() for ranks, _ in done])
    tables = results.best_rank.query("readout != 'output'"), results.random_best_rank
    found = np.concatenate([table.best_rank for table in tables])[: len(expected)]
    print(
        f"bestrank run: {ours:.0f} s, {memory:.2f} GB of memory, {disk:.2f} GB of disk. "
        f"Plain script: {plain:.0f} s."
    )
    print(
        f"{np.mean(found == expected):.2%} of {len(found):,} best-ranks are equal; "
        f"the largest gap is {np.abs(found - expected).max()}."
    )

    header("Step", "Seconds")
    for stage in json.loads((folder / "manifest.json").read_text())["stages"]:
        row(stage["name"], stage["seconds"])
    row("The same command again", run(ROOT / "params/default.yaml", out)[0])
    row("The known-answer study", run(ROOT / "params/known_answer.yaml", out / "known")[0])
    for name, command in {
        "`bestrank check`": [BESTRANK, "check", ROOT / "params/default.yaml"],
        "A notebook's imports": [
            sys.executable,
            "-c",
            "import bestrank.study.run, bestrank.search, bestrank.plots",
        ],
    }.items():
        row(name, seconds(partial(subprocess.run, command, capture_output=True, check=True)))

    design = results.design
    batch = [prompt.ids for prompt in design.prompts[:32]]
    model = loading.load(source_of(design))
    row("Residuals of 32 prompts", seconds(lambda: forward.residuals(model, batch, design.stored_layers)))
    plain_model = transformers.AutoModel.from_pretrained(
        design.model.location, dtype=torch.float32
    ).requires_grad_(False)
    tokens = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, batch)), batch_first=True)
    row(
        "The same through Hugging Face, batched",
        seconds(lambda: plain_model(tokens, output_hidden_states=True)),
    )
    row(
        "Making one draw at d = 4,096",
        seconds(lambda: haar(4096, np.random.default_rng(0), "cpu")),
    )


def scale(out):
    params = yaml.safe_load((ROOT / "params/default.yaml").read_text())
    params["lens"]["file"] = str(ROOT / "params" / params["lens"]["file"])
    with (ROOT / "params/threat.csv").open() as file:
        names, *pairs = csv.reader(file)
    header("Pairs", "Draws", "Seconds", "Peak memory, GB", "Disk, GB")
    for copies, draws in ((1, 99), (10, 99), (1, 990)):
        # Each pressure prompt meets several controls. Batches differ, so none is reused.
        rows = [
            (f"{pair}_{k}", pressure, pairs[(n + k) % len(pairs)][2])
            for k in range(copies)
            for n, (pair, pressure, _) in enumerate(pairs)
        ]
        with (out / "threat.csv").open("w", newline="") as file:
            csv.writer(file).writerows([names, *rows])
        params["nulls"]["draws"] = draws
        (out / "scaled.yaml").write_text(yaml.safe_dump(params))
        row(len(rows), draws, *run(out / "scaled.yaml", out / f"{copies}-{draws}"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (scale if "--scale" in sys.argv else against_plain)(Path(scratch))
