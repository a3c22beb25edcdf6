"""The results of patching, steering and probing."""

from collections.abc import Callable, Mapping
from html import escape

import pandas as pd
import plotly.graph_objects as go

from interp.activations import PATCH, PROBE, STEER
from interp.activations.alignment import Alignment, align, mismatch_view
from interp.analysis.figures import GREY, ORANGE, band, finish, head_map, token_map
from interp.model import prompt_text
from interp.runs.output import Output
from interp.runs.record import Record
from interp.runs.result import Result
from interp.stats.intervals import mean_interval
from interp.views.token_view import TokenView

_SITES = {
    "resid_post": "the residual stream",
    "attn_out": "attention's output",
    "mlp_out": "the MLP's output",
    "z": "each head",
}
_CELL = (
    '<td style="white-space:pre-wrap;text-align:left;vertical-align:top;padding:.4em .8em;'
    'border-top:1px solid #8884">{}</td>'
)


def _alignment(record: Record) -> Alignment:
    facts = record.facts  # format 1 has no ids
    return align(facts.get("ids", facts["tokens"]), facts.get("other_ids", facts["other_tokens"]))


class Patching(Result):
    """`restored` is 0 where the logit difference stays the other prompt's, and 1 where it becomes the first's."""

    kind = PATCH.kind
    title = "Activation patching"
    main_stages = ("patch",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        tables = outputs["patch"].tables
        summary = tables["patches"].sort_values("restored", ascending=False, kind="stable", ignore_index=True)
        if "position" in summary:
            summary.insert(2, "token", [record.facts["tokens"][p] for p in summary.position])
            if len(record.facts["tokens"]) != len(record.facts["other_tokens"]):
                summary["other_position"] = summary.position.map(_alignment(record).pairs)
        ends = tables["ends"].iloc[0]
        if ends.get("same_likeliest") and not (record.settings["target"] and record.settings["versus"]):
            record.notes.append(
                f"Both prompts have the same likeliest next token, so {ends.target!r} against {ends.versus!r} is not "
                "where their answers differ, and this map may mean little. Give target and versus, or prompts that "
                "end just before the answer."
            )
        return Output({"summary": summary, "ends": tables["ends"].head(1)})

    def brief(self) -> pd.DataFrame:
        return self.table.head(10)

    @property
    def _finding(self) -> str:
        ends = self.tables["ends"].iloc[0]
        return (
            f"The logit of {ends.target!r} minus that of {ends.versus!r} is {ends.prompt:.2f} on the prompt and "
            f"{ends.other_prompt:.2f} on the other.{self._best_patch()}"
        )

    def _best_patch(self) -> str:
        """In the residual stream some patch always restores all, so the best one says nothing."""
        if self.record.settings["site"] == "resid_post":
            return ""
        (best,) = self.table.head(1).itertuples()
        if "head" in self.table:
            return f" Patching head {best.block}.{best.head} restores most, {best.restored:.0%}."
        return f" Patching {best.token!r} in block {best.block} restores most, {best.restored:.0%}."

    def panels(self) -> dict[str, TokenView]:
        facts = self.record.facts
        view = mismatch_view(facts["tokens"], facts["other_tokens"], _alignment(self.record))
        return {"The two prompts": view}

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        return {"restored": self._restored}

    def _restored(self) -> go.Figure:
        across = "head" if "head" in self.table else "position"
        unit = "share of the difference restored"
        values = self.table.pivot(index="block", columns=across, values="restored")
        title = f"Patching {_SITES[self.record.settings['site']]} from the prompt into the other"
        if across == "head":
            return head_map(values.to_numpy(), title, self.caption, unit, ablated=self.record.ablated)
        labels, other_tokens = list(self.record.facts["tokens"]), self.record.facts["other_tokens"]
        for i, j in _alignment(self.record).pairs.items():
            if labels[i] != other_tokens[j]:
                labels[i] += f" /{other_tokens[j]}"
        by_position = values.reindex(columns=range(len(labels))).to_numpy()
        return token_map(by_position, labels, title, self.caption, unit, signed=True)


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
        body = "".join(f"<tr>{''.join(map(_CELL.format, row))}</tr>" for row in rows)
        prompt = (
            f'<p style="white-space:pre-wrap">{escape(prompt_text(self.record.settings["prompt"]))} …</p>'
        )
        return {"Generations": f'{prompt}<table class="interp-text" style="width:100%">{body}</table>'}


class Probes(Result):
    """Held-out accuracy by block. Intervals resample groups; `majority` is the accuracy of the commonest label."""

    kind = PROBE.kind
    title = "Linear probes"
    main_stages = ("fit",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        texts, predictions = outputs["texts"].tables["texts"], outputs["fit"].tables["predictions"]
        rows = []
        for block, part in predictions.groupby("block"):
            row = {"block": block, "n": len(texts)}
            for labels, column in (("true", "accuracy"), ("shuffled", "shuffled")):
                row |= mean_interval(part.correct[part.labels == labels], texts.group).columns(column)
            rows.append(row)
        summary = pd.DataFrame(rows).assign(majority=texts.label.value_counts(normalize=True).max())
        if not (summary.accuracy_low > summary[["shuffled", "majority"]].max(axis=1)).any():
            record.notes.append(
                "No block is clearly above the shuffled-label control and the commonest label."
            )
        return Output({"summary": summary, "predictions": predictions, "texts": texts})

    @property
    def _finding(self) -> str:
        best = self.table.loc[self.table.accuracy.idxmax()]
        return (
            f"The best block, {best.block:.0f}, is right on {best.accuracy:.0%} of {best.n:.0f} held-out texts, "
            f"against {best.shuffled:.0%} with shuffled labels."
        )

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        return {"accuracy": self._accuracy}

    def _accuracy(self) -> go.Figure:
        table, figure = self.table, go.Figure()
        for column, name, hue in (("accuracy", "true labels", ORANGE), ("shuffled", "shuffled labels", GREY)):
            low, high = table[f"{column}_low"], table[f"{column}_high"]
            band(figure, table.block, table[column], low, high, name, hue)
        dotted = {"color": GREY, "width": 1, "dash": "dot"}
        figure.add_hline(table.majority[0], line=dotted, annotation_text="commonest label")
        figure.update_yaxes(range=[0, 1.02])
        title = f"Probe accuracy at {self.record.settings['site']}"
        caption = f"{self.caption} · {self.record.facts['folds']}-fold cross-validation · 95% intervals"
        return finish(figure, title, caption, "block", "held-out accuracy")
