"""Single prompts and doses through the command, small and large, beside what `check` estimates.

python benchmarks/designs.py   # about a quarter of an hour on two cores
"""

import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
import yaml
from study import BESTRANK, run
from timing import header, row

import bestrank

MODEL = "EleutherAI/pythia-70m"
DOSES = ["fourth", "third", "second", "first"]


def sentence(words, rng):
    return " ".join(rng.choice(words, 12)) + "."


def singles(words, rng, size):
    """Each prompt has two words of its own, and one searched position."""
    prompts = [sentence(words[1000:], rng) + " That is " for _ in range(size)]
    own = [rng.choice(words[:1000], 2, replace=False).tolist() for _ in range(size)]
    params = {
        "contrasts": {},
        "probes": {"own": {"column": "own"}},
        "grid": {"layers": "all", "positions": {"before": "target"}},
    }
    return pd.DataFrame({"prompt": prompts, "own": own, "target": "all"}), params


def doses(words, rng, size):
    arms = {arm: [sentence(words[1000:], rng) + " [[That is]] all." for _ in range(size)] for arm in DOSES}
    params = {"contrasts": {"dose": DOSES}, "probes": {"some": words[:8]}, "grid": {"positions": "span"}}
    return pd.DataFrame({"pair": range(size), **arms}), params


def main():
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL).get_vocab()
    words = sorted(token[1:] for token in tokens if re.fullmatch("Ġ[a-z]{6,}", token))
    rng = np.random.default_rng(0)
    words = rng.permutation(words).tolist()
    header(
        "Design", "check, s", "Its lines", "Its estimate", "run, s", "Memory, GB", "Disk, GB", "compare, s"
    )
    for make, size in ((singles, 20), (singles, 2000), (doses, 6), (doses, 300)):
        with tempfile.TemporaryDirectory() as name:
            folder, (frame, params) = Path(name), make(words, rng, size)
            frame.to_json(folder / "prompts.json", orient="records")
            params |= {"name": "a", "model": {"name": MODEL}, "echo_allowed": list(params["probes"])}
            params["prompts"] = {"file": "prompts.json", "format": "raw"}
            (file := folder / "a.yaml").write_text(yaml.safe_dump(params))

            start = time.perf_counter()
            said = subprocess.check_output([BESTRANK, "check", file], text=True)
            checked = f"{time.perf_counter() - start:.0f}", len(said.splitlines())
            estimate = re.search("Time +about (.*?) on", said)[1]
            taken, memory, disk = run(file, folder / "out")
            start = time.perf_counter()
            bestrank.compare(2 * list(folder.glob("out/a-*")))
            measured = f"{taken:.0f}", f"{memory:.1f}", f"{disk:.2f}", f"{time.perf_counter() - start:.1f}"
            row(f"{size:,} {make.__name__}", *checked, estimate, *measured)


if __name__ == "__main__":
    main()
