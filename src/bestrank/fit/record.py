"""What `bestrank fit` recorded in a lens's file, as data frames."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bestrank.errors import InputError
from bestrank.lens.files import LensFile, read_lens
from bestrank.show import table


@dataclass(repr=False)
class FitRecord:
    facts: pd.DataFrame  # setting, value
    changes: pd.DataFrame  # passages, layer, change
    halves: pd.DataFrame  # layer, cosine
    held_out: pd.DataFrame  # layer, readout, median_rank, top_1, passages

    def __repr__(self) -> str:
        return "\n".join(f"{setting}: {value}" for setting, value in self.facts.itertuples(index=False))

    def _repr_html_(self) -> str:
        return table(self.facts, header=False)


def fit_record(path: str | Path) -> FitRecord:
    """The record in a lens that `bestrank fit` wrote."""
    lens = read_lens(Path(path))
    if "quality" not in lens.metadata:
        raise InputError(f"{lens.path}: has no record of its fit. Give a lens that `bestrank fit` finished.")
    quality, layers = lens.metadata["quality"], lens.metadata["layers"]
    changes = [
        (passages, layer, change)
        for passages, moves in enumerate(quality["changes"], 2)
        for layer, change in zip(layers, moves, strict=True)
    ]
    return FitRecord(
        _facts(lens),
        pd.DataFrame(changes, columns=["passages", "layer", "change"]),
        pd.DataFrame(zip(layers, quality["halves_cosine"], strict=False), columns=["layer", "cosine"]),
        pd.DataFrame(quality["held_out"]).assign(passages=quality["held_out_passages"]),
    )


def _facts(lens: LensFile) -> pd.DataFrame:
    quality, meta = lens.metadata["quality"], lens.metadata
    corpus = re.sub(r"^hf:[/~.].*/", "hf:", meta["corpus"])  # a lens may name a data set's folder in full
    rows = {
        "Model": f"{lens.model_name} (commit {meta.get('hub_commit', 'unknown')}), in {meta['fit_dtype']}",
        "Weights": meta["weights_fingerprint"],
        "Corpus": f"{corpus}, sha256 {meta['corpus_sha256'][:12]}",
        "Passages": (
            f"{lens.n_prompts} of up to {meta['max_seq_len']} tokens; {meta['too_short']} more were too short"
        ),
        "Layers": ", ".join(map(str, meta["layers"])),
        "Estimator": f"{lens.estimator}, to the output of block {meta['target_layer']}",
        "Method": (
            f"{quality['fast_passages']} passages by the fast path, checked against autograd; "
            "the rest by transformer-lens"
        ),
    }
    return pd.DataFrame(rows.items(), columns=["setting", "value"])
