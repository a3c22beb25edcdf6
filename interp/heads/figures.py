"""Figures that detection and ablation share."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.figures import finish, heatmap


def guessing_level(trials: pd.DataFrame) -> float:
    """The accuracy of naming one of two candidates at random; NaN unless every trial has a rival."""
    return 0.5 if (trials.rival != "").all() else np.nan


def has_grid(trials: pd.DataFrame) -> bool:
    return bool(trials.length.notna().any())


def grid_map(trials: pd.DataFrame, column: str, title: str, caption: str) -> go.Figure:
    """Accuracy by haystack length and needle depth, with the count behind each cell."""
    cells = (
        trials.dropna(subset="length")
        .astype({"length": int, "depth": int})
        .groupby(["depth", "length"])[column]
    )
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
