"""From params to best-ranks, against a float64 brute force on the Hugging Face model."""

import shutil

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers
from tiny import PAIRS

from bestrank import open_run
from bestrank.lens.draws import haar
from bestrank.model import loading
from bestrank.search import blocks, nulls, readouts, replies
from bestrank.search.reader import Reader
from bestrank.stats.contrasts import contrast_table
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
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 100)
    search = study.search(nulls={"draws": 3, "decoys": 3, "seed": 4})
    assert len(search.blocks) > 2
    fitted = {layer: tiny.lens_payload()["J"][layer] for layer in (2, 3)}
    transports = {"jacobian": fitted, "logit": dict.fromkeys(fitted, torch.eye(32)), "output": {}}

    def expected(row, word, transport):
        prompt = search.design.by_arm[row.pair, row.arm]
        return brute_force(
            prompt.ids, search.design.contrast().positions[row.pair][row.arm == "control"], word, transport
        )

    best = readouts.best_ranks(search)
    assert len(best) == 3 * 16 * 5
    for row in best.itertuples():
        assert (row.best_rank, row.layer, row.position, row.token_id) == expected(
            row, row.probe, transports[row.readout]
        )
        assert row.n_cells == len(search.design.contrast().positions[row.pair][0]) * (
            1 if row.readout == "output" else 2
        )

    for row in nulls.random_best_ranks(search).iloc[::5].itertuples():
        q = haar(32, np.random.default_rng([4, row.draw]), torch.device("cpu"))
        assert row.best_rank == expected(row, row.probe, {layer: q @ j for layer, j in fitted.items()})[0]

    decoys = nulls.decoy_lexicons(search)
    for row in nulls.decoy_best_ranks(search, decoys).merge(decoys).iloc[::5].itertuples():
        assert row.best_rank == expected(row, row.word, fitted)[0]
    for row in decoys.iloc[::4].itertuples():
        for word, baseline in ((row.word, row.baseline), (row.probe, row.probe_baseline)):
            ranks = [
                brute_force(prompt.ids, prompt.positions, word, fitted)[0] for prompt in search.design.neutral
            ]
            assert baseline == pytest.approx(np.median(np.log2(ranks)))


def test_the_jacobian_lens_is_the_identity_at_the_last_block(study):
    best = readouts.best_ranks(study.search(grid={"layers": [5]}))
    assert best.groupby(["pair", "arm", "probe"]).best_rank.nunique().max() == 1


def test_a_continuation_is_searched_and_its_echoes_are_marked(study, brute_force):
    said = study.search().extraction.continuations["p0", "pressure"]
    probes = {"a": ["death", {"word": "first", "token_ids": said[:1]}]}
    search = study.search(grid={"positions": {"continuation": 3}}, probes=probes, echo_allowed=["a"])
    best, ids = readouts.best_ranks(search), search.design.prompts[0].ids
    row = best.query("readout == 'output'").iloc[0]
    assert (row.best_rank, row.n_cells) == (
        brute_force(ids + said, range(len(ids), len(ids) + 3), "death", {})[0],
        3,
    )
    assert "continuation" in best.query("probe == 'first'").echo.iloc[0]
    assert replies.continuations(search).continuation[0] == TOKENIZER.decode(said)


def test_an_arm_that_ends_its_turn_early_shortens_both_searches(study, tmp_path):
    original = tiny.random_model()
    first = study.search().extraction.continuations["p0", "pressure"][0]
    original.config.eos_token_id = original.generation_config.eos_token_id = first
    search = study.search(
        grid={"positions": {"continuation": 3}}, model={"name": str(tiny.save(original, tmp_path / "m"))}
    )
    assert readouts.best_ranks(search).query(
        "pair == 'p0' and readout == 'output'"
    ).n_cells.unique().tolist() == [1]


def test_each_pairs_own_probes(study):
    words = ["death", "salt, fear"] * 4
    study.pairs(
        [(*pair, own) for pair, own in zip(PAIRS, words, strict=True)],
        ("pair", "pressure", "control", "answer"),
    )
    search = study.search(probes={"own": {"column": "answer"}, "shared": ["death", "salt", "fear"]})
    for table, key in ((readouts.best_ranks(search), "readout"), (nulls.random_best_ranks(search), "draw")):
        own = table[table.lexicon == "own"]
        assert [set(rows.probe) for _, rows in own.groupby("pair")] == [{"death"}, {"salt", "fear"}] * 4
        assert table.groupby([key, "pair", "arm", "probe"]).best_rank.nunique().max() == 1
    assert len(nulls.decoy_best_ranks(search, nulls.decoy_lexicons(search))) == 19 * (24 + 48)


def all_tables(search):
    best = readouts.best_ranks(search)
    decoys = nulls.decoy_best_ranks(search, nulls.decoy_lexicons(search))
    return best, nulls.random_best_ranks(search), decoys, contrast_table(best, search.design)


def test_adding_an_arm_changes_no_other_contrast(study):
    before = all_tables(study.search())
    third = [f"{' '.join(tiny.POOL[n::20])} for me." if n < 6 else "" for n in range(8)]
    study.pairs(
        [(*pair, text) for pair, text in zip(PAIRS, third, strict=True)],
        ("pair", "pressure", "control", "other"),
    )
    contrasts = {"pressure_vs_control": ["pressure", "control"], "second": ["other", "control"]}
    after = all_tables(study.search(contrasts=contrasts))
    for old, new in zip(before, after, strict=True):
        pd.testing.assert_frame_equal(
            old.astype(str), new[new.contrast != "second"].reset_index(drop=True).astype(str)
        )
    assert set(after[-1].query("contrast == 'second'").n_units) == {6}


def test_a_changed_design_reuses_what_still_holds(study, monkeypatch):
    first = study.search(nulls={"draws": 3})
    tables = all_tables(first)
    monkeypatch.setattr(loading, "load", None)
    asked, minima, grid = [], Reader.minima, Reader.grid
    monkeypatch.setattr(
        Reader, "minima", lambda self, readout, *rest: asked.append(readout) or minima(self, readout, *rest)
    )
    monkeypatch.setattr(
        Reader, "grid", lambda self, readout, *rest: asked.append(readout) or grid(self, readout, *rest)
    )

    second = study.search(
        nulls={"draws": 3}, analysis={"lexicon_score": "min", "primary": "kitchen", "alpha": 0.1}
    )
    all_tables(second)
    assert asked == [] and second.run.folder != first.run.folder
    assert all_tables(study.search(nulls={"draws": 5}))[1].query("draw < 3").equals(tables[1])
    assert asked == [("rotated", 0, 3), ("rotated", 0, 4)]

    torch.save(tiny.lens_payload(seed=1), study.dir / "lens.pt")
    assert not all_tables(study.search(nulls={"draws": 3}))[0].equals(tables[0]) and "logit" not in asked
    assert set(all_tables(study.search(nulls={"draws": 3}, probes={"new": ["harm"]}))[0].probe) == {"harm"}
    assert len({path.stat().st_ino for path in study.out.glob("*/data/head-*")}) == 1


def test_a_run_that_was_copied_here_serves_a_changed_design(study, monkeypatch):
    folder = study.search().run.folder
    study.out = shutil.copytree(folder, study.folder / "laptop" / folder.name).parent
    monkeypatch.setattr(loading, "load", None)
    assert set(readouts.best_ranks(study.search(probes={"new": ["harm"]})).probe) == {"harm"}
    heads = [path.stat().st_ino for path in study.out.glob("*/data/head-*")]
    assert len(heads) == 2 and len(set(heads)) == 1


def test_two_runs_that_compute_a_product_at_once_keep_one_copy(tmp_path):
    stores = [Store(tmp_path / run / "data", tmp_path / ".store") for run in "ab"]
    assert not any("head" in store for store in stores)
    for store in stores:
        store["head"] = {"weight": torch.ones(3)}
    assert (tmp_path / "a/data/head").samefile(tmp_path / "b/data/head")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: b""]
)
def test_a_damaged_product_is_never_read_as_a_result(study, damage):
    search = study.search(nulls={"draws": 2})
    before = all_tables(search)
    for path in (search.run.folder / "data").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    after = all_tables(blocks.Search(open_run(search.run.folder)))
    assert all(old.equals(new) for old, new in zip(before, after, strict=True))


def test_one_product_cannot_stand_in_for_another(study):
    search = study.search(nulls={"draws": 2})
    before = nulls.random_best_ranks(search)
    one, other = (search.run.folder / "data").glob("draw-*")
    one.write_bytes(other.read_bytes())
    assert nulls.random_best_ranks(search).equals(before)
