"""Loading a model into a raw `TransformerBridge`, on the right device, with nothing made up."""

import copy
import gc
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from bestrank.errors import InputError
from bestrank.model import hub
from bestrank.model.fidelity import load_whole, out_of_memory, require_faithful, require_runnable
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
    from transformer_lens.utilities.multi_gpu import MIXED_OFFLOAD_GPU_ERROR

    spec, device = source.spec, pick_device(source.spec.device)
    if spec.device not in ("auto", str(device)):
        raise InputError(f"model.device: this machine has no {spec.device}. Set it to auto.")
    require_runnable(source)
    source.weight_files()  # downloaded first, so that their names are checked before they are loaded
    require_faithful(source)
    device_map = copy.copy(spec.device_map)  # transformers adds to it
    options = {
        "revision": source.commit,
        "dtype": getattr(torch, spec.dtype),
        "trust_remote_code": spec.trust_remote_code,
    }
    try:
        if source.decoder_config is source.config:
            options |= {"device_map": device_map} if spec.device_map else {"device": device}
            options["model_class"] = SimpleNamespace(from_pretrained=partial(load_whole, source))
        else:
            decoder = _unwrapped(source, device_map=device_map, **options)
            options["hf_model"] = decoder if spec.device_map else decoder.to(device)
        with hub.explained(source.location, "model.name"):
            model = TransformerBridge.boot_transformers(source.location, **options)
        # transformer-lens's own test that a model is causal, with one stream and a direct head.
        width = model.cfg.d_model
        JacobianLens({0: torch.eye(width)}, n_prompts=0, d_model=width).validate_model(model)
    except InputError:
        raise
    except torch.OutOfMemoryError:
        raise out_of_memory(source) from None
    except (ValueError, NotImplementedError, ImportError) as error:
        spilt = MIXED_OFFLOAD_GPU_ERROR in str(error)
        raise (out_of_memory(source) if spilt else source.unreadable(error)) from None
    return model.eval().requires_grad_(False)


def _unwrapped(source: ModelSource, **options: Any) -> Any:
    """A multimodal model's text decoder. For the whole, transformer-lens needs or installs torchvision."""
    from transformers import AutoModelForCausalLM

    whole = load_whole(source, source.location, attn_implementation="eager", **options)
    decoder = inner = whole.get_decoder()
    if inner.get_output_embeddings() is None:  # Llama 4's decoder has its own head; most leave it outside
        with torch.device("meta"):
            decoder = AutoModelForCausalLM.from_config(inner.config)
        decoder.model, decoder.lm_head = inner, whole.get_output_embeddings()
    decoder.config.architectures = source.decoder_config.architectures
    if quantization := getattr(whole.config, "quantization_config", None):
        decoder.config.quantization_config = quantization  # or transformer-lens would cast the scales
    return decoder


def pick_device(wish: str) -> torch.device:
    """The device wished for if this machine has it, or else its GPU, or else its CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = {"cpu", *["mps"] * torch.backends.mps.is_available(), *(f"cuda:{n}" for n in range(gpus))}
    return torch.device(wish if wish in present else "cuda" if gpus else "cpu")
