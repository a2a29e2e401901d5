"""A model on a stand-in Hub, on loopback."""

import hashlib
import http.server
import shutil
import sys
import threading
from contextlib import suppress

import huggingface_hub
import pytest
import tiny
from tiny import best_ranks

from bestrank import InputError, cli
from bestrank.model.source import ModelSource
from bestrank.study.design.params import Model

COMMIT = "c" * 40


def source_of(name):
    return ModelSource.find(Model(name=name), tiny.ROOT)


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.files` as x/served. Any other repository gets the error that it is named after."""

    def do_HEAD(self):
        repo, name = self.path.split("/")[2], self.path.rsplit("/", 1)[-1]
        self.fault, self.body = self.server.faults.get(name), self.server.files.get(name)
        if isinstance(self.fault, int):
            self.send_response(self.fault)
        elif repo != "served" or self.body is None:
            self.send_response(401 if "Gated" in repo else 404)
            self.send_header("X-Error-Code", "EntryNotFound" if repo == "served" else repo)
        else:
            self.send_response(200)
            self.send_header("ETag", hashlib.sha256(self.body).hexdigest())
            self.send_header("Content-Length", str(len(self.body)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if self.body and not self.fault:
            with suppress(ConnectionError):
                self.wfile.write(self.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path, model):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults = {path.name: path.read_bytes() for path in model.iterdir()}, {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's retries
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("x/GatedRepo", "is gated"),
        ("x/RepoNotFound", "neither a folder nor a repository"),
        ("x/RevisionNotFound", "no such revision"),
        ("./nowhere", "no folder"),
    ],
)
def test_a_model_that_cannot_be_had_says_why(hub, name, message):
    with pytest.raises(InputError, match=message):
        source_of(name)


def test_without_a_network_only_a_cached_model_works(study, hub, tmp_path, monkeypatch):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(InputError, match="network is off or out of reach"):
        source_of("x/y")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    shutil.copytree(study.model, tiny.cached_snapshot(tmp_path / "hub", "x/y", "a" * 40), dirs_exist_ok=True)
    run = study.run(model={"name": "x/y"})
    assert run.design.model.commit == "a" * 40
    assert best_ranks(run).equals(best_ranks(study.run()))


@pytest.mark.parametrize(
    ("file", "fault", "cause"),
    [
        ("config.json", 429, "answered HTTP 429"),
        ("config.json", 503, "answered HTTP 503"),
        ("config.json", "drop", "dropped a download"),
        ("adapter_config.json", 503, "answered HTTP 503"),
        ("generation_config.json", 502, "answered HTTP 502"),
        ("tokenizer.json", 503, "answered HTTP 503"),
        ("tokenizer.json", "drop", "dropped a download"),
        ("tokenizer_config.json", 429, "answered HTTP 429"),
        ("chat_template.jinja", 503, "answered HTTP 503"),
    ],
)
def test_a_failing_hub_says_try_again_with_status_1(study, hub, file, fault, cause, monkeypatch, capsys):
    hub.faults[file] = fault
    params = study.params(model={"name": "x/served"})
    monkeypatch.setattr(sys, "argv", ["bestrank", "check", str(params)])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit) as stopped:
        cli.main()
    assert stopped.value.code == 1
    assert f"The Hub {cause} for 'x/served'. Try again" in capsys.readouterr().err


@pytest.mark.parametrize("fault", [503, "drop"])
def test_weights_that_do_not_arrive_can_be_tried_again(study, hub, fault):
    hub.faults["model.safetensors"] = fault
    with pytest.raises(OSError, match="Try again"):
        study.run(model={"name": "x/served"})
    hub.faults.clear()
    run = study.run(model={"name": "x/served"})
    assert best_ranks(run).equals(best_ranks(study.run()))
    hub.faults |= dict.fromkeys([*hub.files, "adapter_config.json"], 503)  # a cached model needs no Hub
    assert study.design(model={"name": "x/served"}).hash == run.design.hash


@pytest.mark.parametrize("with_base", [True, False])
def test_an_adapter_on_the_hub_is_refused(study, hub, with_base):
    hub.files = (hub.files if with_base else {}) | {"adapter_config.json": b"{}"}
    with pytest.raises(InputError, match=r"holds an adapter.*merge_and_unload"):
        study.design(model={"name": "x/served"})
