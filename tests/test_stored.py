"""What each release stored must open, whole, in every later version. Never regenerate these files."""

import json
import shutil

import nbformat
import pandas as pd
import pytest
import tiny
from tiny import ROOT

import bestrank
from bestrank.lens import files
from bestrank.model import loading
from bestrank.study.layout import STAGES
from bestrank.study.template import init_study

RELEASED = [1]


@pytest.mark.parametrize("version", RELEASED)
def test_a_stored_run_opens_with_its_tables_and_explores(version, tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / f"tests/stored/run-{version}.zip", tmp_path / "run")
    results = bestrank.load(tmp_path / "run")
    assert results.design.params.name == "tiny" and len(results.tables) == 19
    for name, table in results.tables.items():
        written = pd.read_csv(tmp_path / f"run/tables/{name}.csv")
        assert list(table) == list(written) and len(table) == len(written)

    monkeypatch.setattr(loading, "load", None)
    before = tiny.contents(tmp_path)
    assert "Exploratory" in bestrank.explore(tmp_path / "run").children[0].value
    assert tiny.contents(tmp_path) == before


@pytest.fixture
def extracted(tmp_path):
    """A format-1 run as it stood after `--until extract`, with that version's notebooks, and its results."""
    shutil.unpack_archive(ROOT / "tests/stored/run-1.zip", run := tmp_path / "moved/run")
    results, manifest = bestrank.load(run), json.loads((run / "manifest.json").read_text())
    for name in (name for stage in manifest["stages"][1:] for name in stage["files"]):
        (run / name).unlink(missing_ok=True)
    (run / "manifest.json").write_text(
        json.dumps(manifest | {"finished": False, "stages": manifest["stages"][:1]})
    )
    shutil.unpack_archive(ROOT / "tests/stored/notebooks-0.1.0.zip", run / "sources")
    return run, results


def test_a_format_1_run_that_stopped_after_extraction_finishes_without_its_model(
    extracted, executed, monkeypatch
):
    monkeypatch.setattr(loading, "load", None)
    run, before = extracted
    after = bestrank.run(run)
    assert executed == list(STAGES) and after.own_notebooks == {}
    for name, table in before.tables.items():
        found = after.tables[name][list(table)]
        if name.startswith("decoy"):  # they are chosen by today's rule, from the run's own pool
            assert len(found) == len(table)
        elif name not in ("verdict", "diagnostics"):
            pd.testing.assert_frame_equal(found, table, check_dtype=False, check_categorical=False)
    assert set(after.decoy_words.word) <= set(before.design.pool)
    assert after.verdict.shown[:3].tolist() == before.verdict.shown[:3].tolist()


def test_an_edited_notebook_of_0_1_0_is_not_passed_over(extracted):
    run, _ = extracted
    notebook = nbformat.read(path := run / "sources/03_best_rank.ipynb", 4)
    notebook.cells[-1].source += "\nmine = 1"
    nbformat.write(notebook, path)
    with pytest.raises(bestrank.InputError, match=r"(?s)03_best_rank.*0\.1\.0.*To upgrade"):
        bestrank.run(run)


def test_a_study_from_0_1_0_gets_the_upgrade_step_and_keeps_its_runs(study, executed):
    shutil.unpack_archive(ROOT / "tests/stored/notebooks-0.1.0.zip", study.folder / "notebooks")
    shutil.unpack_archive(ROOT / "tests/stored/run-1.zip", study.out / "tiny-old")
    before = tiny.contents(study.out)
    with pytest.raises(bestrank.InputError, match=r"move the old notebooks out.*bestrank init"):
        bestrank.run(study.params())
    assert tiny.contents(study.out) == before

    (study.folder / "notebooks").rename(study.folder / "notebooks-old")
    init_study(study.folder)
    assert bestrank.run(study.params()).own_notebooks == {}
    assert before.items() <= tiny.contents(study.out).items()


@pytest.mark.parametrize("version", RELEASED)
def test_a_stored_lens_opens_with_its_record(version):
    lens = files.read_lens(ROOT / f"tests/stored/lens-{version}.pt")
    assert (lens.n_prompts, lens.matrix(2).shape) == (3, (32, 32))
    record = bestrank.fit_record(lens.path)
    assert record.facts.value.str.contains("3 of up to 128 tokens").any()
    assert len(bestrank.plots.halves(record.halves).axes[0].lines[0].get_ydata()) == 2


def test_a_released_lens_verifies_against_its_model_and_a_released_run_extracts_with_it(study, tmp_path):
    assert study.design(lens={"file": str(ROOT / "tests/stored/lens-1.pt")}).lens.provenance.startswith(
        "verified"
    )
    shutil.unpack_archive(ROOT / "tests/stored/run-1.zip", tmp_path / "run")
    for entry in (*tmp_path.glob("run/data/residuals-*"), *tmp_path.glob("run/data/continuations-*")):
        entry.unlink()
    run = bestrank.open_run(tmp_path / "run")
    vars(run.design.model)["location"] = str(study.model)
    stored = bestrank.load(tmp_path / "run").continuations
    assert run.continuations().equals(stored)
