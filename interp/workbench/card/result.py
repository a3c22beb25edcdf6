"""A head's card: what one prompt shows of it, and what other runs on the same model know."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from pydantic import Field

from interp.analysis.figures import BLUE, ORANGE, finish, head_map, literal
from interp.forgetting.result import Forgetting
from interp.heads.attribute.result import Attribution
from interp.heads.figures import ov_spectrum
from interp.heads.find.result import UNCENTRED_COPYING, RetrievalHeads, label
from interp.heads.reading import with_head_numbers
from interp.heads.settings import AttributeSettings, Mode
from interp.massive.depth.result import SINK_THRESHOLD
from interp.model import Head, parse_head
from interp.runs.output import Output
from interp.runs.record import Record
from interp.runs.result import Result
from interp.workbench.card import CARD


class CardSettings(AttributeSettings):
    mode: Mode = "query-mean"
    """How a head is ablated."""
    ablations: Annotated[int, Field(ge=0)] | None = None
    """Ablate this many heads, one at a time, those that write most first. Default: as many as take seconds."""


class HeadCards(Attribution):
    """An attribution whose `card(head)` lists what is known of a head."""

    kind = CARD.kind
    title = "Head cards"

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        further = [outputs.get(stage, Output()) for stage in ("promoted", "spectra", "ablated")]
        content = Output.join([super().reduce(record, outputs), *further])
        if sinks := outputs.get("sinks", Output()).arrays:
            content.arrays["sink_rate"] = (sinks["sink_share"] > SINK_THRESHOLD).mean(0)
        if "ablated" in content.tables:
            content.arrays["lost"] = lost = np.full(content.arrays["heads"].shape[1:], np.nan)
            for row in content.tables["ablated"].itertuples():
                lost[parse_head(row.head)] = row.lost
        for name in {"promoted", "ablated"} & set(content.tables):
            content.tables[name] = with_head_numbers(content.tables[name])
        return content

    def _since_corrected(self) -> list[str]:
        notes = super()._since_corrected()
        return [*notes, UNCENTRED_COPYING] if "copying" in self.arrays else notes

    def card(self, head: Any, others: Sequence[Result] = ()) -> pd.DataFrame:
        """The head's measures with its rank among all heads, also from `others`, such as a result of `find_heads`."""
        return card(self.head(head), {"this run": self} | {other.title: other for other in others})

    def options(self) -> dict[str, Sequence[Any]]:
        return {"head": self.table["head"].tolist()}

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        figures = super().figures()
        if "promoted" in self.tables:
            figures["promoted"] = self._promoted
        if "copying" in self.arrays:
            figures["spectrum"] = self._spectrum
        if "lost" in self.arrays:
            figures["ablation"] = self._lost
        return figures

    def _head(self, head: Any) -> Head:
        return self.head(head or self.top(1)[0])

    def _promoted(self, head: Any = None) -> go.Figure:
        table, head = self.tables["promoted"], self._head(head)
        part = table[table["head"] == str(head)]
        labels = [literal(repr(token)) for token in part.token]
        hues = np.where(part.logits < 0, BLUE, ORANGE)
        bars = go.Bar(x=part.logits, orientation="h", marker_color=hues, hovertext=labels, hoverinfo="text+x")
        figure = go.Figure(bars)
        figure.update_yaxes(tickvals=list(range(len(part))), ticktext=labels, autorange="reversed")
        title = f"Tokens that head {head} promotes and suppresses"
        return finish(figure, title, self.caption, "logits, relative to the mean token", "token")

    def _spectrum(self, head: Any = None) -> go.Figure:
        head, arrays = self._head(head), self.arrays
        return ov_spectrum(head, arrays["singular_values"][head], arrays["eigenvalues"][head], self.caption)

    def _lost(self) -> go.Figure:
        title = f"Each head ablated alone ({self.record.settings['mode']}); blank ones were not tried"
        unit = "log-probability lost (nats)"
        return head_map(self.arrays["lost"], title, self.caption, unit, ablated=self.record.ablated)


def _measures(result: Result) -> Iterator[tuple[str, np.ndarray]]:
    """Whatever a result holds for every head."""
    arrays = result.arrays
    if isinstance(result, Attribution):
        yield f"{result.form().unit.capitalize()} written towards {result.target()}", result.scores()
        steps = len(arrays["logit"])
        attention = arrays["attention"][0] if "attention" in arrays else arrays["attention_summed"] / steps
        yield "Attention on earlier tokens but the first", attention[..., 1:-steps].sum(-1)
    if isinstance(result, RetrievalHeads):
        yield from ((f"{label(name)[0]} score", result.scores(name)) for name in result.detectors)
    if isinstance(result, Forgetting) and "prompt_share" in arrays:
        length = result.record.facts["length"]
        yield f"Attention on the prompt, {length:,} tokens later", arrays["prompt_share"][0, ..., -1]
    names = {
        "lost": "Log-probability lost when ablated",
        "sink_rate": "Sink rate",
        "copying": "OV copying score",
    }
    yield from ((title, arrays[name]) for name, title in names.items() if name in arrays)


def is_alike(one: Record, other: Record) -> bool:
    """Whether a head is the same thing in both runs."""
    return one.is_of_the_same_model(other) and one.edits == other.edits


def card(head: Head, results: Mapping[str, Result]) -> pd.DataFrame:
    """Each measure once, from the first of `results` that has it.

    Results of another model than the first's, or under other edits, are left out.
    """
    rows: dict[str, dict[str, Any]] = {}
    own = next(iter(results.values())).record
    for name, result in results.items():
        if not is_alike(result.record, own):
            continue
        for measure, values in _measures(result):
            if measure not in rows and np.isfinite(values[head]):
                first, last = (values > values[head]).sum() + 1, (values >= values[head]).sum()
                place = f"{first}–{last}" if last > first else first
                rank = f"{place} of {np.isfinite(values).sum()}"
                rows[measure] = {"measure": measure, "value": float(values[head]), "rank": rank, "from": name}
    return pd.DataFrame(rows.values())
