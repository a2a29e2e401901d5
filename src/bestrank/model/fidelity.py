"""Refusing a model that would not load as its files say, before the long load where that can be known.

transformers fills a missing weight with random numbers, passes over one that it has no place for, skips
a quantization that it does not know, and applies an adapter only if peft happens to be installed.
"""

import copy
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from safetensors import SafetensorError
lazy from accelerate.utils import get_max_memory
lazy from transformer_lens.utilities.multi_gpu import is_mixed_offload_gpu
lazy from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
lazy from transformers.models.auto.modeling_auto import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES as MULTIMODAL,
)
lazy from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING as KNOWN
lazy from transformers.quantizers.auto import get_hf_quantizer
lazy from transformers.utils import logging

from bestrank.errors import InputError
from bestrank.model import hub
from bestrank.model.fingerprint import BUFFERS, bare_name
from bestrank.model.source import ModelSource

DEQUANTIZE = "Use the unquantized model, or save a dequantized copy with the tool that made this one."


def require_faithful(source: ModelSource) -> None:
    """What holds on any machine. Weights that are not here yet are left to `load_whole`."""
    method = source.quantization
    if method and method not in (*KNOWN, "bitsandbytes"):
        raise InputError(
            f"model.name: '{source.location}' is quantized by {method}, which transformers would load "
            f"without its scales. {DEQUANTIZE}"
        )
    # The meta device reads names and shapes only. A quantizer, or a model's own code, may need more.
    if source.has_weights_here and not (method or source.runs_own_code):
        load_whole(source, source.location, device_map="meta", revision=source.commit)


def require_runnable(source: ModelSource) -> None:
    """What depends on this machine: its libraries, and the memory of its GPUs."""
    if getattr(source.adapter.cfg, "is_multimodal", False) and not find_spec("torchvision"):
        # transformer-lens would run pip to get it.
        raise source.unreadable(ImportError("it needs torchvision"))
    if not source.adapter.supports_generation:
        raise source.unreadable(ValueError("it is not a causal decoder"))
    spec = source.spec
    if isinstance(spec.device_map, dict):
        require_no_spill(source, spec.device_map.values())
    if source.quantization:
        try:
            with quiet():
                get_hf_quantizer(copy.deepcopy(source.config), None, spec.device_map, True, {})
        except (ImportError, RuntimeError, ValueError, NotImplementedError) as error:
            raise InputError(
                f"model.name: '{source.location}' is quantized by {source.quantization}, which cannot be "
                f"loaded here ({' '.join(str(error).split())[:300]}). Mend that, or use an unquantized one."
            ) from None
    elif (
        spec.device_map in ("auto", "balanced", "balanced_low_0", "sequential") and torch.cuda.is_available()
    ):
        room = sum(size for device, size in get_max_memory().items() if isinstance(device, int))
        if source.weight_bytes() > room:
            raise out_of_memory(source)


def require_no_spill(source: ModelSource, devices: Iterable[Any]) -> None:
    """transformer-lens cannot run a model that lies partly on GPUs and partly off them."""
    if is_mixed_offload_gpu(devices):
        raise out_of_memory(source)


def out_of_memory(source: ModelSource) -> InputError:
    narrower = (
        "Set model.dtype: bfloat16 to halve that, or give" if source.spec.dtype == "float32" else "Give"
    )
    return InputError(
        "model.device_map: the whole model must fit in GPU memory, with no part on the CPU or on disk. "
        f"In {source.spec.dtype} its weights take about {source.weight_bytes() / 1e9:.3g} GB. "
        f"{narrower} it more GPUs with device_map: auto; or run it all on the CPU."
    )


def load_whole(source: ModelSource, location: str, **options: Any) -> Any:
    """`from_pretrained`, unless the decoder's weights and the stored ones do not match one to one."""
    kind = AutoModelForImageTextToText if source.config.model_type in MULTIMODAL else AutoModelForCausalLM
    try:
        with hub.explained(location, "model.name"), quiet():
            model, found = kind.from_pretrained(
                location, output_loading_info=True, ignore_mismatched_sizes=True, **options
            )
    except InputError, torch.OutOfMemoryError:
        raise
    except (ValueError, ImportError) as error:
        raise source.unreadable(error) from None
    except (SafetensorError, pickle.UnpicklingError, EOFError, RuntimeError) as error:
        raise InputError(
            f"model.name: the weights of '{location}' cannot be read ({error}). Download or save them again."
        ) from None
    require_no_spill(source, (getattr(model, "hf_device_map", None) or {}).values())

    def refuse_any(names: Iterable[str], fault: str) -> None:
        if names := sorted(names):
            raise InputError(f"model.name: '{location}' {fault.format(f'{len(names)}, such as {names[0]}')}")

    refuse_any(found["missing_keys"], "lacks weights that its config calls for ({}). Save it whole.")
    refuse_any(
        (name for name, *_ in found["mismatched_keys"]),
        "has weights of other shapes than its config gives ({}). Save it again, with its own config.",
    )
    refuse_any(
        _of_the_decoder(found["unexpected_keys"], model),
        "stores weights of its decoder that would not be used ({}). If they are a quantization's scales or "
        "an adapter, save a dequantized or merged copy; otherwise, mend its config.",
    )
    return model


def _of_the_decoder(names: Iterable[str], model: Any) -> Iterator[str]:
    """Not those of a vision tower, a value head, or the blocks that draft further tokens."""
    decoder, config = model.get_decoder(), model.config.get_text_config()
    own = {bare_name(name).removeprefix("decoder.").split(".")[0] for name, _ in decoder.named_parameters()}
    first_draft, drafts = config.num_hidden_layers, getattr(config, "num_nextn_predict_layers", None) or 0
    draft_blocks = tuple(f"layers.{n}." for n in range(first_draft, first_draft + drafts))
    for name in names:
        bare = bare_name(name).removeprefix("decoder.")
        inside = bare.split(".")[0] in (*own, "lm_head") or "lora_" in name
        if inside and not (BUFFERS.search(name) or bare.startswith(draft_blocks)):
            yield name


@contextmanager
def quiet() -> Iterator[None]:
    """Without transformers' progress bars and load report, whose findings we refuse ourselves."""
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()
