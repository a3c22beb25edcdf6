"""One head on one prompt: what it wrote from each token, beside where it attended."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.coloured_text import WINDOW, coloured_text, strip, window_around
from interp.errors import InterpError
from interp.model.headset import Head, HeadSet, parse_head
from interp.model.spec import ModelInfo
from interp.runs.record import Record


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


def one_head(head: Any, record: Record) -> Head:
    heads = HeadSet.of([head])
    if info := model_info(record):
        heads.check(info)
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
        raise InterpError(f"There are {len(heads)} heads, so k runs from 1 to {len(heads)}, not {k}.")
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
        return len(self.tokens) > WINDOW

    def plot(self) -> go.Figure:
        title = f"Head {self.head} along the prompt"
        return strip(self.tokens, self.wrote, title, self.caption, f"{self.unit} written", self.needle)

    def html(self, centre: int | None = None) -> str:
        """The two coloured copies of the prompt, around position `centre` if it is long."""
        window = window_around(self.peak if centre is None else centre, len(self.tokens))
        sink = int(len(self.tokens) > 1)
        wrote = coloured_text(
            self.tokens,
            self.wrote,
            f"Wrote towards {self.target} ({self.unit})",
            signed=True,
            underline=self.needle,
            window=window,
        )
        attended = coloured_text(
            self.tokens,
            self.attended,
            f"Attended ({self.attended[0]:.0%} is on the first token, off this scale)",
            signed=False,
            underline=self.needle,
            window=window,
            scale_from=sink,
        )
        columns = "".join(
            f'<div style="flex:1 1 18em;min-width:0">{part}</div>' for part in (wrote, attended)
        )
        return f'<div style="display:flex;flex-wrap:wrap;gap:1.5em">{columns}</div>'

    def _repr_html_(self) -> str:
        return self.html()
