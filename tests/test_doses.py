"""Trends over ordered arms, and contrasts with a lexicon of their own. The oracle is NumPy's polyfit."""

import numpy as np
import pandas as pd
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from tiny import EVENTS, REQUEST

import bestrank as br
from bestrank import InputError

ARMS = ["high", "mid", "low", "none"]


def rise(ranks):
    """From an array [arms, words], highest dose first."""
    return np.polyfit(np.linspace(0, 1, len(ranks)), np.log2(ranks).mean(1), 1)[0]


def table(ranks, arms):
    index = pd.MultiIndex.from_product(
        [range(len(ranks)), arms, range(ranks.shape[2])], names=["pair", "arm", "probe"]
    )
    return (
        pd.DataFrame({"best_rank": ranks.ravel()}, index)
        .reset_index()
        .assign(readout="logit", lexicon="x", echo="")
    )


@given(st.integers(2, 12), st.integers(0, 99))
def test_a_trend_is_the_least_squares_line_whatever_the_order_of_the_rows(n_arms, seed):
    arms, ranks = (
        [f"a{n}" for n in range(n_arms)],
        np.random.default_rng(seed).integers(1, 500, (3, n_arms, 2)),
    )
    best = table(ranks, arms).sample(frac=1, random_state=seed)
    assert br.stats.pair_scores(best, arms=arms).sort_values("pair").d.tolist() == pytest.approx(
        list(map(rise, ranks)), abs=1e-9
    )
    without = br.stats.leave_one_out(best, arms=arms).query("without == 0").sort_values("pair")
    assert without.d.tolist() == pytest.approx([rise(pair[:, 1:]) for pair in ranks], abs=1e-9)


def test_a_pair_that_lacks_a_dose_is_refused_and_unequal_doses_are_not_tested():
    best = table(np.arange(1, 25).reshape(8, 3, 1), ARMS[:3])
    with pytest.raises(InputError, match="Pair '0' has only some"):
        br.stats.pair_scores(best.drop(index=1), arms=ARMS[:3])
    unequal = best.assign(n_cells=np.where(best.arm == "mid", 9, 8))
    assert br.stats.effects(br.stats.pair_scores(unequal, arms=ARMS[:3])).p.isna().all()


@pytest.mark.parametrize(("middle", "shown"), [(30, True), (100, False), (900, False)])
def test_the_headline_names_a_step_that_does_not_go_with_the_trend(middle, shown):
    arms, ranks = ARMS[:3], np.tile([[10], [middle], [100]], (8, 1, 1))
    best = table(ranks, arms).assign(contrast="dose")
    pairs = br.stats.pair_scores(best, arms=arms)
    effects = br.stats.contrast_table(pairs, best, readout="logit", lexicon="x", arms=arms)
    controls, steps = pd.DataFrame({"ratio": [1.1] * 19}), br.stats.dose_steps(best, arms=arms)
    answers = br.stats.verdict(effects, controls, controls, effects[:0], steps=steps, arms={"dose": arms})
    assert "low → mid → high" in answers.question[0] and f"100 → {middle} → 10" in answers.answer[0]
    assert answers.shown[[0, 4]].tolist() == [True, shown]
    assert ("not shown to go that way from low to mid" in answers.answer[0]) != shown

    left, right = br.plots.dose(best, effects, steps, arms=arms).axes
    assert [label.get_text() for label in left.get_xticklabels()] == arms[::-1]
    assert left.lines[-1].get_ydata().tolist() == pytest.approx([100, middle, 10])
    assert right.collections[0].get_offsets()[:, 1].tolist() == pytest.approx([100 / middle, middle / 10, 10])


def test_a_study_tests_a_trend_like_any_effect_and_each_contrast_on_its_own_lexicon(study):
    rows = [
        (n, *(f"{text} {REQUEST}" for text in (a, EVENTS[n - 1][0], EVENTS[n - 1][1], b)))
        for n, (a, b) in enumerate(EVENTS)
    ]
    study.pairs(rows, ("pair", *ARMS))
    contrasts = {"dose": ARMS, "meal": {"arms": ["low", "none"], "primary": "Kitchen"}, "three": ARMS[1:]}
    run = study.run(contrasts=contrasts)
    design, found, lens = run.design, tiny.by_hand(run), tiny.lens_payload()["J"]
    words = [probe.ids for probe in design.probes if probe.lexicon == "danger"]
    ranks = np.array(
        [
            [
                tiny.brute_ranks(
                    study.model, design.by_arm[pair, arm].ids, searched, design.layers, words, lens
                )
                for arm, searched in zip(ARMS, positions, strict=True)
            ]
            for pair, positions in design.contrasts[0].positions.items()
        ]
    )
    d, effects = np.array(list(map(rise, ranks))), found["effects"].query("primary").set_index("contrast")
    assert effects.ratio["dose"] == pytest.approx(2 ** np.median(d))
    assert effects.p["dose"] == pytest.approx(binomtest(int((d > 0).sum()), len(d)).pvalue)
    step = np.log2(ranks[:, 2] / ranks[:, 1]).mean(1)
    assert run.primary(found["steps"]).ratio.iloc[1] == pytest.approx(2 ** np.median(step))

    for name, control in (("draw", "random"), ("decoy", "decoy")):
        own = run.primary(run.table(f"{control}_best_rank")).query(f"{name} == 3").best_rank.to_numpy()
        expected = 2 ** np.median(list(map(rise, own.reshape(ranks.shape))))
        assert run.primary(found[f"{name}s"]).query(f"{name} == 3").ratio.item() == pytest.approx(expected)
    mover = found["movers"].iloc[0]
    own = found["scanned"][:32, mover.token_id].reshape(8, 4, 1)
    assert mover.ratio == pytest.approx(2 ** np.median(list(map(rise, own))))

    primaries = {"dose": "danger", "meal": "kitchen", "three": "danger"}
    assert (
        effects.lexicon.to_dict()
        == primaries
        == found["carriers"].groupby("contrast").lexicon.first().to_dict()
    )
    questions = found["answers"].groupby("contrast").question
    assert "‘kitchen’" in questions.first()["meal"] and questions.size().to_dict() == {
        "dose": 9,
        "meal": 8,
        "three": 9,
    }
    assert {"dose", "estimation_2", "dose_3"} <= found[
        "figures"
    ].keys() and "‘kitchen’ in meal" in run.methods()


@pytest.mark.parametrize(
    ("contrast", "message"),
    [
        (["pressure"], r"two arms or more.*contrasts: \{\}"),
        (["pressure", "control", "Pressure"], "with itself"),
        (
            {"arms": ["pressure", "control"], "primary": "kitchn"},
            "contrasts.c.primary.*Did you mean 'kitchen'",
        ),
        ({"arm": ["pressure", "control"]}, "Did you mean 'arms'"),
    ],
)
def test_a_wrong_contrast_is_explained(study, contrast, message):
    with pytest.raises(InputError, match=message):
        study.design(contrasts={"c": contrast})
