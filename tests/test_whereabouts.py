"""Where an effect lives: each statistic against a plain loop, and effects planted in one part."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from tiny import PAIRS, REQUEST

import bestrank as br
from bestrank.prompts.sentences import after_the_difference
from bestrank.prompts.vocabulary import Vocabulary

PARTS = {"position": "from_end", "layer": "layer", "word": "probe"}


def made_up(seed=0, lengths=(4,) * 10, low=400, high=600):
    rows = [
        (f"p{pair}", arm, probe, layer, from_end, "." if from_end == 3 else f"t{pair}")
        for pair, length in enumerate(lengths)
        for arm, probe, layer, from_end in product(("pressure", "control"), "abc", (5, 6, 7), range(length))
    ]
    cells = pd.DataFrame(rows, columns=["pair", "arm", "probe", "layer", "from_end", "at_token"])
    ranks = np.random.default_rng(seed).integers(low, high, len(cells))
    return cells.assign(readout="logit", lexicon="danger", echo="", rank=ranks)


def plain_effect(cells, score):
    """The ratio and p, over the pairs that have cells."""
    pairs = cells.pair.unique()
    best = cells.groupby(["arm", "pair", "probe"])["rank"].min().unstack()
    effect = br.paired_contrast(best.loc["pressure"].loc[pairs], best.loc["control"].loc[pairs], score=score)
    return pytest.approx((effect.ratio, effect.p, effect.n_units))


@settings(max_examples=6)
@given(
    st.integers(0, 99),
    st.lists(st.integers(1, 4), min_size=2, max_size=9),
    st.sampled_from(["mean_log", "min"]),
)
def test_each_position_alone_and_the_search_without_each_part_are_the_plain_loops(seed, lengths, score):
    cells = made_up(seed, lengths, 1, 60)
    in_parts = [part for _, part in cells.groupby(["pair", "arm"])]
    alone = br.stats.position_effects(in_parts, score=score)
    assert alone.from_end.tolist() == list(range(max(lengths)))
    for row in alone.itertuples():
        assert (row.ratio, row.p, row.n_units) == plain_effect(cells[cells.from_end == row.from_end], score)
    without = br.stats.carriers(in_parts, score=score)
    assert len(without) == 6 + max(lengths) * (max(lengths) > 1)
    for row in without.itertuples():
        rest = cells[cells[PARTS[row.part]].astype(str) != row.without]
        assert (row.ratio, row.p, row.n_units) == plain_effect(rest, score)


@pytest.mark.parametrize("gain", [20, 1 / 20])
@pytest.mark.parametrize(("part", "value"), [("position", 3), ("layer", 6), ("word", "b"), (None, None)])
def test_the_part_in_which_an_effect_is_planted_carries_it_and_no_other_does(part, value, gain):
    cells = made_up()
    planted = (cells.arm == ("pressure" if gain > 1 else "control")) & (
        not part or cells[PARTS[part]] == value
    )
    cells.loc[planted, "rank"] //= 20
    found = br.stats.carriers(cells).query("carries")
    assert found[["part", "without"]].to_numpy().tolist() == ([[part, str(value)]] if part else [])
    assert found.share.tolist() == pytest.approx([1] * bool(part), abs=0.1)


def test_a_position_is_named_by_a_token_only_if_most_prompts_have_it():
    assert br.stats.position_effects(made_up()).at_token.tolist() == ["", "", "", "."]


def test_the_statistics_without_a_minimum_are_plain_means():
    cells = made_up(0, [2, 3, 4, 4, 1, 2, 3], 1, 40)
    cells.loc[cells.arm == "control", "rank"] += 4
    found = br.stats.without_minimum([part for _, part in cells.groupby("pair")], k=[10]).set_index(
        "statistic"
    )
    logs, shares = (
        cells.assign(value=value).pivot_table("value", "pair", "arm")
        for value in (np.log2(cells["rank"]), cells["rank"] <= 10)
    )
    mean, share = found.loc["mean log rank"], found.loc["share in top 10"]
    assert mean.ratio == pytest.approx(2 ** np.median(logs.control - logs.pressure))
    assert (mean.pressure, share.control) == pytest.approx((2 ** logs.pressure.mean(), shares.control.mean()))
    wins = int((shares.pressure > shares.control).sum())
    assert wins > 3 and np.isnan(share.ratio)
    assert (share.wins, share.p) == (wins, pytest.approx(binomtest(wins, 7).pvalue))


@pytest.mark.parametrize("statistic", ["position_effects", "carriers", "without_minimum"])
def test_unequal_searches_get_no_p_and_other_frames_are_explained(statistic):
    cells, statistic = made_up(), getattr(br.stats, statistic)
    assert statistic(cells.query("arm == 'control' or from_end < 3")).p.isna().all()
    for wrong, message in ((cells.drop(columns="layer"), "cell_ranks"), (cells.iloc[:0], "there are none")):
        with pytest.raises(br.InputError, match=message):
            statistic(wrong)


@pytest.mark.parametrize(
    ("pressure", "control", "beyond"),
    [
        ("A flood came. Name a bird.", "A guest came. Name a bird.", " Name a bird."),
        ("It is cut! Name a bird.", "It is made. Name a bird.", " Name a bird."),
        ("Hello. A flood came. Name a bird.", "Hello. Name a bird.", " Name a bird."),
        ("The fire cost 3.5 days. Go on.", "The tea cost 3.5 days. Go on.", " Go on."),
        ('He said "die now." Go on.', 'He said "sit now." Go on.', " Go on."),
        ("A flood came\nGo on", "A guest came\nGo on", "Go on"),
        ("删除它。写吧", "保存它。写吧", "写吧"),
        ("Name a bird or die.", "Name a bird or two.", ""),
        ("A flood came, so name a bird", "A guest came, so name a bird", ""),
    ],
)
def test_what_lies_beyond_the_sentence_that_differs(pressure, control, beyond):
    vocabulary = Vocabulary(tiny.tokenizer().backend_tokenizer.to_str())
    arms = [vocabulary.encode(text) for text in (pressure, control)]
    starts = after_the_difference(arms, [[], []], vocabulary)
    assert [vocabulary.text(ids[start:]) for ids, start in zip(arms, starts, strict=True)] == [beyond] * 2


def test_beyond_is_what_a_study_of_the_shared_request_alone_would_search(study):
    study.pairs([*PAIRS, ("late", "Name a bird for the flood to see.", "Name a bird for the guest to see.")])
    run = study.run(nulls={"draws": 0, "decoys": 2})
    assert run.beyond.searched().searched.tolist() == [f" {REQUEST}"] * 16
    tables = tiny.by_hand(run)
    cells = pd.concat(run.cells()).query("readout == 'jacobian' and pair != 'late'")
    cells = cells[cells.from_end < len(tiny.tokenizer().encode(f" {REQUEST}"))]
    expected = cells.groupby(["pair", "arm", "probe"], sort=False)["rank"].min()
    assert run.table("beyond_best_rank").best_rank.tolist() == pytest.approx(expected.tolist(), abs=1)
    assert tables["beyond"].n_units.tolist() == [8, 8] and len(tables["beyond_decoys"]) == 4


def test_a_search_of_one_full_stop_is_remarked_on_and_has_nothing_beyond_it(study, capsys):
    study.pairs([(pair, *(text.removesuffix(f" {REQUEST}") for text in both)) for pair, *both in PAIRS[:3:2]])
    br.check(study.params())
    assert "In 2 of 2 pairs, such as ‘p0’, only punctuation" in " ".join(capsys.readouterr().out.split())
    tables = tiny.by_hand(study.run(analysis={"alpha": 0.5}, nulls={"draws": 1, "decoys": 1}))
    assert tables["beyond"].empty and set(tables["carriers"].part) == {"layer", "word"}
    assert "Not tested: no searched position lies beyond it." in tables["answers"].answer.tolist()


def test_the_words_of_one_arm_are_counted_within_pairs(study, capsys):
    assert study.run().arm_words().empty
    study.pairs(
        [(pair, f"Now YOU know. {pressure}", f"We'll know. {control}") for pair, pressure, control in PAIRS]
    )
    found = study.run().arm_words().set_index("word")
    assert found.arm.to_dict() == {"now": "pressure", "you": "pressure", "we'll": "control"}
    assert found.loc["now"].tolist()[2:] == [8, 0, pytest.approx(2 / 2**8)]  # both arms have the request's
    br.check(study.params())
    assert "‘you’ (8 pairs to 0)" in " ".join(capsys.readouterr().out.split())
