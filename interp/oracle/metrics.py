"""Accuracy and calibration of confidences p for outcomes y, as in Torrielli et al. (arXiv 2605.26045)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.stats.intervals import group_numbers, percentiles, resample_counts

NAMES = ("accuracy", "ece", "brier", "nll", "auroc")
Rows = Float[np.ndarray, " row"]
_LEVELS = 256
"""So many distinct confidences under all draws fit a processor's cache."""


def bins(p: Rows) -> np.ndarray:
    """Ten bins [lo, hi), the last closed.

    Three of `linspace`'s edges lie just above 0.3, 0.6 and 0.7, as in the paper.
    """
    return np.minimum(np.searchsorted(np.linspace(0, 1, 11), p, side="right") - 1, 9)


class _Grouped:
    """Rows summed by group once, so that a draw of weights costs one pass over the distinct confidences."""

    def __init__(self, p: Rows, y: Rows, group: np.ndarray) -> None:
        from scipy.sparse import csr_array

        self.count = int(group.max()) + 1
        clipped = np.clip(p, 1e-10, 1 - 1e-10)
        nll = -(y * np.log(clipped) + (1 - y) * np.log(1 - clipped))
        self.sums = np.stack([np.bincount(group, x) for x in (np.ones_like(p), y, (p - y) ** 2, nll)])
        self.bin_gaps = csr_array((y - p, (bins(p), group)), shape=(10, self.count))
        levels, rank = np.unique(p, return_inverse=True)
        right, wrong = (csr_array((x, (rank, group)), shape=(len(levels), self.count)) for x in (y, 1 - y))
        starts = range(0, len(levels), _LEVELS)
        self.blocks = [(right[i : i + _LEVELS], wrong[i : i + _LEVELS]) for i in starts]

    def _wins(self, weights: Float[np.ndarray, "group draw"]) -> Float[np.ndarray, " draw"]:
        """Pairs in which a right row is more confident than a wrong one; a tie is half."""
        wins, wrong_below = np.zeros(weights.shape[1]), np.zeros(weights.shape[1])
        for right_rows, wrong_rows in self.blocks:
            right, wrong = right_rows @ weights, wrong_rows @ weights
            up_to = wrong.cumsum(0)
            wins += wrong_below * right.sum(0) + np.einsum("ld,ld->d", right, up_to - wrong / 2)
            wrong_below += up_to[-1]
        return wins

    def metrics(self, counts: Float[np.ndarray, "draw group"]) -> Float[np.ndarray, "draw 5"]:
        """The five metrics when each group counts so many times."""
        weights = np.ascontiguousarray(counts.T)
        n, right, brier, loss = self.sums @ weights
        ece = np.abs(self.bin_gaps @ weights).sum(0)
        pairs = right * (n - right)
        auroc = np.where(pairs > 0, self._wins(weights) / np.maximum(pairs, 1), 0.5)
        return np.stack([right / n, ece / n, brier / n, loss / n, auroc], -1)


def scores(p: Rows, y: Rows) -> dict[str, float]:
    """The metrics of Torrielli et al. AUROC is P(p_right > p_wrong) + P(tie) / 2, and 0.5 if one class is missing."""
    values = _Grouped(p, y, np.zeros(len(p), int)).metrics(np.ones((1, 1)))[0]
    return dict(zip(NAMES, values.tolist(), strict=True))


def with_intervals(p: Rows, y: Rows, words: Iterable[Any]) -> dict[str, Any]:
    """Ours: rows of one word are not independent, so words are resampled. Without words, up to 2,000 groups of rows."""
    groups = group_numbers(i % 2000 if word is None else word for i, word in enumerate(words))
    grouped = _Grouped(p, y, groups)
    draws = np.concatenate([grouped.metrics(counts) for counts in resample_counts(grouped.count)])
    row: dict[str, Any] = {"n": len(p)}
    for (name, value), drawn in zip(scores(p, y).items(), draws.T, strict=True):
        row |= percentiles(value, drawn if grouped.count > 1 else drawn * np.nan).columns(name)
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
