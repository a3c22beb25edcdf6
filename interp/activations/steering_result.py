"""The result of `compare_steering`."""

from collections.abc import Callable, Mapping
from html import escape

import plotly.graph_objects as go

from interp.activations import STEER
from interp.analysis.figures import GREY, ORANGE, finish
from interp.model import prompt_text
from interp.runs.output import Output
from interp.runs.record import Record
from interp.runs.result import Result

_CELL = (
    '<td style="white-space:pre-wrap;text-align:left;vertical-align:top;padding:.4em .8em;'
    'border-top:1px solid #8884">{}</td>'
)


class Steering(Result):
    """`table` has each generation; the array `vector` is ready for `interp.steer`."""

    kind = STEER.kind
    title = "Steering"
    main_stages = ("steer",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        return Output.join([outputs["steer"]])

    @property
    def _finding(self) -> str:
        length = float((self.arrays["vector"] ** 2).sum() ** 0.5)
        return f"A vector of length {length:.3g} is added at {self.record.facts['site']}, at every position."

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        return {"next_token_kl": self._kl}

    def _kl(self) -> go.Figure:
        figure = go.Figure()
        for name, hue in (("steered", ORANGE), ("random", GREY)):
            part = self.table[self.table.vector.isin([name, "none"])].sort_values("scale")
            figure.add_scatter(x=part.scale, y=part.next_token_kl, name=name, line_color=hue)
        title = "How far the next token's distribution moves"
        return finish(figure, title, self.caption, "scale", "KL from unsteered (nats)", 320)

    def panels(self) -> dict[str, str]:
        rows = [["<b>scale</b>", "<b>steered</b>", "<b>random vector</b>"]]
        for scale, part in self.table.groupby("scale"):
            # At scale 0 the one unsteered generation fills both columns.
            steered, random = part.generation.iloc[[0, -1]]
            rows.append([f"{scale:g}", escape(steered), escape(random)])
        if len(removed := self.table.generation[self.table.scale.isna()]):
            rows.append(["removed in every block", *map(escape, removed)])
        body = "".join(f"<tr>{''.join(map(_CELL.format, row))}</tr>" for row in rows)
        prompt = (
            f'<p style="white-space:pre-wrap">{escape(prompt_text(self.record.settings["prompt"]))} …</p>'
        )
        return {"Generations": f'{prompt}<table class="interp-text" style="width:100%">{body}</table>'}
