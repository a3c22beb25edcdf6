"""The life cycle's quantities, from the sink token's state x at each step. C is x's top three channels.

The questions are McClendon et al.'s (arXiv 2610.00423). The formulas are our reconstruction, and may differ.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

CARRIERS = 3
FORCES = ("weight_norm2", "push", "force", "raw_push", "decay_force", "learning_rate")
"""For the weights w that write to C: ‖w‖², ⟨w, u⟩, F, ⟨w, −∇w⟩, λ ‖w‖² and η."""
States = Float[np.ndarray, "step d_model"]


def carriers(x: States) -> np.ndarray:
    return np.argsort(-np.abs(x), axis=-1, kind="stable")[..., :CARRIERS]


def consolidation(x: States) -> dict[str, np.ndarray]:
    """M = max |x_j|, ρ = RMS, C's share of p_j = x_j² / ‖x‖², the effective count 1 / Σ p_j², and RMS outside C."""
    squares = x.astype(float) ** 2
    total = squares.sum(-1)
    inside = np.take_along_axis(squares, carriers(x), -1).sum(-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "magnitude": np.abs(x).max(-1),
            "rms": np.sqrt(squares.mean(-1)),
            "carrier_share": inside / total,
            "effective_channels": total**2 / (squares**2).sum(-1),
            "rms_outside": np.sqrt((total - inside) / (x.shape[-1] - CARRIERS)),
        }


def jaccard_with_final(x: States) -> np.ndarray:
    """Lock-in: |C ∩ C_final| / |C ∪ C_final|."""
    shared = np.isin(carriers(x), carriers(x[-1])).sum(-1)
    return shared / (2 * CARRIERS - shared)


def stays_from(steps: Sequence[int] | np.ndarray, holds: np.ndarray) -> float:
    """The first step from which `holds` is true to the end; NaN if it is false at the end."""
    first = np.flatnonzero(~holds).max(initial=-1) + 1
    return float(steps[first]) if first < len(holds) else np.nan


def peak(steps: np.ndarray, magnitude: np.ndarray) -> tuple[float, float]:
    """The smoothed maximum's step and size. A maximum at either end is no peak, and gives NaN."""
    width = 1 + 2 * (len(steps) // 20)
    smooth = pd.Series(magnitude).rolling(width, center=True, min_periods=1).mean().to_numpy()
    at = int(smooth.argmax())
    # Within half a window of the end, the mean no longer sees both sides.
    return (float(steps[at]), float(smooth[at])) if 0 < at < len(steps) - 1 - width // 2 else (np.nan, np.nan)


def integrate(
    steps: np.ndarray, start: float, force: np.ndarray, rate: np.ndarray, decay: np.ndarray
) -> np.ndarray:
    """The balance model: y under dy/ds = 2η (F − λ y), with F, η and λ constant between steps."""
    y = [start]
    for span, f, eta, lam in zip(np.diff(steps), force[1:], rate[1:], decay[1:], strict=True):
        k = 2 * eta * lam * span
        y.append(y[-1] * np.exp(-k) + 2 * eta * f * span * (-np.expm1(-k) / k if k else 1))
    return np.array(y)


def balance_fit(
    steps: np.ndarray, y: np.ndarray, rate: np.ndarray, decay: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """Fit F = F₀ e^(−q s) to y = ‖w‖². For each q, y is linear in F₀, so only q is searched."""
    from scipy.optimize import minimize_scalar

    middles = np.r_[0, (steps[1:] + steps[:-1]) / 2 - steps[0]]
    span = steps[-1] - steps[0]
    unforced = integrate(steps, y[0], np.zeros_like(middles), rate, decay)

    def curve(fading: float) -> tuple[float, np.ndarray]:
        response = integrate(steps, 0, np.exp(-fading * middles / span), rate, decay)
        start = response @ (y - unforced) / (response @ response)
        return start, unforced + start * response

    def error(fading: float) -> float:
        _, fitted = curve(fading)
        return float(((fitted - y) ** 2).sum())

    grid = np.r_[-np.geomspace(10, 0.05, 15), 0, np.geomspace(0.05, 100, 25)]
    best = int(np.argmin([error(value) for value in grid]))
    neighbours = grid[max(0, best - 1)], grid[min(len(grid) - 1, best + 1)]
    fading = minimize_scalar(error, bounds=neighbours, method="bounded").x
    start, fitted = curve(fading)
    top = int(fitted.argmax())
    found = {
        "balance_f0": start,
        "balance_q": fading / span,
        "balance_r2": 1 - error(fading) / ((y - y.mean()) ** 2).sum(),
        "balance_peak_step": steps[top] if 0 < top < len(steps) - 1 else np.nan,
    }
    return found, fitted
