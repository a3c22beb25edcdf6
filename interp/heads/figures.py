"""Figures that detection and ablation share."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from interp.analysis.figures import BLUE, GREY, ORANGE, absent, finish, heatmap


def guessing_level(trials: pd.DataFrame) -> float:
    """The accuracy of naming one of two candidates at random; NaN unless every trial has a rival."""
    return 0.5 if (trials.rival != "").all() else np.nan


def has_grid(trials: pd.DataFrame) -> bool:
    return bool(trials.length.notna().any())


def grid_map(trials: pd.DataFrame, column: str, title: str, caption: str) -> go.Figure:
    """Accuracy by haystack length and needle depth, with the count behind each cell."""
    on_grid = trials.dropna(subset="length").astype({"length": int, "depth": int})
    cells = on_grid.groupby(["depth", "length"])[column]
    share, count = cells.mean().unstack().astype(float), cells.count().unstack()
    text = [
        ["" if np.isnan(n) else f"{p:.0%} of {n:.0f}" for p, n in zip(ps, ns, strict=True)]
        for ps, ns in zip(share.to_numpy(), count.to_numpy(float), strict=True)
    ]
    figure = go.Figure(
        heatmap(
            share.to_numpy(),
            "accuracy",
            zmax=1,
            x=[f"{length:,}" for length in share.columns],
            y=[str(depth) for depth in share.index],
            text=text,
            texttemplate="%{text}" if share.shape[1] <= 10 else None,
            hovertemplate="%{x} tokens, depth %{y}%: %{text}<extra></extra>",
            xgap=1,
            ygap=1,
        )
    )
    figure.update_xaxes(type="category", showgrid=False)
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False)
    return finish(figure, title, caption, "haystack length (tokens)", "needle depth (%)", 380)


def estimate_against_scan(estimate: np.ndarray, measured: np.ndarray, caption: str) -> go.Figure:
    """A point for each head. On the diagonal, one backward pass predicts the ablation."""
    exists = np.isfinite(measured)
    x, y = measured[exists], estimate[exists]
    names = [f"{layer}.{head}" for layer, head in np.argwhere(exists)]
    ends = [min(x.min(), y.min()), max(x.max(), y.max())]
    figure = go.Figure(
        go.Scatter(x=ends, y=ends, mode="lines", line={"color": GREY, "width": 1}, hoverinfo="skip")
    )
    figure.add_scatter(
        x=x, y=y, text=names, mode="markers", marker_color=ORANGE, hovertemplate="head %{text}<extra></extra>"
    )
    figure.update_layout(showlegend=False)
    r = f" (Pearson r = {np.corrcoef(x, y)[0, 1]:.2f})" if x.std() and y.std() else ""
    title = f"Gradient estimate against single-head ablation{r}"
    return finish(figure, title, caption, "measured: gold log-probability lost (nats)", "estimated (nats)")


def ov_spectrum(head: object, singular: np.ndarray, eigen: np.ndarray, caption: str) -> go.Figure:
    """A head that copies tokens has eigenvalues to the right of zero."""
    if np.isnan(singular).all():
        title = f"Head {head} has no OV spectrum: a Gated DeltaNet head's values are not linear in its input"
        return absent(title, caption)
    figure = make_subplots(1, 2, horizontal_spacing=0.14)
    figure.add_bar(y=singular, marker_color=BLUE, name="singular value", row=1, col=1)
    real, imaginary = eigen.T
    figure.add_scatter(
        x=real, y=imaginary, mode="markers", marker_color=ORANGE, name="eigenvalue", row=1, col=2
    )
    figure.update_layout(
        showlegend=False,
        xaxis_title="index",
        yaxis_title="singular value of W_OV",
        xaxis2={"title": "eigenvalue of W_E W_OV W_U, real", "rangemode": "tozero"},
        yaxis2_title="imaginary",
    )
    score = real.sum() / max(np.hypot(real, imaginary).sum(), 1e-30)
    return finish(figure, f"OV spectrum of head {head}: copying score {score:.2f}", caption, height=340)
