"""The one search: every readout, draw and decoy takes its ranks through a `Reader`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bestrank.kernels import full_precision
from bestrank.lens.draws import Transports
from bestrank.model.head import Head
from bestrank.model.loading import pick_device
from bestrank.options import Construction
from bestrank.ranks import Probes, rank_grid, search_best
from bestrank.study.run import Run
from bestrank.study.store import Tensors

Readout = str | tuple[Construction, int, int]  # a name, or a draw's construction, seed and number


@dataclass
class Cells:
    layers: list[int]
    residuals: Tensor  # [layers, the prompts' searched positions end to end, d]
    sizes: list[int]  # each prompt's number of positions


class Reader:
    """A head and a lens. They move to the device on first use, which on a cluster is the worker's own."""

    def __init__(self, head: Head, jacobians: dict[int, Tensor], device: str) -> None:
        self.head, self.transports, self.wish = head, Transports(jacobians), device

    @classmethod
    def of(cls, run: Run) -> "Reader":
        return cls(Head(**run.store[run.head_name]), run.jacobians(), run.design.params.model.device)

    def _place(self) -> torch.device:
        device = pick_device("cpu" if self.wish == "mps" else self.wish)  # MPS lacks the float64 of a draw
        if self.head.weight.device.type != device.type:
            self.head = self.head.to(device)
            self.transports = Transports({n: j.to(device) for n, j in self.transports.jacobians.items()})
        return device

    def transported(self, readout: Readout, cells: Cells) -> Tensor:
        """`T_l h`, [layers, positions, d]."""
        device = self._place()
        residuals = cells.residuals.to(device, torch.float32)
        if readout in ("logit", "output"):
            return residuals
        with full_precision(device):
            transport = self.transports.fitted if isinstance(readout, str) else self.transports.draw(*readout)
            return torch.stack(
                [transport(layer, h) for layer, h in zip(cells.layers, residuals, strict=True)]
            )

    def _states(self, readout: Readout, cells: Cells) -> Tensor:
        transported = self.transported(readout, cells)
        return self.head.norm(transported)

    def grid(self, readout: Readout, cells: Cells, probes: Probes) -> Tensors:
        """Every rank [layers, positions, words], and each prompt's winning layer, position and token."""
        states, head = self._states(readout, cells), self.head
        ranks = rank_grid(states.flatten(0, 1), head.weight, probes, head.bias).unflatten(0, states.shape[:2])
        sizes = torch.tensor(cells.sizes, device=states.device)
        # Of equal ranks, the first wins: the lowest layer, then the earliest position.
        winners = torch.stack([part.flatten(0, 1).argmin(0) for part in ranks.split(cells.sizes, dim=1)])
        layers, positions = (
            winners // sizes[:, None],
            winners % sizes[:, None] + (sizes.cumsum(0) - sizes)[:, None],
        )
        tokens = torch.empty_like(winners)
        for word, variants in enumerate(probes):
            ids = torch.tensor(variants, device=states.device)
            winning = states[layers[:, word], positions[:, word]].double()
            tokens[:, word] = ids[(winning @ head.weight[ids].double().T + head.bias[ids]).argmax(1)]
        found = {"ranks": ranks, "layers": layers, "positions": positions, "tokens": tokens}
        return {name: values.int().cpu() for name, values in found.items()}

    def minima(self, readout: Readout, cells: Cells, probes: Probes, wanted: Tensor | None = None) -> Tensors:
        """Each prompt's best-ranks, [prompts, words]."""
        states, head = self._states(readout, cells).flatten(0, 1), self.head
        groups = torch.repeat_interleave(torch.tensor(cells.sizes)).repeat(len(cells.layers))
        return {
            "best": search_best(states, head.weight, probes, groups, head.bias, wanted=wanted).int().cpu()
        }
