"""A prompt with each token coloured by a value."""

import html
from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from interp.analysis.figures import BLUE, GREEN, GREY, ORANGE, finish, literal, translucent

WINDOW = 600
"""Tokens shown at once. Thousands of coloured spans make a page slow, so long prompts get a strip too."""


def window_around(position: int, length: int) -> range:
    start = max(0, min(position - WINDOW // 2, length - WINDOW))
    return range(start, min(length, start + WINDOW))


def coloured_text(
    tokens: Sequence[str],
    values: np.ndarray,
    unit: str,
    *,
    signed: bool,
    underline: range = range(0),
    window: range | None = None,
    scale_from: int = 0,
) -> str:
    """HTML in which every token is text. The scale ignores positions before `scale_from`, such as a sink."""
    limit = float(np.abs(values[scale_from:]).max(initial=0)) or 1.0
    window = window or window_around(scale_from + int(np.abs(values[scale_from:]).argmax()), len(tokens))
    spans = []
    for i in window:
        hue = GREEN if not signed else ORANGE if values[i] > 0 else BLUE
        style = f"background:{translucent(hue, 0.8 * min(1, abs(values[i]) / limit))}"
        style += ";border-bottom:2px solid currentColor" if i in underline else ""
        hover = html.escape(f"{tokens[i]}\nposition {i}: {values[i]:.4g}")
        spans.append(f'<span style="{style}" title="{hover}">{html.escape(tokens[i])}</span>')
    ends = ((BLUE, -limit), (ORANGE, limit)) if signed else ((GREEN, limit),)
    key = " ".join(
        f'<span style="background:{translucent(hue, 0.8)};padding:0 .4em">{v:.3g}</span>' for hue, v in ends
    )
    part = (
        f" · positions {window.start:,} to {window.stop - 1:,} of {len(tokens):,}"
        if len(window) < len(tokens)
        else ""
    )
    return (
        f'<div class="interp-text tex2jax_ignore mathjax_ignore"><div style="font-size:.8em;margin-bottom:.4em">'
        f"{html.escape(unit)} {key}{part}</div>"
        '<div class="interp-tokens" style="white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.7;'
        f'max-height:32em;overflow-y:auto">{"".join(spans)}</div></div>'
    )


def marked_text(tokens: Sequence[str], positions: Sequence[int]) -> str:
    """HTML of a prompt with some of its tokens marked."""
    spans = []
    for i in window_around(positions[-1], len(tokens)):
        style = f"background:{translucent(GREEN, 0.4)};outline:1px solid {GREEN}" if i in positions else ""
        spans.append(f'<span style="{style}" title="position {i}">{html.escape(tokens[i])}</span>')
    return (
        '<div class="interp-text interp-tokens tex2jax_ignore mathjax_ignore" '
        f'style="white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.7">{"".join(spans)}</div>'
    )


def strip(
    tokens: Sequence[str], values: np.ndarray, title: str, caption: str, unit: str, shaded: range = range(0)
) -> go.Figure:
    """The values along a whole prompt. In a long one each bar is the largest of its neighbours."""
    step = -(-len(values) // 1000)
    at = np.array(
        [start + np.abs(values[start : start + step]).argmax() for start in range(0, len(values), step)]
    )
    figure = go.Figure(layout={"showlegend": False})
    for hue, bars in ((ORANGE, at[values[at] >= 0]), (BLUE, at[values[at] < 0])):
        # One broken line draws far faster than a thousand bars.
        figure.add_scatter(
            x=bars.repeat(3),
            y=np.outer(values[bars], [0, 1, np.nan]).ravel(),
            mode="lines",
            line={"color": hue, "width": 2},
            hoverinfo="skip",
        )
    figure.add_scatter(
        x=at,
        y=values[at],
        mode="lines",
        line={"color": GREY, "width": 0},
        hovertext=np.array([literal(tokens[i]) for i in at], object),
        hovertemplate="%{hovertext}<br>position %{x}: %{y:.4g}<extra></extra>",
    )
    if shaded:
        figure.add_vrect(
            x0=shaded.start - 0.5, x1=shaded.stop - 0.5, fillcolor=GREEN, opacity=0.15, line_width=0
        )
    return finish(figure, title, caption, "position (tokens)", literal(unit), height=260)
