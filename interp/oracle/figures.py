"""Figures of confidences against outcomes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.figures import GREY, colour, finish, literal
from interp.errors import InterpError, did_you_mean
from interp.oracle.metrics import bins, outcomes, risk_coverage
from interp.wording import counted


def only(rows: pd.DataFrame, **wanted: str | None) -> pd.DataFrame:
    """The rows with these values. None is the first value that is left, and `all` is every one."""
    for column, value in wanted.items():
        if value == "all":
            continue
        if value is None:
            value = rows[column].iloc[0]
        elif value not in list(rows[column]):
            nearest = did_you_mean(str(value), rows[column].unique())
            raise InterpError(f"There is no {column} {value!r} among these rows. {nearest}")
        rows = rows[rows[column] == value]
    return rows


def coloured(rows: pd.DataFrame, by: str | list[str]) -> Iterator[tuple[Any, pd.DataFrame, str]]:
    """Each group's name, rows and colour."""
    for number, (name, part) in enumerate(rows.groupby(by, sort=False)):
        yield name, part, colour(number)


def reliability(rows: pd.DataFrame, caption: str, by: str = "method") -> go.Figure:
    """Each bin's accuracy against its mean confidence. A marker's area follows the bin's share of the rows."""
    figure, dotted = go.Figure(), {"color": GREY, "dash": "dot"}
    figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", name="confidence = accuracy", line=dotted)
    for name, part, hue in coloured(rows, by):
        p, y = outcomes(part)
        binned = pd.DataFrame({"p": p, "y": y}).groupby(bins(p))
        means, sizes = binned.mean(), binned.size()
        figure.add_scatter(
            x=means.p,
            y=means.y,
            name=literal(name or "raw"),
            mode="lines+markers",
            marker={"size": 4 + 24 * np.sqrt(sizes / len(p)), "color": hue},
            line_width=1.3,
            hovertext=[counted(size, "row") for size in sizes],
        )
    figure.update_xaxes(range=[-0.04, 1.04]).update_yaxes(range=[-0.06, 1.06])
    return finish(figure, "Reliability", caption, "mean confidence in the bin", "accuracy", 480)


def risk(rows: pd.DataFrame, caption: str) -> go.Figure:
    figure = go.Figure()
    for method, part, hue in coloured(rows, "method"):
        coverage, error = risk_coverage(*outcomes(part))
        shown = np.unique(np.linspace(0, len(error) - 1, 500).round().astype(int))
        mode = "lines" if len(shown) > 25 else "lines+markers"
        name = literal(method or "raw")
        figure.add_scatter(x=coverage[shown], y=error[shown], name=name, mode=mode, line_color=hue)
    figure.update_xaxes(range=[0, 1.02]).update_yaxes(rangemode="tozero")
    axes = "share answered, most confident first", "error rate among those"
    return finish(figure, "Risk against coverage", caption, *axes)
