import json
import os
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import tiny
import torch
from tiny import lens_payload
from torch.testing import assert_close

from bestrank import InputError
from bestrank.files import file_digest
from bestrank.lens.files import read_lens
from bestrank.model.source import ModelSource
from bestrank.study.design.methods import methods
from bestrank.study.design.params import Model
from bestrank.study.run import Run


def with_lens(study, payload, spec=(), **changes):
    torch.save(payload, study.dir / "lens.pt")
    return study.design(lens={"file": "lens.pt", **dict(spec)}, **changes).lens


def workspace(**provenance):
    return {"J": lens_payload()["J"], "n_prompts": 25, "d_model": 32, "provenance": provenance}


def jpp(**config):
    config = {"num_prompts_trained_on": 64, "relative_end_transport_layer": -1} | config
    return {
        "parameters": {"jacobians": lens_payload()["J"]},
        "source_layers": [0, 1, 2, 3, 4],
        "config": config,
    }


@pytest.mark.parametrize(
    ("payload", "skip_first", "said"),
    [
        (
            lens_payload(),
            16,
            "an unrecorded estimator on 5 prompts, mapping to the output of an unrecorded block",
        ),
        (
            workspace(target_layer=4, skip_first=4, config_json='{"estimator": "relp"}'),
            4,
            "relevance (RelP) estimator on 25 prompts, mapping to the output of block 4, the last but one",
        ),
        (
            workspace(target_layer=5, config_json='{"estimator": "standard"}'),
            16,
            "the standard estimator on 25",
        ),
        (lens_payload(estimator="jacobian_lens", target_layer=-1), 16, "standard estimator on 5 prompts"),
        (jpp(), 16, "the J++ estimator on 64 prompts, mapping to the output of block 5, the last)"),
        (jpp(lrp_mode="rlens", skip_first_n_positions=8), 8, "J++ code's relevance (RelP) estimator"),
        (
            {"J": lens_payload()["J"], "config": jpp(relative_end_transport_layer=-2)["config"]},
            16,
            "on 64 prompts, mapping to the output of block 4, the last but one",
        ),
        (workspace(method="jpp", source_config=jpp()["config"]), 16, "the J++ estimator on 25 prompts"),
        (
            {"J": lens_payload()["J"] | {4: torch.eye(32)}},
            16,
            "number of prompts, mapping to the output of block 4",
        ),
    ],
    ids=range(9),
)
def test_published_layouts_give_their_matrices_and_their_facts(study, payload, skip_first, said):
    torch.save(payload, study.dir / "lens.pt")
    run = Run.create(study.params(nulls={"decoys": 0}), study.out)
    assert torch.equal(run.lenses["jacobian"].matrix(3), lens_payload()["J"][3])
    assert run.design.lens.skip_first == skip_first and said in methods(run.design)


def test_a_lens_is_the_identity_at_its_target(study):
    torch.save(lens_payload(layers=[3], target_layer=4), study.dir / "lens.pt")
    lens = Run.create(study.params(grid={"layers": [3, 4]}), study.out).lenses["jacobian"]
    assert torch.equal(lens.matrix(4), torch.eye(32))


def test_a_lens_with_named_tensors_tells_swapped_ones_apart(study, tmp_path):
    weights = ModelSource.find(Model(name=str(study.model)), tmp_path).fingerprint()
    payload = lens_payload(weights_fingerprint=weights.values, named_fingerprint=weights.named)
    assert with_lens(study, payload).provenance.startswith("verified")
    mlp = (swapped := tiny.random_model()).model.layers[2].mlp
    mlp.up_proj, mlp.gate_proj = mlp.gate_proj, mlp.up_proj
    with pytest.raises(InputError, match="other weights"):
        with_lens(study, payload, model={"name": str(tiny.save(swapped, tmp_path / "swapped"))})


def test_a_reference_checkpoint_loads_as_in_transformer_lens_with_its_own_count(study):
    from transformer_lens.tools.analysis import JacobianLens

    sums = lens_payload()["J"]
    payload = {
        "jacobian_sum": sums,
        "n_done": 3,
        "next_idx": 4,
        "source_layers": list(sums),
        "target_layer": 5,
        "skip_first": 8,
    }
    facts = with_lens(study, payload)
    assert (facts.n_prompts, facts.skip_first, facts.provenance[:10]) == (3, 8, "unverified")
    assert_close(read_lens(Path(facts.location)).matrix(2), JacobianLens.load(facts.location).jacobians[2])


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (lens_payload(width=16), "does not fit a model of width 32"),
        (lens_payload(layers=[3, 4]), r"lacks layers \[2\]"),
        (lens_payload(target_layer=3), "maps to layer 3"),
        (workspace(target_layer=3), "maps to layer 3"),
        (jpp(relative_end_transport_layer=-3), "maps to layer 3"),
        (workspace(model_id="other/model"), r"other weights \(other/model"),
        (lens_payload(provenance={"model_id": "other/model"}), "other weights"),
        (jpp(hf_model_name="other/model"), "other weights"),
        (workspace(source_config={"hf_model_name": "other/model"}), "other weights"),
        (workspace(capture_point="block_input"), "capture_point 'block_input'"),
        (workspace(config_json="{"), "record of the fit cannot be read"),
        (jpp(lens_type="tuned"), "lens_type 'tuned'"),
        (lens_payload(layers=[-1, 2, 3]), "does not fit"),
        (lens_payload(model_name="other/model"), "fitted on other weights"),
        (lens_payload(weights_fingerprint="0" * 64), "fitted on other weights"),
        (lens_payload(bestrank_format=99), "newer bestrank"),
        (lens_payload() | {"J": {n: torch.full((32, 32), torch.inf) for n in (2, 3)}}, "NaN or infinity"),
        ({"weights": torch.ones(2)}, "neither a lens nor"),
        (torch.ones(2), "neither a lens nor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_lenses(study, payload, message):
    with pytest.raises(InputError, match=message):
        with_lens(study, payload)


def test_a_lens_file_never_runs_code(study, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="unsafe to load"):
        with_lens(study, lens_payload(note=Trap()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kept", [0, 100, 9000])
def test_a_truncated_lens_is_refused(study, kept):
    os.truncate(study.dir / "lens.pt", kept)
    with pytest.raises(InputError, match="damaged"):
        study.design()


def test_the_same_weights_are_accepted_in_any_folder_shards_and_width(study, tmp_path):
    original = tiny.random_model().bfloat16()
    first = ModelSource.find(Model(name=str(tiny.save(original, tmp_path / "first"))), tmp_path)
    original.float().save_pretrained(tmp_path / "second", max_shard_size="100KB")
    tiny.tokenizer().save_pretrained(tmp_path / "second")
    named, values = first.fingerprint()
    payload = lens_payload(model_name="first", weights_fingerprint=values, named_fingerprint=named)
    assert with_lens(study, payload, model={"name": str(tmp_path / "second")}).provenance.startswith(
        "verified"
    )
    with pytest.raises(InputError, match="other weights"):
        with_lens(study, payload, {"assume_same_model": True})


def test_a_name_alone_can_be_overruled_and_stays_unverified(study):
    assert with_lens(
        study, lens_payload(model_name="other"), {"assume_same_model": True}
    ).provenance.startswith("unverified")


def test_a_hub_repository_a_registry_name_and_a_sha256(study, tmp_path, monkeypatch):
    import transformer_lens.tools.analysis as analysis

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    registry = json.loads(Path(analysis.__file__).with_name("jacobian_lens_registry.json").read_text())
    entry, sha256 = registry["gemma-2-2b"], file_digest(study.dir / "lens.pt")
    cached = (
        tiny.cached_snapshot(tmp_path / "hub", entry["repo_id"], registry["revision"]) / entry["filename"]
    )
    cached.parent.mkdir(parents=True)
    (study.dir / "lens.pt").rename(cached)
    tuned = {"name": str(shutil.copytree(study.model, tmp_path / "gemma-2-2b-it"))}
    for spec in ({"name": "gemma-2-2b"}, {"file": str(cached)}, {"name": "gemma-3-270m"}):
        with pytest.raises(InputError, match=r"other weights \((google/gemma-2-2b|gemma-3-270m)"):
            study.design(lens=spec, model=tuned)
    assumed = study.design(lens={"name": "gemma-2-2b", "assume_same_model": True}, model=tuned)
    assert assumed.lens.provenance.startswith("unverified: assumed")
    study.model = shutil.copytree(study.model, tmp_path / "gemma-2-2b")
    for spec in (
        {"name": "gemma-2-2b"},
        {"name": "google/gemma-2-2b"},
        {"repo": entry["repo_id"], "file": entry["filename"], "revision": "main"},
    ):
        assert study.design(lens=spec | {"sha256": sha256}).lens.sha256 == sha256
    for spec, message in (
        ({"name": "gemma-2-2b", "sha256": "a" * 64}, "has the sha256"),
        ({"name": "gema-2-2b"}, "Did you mean 'gemma-2-2b'"),
    ):
        with pytest.raises(InputError, match=message):
            study.design(lens=spec)
