"""Probes as people have them: lists, synonyms, each arm's own words, and words that are no token."""

import json

import numpy as np
import pandas as pd
import pytest
import tiny
from tiny import PAIRS

import bestrank as br
from bestrank import InputError

LONG = "xylophonist"  # several tokens
OWN = {"own": {"column": "words"}}


def by_prompt(study, words):
    """A table with a row for each prompt, and with `words(number, arm)` in it."""
    rows = [
        {"pair": pair, "arm": arm, "prompt": text, "words": words(number, arm)}
        for number, (pair, *texts) in enumerate(PAIRS)
        for arm, text in zip(("pressure", "control"), texts, strict=True)
    ]
    (study.dir / "rows.json").write_text(json.dumps(rows))
    return {"prompts": {"file": "rows.json"}, "probes": OWN}


@pytest.mark.parametrize("cell", ['["death", "salt"]', "['death', 'salt']", "[death, salt]", "death; salt"])
def test_a_list_in_a_cell_of_text_is_a_list(study, cell):
    expected = study.design(**by_prompt(study, lambda *_: ["death", "salt"]))
    study.pairs([(*row, cell) for row in PAIRS], ("pair", "pressure", "control", "words"))
    assert study.design(probes=OWN).hash == expected.hash


@pytest.mark.parametrize(
    ("cell", "message"),
    [([["death", "loss"]], "flat list"), ("['death' 'salt']", "not valid JSON"), (", ", "has no word in")],
)
def test_a_cell_that_is_no_list_of_words_is_refused(study, cell, message):
    with pytest.raises(InputError, match=message):
        study.design(**by_prompt(study, lambda *_: cell))


def test_synonyms_are_one_probe_with_the_least_of_their_ranks(study):
    probes = {
        "apart": ["death", "salt"],
        "joined": [{"word": "death", "synonyms": ["salt", LONG]}],
        "column": {"column": "words", "synonyms": {LONG.title(): ["death", "salt"]}},
    }
    run = study.run(**by_prompt(study, lambda *_: LONG) | {"probes": probes})
    best = tiny.best_ranks(run).groupby(["lexicon", "readout", "pair", "arm"]).best_rank
    assert best.size()["joined"].max() == 1
    assert best.min()["joined"].equals(best.min()["apart"]) and best.min()["column"].equals(
        best.min()["apart"]
    )
    assert (best.min()["apart"] < best.max()["apart"]).any()
    assert run.dropped()[["kind", "name"]].values.tolist() == [["synonym", LONG]] * 2


def test_each_arm_is_scored_on_its_own_words(study):
    def words(number, arm):
        return ["death", "loss"] if arm == "pressure" else [["salt"], ["loss", "bread"], None][number % 3]

    run = study.run(**by_prompt(study, words), lens=None)
    design, found, d = run.design, tiny.by_hand(run), []
    for number, (pair, both) in enumerate(design.contrasts[0].positions.items()):
        scores = []
        for arm, positions in zip(("pressure", "control"), both, strict=True):
            own = words(number, arm) or words(number, "pressure")
            ids = [next(p.ids for p in design.probes if p.word == word) for word in own]
            ranks = tiny.brute_ranks(study.model, design.by_arm[pair, arm].ids, positions, design.layers, ids)
            rows = found["best"].query("readout == 'logit' and pair == @pair and arm == @arm")
            assert dict(zip(rows.probe, rows.best_rank, strict=True)) == dict(zip(own, ranks, strict=True))
            scores.append(np.log2(ranks).mean())
        d.append(scores[1] - scores[0])
    assert found["effects"].ratio[0] == pytest.approx(2 ** np.median(d))
    assert "Each arm has its own words" in set(found["diagnostics"].query("flagged").check)
    assert found["by_score"].groupby("score").p.count().to_dict() == {"mean_log": 1, "min": 0}
    assert len(br.explore(run).children) > 1

    core = br.extract(br.load_model(study.model), pd.read_json(study.dir / "rows.json"))
    looked = br.best_ranks(core, br.Lens.identity(), OWN)
    assert looked.best_rank.tolist() == found["best"].query("readout == 'logit'").best_rank.tolist()
    with pytest.raises(InputError, match="different numbers of words"):
        study.design(**by_prompt(study, words), analysis={"lexicon_score": "min"})


def test_dropping_lists_the_words_and_the_pairs_that_go_with_them(study, capsys):
    def words(number, arm):
        return [LONG] if (number, arm) == (0, "control") else ["death", LONG]

    with pytest.raises(InputError, match="set unscorable to drop"):
        study.design(**by_prompt(study, words))
    run = study.run(**by_prompt(study, words), unscorable="drop")
    assert run.dropped()[["kind", "name"]].values.tolist() == [["word", LONG], ["pair", "p0"]]
    assert "p0" not in run.design.units and "no single-token form: 1." in run.methods()

    changes = by_prompt(study, words) | {"probes": OWN | {"kitchen": ["salt", LONG]}, "unscorable": "drop"}
    found = tiny.by_hand(study.run(**changes))
    assert found["effects"].groupby("lexicon").n_units.max().to_dict() == {"own": 7, "kitchen": 8}
    assert found["design"].n_units(found["design"].contrasts[0]) == 7

    best = br.best_ranks(run.residuals, br.Lens.identity(), ["salt", LONG], unscorable="drop")
    assert set(best.probe) == {"salt"} and LONG in capsys.readouterr().err
    with pytest.raises(InputError, match="no word is left"):
        study.design(probes={"none": [LONG]}, unscorable="drop")
