"""The one model that a process holds between jobs, be it a notebook's kernel or a cluster's worker."""

import gc
from collections.abc import Callable
from typing import Any

import torch

from bestrank.model import loading
from bestrank.model.source import ModelSource

Job = tuple[Callable[..., Any], tuple[Any, ...]]  # a function of the model, and its other arguments
_HELD: dict[str, Any] = {}


def held_model(source: ModelSource) -> Any:
    key = repr((source, source.folder_digest()))
    if key not in _HELD:
        unload()
        _HELD[key] = loading.load(source)
    return _HELD[key]


def apply(job: Job, source: ModelSource) -> Any:
    """Do a job on the model, in whichever process this is."""
    function, arguments = job
    return function(held_model(source), *arguments)


def unload() -> None:
    if _HELD:
        _HELD.clear()
        gc.collect()  # the bridge and its hooks form cycles
        torch.cuda.empty_cache()
