"""Heavy products, each named after its own inputs, written atomically and shared between runs.

A product is a safetensors file that carries a checksum of its name and content. One that fails the
check counts as missing, and is computed again. A run folder holds a hard link to each product that it
uses, so it stands alone while the bytes are stored once.
"""

import hashlib
import os
import shutil
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from bestrank.files import digest, replacing, unwritable

Tensors = dict[str, Tensor]


def product_name(kind: str, *inputs: object) -> str:
    return f"{kind}-{digest(inputs)[:32]}.safetensors"


class Store:
    def __init__(self, own: Path, shared: Path | None) -> None:
        """Without `shared`, the store only reads."""
        self.own, self.shared = own, shared

    @cached_property
    def _others(self) -> list[Path]:
        """The shared folder, and the other runs' own: one that was copied here is not in the shared one."""
        if self.shared is None:
            return []
        runs = (run / self.own.name for run in sorted(self.shared.parent.iterdir()))
        return [self.shared, *(folder for folder in runs if folder != self.own)]

    def get(self, name: str) -> Tensors | None:
        if (tensors := _read(self.own / name)) is not None:
            return tensors
        for folder in self._others:
            if (tensors := _read(folder / name)) is not None:
                _link(folder / name, self.own / name)
                return tensors
        return None

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __getitem__(self, name: str) -> Tensors:
        if (tensors := self.get(name)) is None:
            raise OSError(
                f"{self.own / name} is missing or damaged. `bestrank run {self.own.parent}` restores it."
            )
        return tensors

    def __setitem__(self, name: str, tensors: Tensors) -> None:
        if self.shared is None:
            raise PermissionError(
                f"{self.own.parent} is open for reading. Finish it with `bestrank run` first."
            )
        if name in self:  # another run made it meanwhile, and one copy is enough
            return
        tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
        with replacing(self.own / name) as scratch:
            try:
                save_file(tensors, scratch, metadata={"sha256": _checksum(name, tensors)})
            except SafetensorError as error:
                raise unwritable(self.own / name, error) from None
            scratch.chmod(self.own.stat().st_mode & 0o666)  # safetensors lets only its owner read a file
        with suppress(OSError):  # the run is whole without it
            _link(self.own / name, self.shared / name)


def _checksum(name: str, tensors: Tensors) -> str:
    hashed = hashlib.sha256(name.encode())
    for key, tensor in sorted(tensors.items()):
        hashed.update(f"{key} {tensor.dtype} {list(tensor.shape)}".encode())
        hashed.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()


def _read(path: Path) -> Tensors | None:
    try:
        with safe_open(path, "pt") as stored:
            tensors = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
            intact = (stored.metadata() or {}).get("sha256") == _checksum(path.name, tensors)
    except (OSError, SafetensorError):
        return None
    return tensors if intact else None


def _link(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        try:
            os.link(source, scratch)
        except OSError:  # another file system, or one without hard links
            shutil.copyfile(source, scratch)
