"""How well a lens foretells the model's output on text that it was not fitted on."""

from collections import defaultdict
from statistics import median
from typing import Any

import torch
from torch import Tensor

from bestrank.fit.corpus import Passage
from bestrank.kernels import full_precision
from bestrank.lens.files import SKIP_FIRST
from bestrank.model import forward
from bestrank.model.head import read_head
from bestrank.ranks import rank_grid


def held_out_agreement(
    model: Any, passages: list[Passage], jacobians: dict[int, Tensor]
) -> list[dict[str, Any]]:
    """For each layer and lens: the median rank of the model's own top token, and the share at rank 1."""
    device = torch.device(model.cfg.device)
    head = read_head(model, passages[0].ids).to(device)
    ranks: dict[tuple[int, str], list[int]] = defaultdict(list)
    for passage in passages:
        stored = forward.residuals(model, [passage.ids], [*jacobians, model.cfg.n_layers - 1])
        *inner, last = stored[:, SKIP_FIRST:].to(device, torch.float32)
        with full_precision(device):
            tops, column = head.scores(last).argmax(1).unique(return_inverse=True)
            for (layer, jacobian), h in zip(jacobians.items(), inner, strict=True):
                for readout, transported in (("jacobian", h @ jacobian.to(device).T), ("logit", h)):
                    grid = rank_grid(head.norm(transported), head.weight, tops[:, None].tolist(), head.bias)
                    ranks[layer, readout] += grid.gather(1, column[:, None]).flatten().tolist()
    return [
        {
            "layer": layer,
            "readout": readout,
            "median_rank": median(found),
            "top_1": found.count(1) / len(found),
        }
        for (layer, readout), found in ranks.items()
    ]
