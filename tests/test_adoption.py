"""The wheel, installed away from the checkout."""

import os
import subprocess
import sys
import zipfile

import tiny
import yaml

from bestrank.study.template import init_study


def test_a_study_from_the_wheel_runs_with_an_added_notebook(tmp_path, model):
    def python(*arguments, **options):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stderr

    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=tiny.ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    assert sum(name.endswith("01_extract.ipynb") for name in zipfile.ZipFile(wheel).namelist()) == 1
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel)
    installed = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}

    study = tiny.Study(tmp_path / "study", model)
    tiny.command("init", study.folder, **installed)
    assert (study.dir / "default.yaml").exists() and (study.dir / "smollm2-135m-instruct.lens.pt").exists()
    assert yaml.safe_load((study.folder / "environment.yml").read_text())["dependencies"][-1]["pip"] == [
        f"bestrank @ {wheel.as_uri()}"
    ]
    added = (
        (study.folder / "notebooks/03_best_rank.ipynb")
        .read_text()
        .replace("How high does each word get?", "My own question")
    )
    (study.folder / "notebooks/06_mine.ipynb").write_text(added)
    # The least design: no lens, no decoys, unequal searches.
    params = study.params(lens=None, nulls={"decoys": 0}, grid={"positions": "all"})
    assert "No verdict" in tiny.command("run", params, cwd=study.folder, **installed).stdout
    assert "My own question" in next(study.out.glob("*/report.html")).read_text()


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    written, kept = init_study(tmp_path)
    assert list(map(str, kept)) == ["README.md"] and (tmp_path / "README.md").read_text() == "mine"
    assert written and init_study(tmp_path)[0] == []
