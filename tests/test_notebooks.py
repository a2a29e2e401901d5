"""The notebooks as the method: what an edit reaches, which of them run, and what may change a run."""

import shutil

import nbformat
import numpy as np
import pandas as pd
import pytest
import tiny
import yaml
from tiny import by_hand, contents

import bestrank as br
from bestrank import code, search
from bestrank.files import digest
from bestrank.model import loading
from bestrank.study import notebooks, record
from bestrank.study.layout import STAGES
from bestrank.study.notebooks import choose_notebooks

MEDIAN = ('["rank"].min()', '["rank"].median()')
NO_CONTROLS = {"draws": 0, "decoys": 0}


def copy_with(study, stage, *edits):
    notebook = nbformat.read(tiny.ROOT / f"notebooks/{stage}.ipynb", 4)
    for old, new in edits:
        (cell,) = (cell for cell in notebook.cells if old in cell.source)
        cell.source = cell.source.replace(old, new)
    (study.folder / "notebooks").mkdir(exist_ok=True)
    nbformat.write(notebook, study.folder / f"notebooks/{stage}.ipynb")


def add(study, name, *sources, parameters='frozen = ""', tags=("parameters",)):
    first = nbformat.v4.new_code_cell(parameters, metadata={"tags": list(tags)})
    (study.folder / "notebooks").mkdir(exist_ok=True)
    notebook = nbformat.v4.new_notebook(cells=[first, *map(nbformat.v4.new_code_cell, sources)])
    nbformat.write(notebook, study.folder / f"notebooks/{name}.ipynb")


def median_ratio(run):
    """The primary effect if each word's cells are reduced by their median."""
    cells = pd.concat(br.open_run(run).cells()).query("readout == 'jacobian' and lexicon == 'danger'")
    ranks = cells.pivot_table("rank", "pair", ["arm", "probe"], "median")
    return br.paired_contrast(ranks.pressure, ranks.control).ratio


def test_a_changed_reduction_reaches_the_verdict_where_there_are_no_controls(study, executed):
    before = br.run(study.params(nulls=NO_CONTROLS))
    copy_with(study, "03_best_rank", MEDIAN)
    after = br.run(study.params(nulls=NO_CONTROLS))
    assert executed[5:] == list(STAGES[2:])
    ratio = after.contrasts.ratio[0]
    assert ratio == pytest.approx(median_ratio(after)) != before.contrasts.ratio[0]
    assert f"{ratio:.2f}×" in after.verdict.answer[0]
    assert "03_best_rank differs from the template" in after.report.read_text().split('id="headline"')[0]
    assert "was not frozen" in br.open_run(after).methods() and "03_best_rank" in repr(after)


@pytest.mark.parametrize(
    "edit",
    [
        MEDIAN,
        ('["rank"].min()', '["rank"].min() + 1'),
        ("    best = cells", "    cells = cells[cells.layer > 2]\n    best = cells"),
        ("    best = cells", "    cells = cells[cells.pair != 'p1']\n    best = cells"),
    ],
)
def test_a_reduction_that_the_controls_do_not_take_stops_the_run(moved, edit):
    by_hand(moved, 3, edits=[edit])
    for number in (5, 4):
        with pytest.raises(br.InputError, match="no longer matches the nulls"):
            by_hand(moved, number)


def test_the_manuals_way_to_give_the_controls_a_changed_reduction(study, executed):
    page = (tiny.ROOT / "docs/notebooks.md").read_text()
    old = "def search(residuals, lenses, probes):\n"
    old += "    return br.best_ranks(residuals, lenses, probes, cache=run.cache)"
    copy_with(study, "03_best_rank", MEDIAN)
    copy_with(study, "04_nulls", (old, page.split("```py\n")[1].split("```")[0]))
    results = br.run(study.params(nulls={"draws": 2, "decoys": 2}))
    assert results.contrasts.ratio[0] == pytest.approx(median_ratio(results))
    run = br.open_run(results)
    cells = br.cell_ranks(run.residuals, run.lenses["jacobian"].draws(2)[1], run.probes)
    medians = cells.groupby(["pair", "arm", "probe"], sort=False)["rank"].median()
    assert results.random_best_rank.query("draw == 1").best_rank.tolist() == medians.tolist()


def test_an_edit_to_the_test_reaches_the_verdict_and_the_controls(moved):
    before = br.load(moved)
    after = by_hand(moved, 5, edits=[("np.median(d)", "np.mean(d)")])
    ratio = 2 ** before.pair_scores.query("readout == 'jacobian' and lexicon == 'danger'").d.mean()
    assert after["effects"].ratio[0] == pytest.approx(ratio) and f"{ratio:.2f}×" in after["answers"].answer[0]
    assert not np.allclose(after["draws"].ratio, before.draw_contrasts.ratio)


def test_a_lens_that_is_added_in_notebook_2_reaches_the_contrasts(moved):
    mine = 'import torch\nlenses = run.lenses | {"mine": br.Lens({n: -torch.eye(32) for n in (2, 3)})}'
    by_hand(moved, 2, edits=[("lenses = run.lenses", mine)])
    assert by_hand(moved, 3, 4, 5)["effects"].query("readout == 'mine'").p_adjusted.notna().sum() == 2


def test_work_by_hand_changes_the_next_notebook_and_not_the_record(moved, executed):
    before, recorded = contents(moved), br.load(moved)
    by_hand(moved, 1, 2, edits=[("select(pair=pair)", "select(pair=(pair := 'p3'))")])
    by_hand(
        moved,
        3,
        edits=[("run.save_table(", "best.loc[best.readout == 'logit', 'best_rank'] = 7\nrun.save_table(")],
    )
    shown = by_hand(moved, 4) | by_hand(moved, 5, edits=[("analysis.alpha, analysis", "0.9, analysis")])
    assert (
        shown["effects"].query("readout == 'logit'").ties.min() == 9
        and "10% interval" in shown["answers"].answer[0]
    )
    br.open_run(moved).save_figure("estimation", shown["figures"]["forest"])
    assert contents(moved) == before

    assert br.run(moved).verdict.equals(recorded.verdict) and executed == []
    assert br.open_run(moved).table("best_rank").equals(recorded.best_rank)


def test_a_kernel_that_outlives_the_runs_end_cannot_change_it(study, executed):
    run = study.run(nulls=NO_CONTROLS)
    before = contents(br.run(study.params(nulls=NO_CONTROLS)).folder)
    run.save_table("verdict", pd.DataFrame({"answer": ["Yes"]}))
    assert contents(run.folder) == before


def test_a_finished_run_stands_until_its_replacement_is_whole(study, executed, monkeypatch):
    add(
        study,
        "06_mine",
        "import bestrank as br; r = br.open_run(frozen); r.save_table('mine', r.table('verdict'))",
    )
    first = br.run(study.params())
    assert executed == [*STAGES, "06_mine"] and first.mine.equals(first.verdict)
    before = contents(first.folder)

    copy_with(study, "03_best_rank", MEDIAN)
    with pytest.raises(br.InputError, match="no longer matches"):
        br.run(study.params())
    (study.folder / "notebooks/03_best_rank.ipynb").unlink()
    (study.folder / "notebooks/06_mine.ipynb").unlink()
    copy_with(study, "04_nulls", ("# What would chance give?", "# Chance"))
    copy_with(study, "05_contrasts", ("analysis.alpha, analysis", "0.2, analysis"))
    assert not hasattr(br.run(study.params(), until="nulls"), "verdict")
    assert contents(first.folder) == before

    executed.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # halfway through the exchange
        link = record.link
        patch.setattr(
            record,
            "link",
            lambda a, b: exec("raise KeyboardInterrupt") if a.stem == "verdict" else link(a, b),
        )
        br.run(study.params())
    second = br.run(study.params())
    assert executed == ["05_contrasts"] and "80% interval" in second.verdict.answer[0]
    assert second.tables.keys() == first.tables.keys() - {"mine"} and not list(first.folder.glob("*/*mine*"))
    assert list(second.own_notebooks) == ["04_nulls", "05_contrasts"] and not list(
        study.out.glob(".pending/*")
    )


def test_the_templates_digests_are_those_of_its_notebooks():
    """After a change to the template, copy what this finds into `AS_SHIPPED`."""
    assert {one.name: digest(one.cells)[:16] for one in choose_notebooks(None)[0]} == notebooks.AS_SHIPPED


def test_an_edit_is_reported_also_in_a_clone_where_the_template_is_the_study(study, monkeypatch):
    shutil.copytree(tiny.ROOT / "notebooks", study.folder / "notebooks")
    monkeypatch.setattr(notebooks, "TEMPLATE", study.folder)
    copy_with(study, "03_best_rank", MEDIAN)
    chosen, _ = choose_notebooks(study.folder / "notebooks")
    assert [one.name for one in chosen if one.origin == notebooks.DIFFERS] == ["03_best_rank"]


def test_which_notebooks_run(study):
    copy_with(study, "03_best_rank", ('frozen = ""', 'frozen = "../outputs/last"'))
    shutil.copy(
        study.folder / "notebooks/03_best_rank.ipynb", study.folder / "notebooks/03_best_rank-Copy1.ipynb"
    )
    for name in ("06_my-own", "02b_between", "06_my-own copy", "scratch"):
        add(study, name)
    add(study, "01_train", parameters="lr = 0.1  # the encoder is frozen")
    add(study, "07_tune", parameters="frozen = True")
    add(study, "08_tune", parameters='frozen = "encoder"')
    add(study, "2026_taxes", parameters="1 / 0", tags=())
    chosen, skipped = choose_notebooks(study.folder / "notebooks")
    assert [one.name for one in chosen] == sorted([*STAGES, "02b_between", "06_my-own"])
    assert [one.origin for one in chosen].count("the template's") == 5 and len(skipped) == 6


@pytest.mark.parametrize("name", ["03_best_rank", "06_mine"])
def test_a_notebook_without_its_tag_is_refused(study, name):
    add(study, name, "run = br.open_run(frozen)", tags=())
    with pytest.raises(br.InputError, match=f"{name}.ipynb: has no cell tagged `parameters`"):
        br.run(study.params())
    assert not study.out.exists()


def test_a_notebook_cannot_report_another_run(study, moved, executed):
    copy_with(study, "01_extract", ("br.open_run(frozen)", f"br.open_run({str(moved)!r})"))
    with pytest.raises(br.InputError, match=r"was started for tiny-.*but saves to"):
        br.run(study.params())


def test_params_in_a_subfolder_take_the_studys_notebooks_and_outputs(
    study, executed, monkeypatch, capsys, tmp_path_factory
):
    add(study, "00_first")
    (study.dir / "exp").mkdir()
    changes = {"prompts": {"file": "../pairs.csv"}, "lens": None, "nulls": NO_CONTROLS}
    path = study.params(**changes).rename(study.dir / "exp/a.yaml")
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert br.run(path, until="first").folder.parent == study.out and executed == ["00_first"]
    assert "00_first      is not in the template" in capsys.readouterr().err

    monkeypatch.chdir(study.folder / "notebooks")
    assert {br.open_run(name).folder for name in ("params/exp/a.yaml", "../params/exp/a.yaml")} == set(
        study.out.glob("tiny-*")
    )


def test_a_dict_and_a_frame_make_the_run_that_the_files_do(study, executed, monkeypatch, capsys):
    by_file = br.run(study.params(), out=study.folder / "other")
    params, frame = yaml.safe_load(study.params().read_text()), pd.read_csv(study.dir / "pairs.csv")
    del params["prompts"]
    monkeypatch.chdir(study.dir)
    by_dict = br.run(params | {"grid": {"layers": "middle_third"}}, prompts=frame)
    assert by_dict.folder == study.out / by_file.folder.name
    assert all(table.equals(by_dict.tables[name]) for name, table in by_file.tables.items())
    assert by_dict.verdict.answer[0] in repr(by_dict) and "verdict" in dir(by_dict)

    monkeypatch.setenv("COLUMNS", "200")
    br.check(params, prompts=frame)
    assert f"⟦. {tiny.REQUEST}⟧" in capsys.readouterr().out
    br.check(params | {"prompts": {"where": {"dose": 2}}}, prompts=frame.assign(dose=[1, 2] * 4))
    assert "in 4 pairs" in capsys.readouterr().out
    with pytest.raises(br.InputError, match=r"lens: expected text, or keys such as file.* not a Identity"):
        br.check(params | {"lens": br.Lens.identity()}, prompts=frame)
    with pytest.raises(br.InputError, match=r"unknown key 'nulls.drawz'. Did you mean 'draws'"):
        br.check(params | {"nulls": {"drawz": 1}}, prompts=frame)


@pytest.fixture
def edit_source(monkeypatch):
    """As if this file had been edited before the process started."""

    def edit(name):
        files = dict(code._read())
        files[name] += " edited"
        monkeypatch.setattr(code, "_AT_IMPORT", files)
        monkeypatch.setattr(code, "_read", lambda: files)

    return edit


def test_nothing_is_reused_after_the_code_that_made_it_has_changed(study, executed, edit_source, monkeypatch):
    work, load, states = [], loading.load, search._states
    monkeypatch.setattr(loading, "load", lambda source: work.append("model") or load(source))
    monkeypatch.setattr(
        search, "_states", lambda *a: work.extend(["search"] * (len(a[1].sizes) > 2)) or states(*a)
    )
    study.model = shutil.copytree(study.model, study.folder / "model")
    params = study.params(nulls={"draws": 1, "decoys": 0})
    folder = br.run(params).folder
    for name, expected in (
        ("stats/paired.py", set()),
        ("ranks.py", {"search"}),
        ("model/forward.py", {"model", "search"}),
    ):
        work.clear(), executed.clear(), edit_source(name)
        br.run(params)
        assert executed == list(STAGES) and set(work) == expected

    work.clear(), edit_source("model/forward.py"), shutil.rmtree(study.model)
    assert br.run(shutil.move(folder, study.folder / "laptop")).tables and set(work) == {"search"}


def test_a_live_kernel_does_not_store_old_codes_results_under_the_new_codes_name(edit_source, monkeypatch):
    old, at_import = code.code_digest(), code._AT_IMPORT
    edit_source("ranks.py")
    new = code.code_digest()
    monkeypatch.setattr(code, "_AT_IMPORT", at_import)
    assert len({old, new, code.code_digest()}) == 3
