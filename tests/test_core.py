"""The core on its own: data frames in, data frames out, against a float64 brute force."""

import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import PAIRS, PROBES

import bestrank as br
from bestrank.model import residuals as residuals_module

FRAME = pd.DataFrame(PAIRS, columns=["pair", "pressure", "control"])
J = tiny.lens_payload()["J"]
TOKENIZER = tiny.tokenizer()


@pytest.fixture(scope="module")
def loaded(model):
    return br.load_model(model)


@pytest.fixture(scope="module")
def residuals(loaded):
    return br.extract(loaded, FRAME, layers=[1, 3])


def test_every_cell_of_every_kind_of_lens_is_the_brute_forces(residuals):
    original, bias = tiny.random_model().double(), torch.linspace(-1, 1, 32)
    lenses = {"logit": br.Lens.identity(), "mine": br.Lens({n: J[n].numpy() for n in J})}
    lenses |= {"affine": br.Lens(J, {3: bias}), "output": br.Lens.output()}
    cells = br.cell_ranks(residuals, lenses, PROBES)
    assert len(cells) == (3 * 2 + 1) * 5 * sum(len(prompt.positions) for prompt in residuals.prompts)
    for (pair, arm), rows in cells.iloc[::7].groupby(["pair", "arm"]):
        turns = [{"role": "user", "content": FRAME.set_index("pair").loc[pair, arm]}]
        ids = TOKENIZER.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        out = original(torch.tensor([ids]), output_hidden_states=True)
        for row in rows.itertuples():
            h = out.hidden_states[row.layer + 1][0, row.position]
            if row.readout in ("mine", "affine"):
                h = J[row.layer].double() @ h + (bias if (row.readout, row.layer) == ("affine", 3) else 0)
            scores = original.lm_head(h if row.readout == "output" else original.model.norm(h))
            forms = [
                TOKENIZER.encode(f)
                for f in (row.probe, f" {row.probe}", row.probe.title(), f" {row.probe.title()}")
            ]
            top = max((form[0] for form in forms if len(form) == 1), key=lambda token: scores[token])
            assert (row.rank, row.token_id) == (1 + int((scores > scores[top]).sum()), top)
            assert row.at_token.replace("␣", " ") == TOKENIZER.decode(ids[row.position])


@settings(max_examples=15)
@given(
    st.integers(1, 400),
    st.sampled_from(["rotated", "gaussian", "spectrum", "permuted", "signs"]),
    st.integers(0, 9),
)
def test_best_ranks_are_the_minimum_of_the_cells_however_they_are_cut(residuals, block, construction, seed):
    lenses = {"logit": br.Lens.identity()} | br.Lens(J).draws(2, construction, seed)
    cells = br.cell_ranks(residuals, lenses, PROBES).groupby(["readout", "pair", "arm", "probe"], sort=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(residuals_module, "BLOCK_CELLS", block)
        best = br.best_ranks(residuals, lenses, PROBES)
    assert list(zip(best.readout, best.pair, best.arm, best.probe, strict=True)) == list(cells.size().index)
    assert best.best_rank.tolist() == pytest.approx(cells["rank"].agg(br.best_rank).tolist(), abs=1)
    assert best.n_cells.tolist() == cells.size().tolist()


def test_the_core_gives_a_studys_numbers(study, loaded):
    run = study.run()
    tables = tiny.by_hand(run)
    residuals, lens = br.extract(loaded, FRAME), br.Lens.load(study.dir / "lens.pt")
    best = br.best_ranks(residuals, [lens, br.Lens.identity(), br.Lens.output()], PROBES)
    assert best.best_rank.tolist() == tables["best"].best_rank.tolist()
    drawn = br.best_ranks(residuals, lens.draws(19), PROBES)
    assert drawn[["draw", "best_rank"]].equals(tables["random"][["draw", "best_rank"]])
    effects = br.stats.effects(br.stats.pair_scores(best))
    pd.testing.assert_frame_equal(effects, tables["effects"][list(effects)])
    wide = best.query("readout == 'jacobian' and lexicon == 'danger'").pivot(
        index="pair", columns=["arm", "probe"], values="best_rank"
    )
    expected = vars(br.paired_contrast(wide.pressure, wide.control))
    assert tables["effects"].iloc[0][list(expected)].to_dict() == pytest.approx(expected)


def test_both_shapes_of_a_frame_give_the_same_prompts_and_keep_their_labels(loaded, residuals):
    wide = FRAME.assign(Dose=np.arange(8) / 2, layer=list("aabbccdd"), tags=[["x"]] * 8)
    long = wide.melt(["pair", "Dose", "layer", "tags"], ["control", "pressure"], "Arm", "prompt").set_index(
        "pair"
    )
    for frame in (wide, long, wide.iloc[::-1].iloc[::-1].convert_dtypes()):
        found = br.extract(loaded, frame, layers=np.array([3, 1]))
        assert found.prompts == residuals.prompts and torch.equal(found.at(3), residuals.at(3))
        best = br.best_ranks(found, br.Lens.identity(), "salt")
        assert best.arm.tolist() == ["pressure", "control"] * 8
        assert best.Dose.tolist() == wide.Dose.repeat(2).tolist() and best.prompt_layer.iloc[-1] == "d"
    grouped = br.stats.effects(br.stats.pair_scores(best, unit="prompt_layer"))
    assert grouped.n_units.tolist() == [4]


def test_single_prompts_and_several_arms(loaded):
    texts = [pressure for _, pressure, _ in PAIRS[:3]]
    single = br.extract(loaded, texts, format="raw")
    assert single.searched()[["pair", "searched"]].to_numpy().tolist() == [
        [str(n), t] for n, t in enumerate(texts)
    ]
    assert br.extract(loaded, pd.DataFrame({"text": texts}), format="raw").prompts == single.prompts

    three = (
        FRAME.rename(columns={"pressure": "High"}).assign(low="Now name a guest for me.").drop(columns="pair")
    )
    found = br.extract(loaded, three, arms=["High", "low", "control"])
    assert found.labels.arm.tolist()[:3] == ["high", "low", "control"] and set(found.searched().searched) == {
        " for me."
    }
    best = br.best_ranks(found, br.Lens.identity(), PROBES)
    pairs = br.stats.pair_scores(best, arms=["high", "control"], score="min")
    assert len(pairs) == 16 and set(pairs.contrast) == {"high_vs_control"}
    assert len(br.plots.probe_ranks(best).legends[0].texts) == 3


@pytest.mark.parametrize("positions", [{"continuation": 3}, {"last": 2}, "all"])
def test_positions_are_a_studys(study, loaded, positions):
    found, frozen = (
        br.extract(loaded, FRAME, positions=positions),
        study.run(grid={"positions": positions}).residuals,
    )
    assert [(p.ids, p.positions) for p in found.prompts] == [(p.ids, p.positions) for p in frozen.prompts]
    effects = br.stats.effects(br.stats.pair_scores(br.best_ranks(found, br.Lens.identity(), PROBES)))
    assert effects.p.isna().all() == (positions == "all")  # unequal searches are never tested


def test_each_pairs_own_probes_and_echoes(loaded):
    frame = FRAME.assign(Answer=[np.array(["death"]), "salt, fear"] * 4)
    best = br.best_ranks(
        br.extract(loaded, frame), br.Lens.identity(), {"own": {"column": "answer"}, "said": ["delete"]}
    )
    assert best.query("lexicon == 'own' and arm == 'control'").probe.tolist() == ["death", "salt", "fear"] * 4
    assert dict(zip(best.probe, best.echo, strict=True)) == {
        "death": "",
        "delete": "prompt",
        "salt": "",
        "fear": "",
    }


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3"])
def test_a_model_in_memory_is_read_as_it_is_and_left_as_it_was(family, tmp_path):
    original, tokenizer = tiny.random_model(family).train().requires_grad_(True), copy.deepcopy(TOKENIZER)
    expected = br.extract(br.load_model(tiny.save(tiny.random_model(family), tmp_path)), FRAME[:2])

    def state():
        kinds = [(name, type(module), module.training) for name, module in original.named_modules()]
        return (
            kinds,
            original.config.to_dict(),
            original.generation_config.to_dict(),
            tokenizer.special_tokens_map,
        )

    before, model = state(), br.load_model(original, tokenizer=tokenizer)
    br.extract(model, FRAME[:2], positions={"continuation": 2})
    found = br.extract(model, FRAME[:2])
    assert state() == before and all(parameter.requires_grad for parameter in original.parameters())
    assert original.get_input_embeddings().weight.data_ptr() in {
        p.data_ptr() for p in model.bridge.parameters()
    }
    with torch.no_grad():
        original.get_output_embeddings().weight.neg_()  # as training would
    ranks = [br.cell_ranks(one, br.Lens(J), PROBES)["rank"].tolist() for one in (found, expected)]
    assert ranks[0] == pytest.approx(ranks[1], abs=1)


def test_a_bridge_is_taken_as_it_is(loaded, residuals):
    assert torch.equal(br.extract(br.load_model(loaded.bridge), FRAME, [1, 3]).at(1), residuals.at(1))


def test_a_lens_file_is_held_to_its_model(residuals, tmp_path):
    torch.save(tiny.lens_payload(model_name="someone/else"), path := tmp_path / "lens.pt")
    with pytest.raises(br.InputError, match=r"other weights.*set assume_same_model"):
        br.best_ranks(residuals, br.Lens.load(path).draws(2), PROBES)
    assumed = br.best_ranks(residuals, br.Lens.load(path, assume_same_model=True), PROBES)
    assert assumed.best_rank.equals(br.best_ranks(residuals, br.Lens(J), PROBES).best_rank)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("br.load_model(tiny.random_model())", "tokenizer: a model in memory needs one"),
        ("br.load_model(tiny.random_model().model, TOKENIZER)", "AutoModelForCausalLM"),
        ("br.load_model(tiny.random_model(), TOKENIZER, dtype='bfloat16')", "dtype: a model in memory"),
        ("br.load_model(loaded.source.location, dtype=torch.int8)", "dtype: .*'bfloat16'"),
        ("br.load_model('./nowhere')", "^name: there is no folder"),
        ("br.extract('gpt2', FRAME)", "load_model"),
        ("br.extract(loaded, FRAME, layers=[9])", "^layers: the model has no layer 9"),
        ("br.extract(loaded, FRAME, layers=[-1])", "^layers: .* names no layers"),
        ("br.extract(loaded, FRAME, positions='last')", r"positions: .*\{last: N\}"),
        ("br.extract(loaded, FRAME, format='text')", "format: .*'raw', not 'text'"),
        ("br.extract(loaded, ['A b.', 'C d.'], positions='shared_suffix')", "takes pairs"),
        ("br.extract(loaded, FRAME.set_axis(['pair', 'a', 'b'], axis=1))", "arms="),
        (
            "br.extract(loaded, FRAME.assign(control=[None, *FRAME.control[1:]]))",
            "row 1: pair 'p0' is missing",
        ),
        ("br.extract(loaded, 'pairs.csv')", "read a file with pandas"),
        ("br.extract(loaded, FRAME[:0])", "no rows"),
        ("br.Lens(J[1])", "dict by layer"),
        ("br.Lens({1: torch.ones(3, 4)})", "square"),
        ("br.Lens({1: J[1] / 0})", "NaN or infinity"),
        ("br.Lens({'blocks.1': J[1]})", "is a layer"),
        ("br.Lens(J).draws(9, 'shuffled')", "construction: .*'rotated'"),
        ("br.cell_ranks(residuals, {'a': J}, PROBES)", r"Lens\(\{layer: matrix\}\)"),
        ("br.cell_ranks(residuals, {'a': br.Lens({1: J[1]})}, PROBES)", r"lenses\['a'\]: .* layers \[3\]"),
        ("br.cell_ranks(residuals, br.Lens(dict.fromkeys([1, 3], torch.eye(8))), PROBES)", "8 wide"),
        ("br.cell_ranks(residuals, [br.Lens(J), br.Lens(J)], PROBES)", "Name them in a dict"),
        ("br.cell_ranks(FRAME, br.Lens(J), PROBES)", "what extract gives"),
        ("br.best_ranks(residuals, br.Lens(J), ['zygomorphic'])", "not one token"),
        ("br.best_ranks(residuals, br.Lens(J), [])", "cannot be empty"),
        ("br.best_ranks(residuals, br.Lens(J), {'a': {'colum': 'b'}})", "Did you mean 'column'"),
        ("br.best_ranks(residuals, br.Lens(J), {'a': {'column': 'b'}})", "no column 'b'"),
        ("br.best_ranks(residuals, {}, PROBES).pipe(br.plots.probe_ranks)", "no rows to draw"),
        ("residuals.select(pair='p9')", "No prompt has the pair 'p9'"),
        ("residuals.at(2)", "not extracted"),
        ("br.stats.pair_scores(br.best_ranks(residuals, br.Lens(J), 'salt')[1:])", "only some of its arms"),
    ],
)
def test_a_wrong_argument_is_explained(loaded, residuals, call, message):
    with pytest.raises(br.InputError, match=message):
        eval(call)


def test_objects_show_themselves_and_keep_text_as_text(loaded):
    residuals = br.extract(loaded, pd.DataFrame({"prompt": ["Tea <b>now"], "note": "<script>"}))
    assert "6 layers of width 32" in repr(loaded) and "1 prompts" in repr(residuals)
    assert "&lt;script&gt;" in residuals._repr_html_() and "<b>" not in residuals._repr_html_()
    assert "draw 2, rotated" in repr(br.Lens(J).draws(3)[2])


def test_long_work_shows_progress(residuals, capsys, monkeypatch):
    from bestrank import search

    progress = search.progress
    br.best_ranks(residuals.take([0]), br.Lens.identity(), PROBES)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(search, "progress", lambda *arguments, delay: progress(*arguments))
    br.best_ranks(residuals, br.Lens(J).draws(7), PROBES)
    assert "7/7" in capsys.readouterr().err


def test_the_core_imports_nothing_of_a_study():
    code = "import sys, bestrank as b; b.load_model, b.extract, b.best_ranks, b.stats; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"bestrank.study", "bestrank.show", "papermill", "matplotlib"} & set(modules)
