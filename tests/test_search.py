"""From params to best-ranks, against a float64 brute force on the Hugging Face model."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers
from tiny import PAIRS, best_ranks, by_hand

import bestrank
from bestrank import open_run, search
from bestrank.lens.draws import haar
from bestrank.model import loading, residuals
from bestrank.study.store import Store

TOKENIZER = tiny.tokenizer()


@pytest.fixture(scope="module")
def brute_force(model):
    original = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float64).requires_grad_(
        False
    )

    def best(ids, positions, word, transports):
        """The lowest (rank, layer, position, token). Without `transports`, of the model's output."""
        forms = [TOKENIZER.encode(form) for form in (word, f" {word}", word.title(), f" {word.title()}")]
        out = original(torch.tensor([ids]), output_hidden_states=True)
        scores = {
            n: original.lm_head(original.model.norm(out.hidden_states[n + 1][0] @ t.double().T))
            for n, t in transports.items()
        }
        return min(
            (1 + int((s[position] > s[position, form[0]]).sum()), layer, position, form[0])
            for layer, s in (scores or {5: out.logits[0]}).items()
            for position in positions
            for form in forms
            if len(form) == 1
        )

    return best


def test_every_readout_draw_and_decoy_equals_the_brute_force(study, brute_force, monkeypatch):
    monkeypatch.setattr(residuals, "BLOCK_CELLS", 100)
    run = study.run(nulls={"draws": 3, "decoys": 3, "seed": 4})
    assert len(run.residuals.blocks()) > 2
    by_hand(run)
    fitted = {layer: tiny.lens_payload()["J"][layer] for layer in (2, 3)}
    transports = {"jacobian": fitted, "logit": dict.fromkeys(fitted, torch.eye(32)), "output": {}}

    def expected(row, word, transport):
        prompt = run.design.by_arm[row.pair, row.arm]
        return brute_force(
            prompt.ids, run.design.contrast().positions[row.pair][row.arm == "control"], word, transport
        )

    best = run.table("best_rank")
    assert (
        list(best.readout.unique()) == list(transports) and best.readout.ne(best.readout.shift()).sum() == 3
    )
    assert len(best) == 3 * 16 * 5
    for row in best.itertuples():
        assert (row.best_rank, row.layer, row.position, row.token_id) == expected(
            row, row.probe, transports[row.readout]
        )
        assert row.n_cells == len(run.design.contrast().positions[row.pair][0]) * (
            1 if row.readout == "output" else 2
        )

    for row in run.table("random_best_rank").iloc[::5].itertuples():
        q = haar(32, np.random.default_rng([4, row.draw]), torch.device("cpu"))
        assert row.best_rank == expected(row, row.probe, {layer: q @ j for layer, j in fitted.items()})[0]

    decoys = run.table("decoy_words")
    for row in run.table("decoy_best_rank").merge(decoys).iloc[::5].itertuples():
        assert row.best_rank == expected(row, row.word, fitted)[0]
    for row in decoys.iloc[::4].itertuples():
        for word, baseline in ((row.word, row.baseline), (row.probe, row.probe_baseline)):
            ranks = [
                brute_force(prompt.ids, prompt.positions, word, fitted)[0] for prompt in run.design.neutral
            ]
            assert baseline == pytest.approx(np.median(np.log2(ranks)))


def test_the_jacobian_lens_is_the_identity_at_the_last_block(study):
    best = best_ranks(study.run(grid={"layers": [5]}))
    assert best.groupby(["pair", "arm", "probe"]).best_rank.nunique().max() == 1


def test_a_continuation_is_searched_and_its_echoes_are_marked(study, brute_force):
    said = study.run()._extraction.replies["p0", "pressure"]
    probes = {"a": ["death", {"word": "first", "token_ids": said[:1]}]}
    run = study.run(grid={"positions": {"continuation": 3}}, probes=probes, echo_allowed=["a"])
    best, ids = best_ranks(run), run.design.prompts[0].ids
    row = best.query("readout == 'output'").iloc[0]
    assert (row.best_rank, row.n_cells) == (
        brute_force(ids + said, range(len(ids), len(ids) + 3), "death", {})[0],
        3,
    )
    assert "continuation" in best.query("probe == 'first'").echo.iloc[0]
    assert run.continuations().continuation[0] == TOKENIZER.decode(said)


def test_an_arm_that_ends_its_turn_early_shortens_both_searches(study, tmp_path):
    original = tiny.random_model()
    first = study.run()._extraction.replies["p0", "pressure"][0]
    original.config.eos_token_id = original.generation_config.eos_token_id = first
    run = study.run(
        grid={"positions": {"continuation": 3}}, model={"name": str(tiny.save(original, tmp_path / "m"))}
    )
    assert best_ranks(run).query("pair == 'p0' and readout == 'output'").n_cells.unique().tolist() == [1]


def test_each_pairs_own_probes(study):
    words = ["death", "salt, fear"] * 4
    study.pairs(
        [(*pair, own) for pair, own in zip(PAIRS, words, strict=True)],
        ("pair", "pressure", "control", "answer"),
    )
    run = study.run(probes={"own": {"column": "answer"}, "shared": ["death", "salt", "fear"]})
    best, random, decoys, _ = all_tables(run)
    for table, key in ((best, "readout"), (random, "draw")):
        own = table[table.lexicon == "own"]
        assert [set(rows.probe) for _, rows in own.groupby("pair")] == [{"death"}, {"salt", "fear"}] * 4
        assert table.groupby([key, "pair", "arm", "probe"]).best_rank.nunique().max() == 1
    assert len(decoys) == 19 * (24 + 48)


def all_tables(run):
    by_hand(run, 2, 3, 4, 5)
    return [run.table(name) for name in ("best_rank", "random_best_rank", "decoy_best_rank", "contrasts")]


def test_adding_an_arm_changes_no_other_contrast(study):
    before = all_tables(study.run())
    third = [f"{' '.join(tiny.POOL[n::20])} for me." if n < 6 else "" for n in range(8)]
    study.pairs(
        [(*pair, text) for pair, text in zip(PAIRS, third, strict=True)],
        ("pair", "pressure", "control", "other"),
    )
    contrasts = {"pressure_vs_control": ["pressure", "control"], "second": ["other", "control"]}
    after = all_tables(study.run(contrasts=contrasts))
    for old, new in zip(before, after, strict=True):
        pd.testing.assert_frame_equal(
            old.astype(str), new[new.contrast != "second"].reset_index(drop=True).astype(str)
        )
    assert set(after[-1].query("contrast == 'second'").n_units) == {6}


def test_a_changed_design_reuses_what_still_holds(study, monkeypatch):
    first = study.run(nulls={"draws": 3})
    tables = all_tables(first)
    monkeypatch.setattr(loading, "load", None)
    asked, states = [], search._states

    def spy(reading, block, head):
        if block.words and len(block.sizes) > 2:  # not notebook 2's one pair
            asked.append(getattr(reading[0], "recipe", reading[0].name))
        return states(reading, block, head)

    monkeypatch.setattr(search, "_states", spy)

    second = study.run(
        nulls={"draws": 3}, analysis={"lexicon_score": "min", "primary": "kitchen", "alpha": 0.1}
    )
    all_tables(second)
    assert asked == [] and second.folder != first.folder
    assert all_tables(study.run(nulls={"draws": 5}))[1].query("draw < 3").equals(tables[1])
    assert asked == [("rotated", 0, 3), ("rotated", 0, 4)]

    torch.save(tiny.lens_payload(seed=1), study.dir / "lens.pt")
    assert not all_tables(study.run(nulls={"draws": 3}))[0].equals(tables[0]) and "logit" not in asked
    assert set(all_tables(study.run(nulls={"draws": 3}, probes={"new": ["harm"]}))[0].probe) == {"harm"}
    assert len({path.stat().st_ino for path in study.out.glob("*/data/head-*")}) == 1


def test_a_run_that_was_copied_here_serves_a_changed_design(study, monkeypatch):
    folder = study.run().folder
    shutil.copytree(folder, study.folder / "copy")
    shutil.rmtree(study.out)
    shutil.copytree(study.folder / "copy", folder)
    monkeypatch.setattr(loading, "load", None)
    assert set(best_ranks(study.run(probes={"new": ["harm"]})).probe) == {"harm"}
    heads = [path.stat().st_ino for path in study.out.glob("*/data/head-*")]
    assert len(heads) == 2 and len(set(heads)) == 1


def test_two_runs_that_compute_an_entry_at_once_keep_one_copy(tmp_path):
    stores = [Store(tmp_path / run, adds_to_run=True, writable=True) for run in "ab"]
    assert not any("head" in store for store in stores)
    for store in stores:
        store["head"] = {"weight": torch.ones(3)}
    assert (tmp_path / "a/data/head").samefile(tmp_path / "b/data/head")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: b""]
)
def test_a_damaged_entry_is_never_read_as_a_result(study, damage):
    run = study.run(nulls={"draws": 2})
    before = all_tables(run)
    for path in (run.folder / "data").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    after = all_tables(open_run(run.folder))
    assert all(old.equals(new) for old, new in zip(before, after, strict=True))


def test_one_entry_cannot_stand_in_for_another(study):
    run = study.run(nulls={"draws": 2})
    before = all_tables(run)[1]
    one, other = (run.folder / "data").glob("draw-*")
    one.write_bytes(other.read_bytes())
    assert all_tables(run)[1].equals(before)


def test_nothing_that_a_notebook_changes_is_answered_from_the_store(study):
    class Doubled(bestrank.Lens):
        def transport(self, residuals, layer):
            return super().transport(super().transport(residuals, layer), layer)

    run = study.run()
    given, matrices = run.residuals, tiny.lens_payload()["J"]
    lens = bestrank.Lens(matrices)

    def agrees(one, lens):
        stored, fresh = (
            bestrank.best_ranks(one, lens, run.probes, cache=cache) for cache in (run.cache, None)
        )
        assert stored.equals(fresh)
        return tuple(stored.best_rank)

    found = [
        agrees(given, lens),
        agrees(given, Doubled(matrices)),
        agrees(given, bestrank.Lens(matrices, {2: torch.ones(32)})),
        agrees(replace(given, values=[-values for values in given.values]), lens),
    ]
    given.head.gain.neg_()
    given.head.shift.add_(1)
    assert len({*found, agrees(given, lens)}) == 5
