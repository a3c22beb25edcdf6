"""The results of following massive activations through training."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from interp.analysis.figures import BLUE, GREEN, GREY, ORANGE, colour, finish, literal
from interp.errors import InterpError, did_you_mean
from interp.massive.lifecycle import LIFECYCLE, LIFECYCLE_TRAIN
from interp.massive.lifecycle.tables import decay_fits, fork_slopes, lifecycle_tables
from interp.runs.output import Output
from interp.runs.record import Record
from interp.runs.result import Result
from interp.wording import counted

_CURVES = {
    "magnitude": ("The sink token's largest channel", "M = max |x|"),
    "ratio": ("Birth: top over median", "top / median"),
    "sink_rate": ("Attention sinks", "sink rate"),
    "jaccard": ("Carrier lock-in", "Jaccard index with the final top three"),
    "carrier_share": ("Consolidation", "top three channels' share of ‖x‖²"),
    "effective_channels": ("Consolidation", "effective number of channels"),
    "rms_outside": ("The other channels", "RMS outside the top three"),
    "token_gradient": ("The sink token's total gradient", "gradient norm"),
    "loss": ("Loss on the probe text", "nats a token"),
}
_MEASURED = ["run", "step", "block", "loss", "sink_rate", "token_gradient"]


class Lifecycle(Result):
    """`table` has a row for each run, and `tables["steps"]` one for each measurement. NaN means: never happened.

    The arrays follow `steps`: `state` is the sink token's, and `depth` each block's top magnitude and median.
    """

    kind = LIFECYCLE.kind
    title = "Life cycle of massive activations"
    main_stages = ("measure",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        measured = Output.join([outputs["measure"], outputs.get("fork", Output())])
        gaps = measured.tables.get("gaps", pd.DataFrame(columns=["run", "step"]))
        listed = "; ".join(
            f"{run} at step {', '.join(map(str, part.step))}" for run, part in gaps.groupby("run", sort=False)
        )
        if "steps" not in measured.tables:
            raise InterpError(
                f"The model is not finite in {listed}. Add checkpoints from before it diverged."
            )
        content = lifecycle_tables(measured, record.settings)
        if listed:
            content.tables["gaps"] = gaps
            record.notes.append(f"The model is not finite, and so has no measurement, in {listed}.")
        if "forces" not in content.arrays:
            record.notes.append(
                "Checkpoints hold no optimiser steps, so AdamW's forces and the balance model are missing. They are "
                "measured while a model trains."
            )
        elif "balance_fit" not in content.tables["steps"]:
            record.notes.append(
                "The forces and the balance model need four measurements, and an Adam or AdamW that trains the "
                "weights that write to the residual stream."
            )
        return content

    def measurements(self, up_to: int) -> Output:
        """What was measured up to a step, for a resumed training to go on from."""
        steps = self.tables["steps"]
        kept, raw = (
            (steps.step <= up_to).to_numpy(),
            [c for c in steps if c in _MEASURED or c.startswith("loss_without")],
        )
        tables = {"steps": steps[kept][raw]}
        if "attenuation" in self.tables:
            tables["attenuation"] = self.tables["attenuation"].query("step <= @up_to")
        return Output(tables, {name: array[kept] for name, array in self.arrays.items()})

    @property
    def caption(self) -> str:
        name = super().caption
        if not self.record.model:
            name = ", ".join(filter(None, [*self.table.run, name]))
        return f"{name} · after block {self.tables['steps'].block[0]}, position {self.record.settings['position']}"

    @property
    def _finding(self) -> str:
        row = self.table.iloc[0]
        level = f"above {self.record.settings['birth_ratio']:g} times the median"
        birth = (
            f"stays {level} from step {row.birth:,.0f}" if np.isfinite(row.birth) else f"never stays {level}"
        )
        peak = (
            f"peaks at {row.peak_size:,.1f} at step {row.peak_step:,.0f}"
            if np.isfinite(row.peak_step)
            else "has no peak"
        )
        return (
            f"{row.run}: the top entry {birth}. The sink's largest channel {peak}, and ends at "
            f"{row.final_size:,.1f} (channels {row.carriers})."
        )

    def brief(self) -> pd.DataFrame:
        return self.table[
            ["run", "birth", "sink_birth", "lock_in", "peak_step", "peak_size", "final_size", "carriers"]
        ]

    def data(self) -> dict[str, Any]:
        return {"runs": self.table} | {
            name: t for name, t in self.tables.items() if name not in ("summary", "attenuation")
        }

    def options(self) -> dict[str, Sequence[Any]]:
        return {
            "run": self.table.run.tolist(),
            "step": sorted(self.tables["steps"].step.unique().tolist(), reverse=True),
        }

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        figures: dict[str, Callable[..., go.Figure]] = {
            "magnitude": partial(self._curves, "magnitude"),
            "at_a_step": self._at_step,
        }
        figures |= {name: partial(self._curves, name) for name in _CURVES} | {"redundancy": self._redundancy}
        if "attenuation" in self.tables:
            figures["attenuation"] = self._attenuation
        if "balance_fit" in self.tables["steps"]:
            figures |= {"forces": self._forces, "balance": self._balance}
        return figures

    def _run(self, run: str | None) -> pd.DataFrame:
        steps = self.tables["steps"]
        if run and run not in set(steps.run):
            raise InterpError(f"There is no run {run!r}. {did_you_mean(run, self.table.run)}")
        return steps[steps.run == (run or steps.run[0])]

    def _curves(self, column: str, forks: bool = False) -> go.Figure:
        steps, figure = self.tables["steps"], go.Figure()
        if "fork" in steps:
            steps = (
                steps[(steps.fork != "") | (steps.decay == self.record.settings["fork_decay"])]
                if forks
                else steps[steps.fork == ""]
            )
        families = steps.run.str.replace(r", seed \d+$", "", regex=True)
        for number, (family, runs) in enumerate(steps.groupby(families, sort=False)):
            for i, (_, part) in enumerate(runs.groupby("run", sort=False)):
                if "gaps" in self.tables:  # rows without values, at which the line breaks
                    gaps = self.tables["gaps"]
                    part = pd.concat([part, gaps[gaps.run == part.run.iloc[0]]]).sort_values("step")
                name, mode = literal(family), "lines" if len(part) > 30 else "lines+markers"
                figure.add_scatter(
                    x=part.step,
                    y=part[column],
                    name=name,
                    legendgroup=name,
                    showlegend=not i,
                    mode=mode,
                    line={"color": colour(number), "width": 1.5},
                )
        if column in ("magnitude", "ratio", "token_gradient"):
            figure.update_yaxes(type="log", dtick="D2", minorloglabels="complete")
        title, unit = _CURVES[column]
        return finish(
            figure,
            "Dropping weight decay at the peak" if forks else title,
            self.caption,
            "training step",
            unit,
        )

    def _at_step(self, run: str | None = None, step: int | None = None) -> go.Figure:
        part = self._run(run)
        row = part.index[-1] if step is None else (part.step - step).abs().idxmin()
        x, depth = self.arrays["state"], self.arrays["depth"]
        figure = make_subplots(1, 2, column_widths=[0.62, 0.38], horizontal_spacing=0.1)
        stems = np.stack([np.zeros_like(x[row]), x[row], np.full_like(x[row], np.nan)], 1).ravel()
        figure.add_scatter(
            x=np.repeat(np.arange(x.shape[1]), 3),
            y=stems,
            mode="lines",
            line_color=BLUE,
            name="sink token",
            row=1,
            col=1,
        )
        for i, (name, hue) in enumerate((("top", ORANGE), ("median", GREY))):
            figure.add_scatter(y=depth[row, :, i], name=name, line_color=hue, row=1, col=2)
        # The axes stay the same at every step, so that growth shows as the slider moves.
        limit, sizes = 1.05 * np.abs(x[part.index]).max(), np.log10(np.maximum(depth[part.index], 1e-6))
        figure.update_layout(
            xaxis_title="channel",
            yaxis={"title": "activation", "range": [-limit, limit]},
            xaxis2={"title": "block", "dtick": 1 + depth.shape[1] // 8},
            yaxis2={
                "title": "magnitude",
                "type": "log",
                "dtick": 1,
                "range": [sizes.min() - 0.1, sizes.max() + 0.1],
            },
        )
        return finish(figure, f"{part.run[row]}, at step {part.step[row]:,}", self.caption)

    def _lines(
        self, run: str | None, lines: Mapping[str, tuple[str, str]], title: str, unit: str
    ) -> go.Figure:
        part, figure = self._run(run), go.Figure()
        for column, (name, hue) in lines.items():
            figure.add_scatter(x=part.step, y=part[column], name=name, line_color=hue, mode="lines")
        return finish(figure, f"{title}: {part.run.iloc[0]}", self.caption, "training step", unit)

    def _redundancy(self, run: str | None = None) -> go.Figure:
        lines = {f"loss_without_{i}": (f"carrier {i} zeroed", colour(i)) for i in (1, 2, 3)}
        return self._lines(
            run,
            lines | {"loss_without_all": ("all three", ORANGE)},
            "Redundancy",
            "added loss (nats a token)",
        )

    def _forces(self, run: str | None = None) -> go.Figure:
        lines = {"push": ("AdamW's push ⟨w, u⟩", ORANGE), "force": ("F, with the step's own size", GREEN)}
        lines |= {"raw_push": ("raw gradient ⟨w, −∇w⟩", BLUE), "decay_force": ("decay λ‖w‖²", GREY)}
        return self._lines(run, lines, "Forces on the carriers' weights", "mean since the last measurement")

    def _balance(self, run: str | None = None) -> go.Figure:
        lines = {
            "weight_norm2": ("measured", ORANGE),
            "balance_measured": ("from the measured F", GREEN),
            "balance_fit": ("fitted F₀e^(−qs)", BLUE),
        }
        figure = self._lines(run, lines, "The balance model", "‖w‖² of the carriers' weights")
        return figure.update_traces(line_dash="dot", selector=1)

    def _attenuation(self, run: str | None = None) -> go.Figure:
        name, figure = self._run(run).run.iloc[0], go.Figure()
        table = self.tables["attenuation"].query("run == @name and rms > 0")
        for i, (variant, part) in enumerate(table.groupby("variant", sort=False)):
            figure.add_scatter(
                x=part.rms,
                y=part.attenuation,
                name=variant,
                mode="markers",
                marker={"color": colour(i), "size": 5},
            )
        ends = np.array([table.rms.min(), table.rms.max()])
        figure.add_scatter(x=ends, y=1 / ends, name="1 / ρ", mode="lines", line={"color": GREY, "width": 1})
        figure.update_xaxes(type="log", dtick=1).update_yaxes(type="log", dtick=1)
        return finish(
            figure,
            f"Gradient attenuation through the next norm: {name}",
            self.caption,
            "collective RMS ρ",
            "G",
        )


class DecaySweep(Lifecycle):
    """`tables["fits"]` has the peak's time and size against λ, and `tables["forks"]` each arm's slopes."""

    kind = LIFECYCLE_TRAIN.kind
    title = "Weight-decay sweep"

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        content = super().reduce(record, outputs)
        summary = content.tables["summary"]
        content.tables["fits"] = pd.concat(
            [decay_fits(summary), content.tables.get("fits")], ignore_index=True
        )
        if len(forks := fork_slopes(content.tables["steps"])):
            content.tables["forks"] = forks
        if len(flat := summary.query("fork == '' and decay > 0 and peak_step != peak_step")):
            record.notes.append(
                f"No peak before the last step, so left out of the fits and forks: {'; '.join(flat.run)}."
            )
        return content

    @property
    def caption(self) -> str:
        s = self.record.settings
        return (
            f"Qwen3 shape, {counted(s['layers'], 'block')} of width {s['width']}, bigram-backcopy data "
            f"with a start token · after block {self.tables['steps'].block[0]}"
        )

    def _peak_fits(self) -> pd.DataFrame:
        fits = self.tables["fits"]
        return fits[fits.fit.str.endswith("λ")] if len(fits) else fits

    @property
    def _finding(self) -> str:
        if self._peak_fits().empty:
            return super()._finding
        time, size = (
            f"{r.slope:.{d}f} (95%: {r.slope_low:.{d}f} to {r.slope_high:.{d}f})".replace(
                " (95%: nan to nan)", ""
            )
            for r, d in zip(self._peak_fits().itertuples(), (0, 2), strict=True)
        )
        return f"The peak's size goes as λ to the power {size}. Its step changes by {time} for each unit of ln λ."

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        figures = super().figures()
        if not self._peak_fits().empty:
            figures["peaks"] = self._peaks
        if "forks" in self.tables:
            figures["forks"] = lambda: self._curves("magnitude", forks=True)
        return figures

    def _peaks(self) -> go.Figure:
        peaks = self.table.query("fork == '' and decay > 0").dropna(subset="peak_step")
        figure, x = make_subplots(1, 2, horizontal_spacing=0.12), np.log(peaks.decay)
        ends = np.array([x.min(), x.max()])
        for col, (column, fit) in enumerate(
            zip(("peak_step", "peak_size"), self._peak_fits().itertuples(), strict=True), 1
        ):
            y = peaks[column] if col == 1 else np.log(peaks[column])
            line = y.mean() + fit.slope * (ends - x.mean())
            figure.add_scatter(
                x=peaks.decay,
                y=peaks[column],
                mode="markers",
                marker_color=ORANGE,
                name="a run",
                showlegend=col == 1,
                row=1,
                col=col,
            )
            figure.add_scatter(
                x=np.exp(ends),
                y=line if col == 1 else np.exp(line),
                mode="lines",
                line_color=BLUE,
                name=f"slope {fit.slope:.3g}",
                row=1,
                col=col,
            )
        half = np.exp(np.log(peaks.peak_size).mean() - 0.5 * (ends - x.mean()))
        figure.add_scatter(
            x=np.exp(ends),
            y=half,
            mode="lines",
            line={"color": GREY, "dash": "dot"},
            name="−1/2, as published",
            row=1,
            col=2,
        )
        figure.update_xaxes(type="log", title="weight decay λ", tickvals=peaks.decay.unique())
        figure.update_layout(
            yaxis_title="peak step",
            yaxis2={"title": "peak size", "type": "log", "dtick": "D2", "minorloglabels": "complete"},
        )
        return finish(figure, "The peak against weight decay", self.caption)
