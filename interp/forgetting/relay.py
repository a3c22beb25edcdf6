"""Xiang's linear relay model, in which attention is uniform, and the theorem's rate."""

import numpy as np
from jaxtyping import Float

from interp.forgetting.estimator import Windows


def dilution(prompt: float, length: int) -> Float[np.ndarray, " t"]:
    """P / (P + t): the prompt's share of uniform attention."""
    return prompt / (prompt + np.arange(1, length + 1))


def hops(blocks: int, prompt: float, length: int) -> Float[np.ndarray, "hop t"]:
    """What reaches t from the prompt through 1, 2, … averagings."""
    found = [dilution(prompt, length)]
    seen = prompt + np.arange(1, length + 1)
    while len(found) < blocks:
        found.append(found[-1].cumsum() / seen)
    return np.array(found)


def relay(
    gains: Float[np.ndarray, " block"], reach: Float[np.ndarray, "hop t"]
) -> Float[np.ndarray, "block t"]:
    """Xiang's recursion δ_l(t) = δ_{l−1}(t) + g_l (P + Σ_{j≤t} δ_{l−1}(j)) / (P + t), from δ_0 = 0.

    Unrolled, that is a sum of the `hops`, the k-th weighted by the coefficient of x^k in Π_{i≤l} (1 + g_i x).
    """
    weights = np.zeros((len(gains) + 1, len(gains) + 1))
    weights[:, 0] = 1
    for block, gain in enumerate(gains):
        weights[block + 1, 1:] = weights[block, 1:] + gain * weights[block, :-1]
    return weights[1:, 1:] @ reach


def fit_relay(
    distance: Float[np.ndarray, "block window"], prompt: float, windows: Windows
) -> tuple[Float[np.ndarray, " block"], Float[np.ndarray, "block window"]]:
    """The gains whose curves have the measured shapes, and those curves. NaN distances are left out.

    Each block's amplitude is free, since its distance is in units of its own σ.
    """
    from scipy.optimize import least_squares

    known, target = np.isfinite(distance), np.log(distance)
    reach = windows.mean(hops(len(distance), prompt, int(windows.ends[-1])))

    def curves(log_gains: np.ndarray) -> np.ndarray:
        logs = np.log(relay(np.exp(log_gains), reach))
        offset = np.where(known, target - logs, 0).sum(-1) / np.maximum(known.sum(-1), 1)
        return logs + offset[:, None]

    def residuals(log_gains: np.ndarray) -> np.ndarray:
        # Swapping the first two gains changes no shape, so a slight preference for even gains settles ties.
        return np.r_[(curves(log_gains) - target)[known], 0.01 * np.diff(log_gains)]

    best = least_squares(residuals, np.full(len(distance), -1.0), bounds=(-9, 3), max_nfev=60).x
    return np.exp(best), np.where(known.any(-1, keepdims=True), np.exp(curves(best)), np.nan)


def bound_shape(t: np.ndarray, blocks: int) -> np.ndarray:
    """Xiang's bound (L + ln t)^(L−1) / t, relative to its first value. Its constant is too large to draw."""
    return ((blocks + np.log(t)) / (blocks + np.log(t[0]))) ** (blocks - 1) * t[0] / t
