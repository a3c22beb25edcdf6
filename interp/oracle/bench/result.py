"""The result of `bench_oracle`."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from interp.analysis.figures import GREY, band, colour, finish, literal
from interp.oracle import figures, metrics
from interp.oracle.bench import ORACLE_BENCH
from interp.oracle.released import oracle_name
from interp.runs.output import Output
from interp.runs.record import Record
from interp.runs.result import Result
from interp.wording import counted

LENS, PROBE, OTHER = BASELINES = ("logit lens", "linear probe", "another item's activations")
_KEYS = ["vocabulary", "method"]
_COSTLY = ("bootstrap", "mass", "mcmc-agreement", "steering", "forced-choice")


def controlled_words(words: Sequence[str]) -> dict[int, list[str]]:
    """The paper's draws of N = 2, 5, 10 and 20 target words. They filter finished rows; the candidates stay."""
    rng = random.Random(42)
    return {n: rng.sample(list(words), n) for n in (2, 5, 10, 20) if n <= len(words)}


def triage_curves(rows: pd.DataFrame) -> pd.DataFrame:
    """Cost and calibration when a costly method replaces the log-probability score below each threshold."""
    found = []
    for (vocabulary, method), costly in rows[rows.method.str.startswith(_COSTLY)].groupby(_KEYS, sort=False):
        cheap = (
            rows[(rows.method == "logprob") & (rows.vocabulary == vocabulary)]
            .set_index("item")
            .reindex(costly.item)
        )
        for below in [*np.linspace(0, 0.9, 10), 0.95, 0.99, np.inf] if cheap.confidence.notna().all() else ():
            up = (cheap.confidence < below).to_numpy()
            p, y = (
                np.where(up, b, a)
                for a, b in zip(metrics.outcomes(cheap), metrics.outcomes(costly), strict=True)
            )
            # Both share the prompt and the likeliest reply, so the larger cost stands for their union.
            cost = np.where(
                up, np.maximum(cheap.tokens.to_numpy(), costly.tokens.to_numpy()), cheap.tokens
            ).mean()
            found.append(
                {
                    "vocabulary": vocabulary,
                    "method": method,
                    "below": min(below, 1),
                    "escalated": up.mean(),
                    "tokens": cost,
                }
                | metrics.scores(p, y)
            )
    return pd.DataFrame(found)


class OracleBenchmark(Result):
    """`table` has every method over all items. `tables` go on by tier, word and controlled N, down to `predictions`."""

    kind = ORACLE_BENCH.kind
    title = "Oracle benchmark"
    main_stages = ("judge",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        joined = Output.join([outputs["judge"], outputs.get("probe", Output())]).tables
        items = joined["items"]
        rows = (
            items[["item", "tier", "word"]]
            .merge(joined["verdicts"], how="right")
            .sort_values("item", kind="stable", ignore_index=True)
        )
        rows.insert(7, "correct", rows.answer == rows.word)
        drawn = [
            rows[rows.word.isin(words)].assign(N=n)
            for n, words in controlled_words(record.facts["words"]).items()
        ]
        tables = {
            "summary": metrics.summarise(rows, _KEYS),
            "tiers": metrics.summarise(rows, ["tier", *_KEYS]),
            "words": rows.groupby(["word", *_KEYS], sort=False)[["correct", "confidence"]]
            .mean()
            .rename(columns={"correct": "accuracy"})
            .reset_index(),
            "controlled_n": metrics.summarise(pd.concat(drawn), ["N", *_KEYS]),
            "triage": triage_curves(rows),
            "items": items,
            "predictions": rows,
        }
        if record.settings["baselines"] and record.status == "finished" and PROBE not in set(rows.method):
            record.notes.append(
                "The linear probe is tested on other contexts than it learnt from, so it needs n_contexts of 2 or more."
            )
        if rows.correct[rows.method == rows.method[0]].nunique() < 2:
            record.notes.append(
                "The oracle is always right or always wrong here, so AUROC is undefined; 0.5 is the paper's convention."
            )
        return Output({name: table for name, table in tables.items() if len(table)})

    @property
    def caption(self) -> str:
        return f"{super().caption}, {oracle_name(self.record)}"

    @property
    def detail(self) -> str:
        facts = self.record.facts
        return (
            f"{self.caption} · {counted(facts['tokens'], 'token')} after block {facts['layer']} · "
            f"{counted(len(self.tables['items']), 'item')}, {counted(len(facts['words']), 'word')}"
        )

    @property
    def _finding(self) -> str:
        first = figures.only(self.tables["tiers"], vocabulary=None, method=None)
        scores = ", ".join(f"{row.accuracy:.0%} for {row.tier}" for row in first.itertuples())
        return (
            f"The oracle names the word ({first.method.iloc[0]}): {scores}. Guessing among the candidates "
            f"gives {1 / len(self.record.facts['words']):.0%}."
        )

    def brief(self) -> pd.DataFrame:
        return self.table[
            [
                *_KEYS,
                "n",
                "accuracy",
                "accuracy_low",
                "accuracy_high",
                "ece",
                "brier",
                "nll",
                "auroc",
                "tokens",
            ]
        ]

    def data(self) -> dict[str, Any]:
        return {"rows": self.table, "chance": 1 / len(self.record.facts["words"])} | {
            name: self.tables.get(name) for name in ("tiers", "controlled_n")
        }

    def options(self) -> dict[str, Sequence[Any]]:
        return {
            "vocabulary": self.table.vocabulary.unique().tolist(),
            "tier": ["all", *self.tables["items"].tier.unique()],
            "metric": ["ece", "brier", "auroc", "accuracy"],
        }

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        found: dict[str, Callable[..., go.Figure]] = {
            "accuracy": self._accuracy,
            "reliability": self._reliability,
            "risk_coverage": self._risk,
        }
        return found | {
            name: draw
            for name, draw in (("triage", self._triage), ("controlled_n", self._controlled))
            if name in self.tables
        }

    def _methods(self, vocabulary: str | None, tier: str) -> dict[str, pd.DataFrame]:
        rows = figures.only(self.tables["predictions"], vocabulary=vocabulary, tier=tier)
        return figures.by_method(rows[~rows.method.isin(BASELINES)])

    def _accuracy(self, vocabulary: str | None = None) -> go.Figure:
        table, figure = figures.only(self.tables["tiers"], vocabulary=vocabulary), go.Figure()
        shown = table[table.method.isin([table.method.iloc[0], "forced-choice", *BASELINES])]
        for number, (method, part) in enumerate(figures.by_method(shown).items()):
            errors = {
                "array": part.accuracy_high - part.accuracy,
                "arrayminus": part.accuracy - part.accuracy_low,
                "color": GREY,
                "thickness": 1,
            }
            figure.add_bar(
                x=part.tier,
                y=part.accuracy,
                error_y=errors,
                name=method if method in BASELINES else f"oracle, {method}",
                marker_color=colour(number),
            )
        figure.add_hline(
            1 / len(self.record.facts["words"]),
            line={"color": GREY, "dash": "dot", "width": 1},
            annotation={"text": "guessing", "xanchor": "left"},
        )
        title = f"Naming the word, {table.vocabulary.iloc[0]} vocabulary"
        return finish(
            figure.update_yaxes(range=[0, 1.03]),
            title,
            self.detail,
            "where the word is",
            "accuracy (95% intervals over words)",
        )

    def _reliability(self, vocabulary: str | None = None, tier: str = "all") -> go.Figure:
        return figures.reliability(self._methods(vocabulary, tier), self.detail)

    def _risk(self, vocabulary: str | None = None, tier: str = "all") -> go.Figure:
        return figures.risk(self._methods(vocabulary, tier), self.detail)

    def _triage(self, vocabulary: str | None = None, metric: str = "ece") -> go.Figure:
        figure = go.Figure()
        for number, (method, part) in enumerate(
            figures.by_method(figures.only(self.tables["triage"], vocabulary=vocabulary)).items()
        ):
            hover = [f"below {row.below:.2f}: {row.escalated:.0%} of items" for row in part.itertuples()]
            figure.add_scatter(
                x=part.tokens,
                y=part[metric],
                name=literal(method),
                mode="lines+markers",
                line_color=colour(number),
                hovertext=hover,
            )
        return finish(
            figure,
            "Triage: from the log-probability score to each costly method",
            self.detail,
            "cost (tokens an item)",
            metric,
        )

    def _controlled(self, vocabulary: str | None = None, metric: str = "ece") -> go.Figure:
        table, figure = figures.only(self.tables["controlled_n"], vocabulary=vocabulary), go.Figure()
        for number, (method, part) in enumerate(
            figures.by_method(table[~table.method.isin(BASELINES)]).items()
        ):
            band(
                figure,
                part.N,
                part[metric],
                part[f"{metric}_low"],
                part[f"{metric}_high"],
                method,
                colour(number),
            )
        return finish(figure, "Controlled N", self.detail, "target words, N", metric)
