"""A model is what its files say: it loads so and is hashed so, or it is refused before the load."""

import json
import shutil

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny import best_ranks
from torch.testing import assert_close
from transformers.quantizers import auto
from transformers.quantizers.base import HfQuantizer

from bestrank import InputError
from bestrank.model import fidelity, forward, loading
from bestrank.model.fingerprint import fingerprint
from bestrank.model.head import read_head
from bestrank.model.source import ModelSource
from bestrank.study.design.params import Model
from bestrank.study.report.check import check

IDS = [0, 40, 1, 77, 300]
UP, GATE = (f"model.layers.2.mlp.{name}_proj.weight" for name in ("up", "gate"))


@pytest.fixture
def folder(study, tmp_path):
    """The study's model, free to be edited."""
    study.model = shutil.copytree(study.model, tmp_path / "edited")
    return study.model


def source_of(folder, **options):
    return ModelSource.find(Model(name=str(folder), **options), tiny.ROOT)


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def edit_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    save_file(
        {name: w.clone() for name, w in (weights | change(weights)).items()}, folder / "model.safetensors"
    )


@pytest.mark.parametrize("with_base", [True, False])
def test_an_adapter_is_refused_with_the_way_to_merge_it(study, folder, with_base):
    if not with_base:
        (folder / "config.json").unlink()
        (folder / "model.safetensors").unlink()
    edit_json(folder / "adapter_config.json", peft_type="LORA", base_model_name_or_path="x/y")
    with pytest.raises(InputError, match=r"holds an adapter.*merge_and_unload"):
        check(study.params())


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (
            "config.json",
            {"quantization_config": {"quant_method": "modelopt"}},
            "by modelopt.*without its scales",
        ),
        ("config.json", {"quantization_config": {"bits": 4}}, "by an unnamed method"),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "FP8"}}, "by modelopt"),
        ("config.json", {"quantization_config": {"quant_method": "aqlm"}}, "cannot be loaded here.*aqlm"),
        ("config.json", {"num_hidden_layers": 5}, r"would not be used \(9, such as model\.layers\.5\."),
        ("config.json", {"num_hidden_layers": 7}, "lacks weights"),
        ("config.json", {"intermediate_size": 40}, "other shapes"),
    ],
)
def test_check_refuses_a_config_that_would_not_load_the_stored_model(study, folder, file, content, message):
    edit_json(folder / file, **content)
    with pytest.raises(InputError, match=message):
        check(study.params())


@pytest.mark.parametrize("family", ["llama", "gemma3"])
@pytest.mark.parametrize("ending", ["weight_scale", "bias", "lora_A.weight"])
def test_a_stored_weight_that_the_decoder_would_not_use_is_refused(family, ending, tmp_path):
    folder = tiny.save(tiny.random_model(family), tmp_path)
    name = next(name for name in load_file(folder / "model.safetensors") if "2.mlp.up_proj" in name)
    edit_weights(folder, lambda _: {name.removesuffix("weight") + ending: torch.ones(48)})
    for attempt in (fidelity.require_faithful, loading.load):
        with pytest.raises(InputError, match=rf"would not be used.*up_proj\.{ending}"):
            attempt(source_of(folder))


def test_the_load_itself_refuses_what_could_not_be_seen_before_it(folder, monkeypatch):
    edit_weights(folder, lambda _: {f"{UP}_scale": torch.ones(1)})
    monkeypatch.setattr(loading, "require_faithful", lambda _: None)
    with pytest.raises(InputError, match="would not be used"):
        loading.load(source_of(folder))


def test_weights_that_are_not_the_decoders_do_no_harm(study, folder):
    expected = best_ranks(study.run())
    spare = ["v_head.summary.weight", "mtp.layers.0.norm.weight", "model.layers.6.eh_proj.weight"]
    edit_weights(folder, lambda _: dict.fromkeys(spare, torch.ones(2)))
    edit_json(folder / "config.json", num_nextn_predict_layers=1)
    assert best_ranks(study.run()).equals(expected)


def test_damaged_weights_get_a_message(study, folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:9000])
    with pytest.raises(InputError, match="cannot be read"):
        check(study.params())


class Scaled(HfQuantizer):
    """Keeps a float32 scale beside narrower weights, as FP8 does on a GPU."""

    is_trainable = requires_calibration = False

    def _process_model_before_weight_loading(self, model, **_):
        model.get_decoder().layers[0].mlp.scale = torch.nn.Parameter(torch.empty(1, dtype=torch.float32))

    def is_serializable(self, *_):
        return True


class ScaledConfig(transformers.utils.quantization_config.QuantizationConfigMixin):
    def __init__(self, **_):
        self.quant_method = "scaled"


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_a_quantizers_scales_keep_their_precision(family, tmp_path, monkeypatch):
    monkeypatch.setitem(auto.AUTO_QUANTIZER_MAPPING, "scaled", Scaled)
    monkeypatch.setitem(auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "scaled", ScaledConfig)
    original, scale = tiny.random_model(family), torch.tensor([1 + 2**-12])
    original.get_decoder().layers[0].mlp.scale = torch.nn.Parameter(scale)
    edit_json(tiny.save(original, tmp_path) / "config.json", quantization_config={"quant_method": "scaled"})
    loaded = loading.load(source_of(tmp_path, dtype="bfloat16")).original_model
    (kept,) = (value for name, value in loaded.named_parameters() if name.endswith(".scale"))
    assert_close(kept.data, scale, rtol=0, atol=0)


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_an_fp8_checkpoint_is_read_with_its_scales(family, tmp_path):
    original = tiny.random_model(family, **{"intermediate_size": 64} if family == "llama" else {})
    weight = original.get_decoder().layers[1].mlp.up_proj.weight
    packed = (weight / 0.01).to(torch.float8_e4m3fn)
    weight.copy_(packed.float() * 0.01)
    name = next(
        n for n in load_file(tiny.save(original, tmp_path) / "model.safetensors") if "1.mlp.up_proj" in n
    )
    edit_weights(
        tmp_path, lambda _: {name: packed, f"{name}_scale_inv": torch.full((len(packed) // 16, 2), 0.01)}
    )
    edit_json(
        tmp_path / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]}
    )
    (found,) = forward.residuals(loading.load(source_of(tmp_path, device="cpu")), [IDS], [2])
    expected = original(torch.tensor([IDS]), output_hidden_states=True).hidden_states[3][0]
    assert (found.float() - expected).norm() < 0.02 * expected.norm()


def test_mamba_runs_in_bfloat16(tmp_path):
    original = tiny.random_model("mamba", state_size=4)
    model = loading.load(source_of(tiny.save(original, tmp_path), dtype="bfloat16"))
    scores = read_head(model, IDS).scores(forward.residuals(model, [IDS], [tiny.LAYERS - 1])[0])
    expected = original(torch.tensor([IDS])).logits[0]
    assert (scores - expected).norm() < 0.05 * expected.norm()


def test_check_says_why_an_architecture_cannot_run(study, tmp_path, monkeypatch):
    import importlib.util

    real = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: None if n == "torchvision" else real(n, *a)
    )
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
    config = transformers.Qwen2_5_VLConfig(text_config=tiny.SIZES | rope, vision_config=tiny.VISION)
    unreadable = {
        "needs the optional torchvision": transformers.Qwen2_5_VLForConditionalGeneration(config),
        "transformer-lens cannot read.*Choose another": tiny.random_model("persimmon"),
    }
    for number, (message, model) in enumerate(unreadable.items()):
        with pytest.raises(InputError, match=message):
            check(study.params(model={"name": str(tiny.save(model, tmp_path / str(number)))}))


def test_a_model_that_would_spill_off_its_gpus_is_told_its_size(study, monkeypatch):
    size = 4 * tiny.random_model().num_parameters()
    message = rf"GPU memory.*about {size / 1e9:.3g} GB.*dtype: bfloat16"
    with pytest.raises(InputError, match=message):
        check(study.params(model={"device_map": {"model": 0, "lm_head": "cpu"}}))

    # Where the spill shows only once accelerate has placed the model.
    def placed(*_, **__):
        model = tiny.random_model()
        model.hf_device_map = {"model": 0, "lm_head": "cpu"}
        return model, {}

    with monkeypatch.context() as patch, pytest.raises(InputError, match=message):
        patch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", placed)
        fidelity.load_whole(source_of(study.model), str(study.model), device_map="auto")

    source = source_of(study.model, device_map="auto")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(fidelity, "get_max_memory", lambda: {0: size // 2, 1: size // 2, "cpu": size})
    fidelity.require_runnable(source)
    monkeypatch.setattr(fidelity, "get_max_memory", lambda: {0: size // 2, "cpu": size})
    with pytest.raises(InputError, match=message):
        fidelity.require_runnable(source)


def test_new_stop_tokens_give_a_new_design_and_new_continuations(study, folder):
    before = study.run()
    first = before._extraction.replies["p0", "pressure"]
    edit_json(folder / "generation_config.json", eos_token_id=[1, first[0]])
    after = study.run()
    assert after.design.hash != before.design.hash and len(first) == 3
    assert after._extraction.replies["p0", "pressure"] == first[:1]


def test_swapped_tensors_are_another_model(study, folder):
    before = study.run()
    edit_weights(folder, lambda weights: {UP: weights[GATE], GATE: weights[UP]})
    after = study.run()
    assert after.design.hash != before.design.hash
    assert not best_ranks(after).best_rank.equals(best_ranks(before).best_rank)


def test_the_weights_file_that_the_config_names_is_the_one_that_is_hashed(study, folder):
    edit_json(folder / "config.json", transformers_weights="other.safetensors")
    shutil.copy(folder / "model.safetensors", folder / "other.safetensors")
    before = study.design().hash
    save_file(tiny.random_model(seed=1).state_dict(), folder / "other.safetensors")
    assert study.design().hash != before


def test_what_a_fingerprint_tells_apart(tmp_path):
    def of(**tensors):
        save_file(
            {name.replace("__", "."): t.clone() for name, t in tensors.items()}, tmp_path / "w.safetensors"
        )
        return fingerprint([tmp_path / "w.safetensors"]).named

    w, packed = torch.arange(6.0).reshape(2, 3), torch.tensor([2**30], dtype=torch.int32)
    assert of(wte=w) == of(transformer__wte=w.double()) == of(wte=w.half(), lm_head__weight=w)
    others = [of(wte=w), of(wpe=w), of(wte=w.reshape(3, 2)), of(wte=w, lm_head__weight=-w)]
    assert len({*others, of(q=packed), of(q=packed + 1)}) == 6
