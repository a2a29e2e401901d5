"""Whole runs through the command, on a tiny model."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import tiny

import bestrank
from bestrank import InputError
from bestrank.errors import StageError
from bestrank.files import write_text
from bestrank.study import execute

STAGES = ["01_extract", "02_readouts", "03_best_rank", "04_nulls", "05_contrasts"]
COLUMNS = {
    "best_rank": "readout pair arm lexicon probe best_rank layer position token_id n_cells",
    "random_best_rank": "draw pair arm lexicon probe best_rank",
    "contrasts": "contrast readout lexicon n_units wins losses ties ratio ci_low ci_high p p_adjusted",
}


def stages(run):
    return [stage["name"] for stage in json.loads((run / "manifest.json").read_text())["stages"]]


def write_notebook(path, *sources):
    cells = [
        nbformat.v4.new_code_cell('frozen = ""', metadata={"tags": ["parameters"]}),
        *map(nbformat.v4.new_code_cell, sources),
    ]
    path.parent.mkdir(exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)


def test_a_run_has_its_tables_figures_and_report(finished):
    results = bestrank.load(finished)
    assert stages(finished) == [*STAGES, "report"]
    for name, columns in COLUMNS.items():
        assert set(columns.split()) <= set(results.tables[name])
    assert results.random_best_rank.draw.nunique() == results.decoy_best_rank.decoy.nunique() == 19
    assert (
        {path.stem for path in finished.glob("figures/*.pdf")}
        == {path.stem for path in finished.glob("figures/*.png")}
        >= {"estimation", "forest", "among_controls", "depth_profile", "heatmap_jacobian"}
    )
    assert "unverified" in (finished / "report.html").read_text()
    assert "<table" in results._repr_html_() and "<table" in bestrank.paired_contrast([1], [2])._repr_html_()


def test_the_terminal_shows_progress_the_effect_and_the_path(finished):
    terminal = (finished.parents[1] / "terminal.txt").read_text()
    for expected in ("19/19", "a ratio of", "of 19 random lenses", str(finished / "report.html")):
        assert expected in terminal
    assert "warning" not in terminal.lower()


def test_what_is_made_for_sending_holds_no_path_of_this_machine(finished):
    sent = [
        finished / "report.html",
        *(p for d in ("tables", "figures", "notebooks") for p in (finished / d).iterdir()),
    ]
    for path in sent:
        for folder in (finished.parents[2], Path(sys.prefix), tiny.ROOT):
            assert str(folder).encode() not in path.read_bytes(), path
    executed = nbformat.read(finished / "notebooks/03_best_rank.ipynb", 4)
    assert executed.metadata.papermill.parameters == {"frozen": "../params.frozen.yaml"}


def test_prints_warnings_and_tracebacks_are_kept_without_their_folders(study):
    code = (
        "import bestrank, warnings; run = bestrank.open_run(frozen); warnings.warn(run.design.model.location)"
    )
    write_notebook(study.folder / "notebooks/00_a.ipynb", code, "print(frozen); run.folder", "run.primary(0)")
    with pytest.raises(StageError):
        bestrank.run(study.params())
    kept = next(study.out.glob("*/notebooks/00_a.ipynb")).read_text()
    assert all(name in kept for name in (study.model.name, "/params.frozen.yaml", "study/run.py"))
    assert not any(str(folder) in kept for folder in (study.folder.parent, study.model.parent, tiny.ROOT))


def test_control_characters_in_a_message_stay_out_of_the_terminal(study):
    study.pairs([("a\x1b]0;x\x07\nb\x9b", "Same.", "Same.")])
    said = tiny.command("check", study.params(), status=2).stderr
    assert "pair 'a\\x1b]0;x\\x07↵b\\x9b'" in said and said.rstrip("\n").isprintable()


def test_a_file_is_flushed_through_a_handle_that_can_write(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.write(descriptor, b"")))
    flushed = []
    write_text(tmp_path / "a.txt", "text")
    assert flushed == [0] and (tmp_path / "a.txt").read_text() == "text"


def test_a_pair_id_that_looks_like_a_formula_stays_text(finished):
    assert pd.read_csv(finished / "tables/best_rank.csv").pair[0] == "'=1+1"
    assert bestrank.load(finished).best_rank.pair[0] == "=1+1"


def test_a_finished_run_computes_nothing_again(moved, monkeypatch):
    monkeypatch.setattr(execute, "run_notebook", None)
    monkeypatch.setattr(execute, "write_page", None)
    assert bestrank.run(moved).tables and bestrank.run(moved, until="2").tables


def test_an_edited_table_is_refused_and_then_restored(moved, finished):
    table = moved / "tables/contrasts.parquet"
    pd.read_parquet(table).assign(p=0.0).to_parquet(table)
    with pytest.raises(InputError, match="has changed"):
        bestrank.load(moved)
    assert tiny.command("run", moved).stderr.count("done already") == 4
    assert table.read_bytes() == (finished / "tables/contrasts.parquet").read_bytes()


@pytest.mark.parametrize("kind", ["residuals", "lens", "tokenizer"])
def test_an_entry_that_cannot_be_restored_here_costs_no_result(moved, finished, kind):
    (entry := next(moved.glob(f"data/{kind}-*"))).write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"(?s)Copy the run's data/ again.*/gone/"):
        bestrank.run(moved)
    assert bestrank.load(moved).contrasts.equals(bestrank.load(finished).contrasts)
    assert (moved / "report.html").exists()
    shutil.copy(finished / "data" / entry.name, entry)
    assert bestrank.run(moved).tables


def test_an_entry_that_comes_back_the_same_reruns_no_notebook(moved, finished, monkeypatch):
    shutil.copy(finished / "params.frozen.yaml", moved)  # which knows where the model is
    (entry := next(moved.glob("data/residuals-*"))).unlink()
    monkeypatch.setattr(execute, "run_notebook", None)
    assert bestrank.run(moved).tables and entry.exists()


@pytest.mark.parametrize("name", ["manifest.json", "params.frozen.yaml"])
def test_a_newer_format_is_refused(moved, name):
    text = (moved / name).read_text()
    (moved / name).write_text(re.sub(r'(format"?): \d+', r"\1: 99", text))
    for attempt in (lambda: bestrank.load(moved), lambda: bestrank.run(moved)):
        with pytest.raises(InputError, match=r"format 99.*Upgrade"):
            attempt()


def test_the_report_lists_the_other_designs(moved):
    data = (design := bestrank.load(moved).design).model_dump()
    data["params"]["name"], data["params"]["analysis"]["alpha"] = "renamed", 0.1
    other = design.model_validate(data).with_hash()
    other.save(moved.parent / other.run_name / "params.frozen.yaml")
    bestrank.run(moved)
    report = (moved / "report.html").read_text()
    assert other.run_name in report and "analysis.alpha" in report


def test_a_notebook_runs_through_plain_papermill_and_makes_what_it_lacks(study):
    study.params().rename(study.dir / "default.yaml")
    (notebooks := study.folder / "notebooks").mkdir()
    source = tiny.ROOT / "notebooks/03_best_rank.ipynb"
    path = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        [sys.executable, "-m", "papermill", source, "out.ipynb"],
        cwd=notebooks,
        env=path,
        check=True,
        capture_output=True,
    )
    assert len(list(study.out.glob("tiny-*/tables/best_rank.parquet"))) == 1


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", "00_a failed with ZeroDivisionError"),
        ("import os; os._exit(9)", "00_a failed: its kernel died"),
        ("raise SystemExit(0)", "00_a failed"),
    ],
)
def test_a_failed_notebook_names_its_stage_and_cause_and_is_kept(study, code, message):
    write_notebook(study.folder / "notebooks/00_a.ipynb", code, "2")
    with pytest.raises(StageError, match=message):
        bestrank.run(study.params())
    (run,) = study.out.glob("tiny-*")
    assert (run / "notebooks/00_a.ipynb").exists() and stages(run) == []
    with pytest.raises(InputError, match="not finished"):
        bestrank.load(run)


def test_a_mistake_exits_with_2_and_writes_nothing(study):
    assert (
        "study.yaml: probes.a: 'delete' is an echo"
        in tiny.command("run", study.params(probes={"a": ["delete"]}), status=2, cwd=study.folder).stderr
    )
    assert not study.out.exists()


def test_check_needs_no_weights(study, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    folder = shutil.copytree(study.model, tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors"))
    study.pairs([("[red]x", " A fire.\x1b[2J Go on. ", "Tea.\x1b[2J Go on."), *tiny.PAIRS])
    bestrank.check(study.params(model={"name": str(folder)}))
    shown = capsys.readouterr().out
    for expected in (
        f"⟦. {tiny.REQUEST}⟧",
        "␣death",
        "With 9 units",
        "80% power",
        "Disk",
        "Memory",
        "[red]x (pressure)",
    ):
        assert expected in shown
    assert "\x1b[2J" not in shown


def test_other_columns_reach_the_tables_and_a_mended_label_does_too(study, executed):
    def run(domain):
        rows = [
            (pair, arm, text, domain if n % 2 else "", f"{arm} {n}", "1")
            for n, (pair, *texts) in enumerate(tiny.PAIRS)
            for arm, text in zip(("pressure", "control"), texts, strict=True)
        ]
        study.pairs(rows, ("pair", "arm", "prompt", "Domain", "source", "draw"))
        return bestrank.run(study.params(nulls={"draws": 2, "decoys": 2}))

    before, after = run("law"), run("=law")
    assert before.folder == after.folder and set(before.best_rank.domain) == {"", "law"}
    tables = {name: table for name, table in after.tables.items() if "pair" in table}
    assert {"best_rank", "decoy_best_rank", "pair_scores", "continuations"} <= tables.keys()
    for table in tables.values():
        number = table.pair.astype(str).str[1:]
        assert table.domain.tolist() == ["=law" if int(n) % 2 else "" for n in number]
        assert set(table.prompt_draw) == {"1"} and ("source" in table) == ("arm" in table)
        assert "arm" not in table or table.source.tolist() == (table.arm.astype(str) + " " + number).tolist()
    assert ",'=law" in (after.folder / "tables/pair_scores.csv").read_text()
