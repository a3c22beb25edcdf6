"""Saved runs side by side: detectors' agreement, ablation curves together, and any other run's summary."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from pydantic import Field

from interp.analysis.figures import GREY, colour, finish, heatmap, literal
from interp.analysis.study import Plan
from interp.errors import InterpError, did_you_mean
from interp.forgetting import figures as forgetting
from interp.heads.ablate.sweep_result import METRICS, AblationSweep, add_curves
from interp.heads.find.result import RetrievalHeads
from interp.heads.reading import ranked
from interp.inputs import Column, digest, read_rows
from interp.runs.job import Stage, Unit
from interp.runs.output import Output
from interp.runs.record import Record
from interp.runs.result import Result
from interp.runs.settings import Count, Settings, Source, Sources
from interp.wording import counted
from interp.workbench.compare import COMPARE, findings
from interp.workbench.instruments import open_run
from interp.workbench.titles import legend_names

_CONDITION = ["task", "detector", "selection", "k"]
_PUBLISHED = [
    *(Column(name) for name in ("task", "selection", "metric")),
    *(Column(name, required=False) for name in ("run", "detector", "source")),
    Column("k", "integer"),
    Column("published", "number"),
]


class CompareSettings(Settings):
    runs: Annotated[Sources, Field(min_length=1)]
    """Saved runs or heads JSON files. One heads run compares its own detectors."""
    top: Count = 10
    """How many top heads the overlap counts."""
    published: Source = None
    """A table of published figures to set beside the measured ones: task, detector, selection, k, metric, published."""


def agreement(scores: Mapping[str, np.ndarray], k: int) -> pd.DataFrame:
    """Spearman's ρ and the shared top heads of every two rankings of the same shape."""
    from scipy.stats import rankdata

    tops = {name: set(ranked(values, None)[:k]) for name, values in scores.items()}
    scored = {name: np.isfinite(values) for name, values in scores.items()}

    @cache
    def unit_ranks(name: str, among: bytes) -> np.ndarray:
        """Centred and of length 1, so that ρ is a dot product; NaN if the scores do not vary."""
        ranks = rankdata(scores[name].ravel()[np.frombuffer(among, bool)])
        if len(ranks) < 3 or not np.ptp(ranks):
            return np.full(1, np.nan)
        return (ranks - ranks.mean()) / np.linalg.norm(ranks - ranks.mean())

    rows = []
    for a, b in product(scores, repeat=2):
        if scores[a].shape == scores[b].shape:
            both = scored[a] & scored[b]
            rho = (unit_ranks(a, both.tobytes()) * unit_ranks(b, both.tobytes())).sum()
            overlap = len(tops[a] & tops[b])
            chance = len(tops[a]) * len(tops[b]) / both.size
            rows.append((a, b, min(max(rho, -1.0), 1.0), overlap, chance, np.count_nonzero(both)))
    return pd.DataFrame(rows, columns=["a", "b", "rank_correlation", "overlap", "chance", "heads"])


def _measured(published: Mapping[str, Any], sweeps: Mapping[str, AblationSweep]) -> dict[str, Any]:
    """Our figure for a published one, from the first sweep that has it, or from the sweep that it names."""
    metric = published["metric"]
    for name, sweep in sweeps.items():
        table = sweep.tables.get("dissociation" if metric == "dissociation" else "summary", pd.DataFrame())
        if published["run"] not in ("", name) or f"{metric}_low" not in table:
            continue
        match = table[np.all([table[key] == published[key] for key in _CONDITION], axis=0)]
        if len(match):
            value, low, high = match[[metric, f"{metric}_low", f"{metric}_high"]].iloc[0]
            return {"run": name, "measured": value, "low": low, "high": high}
    return {"measured": np.nan, "low": np.nan, "high": np.nan}


def _tables(results: Mapping[str, Result], k: int, published: pd.DataFrame | None) -> Output:
    heads = {name: result for name, result in results.items() if isinstance(result, RetrievalHeads)}
    sweeps = {name: result for name, result in results.items() if isinstance(result, AblationSweep)}
    labels = legend_names({name: (result.record, result.path) for name, result in results.items()})
    runs = [
        {"run": name, "kind": r.kind, "model": r.caption, "finding": r.headline}
        | {"status": r.record.status, "label": labels[name]}
        for name, r in results.items()
    ]
    output = Output({"runs": pd.DataFrame(runs)})
    if heads:
        scores = {
            f"{name}: {d}" if len(heads) > 1 else d: r.scores(d)
            for name, r in heads.items()
            for d in r.detectors
        }
        output.tables["agreement"] = agreement(scores, k)
    for kind in dict.fromkeys(result.kind for name, result in results.items() if name not in heads):
        parts = {
            name: result.table.rename(columns={"run": "line"})  # a life cycle has runs of its own
            for name, result in results.items()
            if result.kind == kind
        }
        output.tables[kind] = pd.concat(parts, names=["run"]).reset_index(level=0).reset_index(drop=True)
    if curves := {name: r.tables["curves"] for name, r in results.items() if r.kind == "forget"}:
        output.tables["forget-curves"] = forgetting.overlay(curves)
    if published is not None:
        beside = pd.DataFrame(row | _measured(row, sweeps) for row in published.to_dict("records"))
        columns = ["run", *_CONDITION, "metric", "published", "measured", "low", "high", "source"]
        output.tables["published"] = beside[columns]
    return output


class Comparison(Result):
    """`tables` has `agreement` for heads runs, the other runs' summaries by kind, and `published` if given."""

    kind = COMPARE.kind
    title = "Comparison"
    main_stages = ("compare",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        tables = outputs["compare"].tables
        if "agreement" in tables and len(tables["agreement"]) < tables["agreement"].a.nunique() ** 2:
            record.notes.append(
                "Some runs have different numbers of layers or heads; their rankings are not compared."
            )
        if "status" in tables["runs"]:  # format 1 lacks it
            record.notes += [
                f"{label}: only the finished part of this run is compared."
                for label in tables["runs"].query("status != 'finished'").label
            ]
        if "published" in tables:
            record.notes.append(
                "The column `published` is quoted from its source. Only `measured` was computed here."
            )
        main = next(tables[name] for name in ("published", "agreement", *list(tables)[1:]) if name in tables)
        return Output({"summary": main} | tables)

    @property
    def caption(self) -> str:
        return "; ".join(dict.fromkeys(self.tables["runs"].model))

    def _labelled(self, name: str) -> str:
        """A run's name, or a ranking's or a curve's that starts with one, as legends give it."""
        runs = self.tables["runs"]
        for run, label in zip(runs.run, runs.get("label", runs.run), strict=True):
            if name == run or name.startswith(f"{run}: "):
                return label + name[len(run) :]
        return name

    @property
    def _finding(self) -> str:
        runs = self.tables["runs"]
        opening = counted(len(runs), "run")
        if unfinished := (runs.get("status", pd.Series()) == "unfinished").sum():
            opening += f", {unfinished} unfinished"
        found = findings.sentences(self.tables, self._labelled)
        if not found:
            found = [f"{self._labelled(run.run)}: {run.finding}" for run in runs.head(3).itertuples()]
        return " ".join([f"{opening}.", *found])

    def brief(self) -> pd.DataFrame:
        table = self.table
        if "rank_correlation" in table:
            return table[table.a == table.a.iloc[0]]
        if "alpha" in table:
            last_block = table.groupby("run").block.transform("max")
            return table.loc[table.block == last_block, :"flagged"]
        return table.iloc[:, :10]

    def options(self) -> dict[str, Sequence[Any]]:
        blocks: dict[str, Sequence[Any]] = {}
        if "forget" in self.tables:
            blocks["block"] = sorted(set(self.tables["forget"].block), reverse=True)
        if "ablate" not in self.tables:
            return blocks
        table = self.tables["ablate"]
        metrics = [metric for metric in METRICS if metric in table and table[metric].notna().any()]
        metrics.sort(key=lambda metric: metric != self.record.facts.get("metric"))
        if "published" in self.tables:
            metrics.sort(key=lambda metric: metric != self.tables["published"].metric.iloc[0])
        modes = [mode for mode in table["mode"].unique() if mode]
        return blocks | {"metric": metrics, "task": table.task.unique().tolist(), "mode": modes}

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        figures: dict[str, Callable[..., go.Figure]] = {}
        if "ablate" in self.tables:
            figures["curves"] = self._curves
        if "agreement" in self.tables:
            figures |= {name: partial(self._matrix, name) for name in ("rank_correlation", "overlap")}
        if "forget" in self.tables:
            alphas = forgetting.overlay(dict(list(self.tables["forget"].groupby("run", sort=False))))
            alphas["arm"] = alphas.arm.map(self._labelled)
            curves = self.tables["forget-curves"].assign(arm=lambda table: table.arm.map(self._labelled))
            if (curves.signal > 0).any():
                figures["forgetting"] = partial(forgetting.curves, alphas, curves, self.caption)
            figures["alpha"] = partial(forgetting.alphas, alphas, self.caption)
        return figures

    def _matrix(self, column: str) -> go.Figure:
        table, k = self.tables["agreement"], self.record.settings["top"]
        names = table.a.unique()
        values = table.pivot(index="a", columns="b", values=column).loc[names, names].to_numpy(float)
        labels = [literal(self._labelled(name)) for name in names]
        if signed := column == "rank_correlation":
            title, unit, text = "Rank correlation over all heads", "Spearman's ρ", "%{z:.2f}"
        else:
            title = f"Top-{k} overlap (chance: {table.chance.iloc[0]:.2f})"
            unit, text = f"shared among the top {k}", "%{z}"
        cells = heatmap(values, unit, signed=signed, x=labels, y=labels, texttemplate=text, xgap=1, ygap=1)
        figure = go.Figure(cells).update_yaxes(autorange="reversed")
        return finish(figure, title, self.caption, height=260 + 28 * len(names))

    def _curves(
        self, metric: str | None = None, task: str | None = None, mode: str | None = None
    ) -> go.Figure:
        for name, value in {"metric": metric, "task": task, "mode": mode}.items():
            if value and value not in (known := self.options()[name]):
                raise InterpError(f"These sweeps have no {name} {value!r}. {did_you_mean(value, known)}")
        first = {name: values[0] for name, values in self.options().items()}
        metric, task, mode = metric or first["metric"], task or first["task"], mode or first["mode"]
        table, figure = self.tables["ablate"], go.Figure()
        table = table[(table.task == task) & table["mode"].isin([mode, ""])]
        pairs = table[table.detector != ""][["run", "detector"]].drop_duplicates().itertuples(index=False)
        hues = {tuple(pair): colour(i) for i, pair in enumerate(pairs)}
        for run, part in table.groupby("run", sort=False):
            own = {detector: hue for (name, detector), hue in hues.items() if name == run}
            prefix = f"{self._labelled(run)}: " if len(self.tables["runs"]) > 1 else ""
            add_curves(figure, part, metric, own, prefix)
        if "published" in self.tables:
            quoted = self.tables["published"].query("task == @task and metric == @metric")
            lines = quoted.groupby(["run", "detector", "selection"], sort=False)
            for (run, detector, selection), part in lines:
                marker = {"symbol": "x", "size": 9, "color": hues.get((run, detector), GREY)}
                name = literal(" ".join(filter(None, ["published:", run, detector, selection])))
                figure.add_scatter(x=part.k, y=part.published, name=name, mode="markers", marker=marker)
        title = f"Ablating heads: {task} ({mode})"
        return finish(figure, title, self.caption, "heads ablated, k", METRICS[metric], 520)


def _names(sources: Sequence[Any]) -> list[str]:
    """The shortest endings of the paths that tell the runs apart."""
    paths = [
        Path(s) if isinstance(s, str) else s.path or Path(f"{s.kind} {i + 1}") for i, s in enumerate(sources)
    ]
    for depth in range(1, 5):
        if len(set(names := ["/".join(path.parts[-depth:]) for path in paths])) == len(paths):
            return names
    return [f"{i + 1}: {path.name}" for i, path in enumerate(paths)]


def _stored(output: Output, _: None, items: Sequence[Any]) -> Output:
    return output


def plan(_: None, settings: CompareSettings) -> Plan:
    published = None
    if settings.published is not None:
        rows = read_rows(settings.published, _PUBLISHED, what="published figures")
        published = pd.DataFrame(rows).fillna("")
    if not all(isinstance(run, str | Result) for run in settings.runs):
        raise InterpError("runs must be results, or the folders of saved runs.")
    opened = [open_run(run) if isinstance(run, str) else run for run in settings.runs]
    output = _tables(dict(zip(_names(settings.runs), opened, strict=True)), settings.top, published)
    facts = {}
    # If one sweep's model answers in sentences, only accuracy shows the effect in all of them.
    if any(isinstance(run, AblationSweep) and run.metrics[0] == "accuracy" for run in opened):
        facts["metric"] = "accuracy"
    content = digest([table.to_csv(index=False) for table in output.tables.values()])
    stage = Stage("compare", [Unit(partial(_stored, output), ["the runs"])])
    return Plan([stage], {"runs": content, "published": content}, facts)
