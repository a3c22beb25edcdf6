"""A value along a whole prompt, as a figure."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from interp.analysis.figures import BLUE, GREEN, GREY, ORANGE, finish, literal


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
