"""Figures from the tables `summary` and `curves`. Each value of `arm` is a line, so several runs can share one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale

from interp.analysis.figures import GREY, band, colour, finish, literal
from interp.errors import InterpError
from interp.forgetting.estimator import WINDOW, Windows
from interp.forgetting.relay import bound_shape, dilution

T_AXIS = "t (tokens after the prompt)"
DISTANCE = "distance √S (channel deviations)"


def log_log(figure: go.Figure) -> go.Figure:
    figure.update_xaxes(type="log", dtick="D2", minorloglabels="complete")
    values = np.concatenate([np.asarray(trace.y, float) for trace in figure.data])
    decades = np.ptp(np.log10(values[values > 0])) if (values > 0).any() else 0
    ticks = "D2" if decades < 3.5 else 1 + int(decades // 8)
    return figure.update_yaxes(type="log", dtick=ticks, tickformat="~g", minorloglabels="complete")


def root(squares: pd.Series) -> np.ndarray:
    return np.sqrt(squares.where(squares > 0).to_numpy(float))


def thin(
    figure: go.Figure, x: Any, y: Any, name: str, hue: str = GREY, dash: str = "dot", **options: Any
) -> None:
    line = {"color": hue, "dash": dash, "width": 1.3}
    figure.add_scatter(x=x, y=y, name=literal(name), mode="lines", line=line, **options)


def pick_block(block: int, blocks: int) -> int:
    if not -blocks <= block < blocks:
        raise InterpError(f"There are blocks 0 to {blocks - 1}, not {block}.")
    return block % blocks


def curves(
    summary: pd.DataFrame, table: pd.DataFrame, caption: str, block: int = -1, prompt: float | None = None
) -> go.Figure:
    """One block's distance with its band and fit; with `prompt`, the length P, also the reference shapes."""
    figure, shown = go.Figure(), pick_block(block, table.block.max() + 1)
    for number, (arm, rows) in enumerate(table.groupby("arm", sort=False)):
        at = rows.block.max() if block == -1 else shown
        if (part := rows[rows.block == at]).empty:
            continue
        alpha = summary.alpha[(summary.arm == arm) & (summary.block == at)].iloc[0]
        y, t, hue = root(part.signal), part.t.to_numpy(), colour(number)
        name = f"{arm}: α = {alpha:.2f}" if np.isfinite(alpha) else f"{arm}: no α"
        mode = "markers" if np.isfinite(alpha) else "lines+markers"
        band(figure, t, y, root(part.signal_low), root(part.signal_high), name, hue, mode=mode)
        symbols = np.where(part.flagged, "circle-open", "circle")
        figure.data[-1].update(marker={"size": 8, "color": hue, "symbol": symbols})
        if np.isfinite(alpha):
            fit = np.exp(np.log(y).mean() - alpha * (np.log(t) - np.log(t).mean()))
            thin(figure, t, fit, "fit", hue, "solid", showlegend=False, legendgroup=literal(name))
        if prompt and part.relay.notna().any():
            thin(figure, t, part.relay, f"relay model of {arm}", hue, "dash")
        if prompt and number == 0:
            windows = Windows(np.round(t + (WINDOW - 1) / 2).astype(int))
            diluted = windows.mean(dilution(prompt, windows.ends[-1]))
            thin(figure, t, y[0] * diluted / diluted[0], "pure dilution", dash="longdash")
            thin(figure, t, y[0] * bound_shape(t, at + 1), "the theorem's rate (shape only)", dash="dashdot")
            thin(figure, t, root(part.floor), "noise floor (hollow points are under it)")
    where = "the last block" if block == -1 else f"block {shown}"
    return finish(log_log(figure), f"The prompt's trace after {where}", caption, T_AXIS, DISTANCE, 500)


def by_depth(
    x: np.ndarray, lines: np.ndarray, title: str, caption: str, unit: str, each: str = "block"
) -> go.Figure:
    """A log-log line for each row of `lines`, coloured by its number."""
    figure = go.Figure()
    hues = sample_colorscale("Viridis", np.linspace(0.12, 0.92, len(lines)).tolist())
    for number, (y, hue) in enumerate(zip(lines, hues, strict=True)):
        style = {"mode": "lines", "line": {"color": hue, "width": 1.5}, "showlegend": False}
        figure.add_scatter(x=x, y=np.where(y > 0, y, np.nan), name=f"{each} {number}", **style)
    # Lines have no colour bar, so a marker that is not drawn carries it. A scale needs two colours.
    scale = {"colorscale": [hues[0], *hues[1:-1], hues[-1]], "cmin": 0, "cmax": len(lines) - 1, "color": [0]}
    marker = scale | {"colorbar": {"title": each, "thickness": 12}}
    figure.add_scatter(x=[None], y=[None], mode="markers", showlegend=False, marker=marker)
    return finish(log_log(figure), title, caption, T_AXIS, unit, 480)


def alphas(summary: pd.DataFrame, caption: str, diluted: float | None = None) -> go.Figure:
    figure = go.Figure()
    for number, (arm, part) in enumerate(summary.groupby("arm", sort=False)):
        band(figure, part.block, part.alpha, part.alpha_low, part.alpha_high, str(arm), colour(number))
        if diluted and "alpha_relay" in part and part.alpha_relay.notna().any():
            thin(figure, part.block, part.alpha_relay, f"relay model of {arm}", colour(number), "dash")
    if diluted:
        across = [0, summary.block.max()]
        thin(figure, across, [diluted, diluted], f"pure dilution: {diluted:.2f}", dash="longdash")
    figure.update_xaxes(dtick=1 + summary.block.max() // 12)
    return finish(figure, "The forgetting exponent by depth", caption, "block", "α, where distance ∝ t^−α")


def overlay(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """One table of several runs as one, with each run's name in front of its arms."""
    renamed = [table.assign(arm=f"{name}: " + table.arm) for name, table in tables.items()]
    return pd.concat(renamed, ignore_index=True)
