"""A circuit as a graph, and its faithfulness curve."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.figures import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    band,
    finish,
    legend_below,
    literal,
    translucent,
)
from interp.circuits.edges.graph import EMBEDDING
from interp.model import ModelInfo, parse_head

_INTO = {
    "q": ("into queries", ORANGE),
    "k": ("into keys", GREEN),
    "v": ("into values", BLUE),
    "": ("other", GREY),
}
_ROW_HEIGHT, _SWEEPS = 40, 12


class _Link(NamedTuple):
    sender: str
    node: str
    """The head, MLP or logits that the edge is drawn into."""
    into: str
    score: float
    text: str


def _is_head(node: str) -> bool:
    return node.replace(".", "").isdigit()


def _depth(node: str) -> float:
    if node in (EMBEDDING, "logits"):
        return -1 if node == EMBEDDING else np.inf
    first, second = node.split(".")
    return int(first) if first.isdigit() else int(second) + (0.5 if first == "mlp" else -0.25)


def _links(edges: pd.DataFrame, info: ModelInfo) -> list[_Link]:
    """An edge into shared keys or values goes to each of their heads that is drawn, if any is."""
    ends = [
        (name[:-2], name[-1]) if name[-1] in "qkv" else (name.removesuffix(".gate"), "")
        for name in edges.receiver
    ]
    drawn, group, links = {*edges.sender, *(node for node, _ in ends)}, info.n_heads // info.n_kv_heads, []
    for edge, (node, into) in zip(edges.itertuples(), ends, strict=True):
        nodes = [node]
        if ".kv" in node:
            layer, shared = map(int, node.split(".kv"))
            heads = (f"{layer}.{head}" for head in range(shared * group, (shared + 1) * group))
            nodes = [head for head in heads if head in drawn] or nodes
        text = f"{edge.sender} → {edge.receiver}: {edge.score:+.3f}"
        links += [_Link(edge.sender, one, into, edge.score, text) for one in nodes]
    return links


def _places(links: Sequence[_Link]) -> dict[str, tuple[float, int]]:
    """A row for each depth that has nodes. Within a row, nodes lie near those that they are linked to."""
    neighbours = defaultdict(list)
    for link in links:
        neighbours[link.sender].append(link.node)
        neighbours[link.node].append(link.sender)
    depths = sorted({_depth(node) for node in neighbours})
    rows = [[node for node in neighbours if _depth(node) == depth] for depth in depths]
    x = dict.fromkeys(neighbours, 0.0)
    for _ in range(_SWEEPS):
        for number, row in enumerate(rows):
            row.sort(key=lambda node: np.mean([x[other] for other in neighbours[node]]))
            # Rows are staggered, so that an edge seldom runs through a node that it does not touch.
            offset = 0.0 if number in (0, len(rows) - 1) else (number * 0.618 % 1 - 0.5) * 0.9
            x |= {node: (i + 0.5 + offset) / len(row) for i, node in enumerate(row)}
    return {node: (x[node], number) for number, row in enumerate(rows) for node in row}


def _add_links(figure: go.Figure, links: Sequence[_Link], places: Mapping[str, tuple[float, int]]) -> None:
    strongest, along = max(abs(link.score) for link in links) or 1.0, np.linspace(0, 1, 9)
    for link in reversed(links):
        (x0, y0), (x1, y1) = places[link.sender], places[link.node]
        bend = {"q": -0.02, "k": 0.0, "v": 0.02, "": 0.0}[link.into]  # one pair of heads can have all three
        name, hue = _INTO[link.into]
        width = 0.8 + 5 * np.sqrt(abs(link.score) / strongest)
        figure.add_scatter(
            x=x0 + (x1 - x0) * along + bend * np.sin(np.pi * along),
            y=y0 + (y1 - y0) * along,
            mode="lines",
            line={
                "color": translucent(hue, 0.55),
                "width": width,
                "dash": "dot" if link.score < 0 else "solid",
            },
            legendgroup=name,
            showlegend=False,
            hoverinfo="skip",
        )
    for name, hue in (_INTO[into] for into in _INTO if any(link.into == into for link in links)):
        figure.add_scatter(x=[None], y=[None], mode="lines", line_color=hue, name=name, legendgroup=name)
    if any(link.score < 0 for link in links):
        against = {"color": GREY, "dash": "dot"}
        figure.add_scatter(x=[None], y=[None], mode="lines", line=against, name="against the answer")


def _about(node: str, links: Sequence[_Link], measures: Mapping[str, np.ndarray]) -> str:
    """A node's hover text: a head's card, and the node's strongest edges."""
    known = [
        f"{title}: {values[parse_head(node)]:.3g}" for title, values in measures.items() if _is_head(node)
    ]
    edges = dict.fromkeys(link.text for link in links if node in (link.sender, link.node))
    return "<br>".join([f"<b>{node}</b>", *map(literal, [*known, *list(edges)[:8]])])


def circuit_graph(
    edges: pd.DataFrame,
    info: ModelInfo,
    measures: Mapping[str, np.ndarray],
    title: str,
    caption: str,
    marked: Sequence[str],
) -> go.Figure:
    """The embedding is at the bottom and the logits at the top. A head's point has its name as `customdata`."""
    links, figure = _links(edges, info), go.Figure()
    places = _places(links)
    _add_links(figure, links, places)
    nodes, (x, y) = list(places), zip(*places.values(), strict=True)
    marker = {
        "size": 34,
        "symbol": ["circle" if _is_head(node) else "square" for node in nodes],
        "color": ["#fdf0d5" if _is_head(node) else "#e8e8e8" for node in nodes],
        "line": {
            "color": [PINK if node in marked else GREY for node in nodes],
            "width": [4 if node in marked else 1 for node in nodes],
        },
    }
    figure.add_scatter(
        x=list(x),
        y=list(y),
        mode="markers+text",
        marker=marker,
        text=[node.replace("mlp.", "MLP<br>").replace(EMBEDDING, "embed") for node in nodes],
        textfont={"size": 10, "color": "#111"},
        customdata=[node if _is_head(node) else "" for node in nodes],
        hovertext=[_about(node, links, measures) for node in nodes],
        hovertemplate="%{hovertext}<extra></extra>",
        unselected={"marker": {"opacity": 1}, "textfont": {"color": "#111"}},
        showlegend=False,
        name="nodes",
    )
    figure.update_xaxes(visible=False, range=[-0.05, 1.05])
    figure.update_yaxes(visible=False, range=[-0.7, max(y) + 0.7])
    figure.update_layout(showlegend=True, hovermode="closest")
    return legend_below(finish(figure, title, caption, height=170 + _ROW_HEIGHT * (max(y) + 1)))


def faithfulness_curve(table: pd.DataFrame, size: int, metric: str, caption: str) -> go.Figure:
    figure, shown = go.Figure(), table[table.edges > 0]
    for column, name, hue, dash in (
        ("recovered", "top edges", ORANGE, "solid"),
        ("random", "random edges", GREY, "dot"),
    ):
        band(
            figure,
            shown.edges,
            shown[column],
            shown[f"{column}_low"],
            shown[f"{column}_high"],
            name,
            hue,
            dash=dash,
        )
    figure.add_hline(
        1, line={"color": GREY, "width": 1}, annotation_text="the whole model", annotation_position="top left"
    )
    if len(chosen := shown[shown.edges == size]):
        ring = {"size": 14, "symbol": "circle-open", "color": BLUE, "line": {"width": 2}}
        figure.add_scatter(
            x=chosen.edges, y=chosen.recovered, mode="markers", marker=ring, name="the circuit"
        )
    figure.update_xaxes(type="log", dtick=1).update_yaxes(tickformat=".0%")
    return legend_below(
        finish(figure, f"Faithfulness, by the {metric}", caption, "edges kept", "share of the gap recovered")
    )
