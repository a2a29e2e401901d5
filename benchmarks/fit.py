"""One passage's Jacobians, ours (its autograd check included) against `JacobianLens.fit`.

python benchmarks/fit.py   # about seven minutes on two cores
"""

import time
from functools import partial
from pathlib import Path

from timing import header, row, seconds
from transformer_lens.tools.analysis import JacobianLens

from bestrank.fit.corpus import Passage
from bestrank.fit.passage import passage_jacobians
from bestrank.model import loading
from bestrank.model.source import ModelSource
from bestrank.study.design.params import Model

ROOT = Path(__file__).resolve().parents[1]
TEXT = 2 * (ROOT / "src/bestrank/fit/held_out.txt").read_text()
CASES = [("135M", 128, 10, (4, 8, 16, 32)), ("360M", 32, 24, (8, 16, 32)), ("360M", 256, 28, (2, 4))]


def theirs(model, layers, tokens, dim_batch):
    options = {"source_layers": layers, "max_seq_len": tokens, "dim_batch": dim_batch, "show_progress": False}
    return JacobianLens.fit(model, [TEXT], corpus="benchmark", **options).jacobians


def main():
    header(
        "Model",
        "Tokens",
        "Layers",
        "transformer-lens, s",
        "Its best `dim_batch`",
        "Ours, s",
        "Ratio",
        "Relative error",
    )
    for size, tokens, first, batches in CASES:
        model = loading.load(ModelSource.find(Model(name=f"HuggingFaceTB/SmolLM2-{size}-Instruct"), ROOT))
        layers, ids = list(range(first, model.cfg.n_layers - 1)), model.to_tokens(TEXT)[0, :tokens].tolist()
        best = min(batches, key=lambda batch: seconds(partial(theirs, model, layers[-1:], tokens, batch), 1))
        start = time.perf_counter()
        expected = theirs(model, layers, tokens, best)
        middle = time.perf_counter()
        found, fast = passage_jacobians(model, Passage(TEXT, ids), layers)
        slow, ours = middle - start, time.perf_counter() - middle
        error = max(float((found[n] - expected[n]).norm() / expected[n].norm()) for n in layers)
        assert fast and error < 1e-4
        row(f"SmolLM2-{size}", tokens, f"{first} and up", slow, best, ours, slow / ours, f"{error:.0e}")


if __name__ == "__main__":
    main()
