"""From measurements at each step to the life cycle's tables."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from interp.massive.lifecycle import quantities
from interp.runs.output import Output
from interp.stats.fits import slope, slope_interval, t_interval

LABELS = ("run", "seed", "decay", "fork")


def _one_run(
    steps: pd.DataFrame, arrays: Mapping[str, np.ndarray], settings: Mapping[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    x, at = arrays["state"], steps.step.to_numpy()
    top, median = arrays["depth"][:, steps.block.iloc[0]].T
    final = quantities.carriers(x[-1])
    steps = steps.assign(
        ratio=top / median,
        **quantities.consolidation(x),
        carriers=[", ".join(map(str, row)) for row in quantities.carriers(x)],
        jaccard=quantities.jaccard_with_final(x),
    )
    peak_step, peak_size = quantities.peak(at, steps.magnitude.to_numpy())
    row = {label: steps[label].iloc[0] for label in LABELS if label in steps} | {
        "birth": quantities.stays_from(at, steps.ratio.to_numpy() > settings["birth_ratio"]),
        "sink_birth": quantities.stays_from(at, steps.sink_rate.to_numpy() > settings["birth_sink_rate"]),
        "lock_in": quantities.stays_from(at, steps.jaccard.to_numpy() >= 0.5),
        "peak_step": peak_step,
        "peak_size": peak_size,
        "final_size": steps.magnitude.iloc[-1],
        "carriers": steps.carriers.iloc[-1],
        "carrier_share": steps.carrier_share.iloc[-1],
    }
    if "forces" in arrays and len(at) > 3 and np.isfinite(arrays["forces"][1:]).all():
        on_carriers = arrays["forces"][:, :, final].sum(-1)
        forces = pd.DataFrame(on_carriers, columns=quantities.FORCES, index=steps.index, dtype=float)
        forces["learning_rate"] /= len(final)
        y, rate = forces.weight_norm2.to_numpy(), forces.learning_rate.to_numpy()
        decay = (forces.decay_force / forces.weight_norm2.rolling(2).mean()).to_numpy()
        if np.ptp(y) > 0 and rate[1:].any():
            fit, forces["balance_fit"] = quantities.balance_fit(at, y, rate, decay)
            forces["balance_measured"] = quantities.integrate(at, y[0], forces.force.to_numpy(), rate, decay)
            row |= fit | {name: forces[name].mean() for name in ("push", "raw_push", "decay_force")}
        steps = steps.join(forces)
    return steps, row


def _overlap(summary: pd.DataFrame, d_model: int) -> pd.DataFrame:
    """|C ∩ C′| between runs that differ in their seed alone. By chance it is 9 / d."""
    rows = []
    for a, b in combinations(summary.to_dict("records"), 2):
        if a.get("decay") == b.get("decay") and not a.get("fork") and not b.get("fork"):
            shared = len(set(a["carriers"].split(", ")) & set(b["carriers"].split(", ")))
            rows.append({"a": a["run"], "b": b["run"], "shared_carriers": shared, "chance": 9 / d_model})
    return pd.DataFrame(rows)


def _fit(name: str, x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    r = np.corrcoef(x, y)[0, 1] if np.ptp(y) else np.nan
    return {"fit": name, "n": len(x), "r": r} | slope_interval(x, y, groups).columns("slope")


def _attenuation_fits(table: pd.DataFrame) -> pd.DataFrame:
    """ln G against the collective RMS and against the top channel, over all steps and variants."""
    table = table[(table[["rms", "top", "attenuation"]] > 0).all(axis=1)]
    rows = []
    for name, column in (("ln G on ln RMS", "rms"), ("ln G on ln top channel", "top")):
        x, y = np.log(table[column].to_numpy()), np.log(table.attenuation.to_numpy())
        if len(x) > 2:
            rows.append(_fit(name, x, y, table.run.to_numpy(str)))
    return pd.DataFrame(rows)


def lifecycle_tables(measured: Output, settings: Mapping[str, Any]) -> Output:
    """The arrays keep a row for each row of `steps`."""
    steps = measured.tables["steps"]
    runs = [
        _one_run(part, {name: array[part.index] for name, array in measured.arrays.items()}, settings)
        for _, part in steps.groupby("run", sort=False)
    ]
    summary = pd.DataFrame(row for _, row in runs)
    steps = pd.concat([part for part, _ in runs]).sort_index()
    first = ["run", "step", "magnitude", "ratio"]
    tables = {"summary": summary, "steps": steps[first + [column for column in steps if column not in first]]}
    tables["overlap"] = _overlap(summary, measured.arrays["state"].shape[1])
    if "attenuation" in measured.tables:
        tables["attenuation"] = measured.tables["attenuation"]
        tables["fits"] = _attenuation_fits(tables["attenuation"])
    return Output({name: table for name, table in tables.items() if len(table)}, dict(measured.arrays))


def runs_with_peaks(summary: pd.DataFrame) -> pd.DataFrame:
    return summary.query("fork == '' and decay > 0").dropna(subset="peak_step")


def decay_fits(summary: pd.DataFrame) -> pd.DataFrame:
    """McClendon et al.'s two laws: the peak's step and log size against ln λ. Intervals are over seeds."""
    peaks = runs_with_peaks(summary)
    if peaks.decay.nunique() < 2:
        return pd.DataFrame()
    x, seeds = np.log(peaks.decay.to_numpy()), peaks.seed.to_numpy()
    step = _fit("peak step on ln λ", x, peaks.peak_step.to_numpy(), seeds)
    size = _fit("ln peak size on ln λ", x, np.log(peaks.peak_size.to_numpy()), seeds)
    return pd.DataFrame([step, size])


def fork_slopes(steps: pd.DataFrame) -> pd.DataFrame:
    """How ln M and ln ρ change per 1,000 steps in each arm, over seeds."""
    rows = []
    for fork, arm in steps[steps.fork != ""].groupby("fork", sort=False):
        row = {"fork": fork, "seeds": arm.seed.nunique()}
        for column in ("magnitude", "rms"):
            runs = (run for _, run in arm.groupby("seed"))
            slopes = [1000 * slope(run.step.to_numpy(), np.log(run[column].to_numpy())) for run in runs]
            row |= t_interval(slopes).columns(f"ln_{column}_slope")
        rows.append(row)
    return pd.DataFrame(rows)
