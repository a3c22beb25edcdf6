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
        content = Output.join(
            [
                super().reduce(record, outputs),
                *(outputs.get(stage, Output()) for stage in ("promoted", "spectra", "ablated")),
            ]
        )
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
        return super()._since_corrected() + [UNCENTRED_COPYING] * ("copying" in self.arrays)

    def card(self, head: Any, others: Sequence[Result] = ()) -> pd.DataFrame:
        """The head's measures with its rank among all heads, also from `others`, such as a result of `find_heads`."""
        return card(self.head(head), {"this run": self} | {other.title: other for other in others})

    def options(self) -> dict[str, Sequence[Any]]:
        return {"head": self.table["head"].tolist()}

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        optional: dict[str, Any] = {
            "promoted": ("promoted", self._promoted),
            "spectrum": ("copying", self._spectrum),
            "ablation": ("lost", self._lost),
        }
        return super().figures() | {
            name: draw
            for name, (needs, draw) in optional.items()
            if needs in self.tables or needs in self.arrays
        }

    def _head(self, head: Any) -> Head:
        return self.head(head or self.top(1)[0])

    def _promoted(self, head: Any = None) -> go.Figure:
        table, head = self.tables["promoted"], self._head(head)
        part = table[table["head"] == str(head)]
        labels = [literal(repr(token)) for token in part.token]
        bars = go.Bar(
            x=part.logits,
            orientation="h",
            marker_color=np.where(part.logits < 0, BLUE, ORANGE),
            hovertext=labels,
            hoverinfo="text+x",
        )
        figure = go.Figure(bars).update_yaxes(
            tickvals=list(range(len(part))), ticktext=labels, autorange="reversed"
        )
        return finish(
            figure,
            f"Tokens that head {head} promotes and suppresses",
            self.caption,
            "logits, relative to the mean token",
            "token",
        )

    def _spectrum(self, head: Any = None) -> go.Figure:
        head = self._head(head)
        return ov_spectrum(
            head, self.arrays["singular_values"][head], self.arrays["eigenvalues"][head], self.caption
        )

    def _lost(self) -> go.Figure:
        title = f"Each head ablated alone ({self.record.settings['mode']}); blank ones were not tried"
        return head_map(
            self.arrays["lost"],
            title,
            self.caption,
            "log-probability lost (nats)",
            ablated=self.record.ablated,
        )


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
        yield (
            f"Attention on the prompt, {result.record.facts['length']:,} tokens later",
            arrays["prompt_share"][0, ..., -1],
        )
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
        for measure, values in _measures(result) if is_alike(result.record, own) else ():
            if measure not in rows and np.isfinite(values[head]):
                first, last = (values > values[head]).sum() + 1, (values >= values[head]).sum()
                rank = f"{first}{f'–{last}' * int(last > first)} of {np.isfinite(values).sum()}"
                rows[measure] = {"measure": measure, "value": float(values[head]), "rank": rank, "from": name}
    return pd.DataFrame(rows.values())
