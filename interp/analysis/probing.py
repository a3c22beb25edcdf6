"""Cross-validated linear probes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from interp.errors import InterpError

Folds = list[tuple[np.ndarray, np.ndarray]]


def make_folds(labels: Sequence[Any], groups: Sequence[Any], count: int, seed: int) -> Folds:
    """Stratified folds that keep a group's items together, so that no text is tested after training on it."""
    from sklearn.model_selection import StratifiedGroupKFold

    support: dict[Any, set[Any]] = {}
    for label, group in zip(labels, groups, strict=True):
        support.setdefault(label, set()).add(group)
    if len(support) < 2:
        raise InterpError(
            "Every text has the same label, so there is nothing to tell apart. Give two or more labels."
        )
    rarest = min(support, key=lambda label: len(support[label]))
    if len(support[rarest]) < 2:
        raise InterpError(
            f"The label {rarest!r} has only one text or group, so it cannot be both learnt and tested. Add more."
        )
    splitter = StratifiedGroupKFold(min(count, len(support[rarest])), shuffle=True, random_state=seed)
    return list(splitter.split(np.zeros(len(labels)), labels, groups))


def _fitted(x: Float[np.ndarray, "item feature"], labels: np.ndarray, strength: float) -> Any:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LogisticRegression(C=1 / strength, max_iter=1000)).fit(x, labels)


def fitted_weights(
    x: Float[np.ndarray, "item feature"], labels: np.ndarray, strength: float
) -> tuple[Float[np.ndarray, "label feature"], Float[np.ndarray, " label"]]:
    """W and b for the features as they are, so that softmax(W x + b) is the probe's answer. Labels are sorted."""
    scaler, regression = _fitted(x, labels, strength)
    weights = regression.coef_ / scaler.scale_
    biases = regression.intercept_ - weights @ scaler.mean_
    if len(weights) == 1:  # two labels have one row, which is their difference
        return np.concatenate([-weights, weights]) / 2, np.concatenate([-biases, biases]) / 2
    return weights, biases


def held_out_predictions(
    x: Float[np.ndarray, "item feature"], labels: np.ndarray, folds: Folds, strength: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each item's label and its probability, from a logistic regression on standardised features that never saw it."""
    predicted, confidence = np.empty_like(labels), np.ones(len(labels))
    for train, test in (fold for fold in folds if len(fold[1])):
        if len(set(labels[train])) == 1:
            predicted[test] = labels[train][0]
            continue
        probe = _fitted(x[train], labels[train], strength)
        probabilities = probe.predict_proba(x[test])
        predicted[test], confidence[test] = probe.classes_[probabilities.argmax(-1)], probabilities.max(-1)
    return predicted, confidence
