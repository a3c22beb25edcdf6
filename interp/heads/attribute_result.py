"""The result of `attribute`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.figures import BLUE, GREY, ORANGE, finish, head_map
from interp.errors import InterpError
from interp.heads.reading import HeadReading, first_heads, model_info, one_head, ranked
from interp.model.headset import HeadSet
from interp.runs.output import Output
from interp.runs.record import Record
from interp.runs.result import Result

_TERMS = ("heads", "heads_raw", "mlps", "rest", "logit")


class Attribution(Result):
    """Each array's first axis is the target's tokens.

    `heads` [layer, head], `mlps` [layer] and `rest` sum to `logit`. `sources` [layer, head, position] splits
    `heads` by source, and `attention` holds the weights. `heads_raw` and `sources_raw` are the paper's form.
    """

    kind = "attribute"
    title = "Logit attribution"
    main_stages = ("attribution",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        output = outputs["attribution"]
        exact, raw = output.arrays["heads"].sum(0), output.arrays["heads_raw"].sum(0)
        heads = ranked(exact, None)
        index = tuple(np.array(heads.heads).T)
        source = np.abs(output.arrays["sources"].sum(0)).argmax(-1)[index]
        summary = pd.DataFrame(
            {
                "head": [str(head) for head in heads],
                "contribution": exact[index],
                "raw": raw[index],
                "main_source": source,
                "source_token": output.tables["tokens"].token.to_numpy()[source],
            }
        )
        return Output({"summary": summary} | output.tables, dict(output.arrays))

    def _at(self, name: str, step: int | None) -> np.ndarray:
        values = self.arrays[name]
        if step is not None and not 0 <= step < len(values):
            raise InterpError(f"The target has the tokens 0 to {len(values) - 1}, not {step}.")
        return values.sum(0) if step is None else values[step]

    def target(self, step: int | None = None) -> str:
        """The explained token or tokens, quoted."""
        targets = self.tables["targets"]
        text = repr("".join(targets.token) if step is None else targets.token[step])
        return f"{text} over {targets.versus[0]!r}" if targets.versus[0] else text

    def top(self, k: int = 10) -> HeadSet:
        """The `k` heads that add most."""
        return first_heads(ranked(self._at("heads", None), model_info(self.record)), k)

    def reading(self, head: Any, *, step: int | None = None, raw: bool = False) -> HeadReading:
        """The prompt coloured by what `head` wrote, for one target token or summed over all."""
        head = one_head(head, self.record)
        self._at("logit", step)
        steps = slice(None) if step is None else slice(step, step + 1)
        wrote = self.arrays["sources_raw" if raw else "sources"][steps, *head].sum(0)
        attended = self.arrays["attention"][steps, *head].mean(0)
        return HeadReading(
            head, self.tables["tokens"].token.tolist(), wrote, attended, self.target(step), self.caption
        )

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        return {"heads": self._heads, "layers": self._layers}

    def _heads(self, step: int | None = None, raw: bool = False, marked: Any = ()) -> go.Figure:
        unit = "raw φ (no norms)" if raw else "logits"
        values = self._at("heads_raw" if raw else "heads", step)
        return head_map(
            values, f"What each head writes towards {self.target(step)}", self.caption, unit, marked
        )

    def _layers(self, step: int | None = None) -> go.Figure:
        heads, mlps = self._at("heads", step).sum(-1), self._at("mlps", step)
        figure = go.Figure(
            [
                go.Bar(y=heads, name="heads", marker_color=ORANGE),
                go.Bar(y=mlps, name="MLP", marker_color=BLUE),
            ]
        )
        total = self._at("rest", step) + np.cumsum(heads + mlps)
        figure.add_scatter(y=total, name="running total", mode="lines", line_color=GREY)
        return finish(
            figure, f"How the logit of {self.target(step)} builds up", self.caption, "layer", "logits", 360
        )

    def panels(self) -> dict[str, str]:
        return {f"Head {head}": self.reading(head).html() for head in self.table["head"][:3]}

    def brief(self) -> pd.DataFrame:
        return self.table.head(10)

    @property
    def headline(self) -> str:
        heads, mlps, rest, logit = (
            float(self.arrays[name].sum()) for name in ("heads", "mlps", "rest", "logit")
        )
        terms = f"heads {heads:+.3f}, MLPs {mlps:+.3f}, rest {rest:+.3f}"
        return f"The logit of {self.target()} is {logit:.3f}: {terms}."

    def data(self) -> dict[str, Any]:
        targets = self.tables["targets"]
        steps = [
            {"token": token, "probability": probability} | {name: self._at(name, step) for name in _TERMS}
            for step, (token, probability) in enumerate(zip(targets.token, targets.probability, strict=True))
        ]
        return (
            {"target": "".join(targets.token)}
            | {name: self._at(name, None) for name in _TERMS}
            | {"tokens": steps}
        )
