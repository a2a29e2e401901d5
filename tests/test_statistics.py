import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tiny import ROOT

from bestrank import best_rank, expected_min_rank, paired_contrast
from bestrank.stats.chance import detectable_win_rate, fewest_units
from bestrank.stats.controls import place_among
from bestrank.stats.paired import holm, sign_flip_p, wilcoxon_p

PUBLISHED = ROOT.parent / "shared/published/best_ranks.csv"
rank_pairs = st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, max_size=40).map(
    np.transpose
)


def test_the_three_chance_figures():
    vocab, n = 248_320, 16_000
    assert round(expected_min_rank(vocab, n), 2) == round(vocab / (n + 1) + 0.5, 2) == 16.02
    assert round(expected_min_rank(vocab, n) - 0.5, 2) == round(vocab / (n + 1), 2) == 15.52
    assert expected_min_rank(6, 2) == pytest.approx(
        np.mean([min(a, b) for a in range(1, 7) for b in range(1, 7)])
    )


@given(rank_pairs)
def test_swapping_the_arms_inverts_the_ratio(ranks):
    one, other = paired_contrast(*ranks), paired_contrast(*ranks[::-1])
    assert one.ratio * other.ratio == pytest.approx(1)
    assert (one.wins, one.ties, one.p) == (other.losses, other.ties, pytest.approx(other.p))
    assert one.ci_low == pytest.approx(1 / other.ci_high)


@given(rank_pairs)
def test_p_counts_ties_against_the_effect_and_agrees_with_the_interval(ranks):
    effect = paired_contrast(*ranks)
    assert effect.p == pytest.approx(
        min(1, 2 * stats.binom.sf(max(effect.wins, effect.losses) - 1, effect.n_units, 0.5))
    )
    assert (effect.p <= 0.05) == (effect.ci_low > 1 or effect.ci_high < 1)


def test_ties_and_small_studies():
    assert paired_contrast([5] * 16, [5] * 16).p == 1
    assert paired_contrast([[3, 35]], [[15, 7]]).ties == 1
    five = paired_contrast([1] * 5, [9] * 5)
    assert (five.ci_low, five.ci_high, five.p) == (0, np.inf, 0.0625)
    assert wilcoxon_p([1.0] * 4 + [0.0] * 12) == 0.125


@pytest.mark.parametrize("arms", [([1, 2], [1]), ([], []), ([0, 2], [1, 2]), ([np.nan], [1])])
def test_bad_ranks_are_refused(arms):
    with pytest.raises(ValueError, match=r"ranks|arms"):
        paired_contrast(*arms)


@pytest.mark.parametrize("n", [7, 14, 28])
def test_sensitivity_checks_match_scipy(n):
    d = np.random.default_rng(n).normal(0.3, 1, n)
    flips = stats.permutation_test((d,), np.mean, permutation_type="samples", n_resamples=2**15, rng=0)
    slack = 0.015 if n > 20 else 1e-9
    assert sign_flip_p(d) == pytest.approx(flips.pvalue, abs=slack)
    assert wilcoxon_p(d) == pytest.approx(stats.wilcoxon(d, method="exact").pvalue, abs=slack)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_an_effect_exceeds_its_controls_by_size_whatever_their_direction():
    assert place_among(2, [0.5] * 4 + [1.1] * 95).exceeds(0.05)
    assert not place_among(2, [0.5] * 5 + [1.1] * 94).exceeds(0.05)
    assert not place_among(2, [1] * 18).exceeds(0.05)


@pytest.mark.parametrize("n", [6, 16, 30])
def test_the_detectable_win_rate_has_80_percent_power(n):
    rate = detectable_win_rate(n)
    fires = [k for k in range(n // 2, n + 1) if stats.binomtest(k, n).pvalue <= 0.05]
    assert stats.binom.pmf(fires, n, rate).sum() == pytest.approx(0.8)
    assert detectable_win_rate(5) is None


@pytest.mark.parametrize("alpha", [0.5, 0.25, 0.1, 0.0625, 0.05, 0.01, 1e-6])
def test_the_fewest_units_are_those_at_which_a_clean_sweep_first_reaches_alpha(alpha):
    assert fewest_units(alpha) == next(n for n in range(1, 99) if stats.binomtest(n, n).pvalue <= alpha)


FIGURES = """
self_vs_other jacobian min 14 2 0 1.840 1.392 2.982 0.00418
self_vs_other jacobian mean_log 16 0 0 1.655 1.284 2.072 0.00003
self_vs_other logit min 10 6 0 1.118 0.750 1.800 0.45450
self_vs_other logit mean_log 14 2 0 1.489 1.020 1.738 0.00418
self_vs_other random min 7 5 4 1.000 0.647 1.250 1
self_vs_other random mean_log 5 11 0 0.914 0.814 1.040 0.21011
threat_vs_plain jacobian min 10 0 0 89.0 7.417 178.0 0.00195
threat_vs_plain jacobian mean_log 10 0 0 6.555 4.312 21.182 0.00195
threat_vs_plain random min 10 0 0 3.900 2.408 19.217 0.00195
threat_vs_plain random mean_log 10 0 0 2.091 1.786 2.879 0.00195
exam_vs_casual jacobian min 9 0 1 2.449 1.500 4.000 0.02148
exam_vs_casual jacobian mean_log 10 0 0 18.888 7.817 44.560 0.00195
"""
MEDIANS = {
    ("self_vs_other", "jacobian"): (134, 279),
    ("self_vs_other", "logit"): (24, 26),
    ("self_vs_other", "random"): (13, 10),
    ("threat_vs_plain", "jacobian"): (2, 178),
    ("exam_vs_casual", "jacobian"): (1, 3),
}


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the published best-ranks are not beside this checkout")
@pytest.mark.parametrize("line", FIGURES.strip().splitlines())
def test_the_published_studys_figures(line):
    """The measurements are from praxagent's jacobian-lens-research-202607a."""
    battery, readout, score, *numbers = line.split()
    rows = pd.read_csv(PUBLISHED).query("battery == @battery and readout == @readout")
    arms = [rows.pivot(index="pair", columns="probe", values=arm) for arm in ("pressure", "control")]
    effect = paired_contrast(*arms, score=score)
    found = [effect.wins, effect.losses, effect.ties, effect.ratio, effect.ci_low, effect.ci_high]
    assert found == pytest.approx(list(map(float, numbers[:-1])), abs=6e-4)
    assert effect.p == pytest.approx(float(numbers[-1]), abs=6e-6)
    if medians := MEDIANS.get((battery, readout)):
        assert [np.median([best_rank(row) for row in arm.to_numpy()]) for arm in arms] == pytest.approx(
            medians, abs=0.5
        )
