"""What each format stored must open, whole, in every later version. Never regenerate these files."""

import shutil

import pandas as pd
import pytest
from tiny import ROOT

import bestrank
from bestrank.design import frozen
from bestrank.lens import files
from bestrank.model import loading
from bestrank.search import nulls, readouts
from bestrank.search.blocks import Search
from bestrank.search.reader import Reader


@pytest.mark.parametrize("version", range(1, frozen.FORMAT + 1))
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


@pytest.mark.parametrize("version", range(1, files.FORMAT + 1))
def test_a_stored_lens_opens_with_its_record(version):
    from bestrank.report import fit_figures

    lens = files.read_lens(ROOT / f"tests/stored/lens-{version}.pt")
    assert (lens.n_prompts, lens.matrix(2).shape) == (3, (32, 32))
    assert fit_figures.fit_facts(lens).value.str.contains("3 of up to 128 tokens").any()
    assert len(fit_figures.halves(lens).axes[0].lines[0].get_ydata()) == 2
