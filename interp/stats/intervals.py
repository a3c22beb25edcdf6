"""Percentile bootstrap intervals that resample whatever is independent: needles, words, pairs."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

RESAMPLES = 1000
_COUNTS = 2**22


class Estimate(NamedTuple):
    """A value with its 95% interval. The interval is NaN when there is a single group to resample."""

    value: Any
    low: Any
    high: Any

    @classmethod
    def in_row(cls, row: Any, name: str) -> "Estimate":
        """The estimate that `columns` wrote under `name`, read back from one row of the table."""
        return cls(getattr(row, name), getattr(row, f"{name}_low"), getattr(row, f"{name}_high"))

    def columns(self, name: str) -> dict[str, Any]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def group_numbers(groups: Iterable[Any]) -> Int[np.ndarray, " item"]:
    """Each item's group, numbered in the order of the groups' names."""
    names = [str(group) for group in groups]
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.array([numbers[name] for name in names], int)


def resample_counts(groups: int, seed: int = 42) -> Iterator[Float[np.ndarray, "resample group"]]:
    """How often each resample draws each group, as many resamples at a time as take little memory."""
    rng, uniform, size = np.random.default_rng(seed), np.full(groups, 1 / groups), max(1, _COUNTS // groups)
    for start in range(0, RESAMPLES, size):
        yield rng.multinomial(groups, uniform, min(size, RESAMPLES - start)).astype(float)


def resampled_means(
    values: Float[np.ndarray, "item ..."], groups: Iterable[Any], seed: int = 42
) -> np.ndarray:
    """[resample, ...]: the mean over items when whole groups are drawn with replacement."""
    index = group_numbers(groups)
    sizes = np.bincount(index)
    sums = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(sums, index, values)
    means = np.concatenate(
        [
            np.tensordot(counts, sums, 1) / (counts @ sizes).reshape(-1, *[1] * (values.ndim - 1))
            for counts in resample_counts(len(sizes), seed)
        ]
    )
    return means if len(sizes) > 1 else np.full_like(means, np.nan)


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
