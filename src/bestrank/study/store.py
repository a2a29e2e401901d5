"""Heavy results, each named after its inputs and the code that made it, and shared between runs.

An entry is a safetensors file that carries a checksum of its name and content. One that fails the check
counts as missing, and is computed again. A run's folder holds a hard link to each entry that it uses, so
it stands alone while the bytes are stored once.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from bestrank.files import digest, link, replacing, unwritable
from bestrank.search_plan import Tensors

# What the core cannot import, and so what cannot change a stored number.
ABOVE_THE_CORE = ("__init__.py", "cli.py", "fit/", "plots/", "show.py", "stats/", "study/")


def entry_name(kind: str, *inputs: object, code: str = "") -> str:
    """Run format 1 named its entries without the code."""
    return "-".join(filter(None, [kind, digest(inputs)[:32], code])) + ".safetensors"


class Store:
    def __init__(self, run: Path, *, adds_to_run: bool, writable: bool) -> None:
        self.own, self.shared = run / "data", run.parent / ".store"
        self.adds_to_run, self.writable = adds_to_run, writable
        self._checked: set[tuple[object, ...]] = set()  # a large head takes seconds to hash

    @cached_property
    def _folders(self) -> list[Path]:
        """Also the other runs' own: one that was copied here has nothing in the shared folder."""
        runs = (run / self.own.name for run in sorted(self.shared.parent.iterdir()))
        return list(dict.fromkeys([self.own, self.shared, *runs]))

    def get(self, name: str) -> Tensors | None:
        for folder in self._folders:
            if (tensors := self._read(folder / name)) is not None:
                if self.adds_to_run and folder != self.own:
                    link(folder / name, self.own / name)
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
        self.require_writable()
        if name in self:  # another run made it meanwhile, and one copy is enough
            return
        tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
        path = (self.own if self.adds_to_run else self.shared) / name
        with replacing(path) as scratch:
            try:
                save_file(tensors, scratch, metadata={"sha256": checksum(name, tensors)})
            except SafetensorError as error:
                raise unwritable(path, error) from None
            scratch.chmod(path.parent.stat().st_mode & 0o666)  # safetensors lets only its owner read a file
        if self.adds_to_run:
            with suppress(OSError):  # the run is whole without it
                link(path, self.shared / name)

    def require_writable(self) -> None:
        if not self.writable:
            raise PermissionError(
                f"{self.own.parent} is open for reading. Finish it with `bestrank run` first."
            )

    def present_or_kept(self, name: str, can_remake: Callable[[], bool]) -> str:
        """`name`; or, if that cannot be made here, the entry that other code made from the same inputs."""
        kind, inputs, _ = name.split("-")
        others = [
            path
            for folder in self._folders
            for path in sorted(folder.glob(f"{kind}-{inputs}*.safetensors"), key=lambda p: -p.stat().st_mtime)
            if path.name != name
        ]
        if not others or name in self or (self.writable and can_remake()):
            return name
        return next((path.name for path in others if self._read(path) is not None), name)

    def _read(self, path: Path) -> Tensors | None:
        try:
            stat = path.stat()
            with safe_open(path, "pt") as stored:
                tensors = {key: stored.get_tensor(key) for key in stored.keys()}  # noqa: SIM118
                recorded = (stored.metadata() or {}).get("sha256")
        except OSError, SafetensorError:
            return None
        stamp = (path.name, stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns)
        if stamp not in self._checked and recorded != checksum(path.name, tensors):
            return None
        self._checked.add(stamp)
        return tensors


def checksum(name: str, tensors: Tensors) -> str:
    hashed = hashlib.sha256(name.encode())
    for key, tensor in sorted(tensors.items()):
        hashed.update(f"{key} {tensor.dtype} {list(tensor.shape)}".encode())
        hashed.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()
