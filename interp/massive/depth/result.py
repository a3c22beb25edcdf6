"""The result of `track_massive`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.figures import BLUE, GREY, ORANGE, colour, finish, head_map, literal
from interp.massive.depth import MASSIVE
from interp.runs.output import Output
from interp.runs.record import Record
from interp.runs.result import Result
from interp.stats.intervals import mean_interval, percentiles, resampled_means
from interp.wording import counted

SINK_THRESHOLD = 0.3
"""Gu et al. (arXiv 2410.10781): a head sinks if its mean attention on key 0 exceeds this."""


def is_massive(entries: pd.DataFrame, threshold: float, ratio: float) -> pd.Series:
    return (entries.value.abs() > threshold) & (entries.value.abs() >= ratio * entries["median"])


def onset_block(entries: pd.DataFrame, threshold: float, ratio: float) -> int | None:
    """The first block with a massive entry that has half the peak's size; a later one would write it again."""
    massive = entries[is_massive(entries, threshold, ratio)]
    return (
        int(massive.block[massive.value.abs() >= massive.value.abs().max() / 2].min())
        if len(massive)
        else None
    )


def _by_block(track: Output, settings: Mapping[str, Any]) -> pd.DataFrame:
    from scipy.stats import t

    n = int(track.arrays["counts"][0])
    mean, square = track.arrays["sums"] / n
    # From running sums, so that memory stays constant: Student's interval over windows.
    half = (
        t.ppf(0.975, n - 1) * np.sqrt(np.maximum(square - mean**2, 0) / (n - 1)) if n > 1 else mean * np.nan
    )
    first = track.tables["entries"].query("rank == 1").reset_index(drop=True)
    table = first[["block", "position", "token", "channel", "value"]].assign(
        median=mean[:, -1],
        ratio=mean[:, 0] / mean[:, -1],
        massive=is_massive(first, settings["threshold"], settings["ratio"]),
    )
    tops = {f"top_{rank + 1}": mean[:, rank] for rank in range(mean.shape[1] - 1)}
    return table.assign(
        **tops, top_1_low=mean[:, 0] - half[:, 0], top_1_high=mean[:, 0] + half[:, 0], windows=n
    )


def _perplexities(losses: pd.DataFrame) -> pd.DataFrame:
    rows, intact = [], losses[losses.arm == "intact"].loss.to_numpy()
    for arm, part in losses.groupby("arm", sort=False):
        values = np.c_[part.loss, part.loss - intact, part.tokens]
        sums, draws = values.sum(0), resampled_means(values, part.window)
        row = {"arm": arm, "entries": part.entries.sum(), "tokens": part.tokens.sum(), "windows": len(part)}
        for column, name in enumerate(("perplexity", "times_intact")):
            row |= percentiles(
                np.exp(sums[column] / sums[2]), np.exp(draws[:, column] / draws[:, 2])
            ).columns(name)
        rows.append(row)
    return pd.DataFrame(rows)


class MassiveActivations(Result):
    """`table` has each block's largest entry, and its top magnitudes and median averaged over windows."""

    kind = MASSIVE.kind
    title = "Massive activations"
    main_stages = ("track",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        track, settings = outputs["track"], record.settings
        entries = track.tables["entries"]
        content = Output(
            {"summary": _by_block(track, settings), "entries": entries}
            | outputs.get("writers", Output()).tables
        )
        onset = onset_block(entries, settings["threshold"], settings["ratio"])
        record.facts |= {
            "tokens": int(track.arrays["counts"][1]),
            "block": onset if settings["block"] is None else settings["block"],
        }
        if onset is None:
            record.notes.append(
                f"No entry is above {settings['threshold']:g} and {settings['ratio']:g} times the median; the largest "
                f"ratio is {(entries.value.abs() / entries['median']).max():,.0f}. Lower threshold "
                "and ratio to intervene on them anyway."
            )
        if sinks := outputs.get("sinks", Output()).arrays:
            shares, length = sinks["sink_share"], int(sinks["sink_tokens"][0])
            content.arrays |= {"sink_rate": (shares > SINK_THRESHOLD).mean(0), "sink_share": shares.mean(0)}
            rate = mean_interval((shares > SINK_THRESHOLD).mean((1, 2)), range(len(shares))).columns(
                "sink_rate"
            )
            uniform = np.mean(1 / np.arange(1, length + 1))
            content.tables["sinks"] = pd.DataFrame(
                [rate | {"sequences": len(shares), "tokens": length, "uniform_share": uniform}]
            )
            if length < 64:
                record.notes.append(
                    f"Sink rates are defined on 64 tokens; on these {length}, even uniform attention "
                    f"gives {uniform:.2f}."
                )
        if tables := outputs.get("interventions", Output()).tables:
            content.tables |= {"interventions": _perplexities(tables["losses"]), "losses": tables["losses"]}
        return content

    def brief(self) -> pd.DataFrame:
        return self.table.iloc[:, :8]

    @property
    def _finding(self) -> str:
        peak = self.table.loc[self.table.value.abs().idxmax()]
        text = (
            f"The largest entry is {peak.value:,.0f}, in channel {peak.channel} of {peak.token!r} at position "
            f"{peak.position} after block {peak.block}: {abs(peak.value) / peak['median']:,.0f} times the median."
        )
        if "writers" in self.tables:
            mine = (
                self.tables["writers"]
                .query("position == @peak.position and channel == @peak.channel")
                .drop_duplicates("role")
            )
            sides = {"mlp": "MLP", "attention": "attention"}
            text += "".join(
                f" Block {row.block}'s {sides[row.side]} {row.role} {abs(row.total):,.0f}."
                for row in mine.itertuples()
            )
        if "interventions" in self.tables:
            arms = self.tables["interventions"].set_index("arm").perplexity
            values = (f"{value:,.1f} {self.record.arm_name(arm)}" for arm, value in arms.items())
            text += f" Perplexity: {', '.join(values)}."
        return text

    def data(self) -> dict[str, Any]:
        entries = self.tables["entries"]
        blocks = [
            {"block": row.block, "median": row.median, "ratio": row.ratio, "massive": row.massive}
            | {
                "top": entries[entries.block == row.block][
                    ["position", "channel", "value", "token", "window"]
                ]
            }
            for row in self.table.itertuples()
        ]
        more = {
            name: self.tables[name] for name in ("writers", "sinks", "interventions") if name in self.tables
        }
        return {
            "blocks": blocks,
            "tokens": self.record.facts["tokens"],
            "sink_rate": self.arrays.get("sink_rate"),
        } | more

    def options(self) -> dict[str, Sequence[Any]]:
        flows = self.tables.get("flows", pd.DataFrame(columns=["position", "channel"]))
        return {
            "entry": list(
                dict.fromkeys(
                    f"position {p}, channel {c}" for p, c in zip(flows.position, flows.channel, strict=True)
                )
            )
        }

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        optional = {"writers": self._writers, "sinks": self._sinks, "interventions": self._interventions}
        return {"depth": self._depth} | {name: draw for name, draw in optional.items() if name in self.tables}

    def _depth(self) -> go.Figure:
        table, figure = self.table, go.Figure()
        for rank, part in self.tables["entries"].groupby("rank"):
            hover = [
                f"largest: {r.value:,.1f}, channel {r.channel}, {literal(r.token)} at position {r.position}"
                for r in part.itertuples()
            ]
            figure.add_scatter(
                x=table.block,
                y=table[f"top_{rank}"],
                name=f"top {rank}",
                mode="lines+markers",
                hovertext=hover,
                line_color=colour(rank - 1),
            )
        figure.add_scatter(x=table.block, y=table["median"], name="median", line_color=GREY)
        settings = self.record.settings
        bar = np.maximum(settings["threshold"], settings["ratio"] * table["median"])
        figure.add_scatter(
            x=table.block, y=bar, name="massive above", mode="lines", line={"color": GREY, "dash": "dot"}
        )
        figure.update_yaxes(type="log", dtick=1)
        tokens, windows = counted(self.record.facts["tokens"], "token"), counted(table.windows[0], "window")
        caption = f"{self.caption} · {tokens} · mean over {windows}"
        return finish(
            figure,
            "The largest residual entries by depth",
            caption,
            "block (its output, before any norm)",
            "magnitude",
        )

    def _writers(self, entry: str | None = None) -> go.Figure:
        names, blocks = list(self.options()["entry"]), len(self.table)
        start = blocks * (names.index(entry) if entry in names else 0)
        flow = self.tables["flows"].iloc[start : start + blocks]
        parts = self.tables["writers"].merge(flow[["position", "channel"]].head(1)).dropna(subset="index")
        figure = go.Figure()
        for side, name, hue in (("attention", "attention adds", ORANGE), ("mlp", "MLP adds", BLUE)):
            figure.add_bar(x=flow.block, y=flow[side], name=name, marker_color=hue)
        figure.add_scatter(
            x=flow.block, y=flow.value, name="the entry", mode="lines", line={"color": GREY, "shape": "hv"}
        )
        for _, part in parts.groupby("role"):
            top, shown = part.iloc[0], part.head(3).itertuples(index=False)
            lines = "<br>".join(f"{row.part} {row.index:.0f}: {row.contribution:+,.0f}" for row in shown)
            figure.add_annotation(
                x=top.block,
                y=top.total / 2,
                text=lines,
                ax=90 if top.block < blocks / 2 else -90,
                ay=0,
                align="left",
            )
        title = f"Who writes position {flow.position.iloc[0]}, channel {flow.channel.iloc[0]}"
        return finish(figure, title, self.caption, "block", "activation")

    def _sinks(self) -> go.Figure:
        row = self.tables["sinks"].iloc[0]
        caption = f"{self.caption} · {counted(row.sequences, 'sequence')} of {row.tokens:.0f} tokens"
        return head_map(
            self.arrays["sink_rate"],
            f"Attention sinks: {row.sink_rate:.0%} of all heads",
            caption,
            "sink rate",
            ablated=self.record.ablated,
        )

    def _interventions(self) -> go.Figure:
        table = self.tables["interventions"]
        errors = {
            "array": table.perplexity_high - table.perplexity,
            "arrayminus": table.perplexity - table.perplexity_low,
            "color": GREY,
        }
        text = [f"{value:,.1f}" for value in table.perplexity]
        figure = go.Figure(
            go.Bar(
                x=table.arm.map(self.record.arm_name),
                y=table.perplexity,
                error_y=errors,
                text=text,
                insidetextanchor="start",
                marker_color=[GREY, ORANGE, BLUE, GREY],
            )
        )
        figure.update_yaxes(
            type="log",
            dtick=1,
            range=[0, np.log10(table[["perplexity", "perplexity_high"]].max().max()) + 0.1],
        )
        caption = (
            f"{self.caption} · {counted(table.entries.max(), 'entry', 'entries')} in {table.tokens[0]:,} tokens · 95% "
            "intervals over windows"
        )
        return finish(
            figure,
            f"Editing the massive entries after block {self.record.facts['block']}",
            caption,
            "intervention",
            "perplexity",
        )
