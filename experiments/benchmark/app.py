"""The app's response times in Chromium, on a made-up run of Qwen3-8B's shape with 16,000 tokens."""

import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp import probes
from interp.cli.app import streamlit_flags
from interp.errors import InterpError
from interp.experiments.benchmark.browser import launch
from interp.experiments.benchmark.harness import Bench
from interp.model.spec import ModelInfo
from interp.runs.output import Output
from interp.runs.record import Record
from interp.workbench.card_result import CardSettings, HeadCards

LAYERS, HEADS, TOKENS = 36, 32, 16_000
_LEAST_PAGE = """
import plotly.graph_objects as go
import streamlit as st

figure = go.Figure(go.Scatter(y=[0, 1], mode="markers"), {"hovermode": "closest", "hoverdistance": -1})
points = st.plotly_chart(figure, key="chart:head-map", on_select="rerun", selection_mode="points").selection.points
st.html(f'<p class="interp-tokens">{len(points)}</p>')
"""
"""What Streamlit and Plotly cost by themselves."""


def made_up_run(folder: Path) -> None:
    """Random numbers in the layout of `inspect_heads`. They only give the page its size."""
    rng = np.random.default_rng(0)
    words = [f" {word}" for word in " ".join(probes.passages() * 2).split()[:TOKENS]]
    sources = rng.standard_normal((1, LAYERS, HEADS, TOKENS), np.float32) ** 5 / 1e4
    arrays = {
        "sources": sources,
        "sources_raw": sources,
        "attention": np.abs(sources),
        "mlps": rng.normal(size=(1, LAYERS)),
    }
    arrays |= {
        "heads": sources.sum(-1),
        "heads_raw": sources.sum(-1),
        "rest": np.zeros(1),
        "logit": np.ones(1),
    }
    arrays |= {
        "singular_values": rng.random((LAYERS, HEADS, 128)),
        "eigenvalues": rng.normal(size=(LAYERS, HEADS, 128, 2)),
    }
    arrays["copying"], names = (
        rng.random((LAYERS, HEADS)),
        np.repeat([f"{a}.{b}" for a, b in np.ndindex(LAYERS, HEADS)], 16),
    )
    tables = {
        "tokens": pd.DataFrame({"position": range(TOKENS), "id": 0, "token": words}),
        "targets": pd.DataFrame({"id": [0], "token": " word", "versus": ""}),
        "promoted": pd.DataFrame(
            {"head": names, "token": rng.choice(words, len(names)), "logits": rng.normal(size=len(names))}
        ),
    }
    shape = dict[str, Any](
        n_layers=LAYERS,
        n_heads=HEADS,
        n_kv_heads=8,
        d_head=128,
        d_model=4096,
        d_mlp=12_288,
        d_vocab=151_936,
        context=40_960,
    )
    info = ModelInfo(id="random numbers", commit="none", family="Qwen3", **shape)
    record = Record(
        kind=HeadCards.kind,
        status="finished",
        settings=CardSettings(prompt="".join(words)).model_dump(),
        model=asdict(info),
    )
    HeadCards.from_outputs(record, {"attribution": Output(tables, arrays)}).save(folder)


def _visit(browser: Any, url: str, number: int) -> tuple[float, float]:
    """Seconds until the map and a head's text are drawn, and from a click until the new head's text is."""
    page = browser.new_page()
    page.set_default_timeout(120_000)
    start = time.perf_counter()
    page.goto(url)
    page.locator(".interp-tokens").first.wait_for()
    plot = page.locator(".st-key-chart-head-map .nsewdrag")
    plot.wait_for()
    opened = time.perf_counter() - start
    plot.scroll_into_view_if_needed()
    page.wait_for_timeout(2000)
    box, before = plot.bounding_box(), page.locator(".interp-tokens").first.inner_html()
    page.mouse.move(
        box["x"] + box["width"] * (number % LAYERS + 0.5) / LAYERS, box["y"] + box["height"] * 20.5 / HEADS
    )
    page.wait_for_timeout(300)
    start = time.perf_counter()
    page.mouse.down()
    page.mouse.up()
    page.wait_for_function(
        "old => (document.querySelector('.interp-tokens')?.innerHTML ?? old) !== old", arg=before
    )
    clicked = time.perf_counter() - start
    page.close()
    return opened, clicked


def _visits(bench: Bench, command: Callable[[int], list[str]], path: str) -> list[float]:
    """The medians of `_visit`. The first visit warms the server and the browser's cache, and is not counted."""
    from playwright.sync_api import sync_playwright

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [sys.executable, "-m", *command(port)]
    with (
        sync_playwright() as playwright,
        subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server,
    ):
        try:
            if not any("URL" in line for line in server.stdout or ()):
                raise InterpError("The app did not start. Run `interp app` to see why.")
            browser = launch(playwright).new_context(viewport={"width": 1400, "height": 1000})
            url = f"http://127.0.0.1:{port}/{path}"
            visits = [_visit(browser, url, 3 * i) for i in range(bench.repeats + 1)]
        finally:
            server.kill()
    return [statistics.median(times) for times in zip(*visits[1:], strict=True)]


def app(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        made_up_run(Path(folder, "full-size"))
        (script := Path(folder, "least.py")).write_text(_LEAST_PAGE)
        ours = _visits(
            bench,
            lambda port: ["interp", "app", "--no-browser", "--port", str(port), "--runs", folder],
            "card?run=full-size",
        )
        least = _visits(
            bench,
            lambda port: ["streamlit", "run", str(script), *streamlit_flags("127.0.0.1", port, False)],
            "",
        )
    for work, own, floor in zip(("a saved run's page", "a click on a head"), ours, least, strict=True):
        bench.note(work=f"app: {work}", baseline="a page of one chart", seconds=own, baseline_seconds=floor)
