"""Straight-line fits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from interp.stats.intervals import Estimate


def slope(x: Float[np.ndarray, " point"], y: Float[np.ndarray, "... point"]) -> Any:
    """The least-squares slope along the last axis."""
    centred = x - x.mean()
    return (y * centred).sum(-1) / (centred**2).sum()


def t_interval(values: Sequence[float] | np.ndarray) -> Estimate:
    """The mean of a few independent values, with Student's 95% interval."""
    from scipy import stats

    mean = float(np.mean(values))
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else np.nan
    return Estimate(mean, mean - half, mean + half)


def slope_interval(x: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Estimate:
    """The mean of the groups' own slopes with its interval; for a single group, the regression's own interval."""
    from scipy import stats

    members = [where for group in np.unique(groups) if len(set(x[where := groups == group])) > 1]
    if len(members) != 1:
        return (
            t_interval([slope(x[m], y[m]) for m in members]) if members else Estimate(np.nan, np.nan, np.nan)
        )
    fit, freedom = stats.linregress(x[members[0]], y[members[0]]), members[0].sum() - 2
    half = stats.t.ppf(0.975, freedom) * fit.stderr if freedom else np.nan
    return Estimate(fit.slope, fit.slope - half, fit.slope + half)
