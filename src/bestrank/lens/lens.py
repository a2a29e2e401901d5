"""A lens transports a layer's residuals to where the model's head can read them: `T_l h + b_l`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from bestrank.errors import InputError
from bestrank.kernels import full_precision, product
from bestrank.lens.draws import random_parts
from bestrank.lens.files import LensFile, read_lens
from bestrank.lens.match import provenance, require_sizes
from bestrank.model.residuals import Residuals
from bestrank.options import MAX_DRAWS, Construction, checked

Count = Annotated[int, Field(ge=0)]


class Lens:
    """`Lens({11: A, 14: B})` reads layer 11 as `A @ h`. Matrices are [d, d], and any `biases` are [d]."""

    name = "custom"  # of its readout, where a caller gives it none

    def __init__(self, matrices: Mapping[int, Any], biases: Mapping[int, Any] | None = None) -> None:
        self._matrices, self._biases = _tensors(matrices, "matrices", 2), _tensors(biases or {}, "biases", 1)
        self._kept: dict[tuple[object, ...], Tensor] = {}  # copies on a GPU, and singular values
        widths = {size for t in (*self._matrices.values(), *self._biases.values()) for size in t.shape}
        if len(widths) != 1 or not self._biases.keys() <= self._matrices.keys():
            raise InputError(
                "Lens: give one square matrix for each layer, all as wide as the model, and biases only for "
                f"those layers. These have the sizes {sorted(widths)}. The logit lens is Lens.identity()."
            )

    @staticmethod
    def identity() -> Lens:
        """The logit lens."""
        return Identity()

    @staticmethod
    def output() -> Lens:
        """The model's own prediction: the identity, read at the last block whatever the searched layers."""
        return Output()

    @staticmethod
    def load(path: str | Path, *, assume_same_model: bool = False) -> Lens:
        """A fitted lens. A search refuses it for a model other than the one that its file names."""
        return Fitted(read_lens(Path(path).expanduser()), assume_same_model)

    @property
    def layers(self) -> list[int]:
        """Those that it has a matrix for."""
        return sorted(self._matrices)

    def matrix(self, layer: int) -> Tensor:
        if layer not in self._matrices:
            raise InputError(f"The lens has no matrix for layer {layer}, only for {self.layers}.")
        return self._matrices[layer]

    def transport(self, residuals: Tensor, layer: int) -> Tensor:
        """`T_l h + b_l` in float32, for `residuals` [..., d]."""
        h = residuals.float().reshape(-1, residuals.shape[-1])
        with full_precision(h.device):
            return self._transport(h, layer).reshape(residuals.shape)

    def _transport(self, h: Tensor, layer: int) -> Tensor:
        moved = product(h, self._matrix_for(h, layer))
        return moved + self._biases[layer].to(h.device) if layer in self._biases else moved

    def _matrix_for(self, h: Tensor, layer: int) -> Tensor:
        if (layer, h.device) not in self._kept:
            self._kept[layer, h.device] = self.matrix(layer).to(h.device)
        return self._kept[layer, h.device]

    def _spectrum_for(self, h: Tensor, layer: int) -> Tensor:
        if (key := ("spectrum", layer, h.device)) not in self._kept:
            self._kept[key] = torch.linalg.svdvals(self._matrix_for(h, layer).double()).float()
        return self._kept[key]

    def draws(self, count: int, construction: Construction = "rotated", seed: int = 0) -> dict[int, Lens]:
        """Random lenses, by number, that keep some of this one's structure and none of its meaning."""
        count = checked(Annotated[Count, Field(le=MAX_DRAWS)], count, "count")
        construction, seed = checked(Construction, construction, "construction"), checked(Count, seed, "seed")
        return {number: Draw(self, construction, seed, number) for number in range(count)}

    def __repr__(self) -> str:
        return f"Lens({'affine' if self._biases else 'linear'}, for layers {self.layers})"

    # What a search needs to know.

    def reads(self, residuals: Residuals) -> list[int]:
        """The layers at which it is searched."""
        return residuals.layers

    def matched_to(self, residuals: Residuals) -> Lens:
        """This lens, ready for these residuals. Refused if it cannot read them."""
        if missing := [layer for layer in residuals.layers if layer not in self._matrices]:
            raise InputError(
                f"has no matrix for the layers {missing}. Add them, or extract only {self.layers}."
            )
        if (width := len(self.matrix(residuals.layers[0]))) != residuals.model.d_model:
            raise InputError(
                f"is {width} wide, and the model {residuals.model.d_model}. Use this model's lens."
            )
        return self

    @property
    def base(self) -> Lens:
        """The lens that holds the matrices: itself, unless it was drawn from another."""
        return self

    def with_base(self, base: Lens) -> Lens:
        return base

    def tensors(self) -> dict[str, Tensor]:
        matrices = {f"matrix {layer}": matrix for layer, matrix in self._matrices.items()}
        return matrices | {f"bias {layer}": bias for layer, bias in self._biases.items()}


class Identity(Lens):
    name = "logit"

    def __init__(self) -> None:
        self._matrices, self._biases, self._kept = {}, {}, {}

    def _transport(self, h: Tensor, layer: int) -> Tensor:
        return h

    def _matrix_for(self, h: Tensor, layer: int) -> Tensor:
        return torch.eye(h.shape[1], device=h.device)

    def matched_to(self, residuals: Residuals) -> Lens:
        return self

    def __repr__(self) -> str:
        return "Lens(the identity: the logit lens)"


class Output(Identity):
    name = "output"

    def reads(self, residuals: Residuals) -> list[int]:
        return residuals.kept_layers[-1:]

    def __repr__(self) -> str:
        return "Lens(the model's output)"


class Fitted(Lens):
    """Its matrices stay in the file until a search says which layers it needs."""

    name = "jacobian"

    def __init__(self, file: LensFile, assume_same_model: bool) -> None:
        self.file, self.assume_same_model = file, assume_same_model
        self._matrices, self._biases, self._kept = file.stored, {}, {}

    def matrix(self, layer: int) -> Tensor:
        return super().matrix(layer).float() / self.file.divisor

    def matched_to(self, residuals: Residuals) -> Lens:
        require_sizes(self.file, residuals.model, residuals.layers)
        if residuals.source:
            provenance(self.file, residuals.source, self.assume_same_model, read_weights=True)
        return Lens(self.file.matrices(residuals.layers, residuals.model.n_layers))

    def __repr__(self) -> str:
        file, layers = self.file, self.layers
        return (
            f"Lens({file.path.name}: for {file.model_name or 'an unnamed model'}, {len(layers)} layers from "
            f"{layers[0]} to {layers[-1]}, fitted on {file.n_prompts or 'an unrecorded number of'} prompts)"
        )


class Draw(Lens):
    """A random-J draw from the lens `J`."""

    name = "draw"

    def __init__(self, fitted: Lens, construction: Construction, seed: int, number: int) -> None:
        if isinstance(fitted, Draw):
            raise InputError("This lens is a draw already. Draw from the lens that it came from.")
        self.fitted, self.recipe = fitted, (construction, seed, number)

    def _transport(self, h: Tensor, layer: int) -> Tensor:
        lens, construction = self.fitted, self.recipe[0]
        match construction, random_parts(*self.recipe, h.shape[1], h.device):
            case "rotated", [q]:  # Q J: keeps the spectrum, what is read, and all angles between cells
                return product(lens.transport(h, layer), q)
            case "permuted", [order, signs]:  # P J, P a signed permutation: also keeps the entries' sizes
                return lens.transport(h, layer)[:, order] * signs
            case "spectrum", [u, v]:  # U diag(σ) V: keeps the singular values, in two random bases
                return product(product(h, v) * lens._spectrum_for(h, layer), u)
            case "signs", [flips]:  # S ∘ J, S of independent signs: keeps each entry's size, in place
                return product(h, flips * lens._matrix_for(h, layer))
            case _, parts:  # G ‖J‖/‖G‖, G Gaussian: keeps only the Frobenius norm
                return product(h, parts[0]) * lens._matrix_for(h, layer).norm()

    @property
    def layers(self) -> list[int]:
        return self.fitted.layers

    def matrix(self, layer: int) -> Tensor:
        basis = torch.eye(len(self.fitted.matrix(layer)))
        return (self.transport(basis, layer) - self.transport(0 * basis[0], layer)).T

    def reads(self, residuals: Residuals) -> list[int]:
        return self.fitted.reads(residuals)

    @property
    def base(self) -> Lens:
        return self.fitted

    def with_base(self, base: Lens) -> Lens:
        return Draw(base, *self.recipe)

    def __repr__(self) -> str:
        construction, seed, number = self.recipe
        return f"Lens(draw {number}, {construction} with seed {seed}, from {self.fitted!r})"


def _tensors(given: Any, name: str, dimensions: int) -> dict[int, Tensor]:
    """Copies in float32, so that a later change to the caller's own cannot change the lens."""
    if not isinstance(given, Mapping):
        raise InputError(
            f"Lens: give the {name} as a dict by layer, such as {{11: A}}. For a file, use Lens.load."
        )
    found = {}
    for layer, value in given.items():
        try:
            tensor = (
                torch.as_tensor(value)
                .detach()
                .to("cpu", torch.float32)
                .clone(memory_format=torch.contiguous_format)
            )
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"Lens: {name}[{layer!r}] is not a tensor or an array ({error}).") from None
        if tensor.ndim != dimensions or not tensor.isfinite().all():
            raise InputError(
                f"Lens: {name}[{layer!r}] has the shape {list(tensor.shape)}. It must be "
                f"[{', '.join(['d'] * dimensions)}], with no NaN or infinity."
            )
        found[checked(Count, layer, f"Lens: each key of {name} is a layer")] = tensor
    return found
