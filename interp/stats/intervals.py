"""Percentile bootstrap intervals that resample whatever is independent: needles, words, pairs."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

RESAMPLES = 1000


class Estimate(NamedTuple):
    """A value with its 95% interval. The interval is NaN when there is a single group to resample."""

    value: Any
    low: Any
    high: Any

    def columns(self, name: str) -> dict[str, Any]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def resample_counts(
    groups: Iterable[Any], seed: int = 42
) -> tuple[Float[np.ndarray, "resample group"], np.ndarray]:
    """How often each resample draws each group, and each item's group number."""
    labels, index = np.unique(np.array([str(group) for group in groups]), return_inverse=True)
    uniform = np.full(len(labels), 1 / len(labels))
    return np.random.default_rng(seed).multinomial(len(labels), uniform, RESAMPLES).astype(float), index


def resampled_means(
    values: Float[np.ndarray, "item ..."], groups: Iterable[Any], seed: int = 42
) -> np.ndarray:
    """[resample, ...]: the mean over items when whole groups are drawn with replacement."""
    counts, index = resample_counts(groups, seed)
    sums = np.zeros((counts.shape[1], *values.shape[1:]))
    np.add.at(sums, index, values)
    sizes = counts @ np.bincount(index)
    means = np.tensordot(counts, sums, 1) / sizes.reshape(-1, *[1] * (values.ndim - 1))
    return means if counts.shape[1] > 1 else np.full_like(means, np.nan)


def percentiles(value: Any, draws: Float[np.ndarray, "resample ..."]) -> Estimate:
    """`value` with the central 95% of its bootstrap `draws`."""
    low, high = np.percentile(draws, [2.5, 97.5], axis=0)
    return Estimate(value, low, high)


def mean_interval(values: Any, groups: Iterable[Any], seed: int = 42) -> Estimate:
    """The mean over the first axis with its interval. Items that are all NaN were not measured."""
    values = np.asarray(values, dtype=float)
    measured = ~np.isnan(values).all(axis=tuple(range(1, values.ndim)))
    if not measured.any():
        return Estimate(*[np.full(values.shape[1:], np.nan)[()]] * 3)
    kept = [group for group, keep in zip(groups, measured, strict=True) if keep]
    return percentiles(values[measured].mean(0), resampled_means(values[measured], kept, seed))
