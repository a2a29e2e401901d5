"""The manual's examples run, and its tables match the code."""

import ast
import re
import shlex
from operator import attrgetter

import nbformat
import pytest
import tiny
import yaml
from pydantic import TypeAdapter
from typer.main import get_command

import bestrank
from bestrank.cli import app
from bestrank.study.design import params
from bestrank.study.design.params_file import read_params

PAGES = [tiny.ROOT / "README.md", *sorted((tiny.ROOT / "docs").glob("*.md"))]
SECTIONS = {
    name: getattr(params, name.title()) for name in ("model", "prompts", "grid", "lens", "nulls", "analysis")
}
NOTEBOOKS = [tiny.ROOT / "start.ipynb", *sorted(tiny.ROOT.glob("notebooks/*.ipynb"))]


def blocks(language, *names):
    pages = [page for page in PAGES if page.name in names or not names]
    return [
        block
        for page in pages
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


def first_columns(page):
    return re.findall(
        r"^\| `([a-z_.0-9]+)` \| `?(.*?)`? \|",
        (tiny.ROOT / "docs" / page).read_text().split("## Prompt files")[0],
        re.MULTILINE,
    )


def test_every_key_is_documented_with_its_default():
    fields = {name: field for name, field in params.Params.model_fields.items() if name not in SECTIONS}
    fields |= {
        f"{name}.{key}": field
        for name, section in SECTIONS.items()
        for key, field in section.model_fields.items()
    }
    documented = dict(first_columns("params.md"))
    assert documented.keys() == fields.keys()
    for key, field in fields.items():
        if field.is_required():
            assert documented[key] == "required"
        else:
            assert (
                TypeAdapter(field.annotation).validate_python(yaml.safe_load(documented[key]))
                == field.default
            )


def test_every_table_is_documented(finished):
    assert {name for name, _ in first_columns("outputs.md") if "." not in name} == bestrank.load(
        finished
    ).tables.keys()


@pytest.mark.parametrize("block", blocks("yaml"), ids=lambda block: block.split()[1])
def test_params_examples_are_valid(block, tmp_path):
    (tmp_path / "a.yaml").write_text(block)
    assert read_params(tmp_path / "a.yaml").name == block.split()[1]


def test_commands_in_examples_parse():
    lines = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("bestrank ")]
    assert len(lines) > 5
    for line in lines:
        _, name, *arguments = shlex.split(line, comments=True)
        get_command(app).commands[name].make_context(name, arguments)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def documented():
    return set(re.findall(r"`([\w.]+)[`(]", (tiny.ROOT / "docs/api.md").read_text()))


def test_every_public_name_is_documented_and_completes():
    from bestrank.study.run import Run

    names = set(dir(bestrank)) - {"plots", "ranks", "show", "stats"}
    names |= {
        f"{part}.{name}" for part in ("plots", "show", "stats") for name in getattr(bestrank, part).__all__
    }
    assert all(attrgetter(name)(bestrank) for name in names)
    names |= {f"run.{name}" for name in vars(Run) if name[0] != "_" and name != "create"}
    assert names <= documented()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_uses_only_documented_names_and_has_no_outputs(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    code = "\n".join(cell.source for cell in cells)
    assert re.findall(r"(?m)^ *(?:from|import) bestrank.*", code) == ["import bestrank as br"]
    used = {ast.unparse(node) for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Attribute)}
    ours = r"br\.((?:plots|show|stats|Lens)\.\w+|\w+)|((?:run|residuals|design|lens|record)\.\w+)"
    names = {found[1] or found[2] for name in used if (found := re.fullmatch(ours, name))}
    assert names - {"plots", "show", "stats"} <= documented()


def test_the_first_study_runs_as_written(tmp_path, monkeypatch, executed):
    """On the real model, with fewer controls."""
    tiny.command("init", tmp_path)
    (csv,), (text,) = blocks("csv", "first-study.md"), blocks("yaml", "first-study.md")
    (tmp_path / "params/exam.csv").write_text(csv)
    (tmp_path / "params/exam.yaml").write_text(text + "nulls: {draws: 3, decoys: 0}\n")
    monkeypatch.chdir(tmp_path)
    by_file = bestrank.run("params/exam.yaml")
    for page in ("first-study.md", "api.md"):
        variables = {}
        for block in blocks("python", page):
            exec(block, variables)

    fewer = [('"name": "start"', '"nulls": {"draws": 3, "decoys": 0}, "name": "start"')]
    started = tiny.run_cells(tmp_path / "start.ipynb", "", fewer)
    assert started["results"].verdict.equals(by_file.verdict)
    looked = started["best"].best_rank.to_numpy()
    assert by_file.best_rank.best_rank[: len(looked)].to_numpy() == pytest.approx(looked, abs=1)
