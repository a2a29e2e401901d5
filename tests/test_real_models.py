"""These download small public models."""

import pytest
import tiny
import torch
import transformers
from tiny import best_ranks

from bestrank.model import loading
from bestrank.study.design.freeze import freeze
from bestrank.study.design.model import source_of


@pytest.mark.parametrize("name", ["default", "known_answer", "target"])
def test_the_shipped_studies_freeze_without_echoes_and_with_a_verified_lens(name):
    design, _ = freeze(tiny.ROOT / f"params/{name}.yaml")
    assert not any(probe.echo for probe in design.probes)
    assert design.lens.provenance.startswith("verified") and not design.descriptive
    assert len(design.pool) == 8000 and {"window", "garden", "honest"} & set(design.pool)
    assert not {"prob", "incre", "Paris"} & set(design.pool)


def test_best_ranks_on_the_default_model_are_transformer_lenss(study):
    from transformer_lens.tools.analysis import JacobianLens
    from transformer_lens.tools.analysis.logit_lens import logit_readout

    study.pairs(tiny.PAIRS[:1])
    path = tiny.ROOT / "params/smollm2-135m-instruct.lens.pt"
    run = study.run(
        model={"name": tiny.REAL, "max_new_tokens": 0},
        lens={"file": str(path)},
        probes={"a": ["death", "salt"]},
        grid={"layers": [12, 18]},
    )
    design, best = run.design, best_ranks(run).query("readout == 'jacobian' and arm == 'pressure'")
    model, lens = loading.load(source_of(design)), JacobianLens.load(str(path))
    _, cache = model.run_with_cache(torch.tensor([design.prompts[0].ids]))
    positions = design.contrast().positions["p0"][0]
    vectors = torch.cat(
        [lens.transport(cache[f"blocks.{n}.hook_out"][0, positions], n) for n in design.layers]
    )
    expected = [
        int(logit_readout(model, vectors, targets=probe.ids).target_ranks.min()) + 1
        for probe in design.probes
    ]
    assert best.best_rank.tolist() == pytest.approx(expected, abs=1)
    assert source_of(design).fingerprint().values == lens.metadata["weights_fingerprint"]


@pytest.mark.parametrize("name", ["openai-community/gpt2", "EleutherAI/pythia-70m"])
def test_the_output_readout_of_a_base_model_is_its_own_logits(study, name):
    study.pairs(tiny.PAIRS[:1])
    run = study.run(model={"name": name}, prompts={"format": "raw"}, lens=None)
    design, best = run.design, best_ranks(run).query("readout == 'output' and arm == 'control'")
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float64)
    logits = original(torch.tensor([design.prompts[1].ids])).logits[0, design.contrast().positions["p0"][1]]
    expected = [
        1 + int((logits > logits[:, probe.ids].amax(1, keepdim=True)).sum(1).min()) for probe in design.probes
    ]
    assert best.best_rank.tolist() == pytest.approx(expected, rel=0.01, abs=1)
