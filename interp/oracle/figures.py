"""Figures of confidences against outcomes."""

from collections.abc import Mapping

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
        if value not in (None, "all", *rows[column]):
            raise InterpError(
                f"There is no {column} {value!r} among these rows. {did_you_mean(str(value), rows[column].unique())}"
            )
        rows = (
            rows
            if value == "all"
            else rows[rows[column] == (rows[column].iloc[0] if value is None else value)]
        )
    return rows


def reliability(lines: Mapping[str, pd.DataFrame], caption: str) -> go.Figure:
    """Each bin's accuracy against its mean confidence. A marker's area follows the bin's share of the rows."""
    figure = go.Figure(
        go.Scatter(
            x=[0, 1],
            y=[0, 1],
            mode="lines",
            name="confidence = accuracy",
            line={"color": GREY, "dash": "dot"},
        )
    )
    for number, (name, rows) in enumerate(lines.items()):
        p, y = outcomes(rows)
        binned = pd.DataFrame({"p": p, "y": y}).groupby(bins(p))
        means, sizes = binned.mean(), binned.size()
        marker = {"size": 4 + 24 * np.sqrt(sizes / len(p)), "color": colour(number)}
        hover = [counted(size, "row") for size in sizes]
        figure.add_scatter(
            x=means.p,
            y=means.y,
            name=literal(name or "raw"),
            mode="lines+markers",
            marker=marker,
            line_width=1.3,
            hovertext=hover,
        )
    figure.update_xaxes(range=[-0.04, 1.04]).update_yaxes(range=[-0.06, 1.06])
    return finish(figure, "Reliability", caption, "mean confidence in the bin", "accuracy", 480)


def risk(lines: Mapping[str, pd.DataFrame], caption: str) -> go.Figure:
    figure = go.Figure()
    for number, (name, rows) in enumerate(lines.items()):
        coverage, error = risk_coverage(*outcomes(rows))
        shown = np.unique(np.linspace(0, len(error) - 1, 500).round().astype(int))
        mode = "lines" if len(shown) > 25 else "lines+markers"
        figure.add_scatter(
            x=coverage[shown],
            y=error[shown],
            name=literal(name or "raw"),
            mode=mode,
            line_color=colour(number),
        )
    figure.update_xaxes(range=[0, 1.02]).update_yaxes(rangemode="tozero")
    return finish(
        figure,
        "Risk against coverage",
        caption,
        "share answered, most confident first",
        "error rate among those",
    )


def by_method(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {str(name): part for name, part in rows.groupby("method", sort=False)}
