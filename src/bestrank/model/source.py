"""A model on the Hub or in a folder, and all that can be known of it without loading it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
lazy import transformers
lazy from transformer_lens.factories.architecture_adapter_factory import ArchitectureAdapterFactory
lazy from transformer_lens.model_bridge.sources import build_bridge_config_from_hf
lazy from transformer_lens.model_bridge.sources.transformers import determine_architecture_from_hf_config
lazy from transformers import AutoModelForCausalLM
lazy from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as DECODERS

from bestrank.errors import InputError
from bestrank.files import digest, file_digest, locate
from bestrank.model import hub
from bestrank.model.facts import ModelFacts
from bestrank.model.fingerprint import Fingerprint, fingerprint
from bestrank.options import ModelSpec, Rendering
from bestrank.prompts.render import Renderer
from bestrank.prompts.vocabulary import Vocabulary

# In the order in which transformers looks for them.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
ADAPTER = "adapter_config.json"
CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


@dataclass
class ModelSource:
    spec: ModelSpec
    location: str  # a Hub id, or a folder's absolute path
    commit: str | None  # None for a folder

    has_files = True

    @classmethod
    def find(cls, spec: ModelSpec, folder: Path) -> ModelSource:
        if (path := locate(spec.name, folder)).is_dir():
            return cls(spec, str(path.resolve()), None)
        if spec.name.startswith((".", "/", "~")):
            raise InputError(f"model.name: there is no folder {path}. Check the path.")
        # An adapter alone has no config. It is found here, and refused with its own remedy.
        config = hub.download(spec.name, "config.json", spec.revision, "model.name", otherwise=ADAPTER)
        return cls(spec, spec.name, config.parent.name)  # the cache names a snapshot after its commit

    def __reduce__(self) -> tuple[Any, ...]:
        """A job carries the model's address to its worker, and not all that was loaded from there."""
        return type(self), (self.spec, self.location, self.commit)

    def file(self, name: str) -> Path | None:
        """One of the model's small files, if it has it. A model that is cached does not wait for the Hub."""
        try:
            return self._here(name) or self._fetch(name)
        except hub.Unavailable:
            if self.is_cached:
                return None
            raise

    @property
    def is_cached(self) -> bool:
        """Whether its weights, or their index, are on this machine. It takes no network and no config."""
        return any(map(self._here, WEIGHT_FILES))

    def _here(self, name: str) -> Path | None:
        if self.commit:
            return hub.cached(self.location, name, self.commit)
        return path if (path := Path(self.location, name)).is_file() else None

    def _fetch(self, name: str) -> Path | None:
        return hub.find(self.location, name, self.commit, "model.name") if self.commit else self._here(name)

    def _pretrained(self, kind: str) -> Any:
        options = {"revision": self.commit, "trust_remote_code": self.spec.trust_remote_code}
        try:
            with hub.explained(self.location, "model.name"):
                return getattr(transformers, kind).from_pretrained(self.location, **options)
        except InputError, hub.Unavailable:
            raise
        except (OSError, ValueError) as error:
            if "trust_remote_code" in str(error):
                remedy = "runs code of its own. If you trust it, set model.trust_remote_code: true."
            else:
                remedy = f"cannot be read ({str(error).splitlines()[0]}). It needs a config and a tokenizer."
            raise InputError(f"model.name: '{self.location}' {remedy}") from None

    @cached_property
    def config(self) -> Any:
        if self.file(ADAPTER) or self._here("adapter_model.safetensors") or self._here("adapter_model.bin"):
            raise InputError(
                f"model.name: '{self.location}' holds an adapter, such as a LoRA, which would not be "
                "applied. Merge it with peft's merge_and_unload(), save that model and its tokenizer in a "
                "new folder, and name the folder."
            )
        config = self._pretrained("AutoConfig")
        if getattr(config, "is_encoder_decoder", False) or "MaskedLM" in str(config.architectures):
            raise InputError(
                f"model.name: '{self.location}' is not a causal decoder. Choose a model that is."
            )
        return config

    @cached_property
    def decoder_config(self) -> Any:
        """The text decoder's, if the model wraps one that can stand alone; otherwise the model's own."""
        text = self.config.get_text_config()
        if text is self.config or text.model_type not in DECODERS:
            return self.config
        text.architectures = [DECODERS[text.model_type]]
        return text

    @cached_property
    def tokenizer(self) -> Any:
        for name in TOKENIZER_FILES:  # transformers would take a failed download for a file that is absent
            self.file(name)
        tokenizer = self._pretrained("AutoTokenizer")
        if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(
                f"model.name: '{self.location}' has no usable tokenizer. Save a tokenizer.json with it."
            )
        tokenizer.deprecation_warnings["sequence-length-is-longer-than-the-specified-maximum"] = (
            True  # we refuse
        )
        return tokenizer

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer.backend_tokenizer.to_str())

    def facts(self) -> ModelFacts:
        text = self.config.get_text_config()
        return ModelFacts(
            location=self.location,
            commit=self.commit,
            tokenizer=digest(self.vocabulary.tokenizer.to_str()),
            n_layers=text.num_hidden_layers,
            d_model=text.hidden_size,
            vocab_size=text.vocab_size,
            context=next((value for key in CONTEXT_KEYS if (value := getattr(text, key, None))), None),
            stop_tokens=self.stop_tokens,
            quantization=self.quantization,
            own_code=self.runs_own_code,
        )

    @cached_property
    def stop_tokens(self) -> list[int]:
        """Those that end the model's turn."""
        if file := self.file("generation_config.json"):
            listed = _read_json(file).get("eos_token_id")
        else:
            configs = (self.config, self.config.get_text_config())
            listed = next(
                (ids for c in configs if (ids := getattr(c, "eos_token_id", None)) is not None), None
            )
        return sorted(
            {*(listed if isinstance(listed, list) else [listed]), self.tokenizer.eos_token_id} - {None}
        )

    @cached_property
    def quantization(self) -> str | None:
        """The name of the method, if the weights are quantized."""
        for config in (self.config, self.config.get_text_config()):
            if settings := getattr(config, "quantization_config", None):
                unnamed = (
                    "bitsandbytes"
                    if settings.keys() & {"load_in_4bit", "load_in_8bit"}
                    else "an unnamed method"
                )
                return str(settings.get("quant_method") or unnamed)
        return "modelopt" if self.file("hf_quant_config.json") else None

    @property
    def runs_own_code(self) -> bool:
        return self.spec.trust_remote_code and bool(getattr(self.config, "auto_map", None))

    def weight_bytes(self) -> int:
        return self.count_parameters() * getattr(torch, self.spec.dtype).itemsize

    def count_parameters(self) -> int:
        try:
            with torch.device("meta"):
                text = self.config.get_text_config()
                return AutoModelForCausalLM.from_config(
                    text, trust_remote_code=self.spec.trust_remote_code
                ).num_parameters()
        except ValueError:  # a text tower with no class of its own: take it for a dense transformer
            return (12 * text.num_hidden_layers * text.hidden_size + text.vocab_size) * text.hidden_size

    def folder_digest(self, named: bool = True) -> str | None:
        """What stands for a commit when the model is a folder. Run format 1 left out the tensors' names."""
        if self.commit:
            return None
        weights = self.fingerprint()
        return digest([weights.named if named else weights.values, *map(file_digest, self.setup_files())])

    def setup_files(self) -> list[Path]:
        """What says how the weights are used: the config, and any code in a folder."""
        code = [] if self.commit else sorted(Path(self.location).glob("*.py"))
        return [*filter(None, [self.file("config.json")]), *code]

    def fingerprint(self) -> Fingerprint:
        """Of the weights alone. A Hub model's are downloaded for it."""
        return fingerprint(self.weight_files())

    def weight_files(self) -> list[Path]:
        if not (files := self._weight_files(self._fetch)):
            raise InputError(
                f"model.name: '{self.location}' lacks its weights, or a shard. Save it again; or, if it is "
                "on the Hub, connect once."
            )
        return files

    @property
    def has_weights_here(self) -> bool:
        return bool(self._weight_files(self._here))

    def _weight_files(self, find: Callable[[str], Path | None]) -> list[Path]:
        """Those that transformers would load, if all are found."""
        named = getattr(self.config, "transformers_weights", None)
        if not (first := next(filter(None, map(find, [named] if named else WEIGHT_FILES)), None)):
            return []
        if first.suffix != ".json":
            return [first]
        shards = [find(name) for name in sorted(set(_read_json(first).get("weight_map", {}).values()))]
        return list(filter(None, shards)) if all(shards) else []

    @cached_property
    def adapter(self) -> Any:
        """transformer-lens's description of this architecture."""
        try:
            architecture = determine_architecture_from_hf_config(self.decoder_config)
            config = build_bridge_config_from_hf(self.decoder_config, architecture, self.location, None)
            return ArchitectureAdapterFactory.select_architecture_adapter(config)
        except (ValueError, ImportError) as error:
            raise self.unreadable(error) from None

    def raw_bos(self) -> int | None:
        """The token that transformer-lens puts before raw text for this model, if any."""
        bos, eos = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id
        return (eos if bos is None else bos) if self.adapter.cfg.default_prepend_bos else None

    def renderer(self, spec: Rendering) -> Renderer:
        bos = self.raw_bos() if spec.format == "raw" else None  # a chat template writes its own
        return Renderer(self.tokenizer, spec, bos, self.facts().context)

    def unreadable(self, error: Exception) -> InputError:
        cause = re.split(r"\n| \(contributors| Available architectures", str(error))[0][:300].rstrip(".")
        remedy = (
            "Install that, in a build for your torch" if isinstance(error, ImportError) else "Choose another"
        )
        return InputError(f"model.name: transformer-lens cannot read '{self.location}' ({cause}). {remedy}.")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{path}: not a valid JSON object ({error}). Mend it, or save the model again."
        ) from None
