import os

# Tests run two at a time, and the processes that they start inherit this.
os.environ["OMP_NUM_THREADS"] = "1"

import json
import shutil

import pytest
import tiny
import yaml
from filelock import FileLock
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

HOSTILE = (
    "=1+1",
    f"<script>alert(1)</script> costs $5 or $6 删除 {tiny.REQUEST}",
    f"It costs $ \\frac{{ $. {tiny.REQUEST}",
)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.save(tiny.random_model(), tmp_path_factory.mktemp("llama"))


@pytest.fixture
def study(tmp_path, model):
    return tiny.Study(tmp_path, model)


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """One whole run by the command, for all test processes, in an awkward folder and with a rival kernel."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "my {study} é"
    with FileLock(folder.parent / "finished.lock"):
        if not folder.exists():
            study = tiny.Study(folder, tiny.save(tiny.random_model(), folder / "model"))
            study.pairs([HOSTILE, *tiny.PAIRS])
            (rival := folder / "jupyter/kernels/python3").mkdir(parents=True)
            (rival / "kernel.json").write_text(
                json.dumps({"argv": ["false"], "display_name": "x", "language": "python"})
            )
            environment = os.environ | {"JUPYTER_PATH": str(folder / "jupyter")}
            done = tiny.command("run", study.params(), cwd=folder, env=environment)
            (folder / "terminal.txt").write_text(done.stderr + done.stdout)
    return next(folder.glob("outputs/tiny-*"))


@pytest.fixture
def executed(monkeypatch):
    """Runs execute their notebooks in this process. This lists those that they did."""
    from bestrank.study import execute, papermill

    def run_notebook(source, target, _, frozen, *__):
        names.append(source.stem)
        tiny.run_cells(source, frozen)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)

    names = []
    for module in (execute, papermill):
        monkeypatch.setattr(module, "run_notebook", run_notebook)
    return names


@pytest.fixture
def moved(finished, tmp_path):
    """A copy of the finished run that can reach neither its model, its lens nor its study."""
    copy = shutil.copytree(finished, tmp_path / "elsewhere" / finished.name)
    frozen = copy / "params.frozen.yaml"
    data = yaml.safe_load(frozen.read_text())
    data["model"]["location"] = data["lens"]["location"] = data["notes"]["source"] = "/gone/params/gone"
    frozen.write_text(yaml.safe_dump(data, sort_keys=False))
    return copy
