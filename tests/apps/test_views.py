"""The head map, saved runs, jobs, tabs and awkward text, in Chromium against the real server."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

import interp
from interp.runs.progress import CancelledError, Monitor, monitored
from tests import tiny
from tests.apps.examples import AWKWARD, PIECES, typed

pytestmark = pytest.mark.browser


def test_a_click_opens_a_card_and_a_tick_ablates_it(new_tab, server):
    tab = new_tab("card?run=card&head=0.0")
    tab.result("card")
    runs, chart = set(server.runs.iterdir()), tab.chart("What each head writes")
    for layer, head in ((2, 1), (1, 3)):
        tab.until(lambda: f"head {layer}.{head}" in tab.hover(chart, layer - 0.3, head))  # noqa: B023
        tab.page.mouse.down()
        tab.page.mouse.up()
        expect(tab.chart(f"Tokens that head {layer}.{head} promotes")).to_be_visible()
        tab.settle()
    assert set(server.runs.iterdir()) == runs
    tab.page.get_by_text("Select this head").click()
    expected = interp.compare_ablation(interp.load(server.home / "model"), AWKWARD, "1.3", chat=False)
    tab.sees(expected.headline)
    expect(tab.chart("with and without the heads")).to_be_visible()
    again = new_tab(tab.page.url.removeprefix(server.url + "/"))
    again.sees("Head 1.3")
    expect(again.page.get_by_label("Select this head")).to_be_checked()


def test_two_tabs_keep_their_own_ablation(new_tab):
    first = new_tab("attribute?run=attribute&selected=0.1,1.2")
    first.page.get_by_text("Ablate them in new runs").click()
    first.until(lambda: first.query("ablating"))
    first.fill({"prompt": "Two tabs"})
    ablated = first.result(name := first.press())
    second = new_tab("attribute")
    assert second.until(lambda: second.query("run")) != name
    second.fill({"prompt": "Two tabs"})
    intact = second.result(second.press())
    assert [edit["heads"] for edit in ablated.record.edits] == ["0.1,1.2"]
    assert not intact.record.edits
    assert intact.headline != ablated.headline

    # The prompt and the heads carry to another page, whose intact arm stays intact.
    first.page.bring_to_front()
    first.visit("without")
    first.until(lambda: first.query("run").startswith("without"))
    record = first.result(first.press()).record
    assert (record.settings["prompt"], record.settings["heads"]) == ("Two tabs", ["0.1", "1.2"])
    assert not record.edits


def test_a_job_survives_a_reload_and_resumes(new_tab, server):
    tab = new_tab("lifecycle-train")
    tab.fill(typed(server.home)["lifecycle-train"] | {"seeds": "300", "steps": "100", "every": "50"})
    units = server.runs / tab.press() / "units"

    def stored():
        return {path.name: path.stat().st_mtime_ns for path in units.glob("*.safetensors")}

    try:
        tab.until(stored)
        tab.page.reload()
        tab.sees(re.compile(r"\d+ of 300 units"))
    finally:
        tab.button("Cancel").click()
    tab.sees("Cancelled. Finished units are kept.")
    tab.sees("This run is unfinished")
    kept = stored()
    tab.button("Resume").click()
    try:
        tab.until(lambda: len(stored()) > len(kept))
    finally:
        tab.button("Cancel").click()
    expect(tab.button("Resume")).to_be_visible()
    assert kept.items() < stored().items()


class StopsEarly(Monitor):
    def advance(self):
        raise CancelledError("enough")


def test_saved_runs_open_and_compare_beside_broken_ones(new_tab, server):
    folder = server.runs / "cluster"
    for name in ("cut", "newer", "hollow"):
        shutil.copytree(server.runs / "without", folder / name)
    (folder / "cut" / "run.json").write_text('{"format": 1, "ki')
    (folder / "newer" / "run.json").write_text(json.dumps({"format": 99}))
    (folder / "hollow" / "arrays.safetensors").unlink()
    with pytest.raises(CancelledError), monitored(StopsEarly()):
        interp.track_lifecycle(str(server.home / "checkpoints"), out=folder / "going")
    try:
        tab, label = new_tab("runs"), "Open one run, or compare several"
        tab.sees("cut is damaged")
        tab.sees("the newer format 99")
        tab.pick(label, "cluster/going")
        tab.sees("these results come from 1 of its 3 units")
        tab.open("runs?run=cluster/hollow")
        expect(tab.errors()).to_contain_text("arrays.safetensors is missing")
        tab.open("runs?run=heads").result("heads")
        tab.pick(label, "ablate ·")
        tab.sees("interp compare")
        tab.sees(interp.compare([server.runs / "heads", server.runs / "ablate"]).headline)
        tab.settle()
    finally:
        shutil.rmtree(folder)


@pytest.mark.parametrize("kind", ["attribute", "without", "oracle-ask"])
def test_text_appears_as_typed_on_the_page_and_in_its_offline_report(new_tab, tmp_path, kind):
    tab = new_tab(f"{kind}?run={kind}")
    found = tab.result(kind)
    expect(tab.page.get_by_test_id("stHtml").filter(has_text=AWKWARD).first).to_be_visible()
    tab.download("Download the report, with every figure").save_as(tmp_path / "report.html")
    tab.requests.clear()
    tab.page.goto((tmp_path / "report.html").as_uri())
    expect(tab.page.locator(".js-plotly-plot")).to_have_count(len(found.figures()))
    assert AWKWARD in tab.page.inner_text("body")
    assert not [url for url in tab.requests if url.startswith("http")]
    if kind == "attribute":
        expect(tab.chart("What each head writes towards ' <think>'")).to_be_visible()


def test_hovers_and_axes_show_tokens_as_typed(new_tab, server, tmp_path):
    """Here each awkward piece is one token, as <think> is for Qwen3."""
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(PIECES[:-1])
    pieces = [*PIECES[:-1], "<think>", "<think>"]
    model = interp.load(tiny.network(vocab_size=len(tokenizer)), tokenizer)
    interp.capture(model, "".join(pieces), chat=False).save(server.runs / "awkward")
    tab = new_tab("runs?run=awkward")
    tab.result("awkward")
    tab.download("Download the report, with every figure").save_as(tmp_path / "report.html")
    for address in (None, (tmp_path / "report.html").as_uri()):
        if address:
            tab.page.goto(address)
        chart = tab.page.locator(".js-plotly-plot").first
        expect(chart.locator(".xtick text")).to_have_text(pieces)
        for position, piece in enumerate(pieces):
            tab.until(lambda: f"{piece}position {position}" in tab.hover(chart, position, 1))  # noqa: B023
