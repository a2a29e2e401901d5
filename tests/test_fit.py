import json
import signal
import subprocess
import time

import pytest
import tiny
import torch
from torch.testing import assert_close
from transformer_lens.tools.analysis import JacobianLens

from bestrank import InputError
from bestrank.fit import command, llama
from bestrank.fit.checkpoint import Checkpoint
from bestrank.fit.corpus import corpus_name, read_passages
from bestrank.fit.passage import passage_jacobians
from bestrank.lens.files import read_lens
from bestrank.model import loading
from bestrank.model.source import ModelSource
from bestrank.study.design.params import Model

TEXTS = [f"{a} {b}" for _, a, b in tiny.PAIRS]


def source_of(folder):
    return ModelSource.find(Model(name=str(folder)), tiny.ROOT)


@pytest.fixture
def corpus(tmp_path):
    (path := tmp_path / "corpus.txt").write_text("\n".join([*TEXTS[:3], "", "Too short."]))
    return str(path)


@pytest.fixture
def fit(monkeypatch, model, corpus, tmp_path):
    """The command without its report."""
    monkeypatch.setattr(command, "_write_report", lambda *_: None)

    def fit(folder=model, corpus=corpus, out=tmp_path / "a.pt", **options):
        command.fit_lens({"name": str(folder)}, corpus, out, **options)
        return JacobianLens.load(str(out))

    return fit


def compare_with_transformer_lens(folder, corpus, fast):
    source = source_of(folder)
    model, ((passage,), _) = loading.load(source), read_passages(corpus, source, 24, 1)
    found, was_fast = passage_jacobians(model, passage, [0, 2, 4])
    expected = JacobianLens.fit(
        model, [TEXTS[0]], corpus="x", source_layers=[0, 2, 4], max_seq_len=24, dim_batch=32
    )
    assert was_fast == fast
    for layer, matrix in expected.jacobians.items():
        assert (found[layer] - matrix).norm() < 1e-4 * matrix.norm()


@pytest.mark.parametrize(
    ("family", "changes", "fast"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}, True),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}}, True),
        ("mistral", {}, True),
        ("qwen2", {}, True),
        ("qwen3", {}, True),
        ("mistral", {"sliding_window": 4}, False),
        ("gpt2", {}, False),
    ],
)
def test_a_passages_matrices_are_transformer_lenss(family, changes, fast, tmp_path, corpus):
    compare_with_transformer_lens(tiny.save(tiny.random_model(family, **changes), tmp_path), corpus, fast)


def test_a_small_memory_bound_gives_the_same_matrices(model, corpus, monkeypatch):
    monkeypatch.setitem(llama.GRADIENT_BYTES, "cpu", 4 * 7 * 32 * 5)
    monkeypatch.setitem(llama.ATTENTION_VALUES, "cpu", 23 * 32 * 2)
    compare_with_transformer_lens(model, corpus, fast=True)


def test_a_wrong_fast_path_is_caught_and_not_used(model, corpus, monkeypatch):
    monkeypatch.setattr(llama._Block, "back_through_attention", lambda *_: None)
    compare_with_transformer_lens(model, corpus, fast=False)


def test_a_linear_last_block_gives_i_plus_w(model, corpus):
    source, w = source_of(model), torch.randn(32, 32, generator=torch.Generator().manual_seed(0))
    loaded, ((passage,), _), seen = loading.load(source), read_passages(corpus, source, 24, 1), []
    hooks = [
        ("blocks.5.hook_in", lambda h, hook: seen.append(h)),
        ("blocks.5.hook_out", lambda _, hook: seen[-1] + seen[-1] @ w.T),
    ]
    with loaded.hooks(fwd_hooks=hooks):
        assert_close(passage_jacobians(loaded, passage, [4])[0][4], torch.eye(32) + w)


def test_a_fit_is_the_mean_with_its_record_and_belongs_to_its_model(fit, model, study, tmp_path):
    lens = fit(layers="2-3", out=study.dir / "fitted.pt")
    loaded = loading.load(source_of(model))
    halves = [
        JacobianLens.fit(loaded, texts, corpus="x", source_layers=[2], dim_batch=32).jacobians[2]
        for texts in (TEXTS[:3:2], TEXTS[1:2])
    ]
    assert_close(lens.jacobians[2], (2 * halves[0] + halves[1]) / 3, atol=1e-4, rtol=1e-4)
    assert (lens.source_layers, lens.n_prompts, lens.metadata["too_short"]) == ([2, 3], 3, 1)
    cosine = torch.cosine_similarity(*(half.flatten() for half in halves), dim=0)
    assert lens.metadata["quality"]["halves_cosine"][0] == pytest.approx(float(cosine), abs=1e-4)
    assert study.design(lens={"file": "fitted.pt"}).lens.provenance.startswith("verified")
    with pytest.raises(InputError, match="other weights"):
        study.design(
            lens={"file": "fitted.pt"},
            model={"name": str(tiny.save(tiny.random_model(seed=1), tmp_path / model.name))},
        )
    with pytest.raises(InputError, match="another --layers"):
        fit(layers="4", out=study.dir / "fitted.pt")


def test_an_entry_of_1e5_survives_saving(fit, monkeypatch):
    monkeypatch.setattr(command, "passage_jacobians", lambda *_: ({4: 1e5 * torch.eye(32)}, True))
    assert fit(layers="4").jacobians[4][0, 0] == 1e5


def test_a_checkpoint_is_a_lens_and_continues_only_the_same_fit(fit, monkeypatch, tmp_path, corpus):
    save = Checkpoint.save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoint, "save", lambda self, path: save(self, path) or 1 / (2 - self.n_done))
        fit()
    checkpoint = tmp_path / "a.pt.checkpoint"
    assert JacobianLens.load(str(checkpoint)).n_prompts == 2
    whole = checkpoint.read_bytes()
    numbers = read_lens(checkpoint).stored[1].numpy().tobytes()
    for damaged in (whole[:-100], whole.replace(numbers, bytes(4) + numbers[4:])):
        checkpoint.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            fit()
    checkpoint.write_bytes(whole)
    other = tiny.save(tiny.random_model(seed=1), tmp_path / "other")
    stretched = tiny.save(tiny.random_model(rms_norm_eps=0.1), tmp_path / "stretched")
    for change, name in (
        ({"folder": other}, "model"),
        ({"folder": stretched}, "config"),
        ({"passages": 2}, "corpus"),
        ({"max_tokens": 20}, "--max-tokens"),
    ):
        with pytest.raises(InputError, match=f"another .*{name}"):
            fit(**change)
    assert torch.equal(fit().jacobians[0], fit(out=tmp_path / "b.pt").jacobians[0])


def test_json_lines_and_a_data_set_give_the_text_files_passages(model, corpus, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "data").mkdir()
    (folder / "train.jsonl").write_text(
        "\n".join(json.dumps({"text": text}) for text in [*TEXTS[:3], "Too short."])
    )
    expected = read_passages(corpus, source_of(model), 128, None)
    for name in (str(folder / "train.jsonl"), f"hf:{folder}"):
        assert read_passages(name, source_of(model), 128, None) == expected
        assert corpus_name(name) in ("train.jsonl", "hf:data")
    with pytest.raises(InputError, match="cannot read the data set"):
        read_passages(f"hf:{folder}::test", source_of(model), 128, None)


@pytest.mark.parametrize(
    "options",
    [{"layers": "4-2"}, {"layers": "0-6"}, {"layers": "5"}, {"max_tokens": 10}, {"max_tokens": 999}],
)
def test_bad_settings(fit, options):
    with pytest.raises(InputError, match="--"):
        fit(**options)


def test_after_kill_9_the_same_command_finishes_and_reports(fit, model, tmp_path):
    (corpus := tmp_path / "many.txt").write_text("\n".join(f"{n} {TEXTS[n % 8]}" for n in range(30)))
    out = tmp_path / "killed.pt"
    arguments = ["fit", model, "--corpus", corpus, "--out", out, "--layers", "3-4"]
    with subprocess.Popen([tiny.BESTRANK, *arguments], stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "killed.pt.checkpoint").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    saved = read_lens(tmp_path / "killed.pt.checkpoint").n_prompts
    assert f" {saved}/30" in tiny.command(*arguments).stderr and saved < 30
    assert torch.equal(read_lens(out).matrix(3), fit(corpus=str(corpus), layers="3-4").jacobians[3])
    assert (tmp_path / "killed.pt.html").read_text().count("<img") == 3
    for sent in ("killed.pt", "killed.pt.html", "killed.pt.ipynb"):
        assert str(tmp_path.parent).encode() not in (tmp_path / sent).read_bytes()
