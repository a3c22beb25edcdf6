"""Torrielli et al.'s post-hoc calibrators (arXiv 2605.26045), as plain numbers, so that a saved one holds no code."""

import warnings
from typing import Any

import numpy as np

from interp.oracle.metrics import Rows

_CLIP = 1e-6


def _features(name: str, p: Rows) -> np.ndarray:
    """Beta calibration regresses on ln p and −ln(1 − p); temperature and Platt scaling on logit p."""
    p = np.clip(p, _CLIP, 1 - _CLIP)
    log_p, log_not_p = np.log(p), np.log1p(-p)
    return np.column_stack([log_p, -log_not_p] if name == "beta" else [log_p - log_not_p])


def fit(name: str, p: Rows, y: Rows) -> dict[str, Any]:
    """Both outcomes must occur in `y`."""
    from scipy.optimize import minimize_scalar
    from sklearn.isotonic import IsotonicRegression
    from sklearn.linear_model import LogisticRegression

    if name == "isotonic":
        steps = IsotonicRegression(out_of_bounds="clip").fit(p, y)
        return {"x": steps.X_thresholds_.tolist(), "y": steps.y_thresholds_.tolist()}
    x = _features(name, p)
    if name == "temperature":
        towards_error = (1 - 2 * y) * x.ravel()  # the NLL is the softplus of this logit
        best = minimize_scalar(
            lambda t: np.logaddexp(0, towards_error / t).mean(), bounds=(0.05, 20), method="bounded"
        )
        return {"weights": [1 / float(best.x)], "intercept": 0.0}
    with warnings.catch_warnings(action="ignore"):  # separable data never converges, and needs not
        line = LogisticRegression(C=1e6, max_iter=1000, tol=1e-8).fit(x, y)
    return {"weights": line.coef_[0].tolist(), "intercept": float(line.intercept_[0])}


def apply(name: str, parameters: dict[str, Any], p: Rows) -> Rows:
    if name == "isotonic":
        return np.clip(np.interp(p, parameters["x"], parameters["y"]), _CLIP, 1 - _CLIP)
    logit = _features(name, p) @ parameters["weights"] + parameters["intercept"]
    return np.clip(np.exp(-np.logaddexp(0, -logit)), _CLIP, 1 - _CLIP)


def fitting_half(words: np.ndarray | None, count: int, seed: int) -> np.ndarray:
    """The rows to fit on, as Torrielli et al. split them: half of the shuffled words, or without words, of the rows."""
    if words is None:
        return np.isin(np.arange(count), np.random.default_rng(2 + seed).permutation(count)[: count // 2])
    distinct = sorted(set(words))
    np.random.default_rng(1 + seed).shuffle(distinct)
    return np.isin(words, distinct[: len(distinct) // 2])
