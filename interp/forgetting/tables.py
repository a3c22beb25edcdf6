"""From each pair's statistics to the exponents, with the reason wherever there is none."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from interp.forgetting.estimator import FLOOR, MIN_WINDOWS, SIGNAL, WINDOW, Windows, exponent, local_exponent
from interp.forgetting.relay import dilution, fit_relay
from interp.stats.intervals import percentiles, resampled_means

REASONS = {
    "too short": (
        f"a fit needs {MIN_WINDOWS} windows, so a continuation of {MIN_WINDOWS * WINDOW} tokens or more. "
        "Raise length."
    ),
    "one continuation": (
        "the estimator needs two or more continuations that differ. The per-token distances and their "
        "exponents need only one."
    ),
    "no difference": (
        "the two runs' states become equal to rounding, so the prompt is gone rather than fading by a "
        "power law."
    ),
    "rounding": "the tail is within half-precision rounding, which flattens it. Use compute_dtype float32.",
    "under the noise floor": (
        "the signal is not positive in some window, or is under the noise floor in most. Use more "
        "continuations or pairs, or a shorter length."
    ),
}


def _reason(signal: np.ndarray, flagged: np.ndarray, rounded: bool, half_precision: bool) -> str:
    """For one block: why no α is given, if none is."""
    if len(signal) < MIN_WINDOWS:
        return "too short"
    if rounded:
        return "rounding" if half_precision else "no difference"
    if np.isnan(signal).any():
        return "one continuation"
    return "under the noise floor" if (signal <= 0).any() or flagged.mean() > 0.5 else ""


def _alpha_interval(t: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """[2, block]. A draw whose signal vanishes counts as decaying without limit, rather than being dropped."""
    alphas = np.nan_to_num(exponent(t, draws), nan=np.inf)
    limits = np.percentile(alphas, [2.5, 97.5], axis=0, method="nearest")
    return np.where(np.isfinite(limits), limits, np.nan)


def arm_tables(
    arrays: Mapping[str, np.ndarray],
    prompt: float,
    windows: Windows,
    rounding: np.ndarray,
    *,
    with_relay: bool,
    gone: np.ndarray | bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each block, and a row for each block and window. Pairs are averaged before any logarithm.

    `gone` marks the blocks whose last window the prompt cannot reach, so that any distance there is rounding.
    """
    t, by_pair = windows.centres, arrays["statistics"].astype(float)
    signal, noise_term, mean_square, noise = by_pair.mean(0)
    l2, relative, cosine = windows.mean(arrays["distances"].mean(0, dtype=float))
    draws = resampled_means(by_pair[:, SIGNAL], range(len(by_pair)))
    flagged = signal < FLOOR * noise_term
    rounded = (relative < rounding[:, None]).any(-1) | gone
    half_precision = np.full(len(signal), rounding[0] > 1e-6) & np.logical_not(gone)
    reasons = np.array([_reason(*row) for row in zip(signal, flagged, rounded, half_precision, strict=True)])
    usable = reasons == ""
    summary = pd.DataFrame({"block": range(len(signal)), "alpha": exponent(t, signal)})
    summary["alpha_low"], summary["alpha_high"] = _alpha_interval(t, draws)
    summary.loc[~usable, "alpha":] = np.nan
    clear = np.logical_and.accumulate(~flagged & (signal > 0), -1).sum(-1)  # windows before the first flag
    others = {
        "alpha_clear": [exponent(t[:n], row[:n]) for n, row in zip(clear, signal, strict=True)],
        "alpha_m": exponent(t, mean_square),
        "beta": exponent(t, noise),
        "alpha_l2": exponent(t, l2**2),
        "alpha_cosine": exponent(t, cosine),  # quadratic in Δ, as S is
    }
    summary = summary.assign(flagged=flagged.sum(-1), windows=len(t), pairs=len(by_pair), no_alpha=reasons)
    for name, values in others.items():
        summary[name] = np.where(rounded, np.nan, np.array(values, float))
    fitted = np.full_like(signal, np.nan)
    if with_relay and usable.any():
        gains, fitted = fit_relay(np.sqrt(np.where(usable[:, None], signal, np.nan)), prompt, windows)
        # The first block's shape does not depend on its gain, which only the later blocks reveal.
        gains = np.where(usable & usable[1:].any(), gains, np.nan)
        summary = summary.assign(relay_gain=gains, alpha_relay=exponent(t, fitted**2))
    columns = percentiles(signal, draws).columns("signal") | {
        "floor": FLOOR * noise_term,
        "flagged": flagged,
        "local_exponent": np.where(rounded[:, None], np.nan, local_exponent(t, signal)),
        "mean_square": mean_square,
        "noise": noise,
        "l2": l2,
        "relay": fitted,
    }
    block, window = (index.ravel() for index in np.indices(signal.shape))
    flat = {name: values.ravel() for name, values in columns.items()}
    return summary, pd.DataFrame({"block": block, "t": t[window]} | flat)


def dilution_exponent(prompt: float, windows: Windows) -> float:
    """The α that P / (P + t) gets on these windows, which is below 1."""
    share = windows.mean(dilution(prompt, int(windows.ends.max(initial=0))))
    return float(exponent(windows.centres, share**2))


def perplexities(losses: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Each arm's perplexity on the continuations, and its ratio to the first arm's on the same pairs."""
    base, rows = next(iter(losses.values())), []
    for arm, loss in losses.items():
        change = (loss - base).dropna().to_numpy(float)
        ratio = percentiles(np.exp(change.mean()), np.exp(resampled_means(change, range(len(change)))))
        row = {"arm": arm, "pairs": len(loss), "perplexity": np.exp(loss.mean())}
        rows.append(row | ratio.columns("times_unbiased"))
    return pd.DataFrame(rows)
