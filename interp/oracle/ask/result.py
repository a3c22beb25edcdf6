"""The result of `ask_oracle`."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import plotly.graph_objects as go

from interp.analysis.figures import BLUE, ORANGE, colour, finish, legend_below, literal
from interp.oracle.ask import ORACLE_ASK
from interp.oracle.calibrate.calibrators import apply
from interp.oracle.released import oracle_name
from interp.runs.output import Output
from interp.runs.record import Record
from interp.runs.result import Result
from interp.views.token_view import TokenView, Track


class OracleAnswer(Result):
    """`table` has each method's answer and confidence, and `tables["answers"]` the distributions behind them."""

    kind = ORACLE_ASK.kind
    title = "The oracle's answer"
    main_stages = ("ask",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        tables = outputs["ask"].tables
        summary = tables["verdicts"][
            ["method", "answer", "confidence", "unassigned", "tokens", "vocabulary", "reply"]
        ]
        if vague := summary.method[summary.unassigned > summary.confidence].tolist():
            record.notes.append(
                f"More probability is unassigned than the answer has, for {', '.join(vague)}. Raise "
                "budget, or lower the temperature."
            )
        if "calibrators" in tables:
            fitted = {
                (row.method, row.vocabulary): json.loads(row.parameters)
                for row in tables["calibrators"].itertuples()
            }
            found = [fitted.get((row.method, row.vocabulary)) for row in summary.itertuples()]
            values = [
                apply(record.settings["calibrator"], fit, np.array([p]))[0] if fit else np.nan
                for fit, p in zip(found, summary.confidence, strict=True)
            ]
            summary.insert(3, "calibrated", values)
            if raw := summary.method[summary.calibrated.isna()].tolist():
                record.notes.append(
                    f"No calibrator was fitted for these with {summary.vocabulary[0]} vocabulary, so "
                    f"they stay raw: {', '.join(raw)}."
                )
        return Output({"summary": summary, "answers": tables["answers"]}, dict(outputs["ask"].arrays))

    @property
    def answer(self) -> str:
        """The first method's answer."""
        return self.table.answer[0]

    @property
    def confidence(self) -> float:
        """The first method's confidence; calibrated, if a calibrator applied."""
        row = self.table.iloc[0]
        return float(row.calibrated if np.isfinite(row.get("calibrated", np.nan)) else row.confidence)

    @property
    def caption(self) -> str:
        return f"{super().caption}, {oracle_name(self.record)}"

    @property
    def _finding(self) -> str:
        state = "calibrated" if np.isfinite(self.table.iloc[0].get("calibrated", np.nan)) else "uncalibrated"
        return (
            f"{self.record.facts['question']} {self.answer!r}, with confidence {self.confidence:.2f} "
            f"({self.table.method[0]}, {state})."
        )

    def data(self) -> dict[str, Any]:
        facts = {name: self.record.facts[name] for name in ("layer", "positions", "question")}
        return {
            "answer": self.answer,
            "confidence": self.confidence,
            "rows": self.table,
            "answers": self.tables["answers"],
        } | facts

    def panels(self) -> dict[str, TokenView]:
        facts = self.record.facts
        track = Track(f"Outlined tokens were read after block {facts['layer']}", facts["tokens"])
        return {"The tokens read": TokenView([track], facts["positions"][-1], picked=facts["positions"])}

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        figures: dict[str, Callable[..., go.Figure]] = (
            {"answers": self._answers} if len(self.tables["answers"]) else {}
        )
        return figures | {"confidence": self._confidence}

    def _answers(self) -> go.Figure:
        table, figure = self.tables["answers"], go.Figure()
        answers = table.groupby("answer").share.max().sort_values(ascending=False, kind="stable").index[:12]
        for number, (method, part) in enumerate(table.groupby("method", sort=False)):
            figure.add_bar(
                y=part.set_index("answer").share.reindex(answers, fill_value=0),
                name=method,
                marker_color=colour(number),
                hovertemplate="%{y:.3f}",
            )
        figure.update_xaxes(
            tickvals=list(range(len(answers))),
            ticktext=[literal(answer[:30] or "(none)") for answer in answers],
        )
        return finish(
            legend_below(figure.update_layout(showlegend=True)),
            "The distribution of answers",
            self.caption,
            "answer",
            "probability",
            380,
        )

    def _confidence(self) -> go.Figure:
        table, figure = self.table, go.Figure()
        for column, name, hue in (("confidence", "raw", ORANGE), ("calibrated", "calibrated", BLUE)):
            if column in table:
                figure.add_bar(
                    x=table[column],
                    orientation="h",
                    name=name,
                    marker_color=hue,
                    texttemplate="%{x:.2f}",
                    hoverinfo="x",
                )
        labels = [f"{row.method}: <b>{literal(row.answer[:30])}</b>" for row in table.itertuples()]
        figure.update_yaxes(tickvals=table.index, ticktext=labels, autorange="reversed").update_xaxes(
            range=[0, 1]
        )
        return finish(
            legend_below(figure),
            "Each method's answer and confidence",
            self.caption,
            "confidence",
            "method",
            200 + 40 * len(table),
        )
