"""A digest of a model's weights that survives renaming, resharding and saving in a wider dtype."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from bestrank.errors import InputError
from bestrank.files import MB, digest, write_text

BUFFERS = re.compile(r"(attn|attention)\.(masked_)?bias$|inv_freq$")  # only some checkpoints hold these
CHUNK = 2**24
WORTH_CACHING = 100 * MB


def fingerprint(files: list[Path]) -> str:
    """Reads every weight once. The answer is cached until a file's size or times change."""
    stats = [(str(file), (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files]
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "bestrank" / digest(stats)
    with suppress(OSError):
        return cache.read_text()
    # Of a name only its numbers count, which place a tensor in its layer. A set counts tied weights once.
    entries = {
        (*re.findall(r"\.(\d+)\.", name), _values_digest(tensor))
        for file in files
        for name, tensor in _tensors(file)
        if not BUFFERS.search(name)
    }
    result = digest(sorted(entries))
    if sum(size for _, size, *_ in stats) > WORTH_CACHING:
        with suppress(OSError):
            write_text(cache, result)
    return result


def _tensors(file: Path) -> Iterator[tuple[str, Tensor]]:
    try:
        if file.suffix == ".safetensors":
            with safe_open(file, "pt") as stored:
                yield from ((name, stored.get_tensor(name)) for name in stored.keys())  # noqa: SIM118
        else:
            yield from torch.load(file, map_location="cpu", weights_only=True).items()
    except (SafetensorError, RuntimeError) as error:
        raise InputError(
            f"{file}: the weights cannot be read ({error}). Download or save them again."
        ) from None


def _values_digest(tensor: Tensor) -> str:
    hashed = hashlib.sha256()
    for part in tensor.detach().flatten().split(CHUNK):
        hashed.update(part.float().numpy().data)
    return hashed.hexdigest()
