"""The scan of the whole vocabulary against a float64 brute force, and what is read from it."""

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from scipy.stats import rankdata
from tiny import PAIRS, PROBES, VOCAB

import bestrank as br
from bestrank import ranks, search_plan
from bestrank.stats import scanned

FRAME = pd.DataFrame(PAIRS, columns=["pair", "pressure", "control"]).assign(theme=list("aaabbcde"))
J = tiny.lens_payload()["J"]


@pytest.fixture(scope="module")
def residuals(model):
    return br.extract(br.load_model(model), FRAME, layers=[1, 3])


@pytest.fixture(scope="module")
def scan(residuals):
    return br.scan(residuals, br.Lens(J))


def noise(seed=0):
    return np.random.default_rng(seed).integers(400, 800, (16, VOCAB))


def test_every_tokens_best_rank_is_the_brute_forces_however_the_work_is_cut(residuals, scan, monkeypatch):
    original = tiny.random_model().double()
    for row, prompt in enumerate(residuals.prompts):
        hidden = original(torch.tensor([prompt.ids]), output_hidden_states=True).hidden_states
        h = torch.cat([hidden[n + 1][0, prompt.positions] @ J[n].double().T for n in (1, 3)])
        expected = rankdata(-original.lm_head(original.model.norm(h)), "min", axis=1).min(0)
        assert np.abs(scan[row] - expected).max() <= 1 and (scan[row] == expected).mean() > 0.99
    monkeypatch.setattr(search_plan, "SCAN_RANKS", 3 * VOCAB)
    monkeypatch.setattr(ranks, "SCAN_SCORES", 7 * VOCAB)
    assert np.abs(br.scan(residuals, br.Lens(J)) - scan).max() <= 1


@pytest.mark.parametrize("unit", ["pair", "theme"])
def test_movers_are_the_tokens_with_the_largest_paired_effects(residuals, scan, unit, monkeypatch):
    monkeypatch.setattr(scanned, "ENTRIES", 1000)
    d = pd.DataFrame(np.log2(scan[1::2] / scan[::2])).groupby(FRAME[unit]).median().round(12)
    ratios = np.exp2(d.median())
    found = br.stats.movers(scan, residuals, 5, unit=unit)
    assert found.direction.tolist() == ["better"] * 5 + ["worse"] * 5
    assert found.ratio.tolist() == pytest.approx([*ratios.nlargest(5), *ratios.nsmallest(5)])
    assert found.ratio.tolist() == pytest.approx(ratios[found.token_id].tolist())
    assert found.wins.tolist() == (d > 0).sum()[found.token_id].tolist()
    assert found.losses.tolist() == (d < 0).sum()[found.token_id].tolist()


def test_a_planted_mover_holds_on_the_other_half_and_chance_movers_do_not(residuals):
    scan, (fire,), (salt,) = noise(), *map(tiny.tokenizer().encode, (" fire", " salt"))
    scan[::2, salt] //= 8
    scan[1::2, fire] //= 8
    found = br.stats.held_out_movers(scan, residuals, 200).set_index("token")
    assert found.ratio["␣salt"] > 5 and found.ratio["␣fire"] < 1 / 5
    assert found.loc[["␣salt", "␣fire"], "echo"].tolist() == ["", "prompt"]
    by_chance = found.drop("␣salt").query("direction == 'better'")
    assert by_chance.chosen_ratio.min() > 1.1 and by_chance.ratio.median() == pytest.approx(1, abs=0.04)


def test_a_group_of_paraphrases_is_never_on_both_sides(residuals):
    scan = np.full((16, VOCAB), 100)
    scan[0:6:2, 7] = 1  # only the three pairs of one group
    scan[::2, 8] = 50
    for seed in range(8):
        found = br.stats.held_out_movers(scan, residuals, seed=seed, unit="theme").set_index("token_id")
        assert found.wins[8] == 3 and found.wins.get(7, 0) == 0


def test_a_probe_stands_where_its_own_effect_puts_it(residuals, scan):
    best = br.best_ranks(residuals, br.Lens(J), PROBES)
    words = br.stats.effects(br.stats.pair_scores(best, ["probe"]))
    found = br.stats.standing(scan, residuals, PROBES)
    assert found.ratio.tolist() == pytest.approx(words.ratio.tolist(), rel=0.01)
    ratios = np.exp2(np.median(np.log2(scan[1::2] / scan[::2]), axis=0))
    assert found.place.tolist() == [1 + np.sum(ratios > ratio) for ratio in found.ratio]
    assert found.below.tolist() == [np.mean(ratios < ratio) for ratio in found.ratio]


def test_nothing_moves_between_equal_arms(residuals):
    scan = noise()[::2].repeat(2, axis=0)
    assert br.stats.movers(scan, residuals).empty
    assert br.plots.movers(br.stats.held_out_movers(scan, residuals)) is None


def test_wrong_arguments_are_explained(residuals, scan):
    for call, message in (
        (lambda: br.scan(residuals, {"logit": br.Lens.identity()}), "one Lens"),
        (lambda: br.scan(FRAME, br.Lens.identity()), "what extract gives"),
        (lambda: br.stats.movers(scan[:4], residuals), r"shape \(16, 1500\)"),
        (lambda: br.stats.movers(residuals, scan), "what extract gives"),
        (lambda: br.stats.movers(scan, residuals, -1), "top"),
        (lambda: br.stats.movers(scan[:3], residuals.take([0, 1, 2])), "'p1' has only some of its arms"),
    ):
        with pytest.raises(br.InputError, match=message):
            call()
