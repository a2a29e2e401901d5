"""Taking up a transformers model that the user has loaded, without changing it."""

import copy
from pathlib import Path
from typing import Any

import torch
lazy from transformers import PreTrainedModel

from bestrank.errors import InputError
from bestrank.model.source import ModelSource
from bestrank.options import ModelSpec


class InMemory(ModelSource):
    """Its config and tokenizer are at hand. Its files, if it has any, may no longer be what it holds."""

    has_files = False

    @classmethod
    def of(cls, model: Any, tokenizer: Any) -> InMemory:
        if hasattr(model, "merge_and_unload"):
            raise InputError("model: it is wrapped by peft. Give its merge_and_unload().")
        if not isinstance(model, PreTrainedModel):
            raise InputError(
                "model: expected a Hub id, a folder, a transformers model or a TransformerBridge, "
                f"not a {type(model).__name__}."
            )
        if model.config.is_encoder_decoder or not model.can_generate():
            raise InputError(
                f"model: a {type(model).__name__} is not a causal decoder with its head. "
                "Load one with AutoModelForCausalLM."
            )
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(
                "tokenizer: a model in memory needs one. Add tokenizer=AutoTokenizer.from_pretrained(...)."
            )
        if len(tokenizer) > (size := model.config.get_text_config().vocab_size) + len(
            tokenizer.all_special_ids
        ):
            raise InputError(
                f"tokenizer: has {len(tokenizer):,} tokens, and the model {size:,}. Give the model's own."
            )
        source = cls(ModelSpec(name="in memory"), model.name_or_path, None)
        config = copy.deepcopy(model.config)
        config.architectures = config.architectures or [type(model).__name__]
        ends = model.generation_config.eos_token_id
        ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None}
        vars(source).update(config=config, tokenizer=tokenizer, stop_tokens=sorted(ends), quantization=None)
        return source

    def _here(self, name: str) -> Path | None:
        return None


def twin(model: Any) -> Any:
    """New modules around the same weights. transformer-lens rebuilds the model that it is given."""
    shared: dict[int, Any] = {id(buffer): buffer for buffer in model.buffers()}
    for parameter in model.parameters():
        is_plain = type(parameter) is torch.nn.Parameter  # a quantized one carries more than its data
        shared[id(parameter)] = torch.nn.Parameter(parameter.data, False) if is_plain else parameter
    return copy.deepcopy(model, shared).eval()
