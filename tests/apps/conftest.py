"""One real server and one Chromium for all the tests of the app."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from interp.experiments.benchmark.browser import NoBrowserError, launch
from tests.apps import examples
from tests.apps.tab import PATIENCE, Tab
from tests.conftest import NO_BROWSER

SAVED = (
    "card",
    "attribute",
    "heads",
    "heads-import",
    "ablate",
    "without",
    "lifecycle",
    "forget",
    "oracle-train",
    "oracle-ask",
)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def server(tmp_path_factory, context):
    """It asks for the browser first, so that nothing is prepared for tests that are skipped."""
    home, folder = examples.prepare(tmp_path_factory.getbasetemp()), tmp_path_factory.mktemp("app")
    runs, log = folder / "runs", folder / "server.log"
    for kind in SAVED:
        shutil.copytree(home / "runs" / kind, runs / kind)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--no-browser", "--port", port, "--model", home / "model", "--runs", runs, "--device", "cpu"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [Path(sys.executable).with_name("interp"), "app", *map(str, flags)],
            cwd=folder,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not _listens(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}", home=home, runs=runs, log=log)
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def context():
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        try:
            browser = launch(playwright)
        except NoBrowserError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"{NO_BROWSER} {error}")
        context = browser.new_context(viewport={"width": 1280, "height": 900}, reduced_motion="reduce")
        context.set_default_timeout(1000 * PATIENCE)
        yield context
        browser.close()


@pytest.fixture(scope="module")
def kept_tab(server, context):
    """A tab that goes from page to page by the menu, which is much faster than loading the app each time."""
    tab = Tab(context.new_page(), server).open("")
    yield tab
    tab.page.close()


@pytest.fixture
def new_tab(server, context, tmp_path):
    """Opens tabs. None of them may ask another host for anything, or make the server log a traceback."""
    tabs, logged = [], len(server.log.read_text())

    def new_tab(path):
        tabs.append(Tab(context.new_page(), server))
        return tabs[-1].open(path)

    yield new_tab
    for number, tab in enumerate(tabs):
        if os.environ.get("INTERP_SCREENSHOTS"):
            tab.page.screenshot(path=tmp_path / f"tab-{number}.png")
        tab.page.close()
    assert not [
        url
        for tab in tabs
        for url in tab.requests
        if not url.startswith((server.url, "data:", "blob:", "file:"))
    ]
    assert "Traceback" not in server.log.read_text()[logged:]
