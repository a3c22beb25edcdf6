"""One head on one prompt: what it wrote from each token, beside where it attended."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.strip import strip
from interp.errors import InterpError
from interp.model import Head, HeadSet, ModelInfo, parse_head
from interp.runs.record import Record
from interp.views.token_view import TokenView, Track
from interp.wording import counted


class Form(NamedTuple):
    """A form of φ: how the names of its arrays end, and what it is measured in."""

    suffix: str
    unit: str

    @classmethod
    def of(cls, raw: bool, centred: bool) -> "Form":
        if raw:
            return cls("_raw", "raw φ, no norms")
        return cls("_centred", "centred logits") if centred else cls("", "logits")


def model_info(record: Record) -> ModelInfo | None:
    """None for heads that were read from another project's file."""
    return ModelInfo(**record.model) if record.model else None


def one_head(head: Any, record: Record, shape: tuple[int, ...]) -> Head:
    """A head of a run whose scores are [layer, head] of `shape`."""
    heads = HeadSet.of([head])
    if info := model_info(record):
        heads.check(info)
    if not all(0 <= index < size for index, size in zip(heads[0], shape, strict=True)):
        raise InterpError(
            f"Head {heads[0]} is out of range: these scores are of layers 0 to {shape[0] - 1} and heads 0 to "
            f"{shape[1] - 1}. Write layer.head, counted from 0."
        )
    return heads[0]


def ranked(scores: np.ndarray, info: ModelInfo | None) -> HeadSet:
    """Heads by descending score; ties stay in layer and head order. Heads without a score are left out."""
    order = np.argsort(-scores, axis=None, kind="stable")[: np.isfinite(scores).sum()]
    return HeadSet(tuple(Head(*divmod(int(i), scores.shape[1])) for i in order), info)


def with_head_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with its column `head` also as whole numbers: as a number in a CSV file, 10.10 becomes 10.1."""
    heads = [parse_head(name) for name in table["head"]]
    return table.assign(layer=[head.layer for head in heads], head_index=[head.head for head in heads])


def first_heads(heads: HeadSet, k: int) -> HeadSet:
    if not 1 <= k <= len(heads):
        raise InterpError(
            f"The ranking has {counted(len(heads), 'head')}, so k runs from 1 to {len(heads)}, not {k}."
        )
    return heads[:k]


@dataclass(frozen=True)
class HeadReading:
    """It shows itself in a notebook."""

    head: Head
    tokens: list[str]
    wrote: np.ndarray
    attended: np.ndarray
    target: str
    caption: str
    needle: range = range(0)
    unit: str = "logits"

    @property
    def table(self) -> pd.DataFrame:
        columns = {"token": self.tokens, "wrote": self.wrote, "attended": self.attended}
        return pd.DataFrame({"position": range(len(self.tokens))} | columns)

    @property
    def peak(self) -> int:
        """The position from which the head wrote most."""
        return int(np.abs(self.wrote).argmax())

    @property
    def is_long(self) -> bool:
        return len(self.tokens) > 600

    def plot(self) -> go.Figure:
        title = f"Head {self.head} along the prompt"
        return strip(self.tokens, self.wrote, title, self.caption, f"{self.unit} written", self.needle)

    def view(self, centre: int | None = None) -> TokenView:
        """The two coloured copies of the prompt, scrolled to position `centre`."""
        wrote = Track(
            f"Wrote towards {self.target} ({self.unit})",
            self.tokens,
            self.wrote,
            signed=True,
            underline=self.needle,
        )
        attended = Track(
            f"Attended ({self.attended[0]:.0%} is on the first token, off this scale)",
            self.tokens,
            self.attended,
            scale_from=int(len(self.tokens) > 1),
            underline=self.needle,
        )
        return TokenView([wrote, attended], self.peak if centre is None else centre)

    def html(self, centre: int | None = None) -> str:
        return self.view(centre).html()

    def _repr_html_(self) -> str:
        return self.html()
