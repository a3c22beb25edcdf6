"""The result of `ask_oracle`."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.figures import BLUE, ORANGE, finish, legend_below, literal
from interp.oracle.ask import ORACLE_ASK
from interp.oracle.calibrate.calibrators import apply
from interp.oracle.figures import coloured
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
        columns = ["method", "answer", "confidence", "unassigned", "tokens", "vocabulary", "reply"]
        summary = tables["verdicts"][columns]
        if vague := summary.method[summary.unassigned > summary.confidence].tolist():
            record.notes.append(
                f"More probability is unassigned than the answer has, for {', '.join(vague)}. Raise "
                "budget, or lower the temperature."
            )
        if "calibrators" in tables:
            parameters = summary.merge(tables["calibrators"], how="left").parameters
            name = record.settings["calibrator"]
            calibrated = [
                np.nan if pd.isna(fit) else apply(name, json.loads(fit), np.array([p]))[0]
                for fit, p in zip(parameters, summary.confidence, strict=True)
            ]
            summary.insert(3, "calibrated", calibrated)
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
    def _is_calibrated(self) -> bool:
        return "calibrated" in self.table and np.isfinite(self.table.calibrated[0])

    @property
    def confidence(self) -> float:
        """The first method's confidence; calibrated, if a calibrator applied."""
        return float(self.table.calibrated[0] if self._is_calibrated else self.table.confidence[0])

    @property
    def caption(self) -> str:
        return f"{super().caption}, {oracle_name(self.record)}"

    @property
    def _finding(self) -> str:
        state = "calibrated" if self._is_calibrated else "uncalibrated"
        return (
            f"{self.record.facts['question']} {self.answer!r}, with confidence {self.confidence:.2f} "
            f"({self.table.method[0]}, {state})."
        )

    def data(self) -> dict[str, Any]:
        facts = {name: self.record.facts[name] for name in ("layer", "positions", "question")}
        tables = {"rows": self.table, "answers": self.tables["answers"]}
        return {"answer": self.answer, "confidence": self.confidence} | tables | facts

    def panels(self) -> dict[str, TokenView]:
        facts = self.record.facts
        track = Track(f"Outlined tokens were read after block {facts['layer']}", facts["tokens"])
        return {"The tokens read": TokenView([track], facts["positions"][-1], picked=facts["positions"])}

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        if self.tables["answers"].empty:
            return {"confidence": self._confidence}
        return {"answers": self._answers, "confidence": self._confidence}

    def _answers(self) -> go.Figure:
        table, figure = self.tables["answers"], go.Figure()
        answers = table.groupby("answer").share.max().sort_values(ascending=False, kind="stable").index[:12]
        for method, part, hue in coloured(table, "method"):
            shares = part.set_index("answer").share.reindex(answers, fill_value=0)
            figure.add_bar(y=shares, name=method, marker_color=hue, hovertemplate="%{y:.3f}")
        labels = [literal(answer[:30] or "(none)") for answer in answers]
        figure.update_xaxes(tickvals=list(range(len(answers))), ticktext=labels)
        legend_below(figure.update_layout(showlegend=True))
        return finish(figure, "The distribution of answers", self.caption, "answer", "probability", 380)

    def _confidence(self) -> go.Figure:
        table, figure = self.table, go.Figure()
        for column, name, hue in (("confidence", "raw", ORANGE), ("calibrated", "calibrated", BLUE)):
            if column in table:
                figure.add_bar(x=table[column], name=name, marker_color=hue)
        figure.update_traces(orientation="h", texttemplate="%{x:.2f}", hoverinfo="x")
        labels = [f"{row.method}: <b>{literal(row.answer[:30])}</b>" for row in table.itertuples()]
        figure.update_yaxes(tickvals=table.index, ticktext=labels, autorange="reversed")
        legend_below(figure.update_xaxes(range=[0, 1]))
        title = "Each method's answer and confidence"
        return finish(figure, title, self.caption, "confidence", "method", 200 + 40 * len(table))
