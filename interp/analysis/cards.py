"""A head's card: what several results on one model know of it."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from interp.model import Head
from interp.runs.record import Record
from interp.runs.result import Result

HEAD_KINDS = {
    "induction": "Induction score",
    "duplicate_token": "Duplicate-token score",
    "previous_token": "Previous-token score",
}
"""The arrays of `interp.analysis.head_kinds`, with their titles."""


def titled(arrays: Mapping[str, np.ndarray], titles: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Those of the arrays that a run has, for `head_measures`."""
    return {title: arrays[name] for name, title in titles.items() if name in arrays}


def is_alike(one: Record, other: Record) -> bool:
    """Whether a head is the same thing in both runs."""
    return one.is_of_the_same_model(other) and one.edits == other.edits


def with_others(own: Result, others: Result | Iterable[Result]) -> dict[str, Result]:
    """Results under distinct names, for `card`."""
    named = {"this run": own}
    for other in [others] if isinstance(others, Result) else others:
        if not is_alike(other.record, own.record):
            warnings.warn(
                f"{other.title} is left out: it is of another model, or of other edits.", stacklevel=3
            )
        named[f"{other.title} {len(named)}" if other.title in named else other.title] = other
    return named


def card(head: Head, results: Mapping[str, Result]) -> pd.DataFrame:
    """Each measure once, from the first of `results` that has it.

    Results of another model than the first's, or under other edits, are left out.
    """
    rows: dict[str, dict[str, Any]] = {}
    own = next(iter(results.values())).record
    for name, result in results.items():
        if not is_alike(result.record, own):
            continue
        for measure, values in result.head_measures().items():
            if measure not in rows and np.isfinite(values[head]):
                first, last = (values > values[head]).sum() + 1, (values >= values[head]).sum()
                place = f"{first}–{last}" if last > first else first
                rank = f"{place} of {np.isfinite(values).sum()}"
                rows[measure] = {"measure": measure, "value": float(values[head]), "rank": rank, "from": name}
    return pd.DataFrame(rows.values())
