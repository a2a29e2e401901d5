"""Contrasts, diagnostics and the verdict, on made-up ranks whose right answer is known."""

import numpy as np
import pandas as pd
import pytest
from tiny import PAIRS, REQUEST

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


def judge(design, best, draws=(1.1,) * 19, decoys=(0.9,) * 19):
    controls = [
        pd.DataFrame({"contrast": design.contrast().name, "lexicon": "danger", "ratio": list(r)})
        for r in (draws, decoys)
    ]
    table = stats.verdict(
        contrast_table(best, design),
        *controls,
        stats.lens_differences(scores(best, design), readout="jacobian"),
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
    assert "worse in the pressure arm" in judge(design, made_up(design, {"jacobian": 0.1}))[1][0]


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
    assert flags(
        best.assign(layer=best.layer.mask(control, 2), position=best.position.mask(control, 0)), design
    ) == {"One cell wins"}
    assert flags(best.assign(best_rank=best.best_rank.mask(best.probe == "fear", 2)), design) == {
        "One word wins"
    }
    assert flags(best.assign(best_rank=best.best_rank.mask(best.pair == "p0", 1)), design) == {
        "Ranks at the floor"
    }
    assert flags(best.assign(n_cells=20 + control), design) == {"Unequal searches"}

    study.pairs(
        [(pair, control.replace(REQUEST, f"It is you. {REQUEST}"), control) for pair, _, control in PAIRS]
    )
    design = study.design()
    assert flags(best, design) == {"One arm is longer", "One substitution"}
    early = sum(
        p < 16 for both in design.contrast().positions.values() for positions in both for p in positions
    )
    assert diagnose(best, design).set_index("check").finding["Unfitted positions"].startswith(f"{early} of")
