"""The report, and the explorer in real JupyterLab, in headless Chromium."""

import os
import re
import shutil
import subprocess
import sys
import time

import nbformat
import pytest
import tiny
from playwright.sync_api import expect, sync_playwright

from bestrank.files import file_digest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.trouble, page.asked = [], []
        page.on(
            "console",
            lambda message: (
                message.type == "error" and page.trouble.append(f"{message.text} {message.location}")
            ),
        )
        page.on("pageerror", lambda error: page.trouble.append(str(error)))
        page.on("dialog", lambda dialog: page.trouble.append("a script ran") or dialog.dismiss())
        page.on("request", lambda request: page.asked.append(request.url))
        yield page
        browser.close()


def test_the_report(page, finished):
    page.goto((finished / "report.html").as_uri())
    for first_screen in ("h3", ".headline", "dl", "img"):
        expect(page.locator(f"#headline {first_screen}")).to_be_in_viewport(ratio=1)
    assert "<script>alert(1)</script> costs $5 or $6 删除" in page.inner_text("main")
    assert page.locator("script").count() == 0 < page.locator("details").count()
    assert "import" not in page.inner_text("main")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.trouble == [] and [url for url in page.asked if not url.startswith("data:")] == [page.url]


@pytest.fixture
def lab(tmp_path, finished):
    (tmp_path / "outputs").symlink_to(finished.parent)
    notebook = nbformat.read(tiny.ROOT / "notebooks/explore.ipynb", 4)
    notebook.cells[-1].source = notebook.cells[-1].source.replace('"tea"', '"salt"')
    nbformat.write(notebook, tmp_path / "explore.ipynb")
    homes = {f"JUPYTER_{part}_DIR": str(tmp_path / f".{part}") for part in ("CONFIG", "DATA", "RUNTIME")}
    options = [
        "--no-browser",
        "--ip=127.0.0.1",
        "--port=0",
        "--allow-root",
        "--expose-app-in-browser",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    log = tmp_path / "lab.log"
    with log.open("w") as file:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=os.environ | homes, stderr=file
        )
    while not (found := re.search(r"(http://127.0.0.1:\d+)/lab(\?token=\w+)", log.read_text())):
        assert server.poll() is None, log.read_text()
        time.sleep(0.1)
    yield found[1], f"{found[1]}/lab/tree/explore.ipynb{found[2]}"
    server.terminate()
    server.wait()


def test_the_explorer_in_jupyterlab(page, lab, finished):
    def contents():
        return {path: file_digest(path) for path in finished.rglob("*") if path.is_file()}

    before, (origin, address) = contents(), lab
    expect.set_options(timeout=60_000)
    page.set_viewport_size({"width": 1400, "height": 2000})
    page.goto(address)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'",
        timeout=120_000,
    )
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    expect(page.locator(".hm image")).to_have_count(4)
    explorer = page.locator(".jp-OutputArea-output").first
    expect(explorer).to_contain_text("<script>alert(1)</script> costs $5 or $6")
    expect(explorer).to_contain_text("Exploratory")

    explorer.get_by_label("Pair").select_option(label="p3")
    expect(explorer).to_contain_text("Your files were deleted.")
    explorer.get_by_label("Probe").select_option(label="kitchen: salt")
    explorer.get_by_label("Readout").select_option(label="output")
    expect(explorer.locator(".ytick").last).to_have_text("5")
    explorer.locator(".nsewdrag").first.hover(force=True)
    expect(explorer.locator(".hovertext")).to_contain_text(re.compile("rank [0-9,]+ at layer 5.*top tokens"))
    assert page.trouble == []
    assert all(url.removeprefix("blob:").startswith((origin, "data:")) for url in page.asked)
    assert contents() == before
