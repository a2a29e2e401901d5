"""What each release stored must open, whole, in every later version. Never regenerate these files."""

import shutil

import pandas as pd
import pytest
from tiny import ROOT

import bestrank
from bestrank.lens import files
from bestrank.model import loading
from bestrank.search import nulls, readouts, replies
from bestrank.search.blocks import Search
from bestrank.search.reader import Reader

RELEASED = [1]


@pytest.mark.parametrize("version", RELEASED)
def test_a_stored_run_opens_with_its_tables_and_products(version, tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / f"tests/stored/run-{version}.zip", tmp_path / "run")
    results = bestrank.load(tmp_path / "run")
    assert results.design.params.name == "tiny" and len(results.tables) == 19
    for name, table in results.tables.items():
        written = pd.read_csv(tmp_path / f"run/tables/{name}.csv")
        assert list(table) == list(written) and len(table) == len(written)

    monkeypatch.setattr(loading, "load", None)
    monkeypatch.setattr(Reader, "_states", None)
    search = Search(bestrank.open_run(tmp_path / "run"))
    assert readouts.best_ranks(search).best_rank.equals(results.best_rank.best_rank)
    assert nulls.random_best_ranks(search).best_rank.equals(results.random_best_rank.best_rank)


@pytest.mark.parametrize("version", RELEASED)
def test_a_stored_lens_opens_with_its_record(version):
    from bestrank.plots import fit as fit_figures

    lens = files.read_lens(ROOT / f"tests/stored/lens-{version}.pt")
    assert (lens.n_prompts, lens.matrix(2).shape) == (3, (32, 32))
    assert fit_figures.fit_facts(lens).value.str.contains("3 of up to 128 tokens").any()
    assert len(fit_figures.halves(lens).axes[0].lines[0].get_ydata()) == 2


def test_a_released_lens_verifies_against_its_model_and_a_released_run_extracts_with_it(study, tmp_path):
    assert study.design(lens={"file": str(ROOT / "tests/stored/lens-1.pt")}).lens.provenance.startswith(
        "verified"
    )
    shutil.unpack_archive(ROOT / "tests/stored/run-1.zip", tmp_path / "run")
    for product in (*tmp_path.glob("run/data/residuals-*"), *tmp_path.glob("run/data/continuations-*")):
        product.unlink()
    run = bestrank.open_run(tmp_path / "run")
    vars(run.design.model)["location"] = str(study.model)
    stored = bestrank.load(tmp_path / "run").continuations
    assert replies.continuations(Search(run)).equals(stored)
