"""Heavy products, each named after its own inputs, written atomically and shared between runs.

A product is a safetensors file that carries a checksum of its name and content. One that fails the
check counts as missing, and is computed again. A run folder holds a hard link to each product that it
uses, so it stands alone while the bytes are stored once.
"""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from bestrank.files import digest, replacing

Tensors = dict[str, Tensor]


def product_name(kind: str, *inputs: object) -> str:
    return f"{kind}-{digest(inputs)[:32]}.safetensors"


class Store:
    def __init__(self, own: Path, shared: Path | None) -> None:
        """Without `shared`, the store only reads."""
        self.own, self.shared = own, shared

    def get(self, name: str) -> Tensors | None:
        own = self.own / name
        tensors = _read(own)
        if self.shared is None:
            return tensors
        if tensors is None and (tensors := _read(self.shared / name)) is not None:
            _link(self.shared / name, own)
        elif tensors is not None and not (self.shared / name).exists():  # a run that was moved here
            with suppress(OSError):
                _link(own, self.shared / name)
        return tensors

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
        tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
        with replacing(self.own / name) as scratch:
            try:
                save_file(tensors, scratch, metadata={"sha256": _checksum(name, tensors)})
            except SafetensorError as error:
                raise OSError(f"cannot write {self.own / name}: {error}") from None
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
    except (FileNotFoundError, SafetensorError):
        return None
    return tensors if intact else None


def _link(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        try:
            os.link(source, scratch)
        except OSError:  # another file system, or one without hard links
            shutil.copyfile(source, scratch)
