"""Loading a model into a raw `TransformerBridge`, on the right device, with nothing made up."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any

import torch

from bestrank.errors import InputError
from bestrank.model import hub
from bestrank.model.source import ModelSource

Job = tuple[Callable[..., Any], tuple[Any, ...]]  # a function of the model, and its other arguments
_LOADED: dict[str, Any] = {}  # at most one model a process; a Dask worker keeps it between jobs


def load(source: ModelSource) -> Any:
    """The raw `TransformerBridge` of `source`."""
    key = repr((source, source.folder_digest()))
    if key not in _LOADED:
        unload()
        _LOADED[key] = _boot(source)
    return _LOADED[key]


def apply(job: Job, source: ModelSource) -> Any:
    """Do a job on the model, in whichever process this is."""
    function, arguments = job
    return function(load(source), *arguments)


def unload() -> None:
    if _LOADED:
        _LOADED.clear()
        gc.collect()  # the bridge and its hooks form cycles
        torch.cuda.empty_cache()


def _boot(source: ModelSource) -> Any:
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.tools.analysis import JacobianLens
    from transformers.utils.logging import disable_progress_bar

    spec, device = source.spec, pick_device(source.spec.device)
    if spec.device not in ("auto", str(device)):
        raise InputError(f"model.device: this machine has no {spec.device}. Set it to auto.")
    options = {
        "revision": source.commit,
        "dtype": getattr(torch, spec.dtype),
        "trust_remote_code": spec.trust_remote_code,
    }
    placement: dict[str, Any] = {"device_map": spec.device_map} if spec.device_map else {"device": device}
    disable_progress_bar()
    try:
        with hub.explained(source.location, "model.name"), _all_weights_found(source):
            if source.decoder_config is not source.config:
                placement["hf_model"] = _unwrapped(
                    source, device_map=placement.pop("device_map", None), **options
                )
            model = TransformerBridge.boot_transformers(source.location, **options, **placement)
        # transformer-lens's own test that a model is causal, with one stream and a direct head.
        width = model.cfg.d_model
        JacobianLens({0: torch.eye(width)}, n_prompts=0, d_model=width).validate_model(model)
    except InputError:
        raise
    except (ValueError, NotImplementedError, ImportError) as error:
        raise source.unreadable(error) from None
    return model.eval().requires_grad_(False)


def _unwrapped(source: ModelSource, **options: Any) -> Any:
    """A multimodal model's text decoder. For the whole, transformer-lens needs or installs torchvision."""
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    whole = AutoModelForImageTextToText.from_pretrained(
        source.location, attn_implementation="eager", **options
    )
    inner = whole.get_decoder()
    inner.config.architectures = source.decoder_config.architectures
    with torch.device("meta"):
        decoder = AutoModelForCausalLM.from_config(inner.config)
    decoder.model, decoder.lm_head, decoder.generation_config = inner, whole.lm_head, whole.generation_config
    return decoder


@contextmanager
def _all_weights_found(source: ModelSource) -> Iterator[None]:
    """transformers fills missing weights with random numbers, and says so only in a muted log."""
    log, heard = logging.getLogger("transformers.modeling_utils"), BufferingHandler(10_000)
    level, propagate = log.level, log.propagate
    log.addHandler(heard)
    log.setLevel(logging.WARNING)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(heard)
        log.setLevel(level)
        log.propagate = propagate
    if any("MISSING" in record.getMessage() for record in heard.buffer):
        raise InputError(
            f"model.name: '{source.location}' lacks weights that its config calls for. Save it whole."
        )


def pick_device(wish: str) -> torch.device:
    """The device wished for if this machine has it, or else its GPU, or else its CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = {"cpu", *["mps"] * torch.backends.mps.is_available(), *(f"cuda:{n}" for n in range(gpus))}
    return torch.device(wish if wish in present else "cuda" if gpus else "cpu")
