"""Accuracy and calibration of confidences p for outcomes y, as the paper defines them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.stats.intervals import percentiles, resample_counts

NAMES = ("accuracy", "ece", "brier", "nll", "auroc")
Rows = Float[np.ndarray, " row"]


def bins(p: Rows) -> np.ndarray:
    """Ten bins [lo, hi), the last closed.

    Three of `linspace`'s edges lie just above 0.3, 0.6 and 0.7, as in the paper.
    """
    return np.minimum(np.searchsorted(np.linspace(0, 1, 11), p, side="right") - 1, 9)


def _by_group(group: np.ndarray, column: np.ndarray, values: Rows, width: int) -> Any:
    from scipy.sparse import csr_array

    return csr_array((values, (group, column)), shape=(group.max() + 1, width))


def _weighted(
    p: Rows, y: Rows, group: np.ndarray, weights: Float[np.ndarray, "draw group"]
) -> Float[np.ndarray, "draw 5"]:
    """The five metrics when each group counts `weights` times."""
    clipped, (levels, rank) = np.clip(p, 1e-10, 1 - 1e-10), np.unique(p, return_inverse=True)
    nll = -(y * np.log(clipped) + (1 - y) * np.log(1 - clipped))
    n, accuracy, brier, loss = (
        weights @ np.bincount(group, x) for x in (np.ones_like(p), y, (p - y) ** 2, nll)
    )
    ece = np.abs(weights @ _by_group(group, bins(p), y - p, 10)).sum(-1)
    right, wrong = (weights @ _by_group(group, rank, x, len(levels)) for x in (y, 1 - y))
    wins, pairs = (right * (wrong.cumsum(-1) - wrong / 2)).sum(-1), accuracy * (n - accuracy)
    return np.stack(
        [accuracy / n, ece / n, brier / n, loss / n, np.where(pairs > 0, wins / np.maximum(pairs, 1), 0.5)],
        -1,
    )


def scores(p: Rows, y: Rows) -> dict[str, float]:
    """AUROC is P(p_right > p_wrong) + P(tie) / 2, and 0.5 if one class is missing."""
    return dict(zip(NAMES, _weighted(p, y, np.zeros(len(p), int), np.ones((1, 1)))[0].tolist(), strict=True))


def with_intervals(p: Rows, y: Rows, words: Iterable[Any]) -> dict[str, Any]:
    """Rows of one word are not independent, so words are resampled. Without words, rows are, in up to 2,000 groups."""
    counts, group = resample_counts(i % 2000 if word is None else word for i, word in enumerate(words))
    draws = np.concatenate(
        [
            _weighted(p, y, group, part)
            for part in np.array_split(counts, min(len(counts), 1 + len(p) // 5000))
        ]
    )
    row: dict[str, Any] = {"n": len(p)}
    for (name, value), drawn in zip(scores(p, y).items(), draws.T, strict=True):
        row |= percentiles(value, drawn if counts.shape[1] > 1 else drawn * np.nan).columns(name)
    return row


def outcomes(rows: pd.DataFrame) -> tuple[Rows, Rows]:
    return rows.confidence.to_numpy(float), rows.correct.to_numpy(float)


def summarise(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The metrics of each group of a table with confidence, correct and word."""
    found = []
    for key, part in rows.groupby(by, sort=False):
        cost = {"tokens": part.tokens.mean()} if "tokens" in part else {}
        words = [word if isinstance(word, str) else None for word in part.word]
        found.append(dict(zip(by, key, strict=True)) | with_intervals(*outcomes(part), words) | cost)
    return pd.DataFrame(found)


def risk_coverage(p: Rows, y: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The share of rows answered, and the error rate among them, as the threshold on p falls. Ties enter together."""
    _, rank = np.unique(-p, return_inverse=True)
    answered = np.bincount(rank).cumsum()
    return answered / len(p), np.bincount(rank, 1 - y).cumsum() / answered
