"""The result of `attribute` over a table of prompts."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.figures import GREY, head_map
from interp.analysis.ranking import ranked, with_head_numbers
from interp.analysis.sets.means import OverPrompts, in_words, mean_over_rows
from interp.heads.attribute.result import TERMS, Attribution
from interp.heads.reading import HeadReading
from interp.runs.output import Output
from interp.runs.record import Record
from interp.runs.result import EDITS
from interp.stats.intervals import Estimate
from interp.views.token_view import TokenView

_SCORES = ["logit", "probability", "rank", "logit_centred"]


class MeanAttribution(OverPrompts, Attribution):
    """The terms of an `Attribution` as means over the rows, with a first axis of length 1.

    `row(i)` is one row's whole attribution. The arrays that start with `rows.` hold all of them: the terms by
    row, and those by source position as [token, layer, head], row after row.
    """

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        rows, own = outputs["attribution"].tables["rows"], dict(outputs["attribution"].arrays)
        own |= {name: rows[name].to_numpy("float32") for name in ("logit", "logit_centred")}
        means = {name: own[name].mean(0, keepdims=True) for name in TERMS}
        heads = ranked(means["heads_centred"][0])
        index = (slice(None), *np.array(heads.heads).T)
        summary = pd.DataFrame({"head": map(str, heads)})
        for column, name in (("centred", "heads_centred"), ("contribution", "heads")):
            summary = summary.assign(**mean_over_rows(own[name][index], rows.group).columns(column))
        summary = summary.assign(raw=means["heads_raw"][index][0], n=len(rows))
        arrays = means | {f"rows.{name}": values for name, values in own.items()}
        return Output({"summary": with_head_numbers(summary), "rows": rows}, arrays)

    @property
    def _has_versus(self) -> bool:
        return self.record.facts["has_versus"]

    def target(self, step: int | None = None) -> str:
        return "the target over the versus" if self._has_versus else "the target"

    def _record_of(self, row: pd.Series) -> Record:
        """As if the row had been attributed alone. Its tokens hold the template already."""
        framing, ids = json.loads(row.framing), list(map(int, row.ids))[: row.tokens - row.forced]
        alone = {"prompts": None, "prompt": ids, "target": row.target, "versus": row.versus or None}
        unframed = {"chat": None, "bos": None, "system": None, "thinking": False, "lead_in": ""}
        facts = {"turns": turns} if (turns := framing.pop("turns")) else {}
        changes = {"settings": self.record.settings | alone | unframed, "framing": framing, "facts": facts}
        return self.record.model_copy(update=changes)

    def row(self, row: int) -> Attribution:
        place, rows = self._place(row), self.tables["rows"]
        own, start = rows.iloc[place], rows.tokens[:place].sum()
        arrays = {}
        for name in (name.removeprefix("rows.") for name in self.arrays if name.startswith("rows.")):
            values = self.arrays[f"rows.{name}"]
            by_token = values[start : start + own.tokens]
            arrays[name] = values[place : place + 1] if name in TERMS else np.moveaxis(by_token, 0, -1)[None]
        names = {"id": [own.id], "token": own.token, "versus": own.versus_token}
        tables = {
            "tokens": pd.DataFrame({"position": range(own.tokens), "id": own.ids, "token": own.pieces}),
            "targets": pd.DataFrame(names | {name: own[name] for name in _SCORES} | {"label": own.token}),
        }
        edits = Output(
            arrays={name: values for name, values in self.arrays.items() if name.startswith("edit.")}
        )
        return Attribution.from_outputs(
            self._record_of(own), {"attribution": Output(tables, arrays), EDITS: edits}
        )

    def reading(
        self,
        head: Any,
        *,
        step: int | None = None,
        raw: bool = False,
        centred: bool = True,
        row: int | None = None,
    ) -> HeadReading:
        """One row's prompt, by default the first's, coloured by what `head` wrote."""
        row = self.tables["rows"].row.iloc[0] if row is None else row
        return self.row(row).reading(head, step=step, raw=raw, centred=centred)

    def head_measures(self) -> dict[str, np.ndarray]:
        return {f"Mean {self.form().unit} written towards {self.target()}": self.scores()}

    def options(self) -> dict[str, Sequence[Any]]:
        return {"row": self._row_options()}

    def _heads(
        self,
        step: int | None = None,
        raw: bool = False,
        marked: Any = (),
        centred: bool = True,
        row: int | None = None,
    ) -> go.Figure:
        shown, form = self if row is None else self.row(row), self.form(centred, raw)
        title = f"What each head writes towards {shown.target()}{', on average' * (row is None)}"
        values = shown._at("heads" + form.suffix, step)
        return head_map(values, title, self._row_caption(row), form.unit, marked, ablated=self.record.ablated)

    def _layers(self, step: int | None = None, centred: bool = True, row: int | None = None) -> go.Figure:
        if row is not None:
            return self.row(row)._layers(step, centred)
        figure, suffix = super()._layers(step, centred), self.form(centred).suffix
        by_row = {
            "heads": np.nansum(self.arrays[f"rows.heads{suffix}"], -1),
            "MLP": self.arrays[f"rows.mlps{suffix}"],
        }
        for name, values in by_row.items():
            mean, low, high = mean_over_rows(values, self.tables["rows"].group)
            bars = {"array": high - mean, "arrayminus": mean - low, "color": GREY, "thickness": 1, "width": 2}
            figure.update_traces(error_y=bars, selector={"name": name})
        return figure

    def panels(self) -> dict[str, TokenView]:
        if "rows.attention" not in self.arrays:
            return {}
        first = self.tables["rows"].row.iloc[0]
        return {
            f"Head {head} on row {first}": self.reading(head).view() for head in self._extremes(3, 1)["head"]
        }

    def brief(self) -> pd.DataFrame:
        shown = "centred" if self.form().suffix else "contribution"
        return self._extremes(10, 5)[["head", shown, f"{shown}_low", f"{shown}_high", "raw"]]

    @property
    def _finding(self) -> str:
        rows, table = self.tables["rows"], self.table
        best, worst = (
            in_words(Estimate.in_row(row, "centred"), "+.3f") for row in (table.iloc[0], table.iloc[-1])
        )
        name = "logit difference" if self._has_versus else "centred logit of the target"
        mean = in_words(mean_over_rows(rows.logit_centred.to_numpy(), rows.group), ".3f")
        against = (
            f", and {table['head'].iloc[-1]} most against it, {worst}" if table.centred.iloc[-1] < 0 else ""
        )
        return f"The mean {name} is {mean}. Head {table['head'].iloc[0]} writes most for it, {best}{against}."

    def data(self) -> dict[str, Any]:
        rows, means = self.tables["rows"], {name: self._at(name, None) for name in TERMS}
        token = {"token": self.target(), "probability": rows.probability.mean()}
        return {"target": self.target(), **means, "tokens": [token | means], "n": self.n, "rows": self.table}
