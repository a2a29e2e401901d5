"""Runs side by side."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny

import bestrank as br


def test_a_sweep_gives_each_runs_own_result_and_what_differs(study, executed, tmp_path):
    other = tiny.save(tiny.random_model(seed=1, num_hidden_layers=3), tmp_path / "<b>shallow")
    few = {"nulls": {"draws": 3, "decoys": 0}, "lens": None}
    runs = [br.run(study.params(model={"name": str(model)}, **few)) for model in (study.model, other)]
    found = br.compare(*runs)
    assert found.table.run.tolist() == [study.model.name, "<b>shallow"]
    for row, run in zip(found.table.itertuples(), runs, strict=True):
        effect, draws = run.contrasts.iloc[0], run.draw_contrasts.query("lexicon == 'danger'")
        assert (row.ratio, row.ci_low, row.p, row.headline) == (
            effect.ratio,
            effect.ci_low,
            effect.p,
            run.verdict.answer[0],
        )
        assert row.draws_as_large == sum(abs(np.log(draws.ratio)) >= abs(np.log(effect.ratio)))
    assert found.table.decoys.isna().all()
    assert found.differences.setting.tolist() == ["model", "model's size", "layers", "cells a prompt"]
    assert found.differences.iloc[2].tolist() == ["layers", "2, 3", "1"]

    (axes,) = found.figure.axes
    assert axes.lines[1].get_xdata().tolist() == found.table.ratio.tolist()
    page = found._repr_html_()
    assert "&lt;b&gt;shallow" in page and "<b>shallow" not in page and str(tmp_path) not in page + repr(found)

    named = br.compare({"a": runs[0].folder, "b": str(runs[1].folder)}, readout="output").table
    assert named.run.tolist() == ["a", "b"] and named.shown.isna().all()
    assert named.ratio[1] == runs[1].contrasts.query("readout == 'output'").ratio.iloc[0]
    assert "do not differ" in repr(br.compare([runs[0]] * 2))

    study.pairs([(pair, text) for pair, text, _ in tiny.PAIRS], ("pair", "prompt"))
    single = br.run(study.params(contrasts={}, analysis={"k": 200}, **few))
    mixed = br.compare(runs[0], single)
    assert mixed.table.share[1] == single.pass_at_k.share[0] and len(mixed.figure.axes) == 2
    assert {"prompts", "positions", "analysis.k"} <= set(mixed.differences.setting)


def test_a_released_run_compares_and_its_reversed_effect_is_no_yes(finished, tmp_path):
    shutil.unpack_archive(tiny.ROOT / "tests/stored/run-1.zip", tmp_path / "run")
    old = br.load(tmp_path / "run")
    said_yes = {"verdict": old.verdict.assign(shown=True)}
    reverse = replace(old, tables=old.tables | said_yes | {"contrasts": old.contrasts.assign(ratio=0.5)})
    found = br.compare(replace(old, tables=old.tables | said_yes), reverse, finished)
    assert (
        found.table.shown.tolist() == [True, False, False] and found.table.ratio[0] == old.contrasts.ratio[0]
    )
    assert {"run format", "nulls.draws", "prompts"} <= set(found.differences.setting)


def test_a_wrong_argument_is_explained(finished):
    for arguments in ([], [finished], [finished, 3], [3]):
        with pytest.raises(br.InputError, match="two finished runs or more"):
            br.compare(*arguments)
    with pytest.raises(br.InputError, match="Did you mean 'logit'"):
        br.compare(finished, finished, readout="logits")
