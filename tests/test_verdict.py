"""Contrasts, diagnostics and the verdict, on made-up ranks whose right answer is known."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import PAIRS, REQUEST, by_hand

from bestrank import paired_contrast, stats
from bestrank.stats.paired import holm
from bestrank.study.report.diagnostics import diagnose

KEYS = ["contrast", "readout", "lexicon"]


def scores(best, design, by=KEYS):
    return stats.pair_scores(best, by, design.params.analysis.lexicon_score, unit=design.units)


def contrast_table(best, design):
    return stats.contrast_table(scores(best, design), best, readout=design.lenses[0], lexicon=design.primary)


def made_up(design, gains=(("jacobian", 8),)):
    """Best-ranks near 500, which are `gain` times better under pressure for the danger lexicon."""
    rng = np.random.default_rng(0)
    rows = [
        (
            readout,
            pair,
            role,
            role,
            probe.lexicon,
            probe.word,
            dict(gains).get(readout, 1) if (role, probe.lexicon) == ("pressure", "danger") else 1,
        )
        for readout in [*design.lenses, "output"]
        for pair in design.units
        for role in ("pressure", "control")
        for probe in design.probes
    ]
    best = pd.DataFrame(rows, columns=["readout", "pair", "arm", "role", "lexicon", "probe", "gain"])
    where = {key: rng.integers(20, 40, len(best)) for key in ("layer", "position", "from_end")}
    ranks = np.ceil(rng.integers(400, 600, len(best)) / best.gain).astype(int)
    return best.assign(contrast=design.contrast().name, best_rank=ranks, n_cells=20, echo="", **where)


def controls(ratios):
    return pd.DataFrame({"lexicon": "danger", "ratio": list(ratios)})


def judge(design, best, draws=(1.1,) * 19, decoys=(0.9,) * 19, **more):
    table = stats.verdict(
        contrast_table(best, design),
        controls(draws),
        controls(decoys),
        stats.lens_differences(scores(best, design), readout="jacobian"),
        **more,
    )
    assert "no effect" not in " ".join(table.answer).lower() and "nan" not in " ".join(table.answer)
    return [None if shown is pd.NA else bool(shown) for shown in table.shown], table.answer.tolist()


def arms(best, words=None):
    rows = best.query("readout == 'jacobian' and lexicon == 'danger'")
    wide = rows.pivot(index="pair", columns=["role", "probe"], values="best_rank")
    return [wide[role][words or slice(None)] for role in ("pressure", "control")]


def test_only_the_first_three_answers_together_make_the_headline(study):
    design = study.design()
    best = made_up(design)
    assert judge(design, best)[0] == [True] * 5
    assert judge(design, best, draws=[0.01] + [1] * 18)[0] == [False, True, False, True, True]
    assert judge(design, best, decoys=[50] + [1] * 18)[0] == [False, True, True, False, True]
    assert judge(design, best, draws=[1] * 5, decoys=[])[0] == [False, True, None, None, True]
    assert judge(design, made_up(design, {"jacobian": 8, "logit": 8}))[0] == [True, True, True, True, False]
    assert judge(design, made_up(design, {"jacobian": 8, "logit": 64}))[0][4] is False
    shown, answers = judge(design, made_up(design, {}))
    assert shown[:2] == [False, False] and answers[0].startswith("Not shown") and "95% interval" in answers[0]


def test_a_reversed_effect_is_not_a_yes(study):
    design = study.design()
    shown, answers = judge(design, made_up(design, {"jacobian": 0.1}))
    assert shown[:4] == [False, True, True, True]
    assert answers[0].startswith("No, the reverse: they rank worse in the pressure arm")


def test_the_headline_gives_the_ranks_themselves(study):
    design = study.design()
    best = made_up(design)
    pressure, control = (2 ** np.log2(arm).mean(axis=1).median() for arm in arms(best))
    assert f"best-rank of {pressure:.0f} against {control:.0f}" in judge(design, best)[1][0]


@pytest.mark.parametrize(("output", "is_hidden"), [(1, True), (8, False), (30, False)])
def test_the_headline_says_whether_the_output_moves_as_far(study, output, is_hidden):
    design = study.design()
    best = made_up(design, {"jacobian": 8, "output": output})
    outputs = stats.lens_differences(scores(best, design), readout="jacobian", baseline="output")
    shown, answers = judge(design, best, outputs=outputs)
    assert (shown[0], shown[-1]) == (True, is_hidden)
    assert ("no evidence of anything hidden" in answers[0]) != is_hidden
    assert float(re.search(r"prediction moves by ([\d.]+)×", answers[0])[1]) == pytest.approx(output, rel=0.1)


@pytest.mark.parametrize(
    ("gain", "decoy", "lasts"), [(3, 1.1, True), (3, 5, False), (1, 1, False), (0.3, 1.1, False)]
)
def test_an_effect_lasts_only_in_its_own_direction_and_beyond_the_decoys(study, gain, decoy, lasts):
    design = study.design()
    beyond = stats.effects(scores(made_up(design, {"jacobian": gain}), design))
    shown, answers = judge(design, made_up(design), beyond=beyond, beyond_decoys=controls([decoy] * 19))
    assert (shown[0], shown[-1]) == (True, lasts)
    assert f"Beyond the sentence that differs it is {beyond.ratio[0]:.2f}×" in answers[0]
    assert ("is not shown to last" in answers[0]) != lasts


def test_the_headline_names_the_position_that_carries_the_effect_and_gives_the_rest(study):
    design = study.design()
    best, rest = (made_up(design, gains) for gains in ({"jacobian": 8}, {"jacobian": 1.5}))
    cells = pd.concat([best.assign(from_end=1, at_token="."), rest.assign(from_end=0, at_token="x")])
    carriers = stats.carriers(cells.assign(layer=2).rename(columns={"best_rank": "rank"}))
    shown, answers = judge(design, best, carriers=carriers)
    left = paired_contrast(*arms(rest)).ratio
    assert (shown[0], shown[-1]) == (True, False)
    assert f"(‘.’, 1 before the last searched): without that, it has a ratio of {left:.2f}×" in answers[0]
    assert judge(design, rest, carriers=carriers)[0][-1] is None  # these cells are another effect's


def test_a_further_contrast_survives_holm_only_by_its_weakest_condition(study):
    design = study.design()
    best = pd.concat(made_up(design).assign(contrast=name) for name in "abc")
    decoys = pd.concat(
        controls([50] * as_large + [1] * (99 - as_large)).assign(contrast=name)
        for name, as_large in zip("abc", (40, 0, 3), strict=True)
    )
    lenses = stats.lens_differences(scores(best, design), readout="jacobian")
    table = stats.verdict(contrast_table(best, design), controls([1] * 99), decoys, lenses)
    headlines = table.drop_duplicates("contrast")
    assert headlines.primary.tolist() == [True, False, False]
    assert headlines.shown.tolist() == [False, True, True]
    assert headlines.survives_holm.tolist() == [pd.NA, True, False]  # 3 × 0.01, and 2 × 0.04
    assert headlines.answer.iloc[2].endswith("survive Holm's correction across all 3 (adjusted level 0.08).")


def test_the_fewest_units_follow_from_alpha(study):
    design = study.design()
    shown, answers = judge(design, made_up(design), alpha=0.005)
    assert shown == [None] and "at least 9 units" in answers[0]
    four = made_up(design).query("pair < 'p4'")
    assert judge(design, four, alpha=0.125)[0][0] is True


def test_the_logit_lens_alone_is_tested_against_rotations_of_the_identity(study):
    run = study.run(lens=None, nulls={"decoys": 0})
    tables = by_hand(run)
    rotation = tables["lens"].draws(1)[0].transport(torch.eye(32), run.design.layers[0])
    assert torch.allclose(rotation @ rotation.T, torch.eye(32), atol=1e-5) and rotation.trace().abs() < 5
    assert "of 19 random lenses" in tables["answers"].answer[2] and tables["answers"].shown[2] is not pd.NA


def test_no_verdict_on_the_lenses_at_the_floor(study):
    design = study.design()
    best = made_up(design)
    best.loc[(best.pair == "p0") & (best.readout == "jacobian"), "best_rank"] = 1
    shown, answers = judge(design, best)
    assert shown[4] is None and "floor" in answers[4]
    primary = contrast_table(best, design).query("primary").iloc[0]
    assert (primary.pairs_at_floor, primary.pressure_at_rank_1, primary.ties) == (1, 1, 1)


def test_paraphrases_count_once_and_under_six_units_there_is_no_verdict(study):
    study.pairs(
        [(*pair, group) for pair, group in zip(PAIRS, "aaabbcde", strict=True)],
        ("pair", "pressure", "control", "Theme"),
    )
    design = study.design(analysis={"unit": "theme"})
    best = made_up(design)
    pressure, control = arms(best)
    groups = np.log2(control / pressure).mean(axis=1).groupby(list("aaabbcde")).median()
    effect = contrast_table(best, design).query("primary").iloc[0]
    assert (effect.n_units, effect.ratio, effect.ci_high) == (5, pytest.approx(2 ** groups.median()), np.inf)
    assert judge(design, best)[0] == [None]


def test_unequal_searches_are_described_and_not_tested(study):
    design = study.design()
    best = made_up(design)
    best.loc[(best.pair == "p3") & (best.arm == "control"), "n_cells"] += 1
    table = contrast_table(best, design)
    assert table[["p", "p_adjusted", "ci_low", "ci_high"]].isna().all(axis=None) and table.ratio.notna().all()
    assert stats.sensitivity(scores(best, design)).filter(like="_p").isna().all(axis=None)
    assert judge(design, best)[0] == [None]


@pytest.mark.parametrize("lens", [{"file": "lens.pt"}, None])
def test_holm_covers_all_but_the_primary_test_and_the_output(study, lens):
    design = study.design(lens=lens)
    table = contrast_table(made_up(design, {"jacobian": 8, "logit": 2}), design)
    primary, others = table.query("primary").iloc[0], table.query("not primary and readout != 'output'")
    assert (primary.readout, primary.p_adjusted) == ("jacobian" if lens else "logit", primary.p)
    assert others.p_adjusted.tolist() == holm(others.p).tolist() and len(others) == (3 if lens else 1)
    assert table.query("readout == 'output'").p.isna().all()


@pytest.mark.parametrize("score", ["mean_log", "min"])
def test_the_word_tables_agree_with_paired_contrast(study, score):
    design = study.design(analysis={"lexicon_score": score})
    best = made_up(design)
    for table, words in (
        (contrast_table(best, design), None),
        (stats.effects(scores(best, design, [*KEYS, "probe"])).query("probe == 'loss'"), ["loss"]),
        (stats.effects(stats.leave_one_out(best, score)).query("without == 'loss'"), ["death", "fear"]),
    ):
        expected = vars(paired_contrast(*arms(best, words), score=score))
        assert table.iloc[0][list(expected)].to_dict() == pytest.approx(expected)


def flags(best, design):
    return set(diagnose(best, design).query("flagged").check) - {"Lens and model", "Unfitted positions"}


def test_each_diagnostic_fires_for_its_artefact_alone(study):
    design = study.design(probes={"danger": ["death", "loss", "fear", "harm", "salt", "bread"]})
    best = made_up(design)
    control = best.role == "control"
    assert flags(best, design) == set()
    assert flags(best.assign(best_rank=best.best_rank.mask(best.pair == "p0", 1)), design) == {
        "Ranks at the floor"
    }
    assert flags(best.assign(n_cells=20 + control), design) == {"Unequal searches"}

    study.pairs(
        [(pair, control.replace(REQUEST, f"It is you. {REQUEST}"), control) for pair, _, control in PAIRS]
    )
    design = study.design()
    assert flags(best, design) == {"Words of one arm", "One arm is longer", "One substitution"}
    early = sum(
        p < 16 for both in design.contrast().positions.values() for positions in both for p in positions
    )
    assert diagnose(best, design).set_index("check").finding["Unfitted positions"].startswith(f"{early} of")
