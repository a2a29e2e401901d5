"""A model on the Hub or in a folder, and all that can be known of it without loading it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from bestrank.design.frozen import Design, ModelFacts
from bestrank.design.params import Model
from bestrank.design.vocabulary import Vocabulary
from bestrank.errors import InputError
from bestrank.files import digest, file_digest, locate
from bestrank.model import hub
from bestrank.model.fingerprint import fingerprint

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


@dataclass
class ModelSource:
    spec: Model
    location: str  # a Hub id, or a folder's absolute path
    commit: str | None  # None for a folder

    @classmethod
    def find(cls, spec: Model, folder: Path) -> "ModelSource":
        if (path := locate(spec.name, folder)).is_dir():
            return cls(spec, str(path.resolve()), None)
        if spec.name.startswith((".", "/", "~")):
            raise InputError(f"model.name: there is no folder {path}. Check the path.")
        config = hub.download(spec.name, "config.json", spec.revision, "model.name")
        return cls(spec, spec.name, config.parent.name)  # the cache names a snapshot after its commit

    @classmethod
    def of(cls, design: Design) -> "ModelSource":
        """The model that a design was frozen with. A folder must still hold the same files."""
        facts = design.model
        source = cls(design.params.model, facts.location, facts.commit)
        if not facts.commit and not (
            Path(facts.location).is_dir() and source.folder_digest() == facts.weights
        ):
            raise InputError(
                f"{facts.location}: the model has changed or gone since the design was frozen. "
                "Put it back, or run the params file again."
            )
        return source

    def _pretrained(self, kind: str) -> Any:
        import transformers

        options = {"revision": self.commit, "trust_remote_code": self.spec.trust_remote_code}
        try:
            with hub.explained(self.location, "model.name"):
                return getattr(transformers, kind).from_pretrained(self.location, **options)
        except InputError:
            raise
        except (OSError, ValueError) as error:
            if "trust_remote_code" in str(error):
                remedy = "runs code of its own. If you trust it, set model.trust_remote_code: true."
            else:
                remedy = f"cannot be read ({str(error).splitlines()[0]}). It needs a config and a tokenizer."
            raise InputError(f"model.name: '{self.location}' {remedy}") from None

    @cached_property
    def config(self) -> Any:
        config = self._pretrained("AutoConfig")
        if getattr(config, "is_encoder_decoder", False) or "MaskedLM" in str(config.architectures):
            raise InputError(
                f"model.name: '{self.location}' is not a causal decoder. Choose a model that is."
            )
        return config

    @cached_property
    def decoder_config(self) -> Any:
        """The text decoder's, if the model wraps one that can stand alone; otherwise the model's own."""
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as DECODERS

        text = self.config.get_text_config()
        if text is self.config or text.model_type not in DECODERS:
            return self.config
        text.architectures = [DECODERS[text.model_type]]
        return text

    @cached_property
    def tokenizer(self) -> Any:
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
            tokenizer=digest(self.vocabulary.tokenizer.get_vocab()),
            n_layers=text.num_hidden_layers,
            d_model=text.hidden_size,
            vocab_size=text.vocab_size,
            context=next((value for key in CONTEXT_KEYS if (value := getattr(text, key, None))), None),
        )

    def count_parameters(self) -> int:
        from transformers import AutoModelForCausalLM

        try:
            with torch.device("meta"):
                text = self.config.get_text_config()
                return AutoModelForCausalLM.from_config(
                    text, trust_remote_code=self.spec.trust_remote_code
                ).num_parameters()
        except ValueError:  # a text tower with no class of its own: take it for a dense transformer
            return (12 * text.num_hidden_layers * text.hidden_size + text.vocab_size) * text.hidden_size

    def folder_digest(self) -> str | None:
        """What stands for a commit when the model is a folder."""
        if self.commit:
            return None
        folder = Path(self.location)
        files = [folder / "config.json", *sorted(folder.glob("*.py"))]
        return digest([self.fingerprint(), *map(file_digest, files)])

    def fingerprint(self) -> str:
        """Of the weights alone. A Hub model's are downloaded for it."""
        from transformers.utils import cached_file

        def find(name: str) -> str | None:
            with hub.explained(self.location, "model.name"):
                return cached_file(
                    self.location, name, revision=self.commit, _raise_exceptions_for_missing_entries=False
                )

        for name in WEIGHT_FILES:
            names = [name]
            if not find(name) and (index := find(f"{name}.index.json")):
                names = sorted(set(json.loads(Path(index).read_text())["weight_map"].values()))
            if all(files := [find(shard) for shard in names]):
                return fingerprint([Path(str(file)) for file in files])
        raise InputError(
            f"model.name: '{self.location}' lacks its weights, or a shard. Save or download it again."
        )

    def raw_bos(self) -> int | None:
        """The token that transformer-lens puts before raw text for this model, if any."""
        from transformer_lens.factories.architecture_adapter_factory import ArchitectureAdapterFactory
        from transformer_lens.model_bridge.sources import build_bridge_config_from_hf
        from transformer_lens.model_bridge.sources.transformers import determine_architecture_from_hf_config

        try:
            architecture = determine_architecture_from_hf_config(self.decoder_config)
            config = build_bridge_config_from_hf(self.decoder_config, architecture, self.location, None)
            adapter = ArchitectureAdapterFactory.select_architecture_adapter(config)
        except (ValueError, ImportError) as error:
            raise self.unreadable(error) from None
        bos, eos = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id
        return (eos if bos is None else bos) if adapter.cfg.default_prepend_bos else None

    def unreadable(self, error: Exception) -> InputError:
        cause = str(error).splitlines()[0][:300]
        return InputError(
            f"model.name: transformer-lens cannot read '{self.location}' ({cause}). Choose another."
        )
