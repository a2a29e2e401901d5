"""Figures and facts of a lens's fit, from what `bestrank fit` recorded in its file."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bestrank.errors import InputError
from bestrank.lens.files import LensFile
from bestrank.plots.style import (
    GREEN,
    NAME,
    READOUT,
    canvas,
    layer_colours,
    log_ticks,
    rank_axis,
    styled,
    whole_ticks,
)


def _quality(lens: LensFile) -> dict[str, Any]:
    if "quality" not in lens.metadata:
        raise InputError(f"{lens.path}: has no record of its fit. Give a lens that `bestrank fit` finished.")
    return lens.metadata["quality"]


def fit_facts(lens: LensFile) -> pd.DataFrame:
    quality, meta = _quality(lens), lens.metadata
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


@styled
def convergence(lens: LensFile) -> Figure | None:
    if not (changes := _quality(lens)["changes"]):
        return None
    figure, (axes,) = canvas("How far each new passage moved the mean", 3)
    layers = lens.metadata["layers"]
    colour = layer_colours(figure, layers)
    for layer, moves in zip(layers, np.transpose(changes), strict=True):
        axes.plot(np.arange(len(moves)) + 2, np.maximum(moves, 1e-9), ".-", color=colour(layer), lw=0.8, ms=3)
    axes.set(xlabel="passages", ylabel="change, relative to the matrix's norm", yscale="log")
    whole_ticks(axes.xaxis)
    log_ticks(axes.yaxis)
    return figure


@styled
def halves(lens: LensFile) -> Figure | None:
    if not (cosines := _quality(lens)["halves_cosine"]):
        return None
    figure, (axes,) = canvas("Agreement between the fits on the odd and on the even passages", 2.6)
    axes.plot(lens.metadata["layers"], cosines, "o-", color=GREEN, ms=4, clip_on=False)
    axes.set(xlabel="layer", ylabel="cosine", ylim=(min(0.9, min(cosines) - 0.02), 1))
    whole_ticks(axes.xaxis)
    return figure


@styled
def held_out(lens: LensFile) -> Figure:
    quality = _quality(lens)
    title = f"Agreement with the model's top token on {quality['held_out_passages']} held-out passages"
    figure, (left, right) = canvas(title, 2.8, 1, 2)
    for (readout, rows), line in zip(
        pd.DataFrame(quality["held_out"]).groupby("readout"), ("o-", "s--"), strict=True
    ):
        for axes, column in ((left, "median_rank"), (right, "top_1")):
            axes.plot(rows.layer, rows[column], line, color=READOUT[readout], ms=4, label=NAME[readout])
            axes.set_xlabel("layer")
            whole_ticks(axes.xaxis)
    rank_axis(left, "its median rank under the lens")
    right.set(ylabel="positions where it ranks first", ylim=(0, 1.1 * right.get_ylim()[1]))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    right.legend()
    return figure
