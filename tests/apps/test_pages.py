"""Every page's main path, in Chromium against the real server."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import interp
from interp.apps.topics import TOPICS
from interp.workbench.instruments import INSTRUMENTS
from tests.apps.examples import typed
from tests.runs.study import assert_same

pytestmark = pytest.mark.browser


def test_home_gives_a_result_in_one_click(kept_tab):
    tab = kept_tab
    found = tab.result(tab.press("Inspect heads on a prompt"))
    assert found.record.settings["prompt"] == TOPICS["card"].example["prompt"]
    tab.sees(f"Head {found.top(1)[0]}")
    expect(tab.chart("promotes and suppresses")).to_be_visible()


@pytest.mark.parametrize("kind", INSTRUMENTS)
def test_the_form_gives_the_numbers_of_python(kept_tab, server, kind):
    tab, options = kept_tab.visit(kind), dict(typed(server.home)[kind])
    for name in ("oracle", "runs", *["heads"] * (kind == "ablate")):
        options.pop(name, None)  # the form offers saved runs by itself
    tab.fill(options)
    if kind == "compare":
        tab.page.get_by_test_id("stForm").get_by_label("Clear all").click()
        for name in ("heads ·", "ablate ·"):
            tab.pick("Runs", name)
    found = tab.result(tab.press())
    assert_same(found, interp.open_run(server.home / "runs" / kind))
    expect(tab.page.locator(".js-plotly-plot").first).to_be_visible()


def test_a_refused_form_can_be_mended(kept_tab):
    tab = kept_tab.visit("steer")
    tab.fill({"scales": "much"})
    tab.button("Run").click()
    expect(tab.errors()).to_contain_text("'scales' cannot be 'much'")
    tab.drawn()
    tab.page.get_by_label("Scales", exact=True).fill("3")
    name = tab.press()
    expect(tab.errors()).to_have_count(0)
    assert tab.result(name).record.settings["scales"] == [3]


def test_an_upload_is_used_and_a_table_downloads(kept_tab, tmp_path):
    rows = pd.DataFrame({"confidence": [0.9, 0.2, 0.6, 0.7] * 10, "correct": [1, 0, 0, 1] * 10})
    rows.assign(word=list("abcde") * 8).to_csv(tmp_path / "mine.csv", index=False)
    tab = kept_tab.visit("calibrate")
    tab.page.get_by_text("More settings and uploads").click()
    with tab.page.expect_response(lambda response: "upload_file" in response.url):
        tab.page.locator("input[type=file]").first.set_input_files(tmp_path / "mine.csv")
    tab.sees("mine.csv")
    found = tab.result(tab.press())
    table = pd.read_csv(tab.download("Download CSV").path())
    assert (table.n[0], table.accuracy[0]) == (40, 0.5)
    assert table.brier.tolist() == pytest.approx(found.table.brier.tolist())


def test_the_oracle_is_asked_about_picked_tokens(new_tab):
    tab = new_tab("oracle-ask?run=oracle-ask")
    before = tab.result("oracle-ask").record.facts
    tab.page.get_by_text(f"1 {before['tokens'][1]!r}", exact=True).click()
    tab.page.get_by_label("Question about them").fill("Is <think> **bold**?")
    after = tab.result(tab.press("Ask about these tokens")).record.facts
    assert after["positions"] == [1, *before["positions"]]
    assert after["question"] == "Is <think> **bold**?"


def test_the_step_slider_and_its_url(new_tab):
    tab = new_tab("lifecycle?run=lifecycle")
    tab.pick("Figure", "at a step")
    expect(tab.chart("step 100")).to_be_visible()
    tab.page.get_by_role("slider").press("ArrowLeft")
    expect(tab.chart("step 20")).to_be_visible()
    tab.until(lambda: tab.query("step") == "20")
    tab.page.reload()
    expect(tab.chart("step 20")).to_be_visible()


def test_forgetting_runs_are_overlaid(new_tab, server):
    interp.open_run(server.runs / "forget").save(server.runs / "yesterday")
    tab = new_tab("forget?run=forget")
    tab.pick("Overlay saved runs", "yesterday")
    expect(tab.chart("yesterday")).to_contain_text("this run")
    tab.until(lambda: tab.query("overlay") == "yesterday")
    tab.page.reload()
    expect(tab.chart("yesterday")).to_be_visible()
    tab.settle()
