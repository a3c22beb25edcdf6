"""Forgetting over a conversation: what is left of the system prompt in each turn."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from interp.analysis.figures import colour, finish
from interp.runs.record import Record
from interp.runs.turns import turns_at, turns_of


def turn_table(record: Record, arrays: Mapping[str, np.ndarray], kl: pd.DataFrame) -> pd.DataFrame:
    """A row for each arm, block and turn: the means over the turn's tokens. The KL is the same in every block."""
    length, end = record.facts["length"], turns_of(record).stop.iloc[-1]
    tokens = turns_at(record, np.arange(end - length, end))
    parts = []
    for number, arm in enumerate(record.facts["arms"]):
        own_kl = kl[kl.arm == arm].set_index("t").kl.reindex(range(1, length + 1)).to_numpy(float)
        for block in range(arrays["l2"].shape[1]):
            distances = {name: arrays[name][number, block] for name in ("l2", "relative", "cosine")}
            by_turn = tokens.assign(**distances, kl=own_kl).groupby(["turn", "role"], sort=False)
            means = by_turn.size().to_frame("tokens").join(by_turn.mean()).reset_index()
            parts.append(means.assign(arm=arm, block=block)[["arm", "block", *means]])
    return pd.concat(parts, ignore_index=True)


def last_block(table: pd.DataFrame) -> pd.DataFrame:
    """The measured model's rows, after the last block."""
    return table[(table.arm == table.arm.iloc[0]) & (table.block == table.block.max())]


def finding(table: pd.DataFrame) -> str:
    """It compares turns of one role, since the model answers a system prompt in its own turns."""
    rows = last_block(table)
    replies = rows[rows.role == "assistant"]
    rows = replies if len(replies) > 1 else rows
    first, last = rows.iloc[0], rows.iloc[-1]
    text = (
        f"From turn {first.turn} ({first.role}) to turn {last.turn} ({last.role}), the two system prompts' distance "
        f"in the last block goes from {first.relative:.1%} to {last.relative:.1%} of the state's length"
    )
    return (
        f"{text}, and the KL from {first.kl:.3g} to {last.kl:.3g} nats."
        if np.isfinite(last.kl)
        else f"{text}."
    )


def figure(table: pd.DataFrame, block: int, caption: str) -> go.Figure:
    drawn = make_subplots(2, 1, shared_xaxes=True, vertical_spacing=0.06)
    table = table[table.block == block]
    for number, (arm, rows) in enumerate(table.groupby("arm", sort=False)):
        symbols = np.where(rows.role == "assistant", "circle", "circle-open")
        for place, column in enumerate(("relative", "kl"), 1):
            drawn.add_scatter(
                x=rows.turn,
                y=rows[column],
                name=arm,
                legendgroup=arm,
                showlegend=place == 1,
                mode="lines+markers",
                line_color=colour(number),
                marker={"symbol": symbols, "size": 9},
                hovertext=[f"{row.role}, {row.tokens} tokens" for row in rows.itertuples()],
                row=place,
                col=1,
            )
    turns = table.drop_duplicates("turn")
    if len(turns) <= 24:
        drawn.update_xaxes(
            tickvals=turns.turn, ticktext=[f"{row.turn} {row.role}" for row in turns.itertuples()]
        )
    drawn.update_yaxes(rangemode="tozero")
    drawn.update_layout(
        yaxis_title=f"‖Δ‖ / ‖h‖, block {block}", yaxis2_title="next-token KL (nats)", xaxis2_title="turn"
    )
    caption += " · means over each turn's tokens; the assistant's points are filled"
    return finish(drawn, "What is left of the system prompt in each turn", caption, height=520)
