"""Digests of a model's weights that survive a new folder, new shards and saving in a wider dtype."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from bestrank.errors import InputError
from bestrank.files import MB, digest, write_text

BUFFERS = re.compile(r"(attn|attention)\.(masked_)?bias$|inv_freq$")  # only some checkpoints hold these
WRAPPERS = ("model", "language_model", "transformer", "gpt_neox", "backbone")  # come and go with the saver
HEADS = ("lm_head.weight", "embed_out.weight")
CHUNK = 2**24
WORTH_CACHING = 100 * MB


class Fingerprint(NamedTuple):
    named: str  # each tensor's name, shape and values
    values: str  # only the values in each layer, as float32: what format 1 of runs and lenses records


def fingerprint(files: list[Path]) -> Fingerprint:
    """Reads every weight once. The answer is cached until a file's size or times change."""
    stats = [(str(file), (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files]
    folder = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "bestrank"
    cache = folder / f"{digest(stats)}.json"
    with suppress(OSError, ValueError, TypeError):
        return Fingerprint(*json.loads(cache.read_bytes()))
    stored = [
        (name, list(tensor.shape), *_digests(tensor))
        for file in files
        for name, tensor in _tensors(file)
        if not BUFFERS.search(name)
    ]
    copies = Counter(exact for *_, exact in stored)
    named = [
        (bare_name(name), shape, exact)
        for name, shape, _, exact in stored
        if not (bare_name(name) in HEADS and copies[exact] > 1)  # a tied head is stored or not, as it happens
    ]
    values = {(*re.findall(r"\.(\d+)\.", name), rounded) for name, _, rounded, _ in stored}
    result = Fingerprint(digest(sorted(named)), digest(sorted(values)))
    if sum(size for _, size, *_ in stats) > WORTH_CACHING:
        with suppress(OSError):
            write_text(cache, json.dumps(result))
    return result


def bare_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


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


def _digests(tensor: Tensor) -> tuple[str, str]:
    """Of the values in float32; and of them with what float32 loses, such as a packed integer's low bits."""
    rounded, lost = hashlib.sha256(), hashlib.sha256()
    is_wider = tensor.element_size() >= 4 and tensor.dtype != torch.float32
    for part in tensor.detach().flatten().split(CHUNK):
        rounded.update((narrow := part.float()).numpy().data)
        if is_wider and not narrow.double().equal(part.double()):
            lost.update(part.numpy().data)
    return rounded.hexdigest(), rounded.hexdigest() + lost.hexdigest()
