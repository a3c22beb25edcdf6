"""Rankings of heads, and one head on one prompt: what it wrote from each token, beside where it attended."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.strip import strip
from interp.errors import InterpError
from interp.model import Head, HeadSet, ModelInfo, parse_head
from interp.runs.result import Result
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


def ranked(scores: np.ndarray, info: ModelInfo | None = None) -> HeadSet:
    """Heads by descending score; ties stay in layer and head order. Heads without a score are left out."""
    order = np.argsort(-scores, axis=None, kind="stable")[: np.isfinite(scores).sum()]
    return HeadSet(tuple(Head(*divmod(int(i), scores.shape[1])) for i in order), info)


def with_head_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with its column `head` also as whole numbers: as a number in a CSV file, 10.10 becomes 10.1."""
    heads = [parse_head(name) for name in table["head"]]
    return table.assign(layer=[head.layer for head in heads], head_index=[head.head for head in heads])


class HeadScores(Result):
    """A result that has a score for every head."""

    def scores(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def _model_info(self) -> ModelInfo | None:
        """None for heads that were read from another project's file."""
        return ModelInfo(**self.record.model) if self.record.model else None

    def head(self, name: Any) -> Head:
        heads, (n_layers, n_heads) = HeadSet.of([name]), self.scores().shape
        if self._model_info:
            heads.check(self._model_info)
        (head,) = heads
        if not (0 <= head.layer < n_layers and 0 <= head.head < n_heads):
            raise InterpError(
                f"Head {head} is out of range: these scores are of layers 0 to {n_layers - 1} and heads 0 to "
                f"{n_heads - 1}. Write layer.head, counted from 0."
            )
        return head

    def _highest(self, scores: np.ndarray, k: int) -> HeadSet:
        heads = ranked(scores, self._model_info)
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
        track = partial(Track, tokens=self.tokens, underline=self.needle)
        wrote = track(f"Wrote towards {self.target} ({self.unit})", values=self.wrote, signed=True)
        title = f"Attended ({self.attended[0]:.0%} is on the first token, off this scale)"
        attended = track(title, values=self.attended, scale_from=1 if len(self.tokens) > 1 else 0)
        return TokenView([wrote, attended], self.peak if centre is None else centre)

    def html(self, centre: int | None = None) -> str:
        return self.view(centre).html()

    def _repr_html_(self) -> str:
        return self.html()
