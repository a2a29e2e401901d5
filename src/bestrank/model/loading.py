"""Loading a model into a raw `TransformerBridge`, on the right device, with nothing made up."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
lazy from transformer_lens.model_bridge import TransformerBridge
lazy from transformer_lens.tools.analysis import JacobianLens
lazy from transformer_lens.utilities.multi_gpu import MIXED_OFFLOAD_GPU_ERROR
lazy from transformers import AutoModelForCausalLM

from bestrank.errors import InputError
from bestrank.kernels import pick_device
from bestrank.model import hub
from bestrank.model.fidelity import load_whole, out_of_memory, require_faithful, require_runnable
from bestrank.model.in_memory import InMemory, twin
from bestrank.model.source import ModelSource
from bestrank.options import Dtype, ModelSpec, checked, naming_arguments


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A loaded model. `bridge` is transformer-lens's view of it, with all its hooks."""

    source: ModelSource
    bridge: Any

    @property
    def tokenizer(self) -> Any:
        return self.source.tokenizer

    def __repr__(self) -> str:
        facts, dtype = self.source.facts(), str(next(self.bridge.parameters()).dtype).removeprefix("torch.")
        return (
            f"Model({facts.name or 'in memory'}: {facts.n_layers} layers of width {facts.d_model:,}, "
            f"{facts.vocab_size:,} tokens, in {dtype} on {self.bridge.cfg.device})"
        )


@naming_arguments()
def load_model(
    model: Any,
    tokenizer: Any = None,
    *,
    revision: str | None = None,
    dtype: Dtype | torch.dtype | None = None,
    device: str | torch.device | None = None,
    device_map: str | dict[str, int | str] | None = None,
    trust_remote_code: bool | None = None,
) -> Model:
    """`model` is a Hub id or a folder, which the other options load as a params file's `model` does.

    Or it is in memory already: a transformers model with its `tokenizer`, or a `TransformerBridge`.
    That is read as it is, with no weight copied, and is not changed.
    """
    options = {
        "revision": revision,
        "dtype": dtype and str(dtype).removeprefix("torch."),
        "device": device and str(device),
        "device_map": device_map,
        "trust_remote_code": trust_remote_code,
    }
    if isinstance(model, str | Path):
        if tokenizer is not None:
            raise InputError("tokenizer: a model that is given by name has its own. Leave this out.")
        source = ModelSource.find(checked(ModelSpec, {"name": model, **options}), Path.cwd())
        return Model(source, load(source))
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{given[0]}: a model in memory is read as it is. Set that on the model itself.")
    return _adopt(model, tokenizer)


def _adopt(model: Any, tokenizer: Any) -> Model:
    is_bridge = isinstance(model, TransformerBridge)
    if is_bridge and tokenizer is None:
        tokenizer = model.tokenizer
    source = InMemory.of(model.original_model if is_bridge else model, tokenizer)
    require_runnable(source)
    with _explained(source):
        if not is_bridge:
            model = twin(model)
            if source.decoder_config is not source.config:
                model = _decoder_of(model, source)
            model.config.architectures = source.decoder_config.architectures
            # transformer-lens changes the tokenizer that it is given.
            model = TransformerBridge.boot_transformers(
                source.location, hf_model=model, tokenizer=copy.deepcopy(tokenizer)
            ).eval()
        elif model.original_model.training:
            raise InputError("model: it is in training mode, so dropout may be on. Call its eval() first.")
        _require_one_stream(model)
    return Model(source, model)


def load(source: ModelSource) -> Any:
    """The raw `TransformerBridge` of `source`."""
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
    with _explained(source):
        if source.decoder_config is source.config:
            options |= {"device_map": device_map} if device_map else {"device": device}
            options["model_class"] = SimpleNamespace(from_pretrained=partial(load_whole, source))
        else:
            whole = load_whole(
                source, source.location, attn_implementation="eager", device_map=device_map, **options
            )
            decoder = _decoder_of(whole, source)
            options["hf_model"] = decoder if device_map else decoder.to(device)
        with hub.explained(source.location, "model.name"):
            model = TransformerBridge.boot_transformers(source.location, **options)
        _require_one_stream(model)
    return model.eval().requires_grad_(False)


@contextmanager
def _explained(source: ModelSource) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except torch.OutOfMemoryError:
        raise out_of_memory(source) from None
    except (ValueError, NotImplementedError, ImportError) as error:
        spilt = MIXED_OFFLOAD_GPU_ERROR in str(error)
        raise (out_of_memory(source) if spilt else source.unreadable(error)) from None


def _require_one_stream(bridge: Any) -> None:
    """transformer-lens's own test that a model is causal, with one residual stream and a direct head."""
    width = bridge.cfg.d_model
    JacobianLens({0: torch.eye(width)}, n_prompts=0, d_model=width).validate_model(bridge)


def _decoder_of(whole: Any, source: ModelSource) -> Any:
    """A multimodal model's text decoder. For the whole, transformer-lens needs or installs torchvision."""
    decoder = inner = whole.get_decoder()
    if inner.get_output_embeddings() is None:  # Llama 4's decoder has its own head; most leave it outside
        with torch.device("meta"):
            decoder = AutoModelForCausalLM.from_config(inner.config)
        decoder.model, decoder.lm_head = inner, whole.get_output_embeddings()
    decoder.config.architectures = source.decoder_config.architectures
    if quantization := getattr(whole.config, "quantization_config", None):
        decoder.config.quantization_config = quantization  # or transformer-lens would cast the scales
    return decoder
