"""The token view's script, on the HTML that notebooks and reports hold, and in the app."""

import re

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
from playwright.sync_api import expect

import interp
from interp.views.private_figure import private
from interp.views.token_view import TokenView, Track
from tests import tiny
from tests.activations.plain import close, forward
from tests.apps.examples import PIECES
from tests.apps.tab import Tab

pytestmark = pytest.mark.browser
PROMPT = "It is one of the tides, and the moon pulls on the sea"


@pytest.fixture
def shown(context):
    tab = Tab(context.new_page(), None)

    def shown(html):
        tab.page.set_content(html)
        return tab

    yield shown
    tab.page.close()
    assert not tab.requests


def value_at(tab, position, track):
    tab.token(position, track=track).hover()
    expect(tab.page.locator(".readout")).to_contain_text(f"position {position} ")
    return float(tab.page.locator(".readout").inner_text().split("·")[-1])


@pytest.mark.parametrize("family", ["qwen3", "gemma2"])  # the second has a window and a cap on its logits
def test_a_click_shows_the_attention_lens_and_channels_of_transformers(shown, family):
    model, hf = tiny.model(family), tiny.network(family)
    ids, position = model.encode(PROMPT, chat=False), 11
    with torch.no_grad():
        attention = hf(torch.tensor([ids]), output_attentions=True).attentions[0][0, 3, position]
    states, logits = forward(hf, ids)
    result = interp.capture(model, PROMPT, chat=False, detail=2)
    tab = shown(result.explore("0.3", site="blocks.1.hook_resid_post").html())
    tab.token(position).click()
    close([value_at(tab, key, track=1) for key in range(position + 1)], attention[: position + 1])
    lens, channels = (panel.locator(".bar") for panel in tab.page.locator(".panel").all())
    expect(lens.last).to_contain_text(f"{logits[position].softmax(-1).max():.2f}")
    largest = states[1, position].abs().topk(12).indices.tolist()
    expect(channels.locator("span:nth-child(2)")).to_have_text([f"channel {c}" for c in largest])


def test_text_stays_text_and_what_is_invisible_gets_a_sign(shown):
    tokens = [*PIECES, "</script>", "\n", "", "🦙", " "]
    tab = shown(TokenView([Track("<b>title</b>", tokens)]).html())
    expect(tab.page.locator(".token")).to_have_count(len(tokens))
    assert tab.page.locator(".token").all_text_contents() == tokens
    expect(tab.page.locator(".title")).to_have_text("<b>title</b>")
    for position, name in ((-4, "“↵”"), (-3, "“🦙”, part 1 of 2"), (-1, "“␣”")):
        tab.token(len(tokens) + position).hover()
        expect(tab.page.locator(".readout")).to_contain_text(name)


def test_a_long_text_is_whole_and_any_part_can_be_reached(shown):
    tokens = [f" w{i}" for i in range(16_000)]
    tab = shown(TokenView([Track("long", tokens, np.arange(16_000.0))], 15_999, "many").html())
    expect(tab.token(15_999)).to_be_in_viewport()
    assert tab.page.locator(".text").text_content() == "".join(tokens)
    assert tab.page.locator(".token").count() < 2000
    tab.page.locator(".overview").click()
    assert value_at(tab, 8000, track=0) == 8000
    tab.token(8000).click()
    tab.token(8003).click(modifiers=["Shift"])
    tab.token(8001).click()
    assert tab.picked() == [8000, 8002, 8003]


def test_only_a_plain_plotly_figure_has_the_button_that_uploads_it(shown):
    for figure, count in ((go.Figure(go.Bar(y=[1])), 1), (private(go.Figure(go.Bar(y=[1]))), 0)):
        tab = shown(figure.to_html())
        tab.page.locator(".modebar-btn").first.wait_for(state="attached")
        assert tab.cloud_buttons().count() == count


def test_in_the_app_a_clicked_token_is_in_the_address_and_in_the_figures(new_tab):
    tab = new_tab("capture?run=capture")
    tab.pick("Figure", "token channels")
    tab.token(3).click()
    tab.until(lambda: tab.query("position") == "3")
    assert tab.reload().picked() == [3]
    expect(tab.chart(re.compile(r"position 3\b"))).to_be_visible()
