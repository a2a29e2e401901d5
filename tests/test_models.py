import json
import shutil

import pytest
import tiny
import torch
import transformers
from tiny import best_ranks
from torch.testing import assert_close

from bestrank import InputError, open_run
from bestrank.model import forward, loading
from bestrank.model.head import read_head
from bestrank.model.source import ModelSource
from bestrank.ranks import rank_grid
from bestrank.study.design.params import Model
from bestrank.study.run import Run

SEQUENCES = [[0, 40, 1, 77, 300], [0, 9, 8, 700, 1, 31, 55, 1200, 64, 13, 99, 410]]


def source_of(folder, **options):
    return ModelSource.find(Model(name=str(folder), **options), tiny.ROOT)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_padded_batch_and_the_head_reproduce_hugging_face(family, tmp_path):
    original = tiny.random_model(family)
    source = source_of(tiny.save(original, tmp_path))
    assert (source.facts().n_layers, source.facts().d_model, source.facts().context) == (
        tiny.LAYERS,
        tiny.WIDTH,
        128,
    )
    model = loading.load(source)
    head = read_head(model, SEQUENCES[1])
    stored = forward.residuals(model, SEQUENCES, [2, tiny.LAYERS - 1]).split([5, 12], dim=1)
    continued = forward.continue_greedily(model, SEQUENCES, 4, source.stop_tokens)
    for ids, (middle, last), new in zip(SEQUENCES, stored, continued, strict=True):
        alone = original(torch.tensor([ids + new.tolist()]), output_hidden_states=True)
        assert_close(middle, alone.hidden_states[3][0, : len(ids)], atol=2e-3, rtol=1e-3)
        scores = head.scores(last)
        assert_close(
            2 * torch.tanh(scores / 2) if family == "gemma2" else scores,
            alone.logits[0, : len(ids)],
            atol=2e-3,
            rtol=1e-3,
        )
        assert new.tolist() == alone.logits[0, len(ids) - 1 : -1].argmax(1).tolist()
    bos = [] if source.raw_bos() is None else [source.raw_bos()]
    assert bos + source.vocabulary.encode("The post") == model.to_tokens("The post")[0].tolist()
    assert source.count_parameters() <= original.num_parameters()


def test_ranks_are_taken_before_a_soft_cap(tmp_path):
    original = tiny.random_model("gemma2", final_logit_softcapping=30.0)
    original.model.norm.weight += 500
    model = loading.load(source_of(tiny.save(original, tmp_path)))
    head, (last,) = read_head(model, SEQUENCES[0]), forward.residuals(model, SEQUENCES[:1], [tiny.LAYERS - 1])
    top = head.scores(last)[-1].topk(2).indices
    assert original(torch.tensor(SEQUENCES[:1])).logits[0, -1, top].tolist() == [30, 30]
    assert rank_grid(head.norm(last[-1:]), head.weight, top[:, None].tolist()).tolist() == [[1, 2]]


def test_a_head_that_cannot_be_reproduced_is_refused(model):
    loaded = loading.load(source_of(model))
    with (
        loaded.hooks(fwd_hooks=[("unembed.hook_in", lambda x, hook: x.tanh())]),
        pytest.raises(InputError, match="cannot be reproduced"),
    ):
        read_head(loaded, SEQUENCES[1])


def test_a_nan_in_the_residuals_is_an_error(tmp_path):
    original = tiny.random_model()
    original.model.layers[1].mlp.down_proj.weight[0, 0] = torch.nan
    with pytest.raises(InputError, match="NaN or infinity"):
        forward.residuals(loading.load(source_of(tiny.save(original, tmp_path))), SEQUENCES, [2])


def test_a_models_own_sampling_settings_and_end_of_turn(tmp_path):
    original = tiny.random_model()
    first = int(original(torch.tensor(SEQUENCES[:1])).logits[0, -1].argmax())
    original.generation_config.update(do_sample=True, suppress_tokens=[first], eos_token_id=first)
    source = source_of(tiny.save(original, tmp_path))
    new = forward.continue_greedily(loading.load(source), SEQUENCES, 6, source.stop_tokens)
    assert new[0].tolist() == [first, -1, -1, -1, -1, -1]


@pytest.mark.parametrize(
    "options", [{"dtype": "bfloat16"}, {"device_map": "auto"}, {"device_map": {"": "cpu"}}]
)
def test_dtype_and_device_map(study, options):
    run, plain = study.run(model=options), study.run()
    assert run.residuals.head.weight.dtype == getattr(torch, options.get("dtype", "float32"))
    assert best_ranks(run).best_rank.corr(best_ranks(plain).best_rank) > 0.95


def test_a_missing_device_is_refused(study):
    with pytest.raises(InputError, match="has no cuda:99"):
        study.run(model={"device": "cuda:99"})


def test_weights_that_changed_after_freezing_stop_the_extraction(study, tmp_path):
    folder = shutil.copytree(study.model, tmp_path / "model")
    run = Run.create(study.params(model={"name": str(folder)}), study.out)
    changed = tiny.random_model()
    changed.model.layers[3].mlp.up_proj.weight[5, 7] += 1e-3
    tiny.save(changed, folder)
    with pytest.raises(InputError, match="has changed or gone"):
        len(open_run(run.folder).residuals)


def test_weights_that_the_files_lack_are_not_made_up(tmp_path):
    folder = tiny.save(tiny.random_model(), tmp_path)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 7}))
    with pytest.raises(InputError, match="lacks weights"):
        loading.load(source_of(folder))


def test_remote_code_runs_only_if_asked(study, tmp_path, monkeypatch):
    folder = shutil.copytree(study.model, tmp_path / "custom")
    config = json.loads((folder / "config.json").read_text()) | {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.Own"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    code = (
        f"import transformers\nopen({str(tmp_path / 'ran')!r}, "
        "'w').close()\nclass Own(transformers.LlamaConfig):\n    model_type = 'own'\n"
    )
    (folder / "own.py").write_text(code)
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    with pytest.raises(InputError, match="trust_remote_code: true"):
        study.design(model={"name": str(folder)})
    assert not (tmp_path / "ran").exists()
    study.design(model={"name": str(folder), "trust_remote_code": True})
    assert (tmp_path / "ran").exists()
