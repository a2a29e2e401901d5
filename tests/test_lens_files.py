import json
import os
from pathlib import Path

import huggingface_hub
import pytest
import tiny
import torch
from tiny import lens_payload
from torch.testing import assert_close

from bestrank import InputError
from bestrank.design.params import Model
from bestrank.files import file_digest
from bestrank.lens.files import read_lens
from bestrank.model.source import ModelSource


def with_lens(study, payload, spec=(), **changes):
    torch.save(payload, study.dir / "lens.pt")
    return study.design(lens={"file": "lens.pt", **dict(spec)}, **changes).lens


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
        (lens_payload(target_layer=4), "maps to layer 4"),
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
    payload = lens_payload(model_name="first", weights_fingerprint=first.fingerprint())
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
