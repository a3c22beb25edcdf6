"""Xiang's debiased estimator (arXiv 2610.24133). t counts continuation tokens from 1."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from interp.stats.fits import slope

WINDOW = 16
FLOOR = 3
"""A signal below this many times its noise term is flagged."""
MIN_WINDOWS = 3
SIGNAL = 0
"""Where S is among the `statistics`."""


@dataclass(frozen=True)
class Windows:
    """16-token windows that end at t = 16, 32, 64, …, and at the continuation's end if that is well past the last."""

    ends: np.ndarray

    @classmethod
    def of(cls, length: int) -> "Windows":
        ends = [WINDOW * 2**k for k in range(length.bit_length()) if WINDOW * 2**k <= length]
        if ends and length >= max(1.4 * ends[-1], ends[-1] + WINDOW):
            ends.append(length)
        return cls(np.array(ends, int))

    @property
    def centres(self) -> np.ndarray:
        return self.ends - (WINDOW - 1) / 2

    @property
    def index(self) -> np.ndarray:
        """[window, 16]: t − 1 of each window's tokens."""
        return self.ends[:, None] - WINDOW + np.arange(WINDOW)

    def mean(self, values: Float[np.ndarray, "... t"]) -> Float[np.ndarray, "... window"]:
        return values[..., self.index].mean(-1)


def statistics(h: Float[np.ndarray, "continuation 2 window channel"]) -> Float[np.ndarray, "4 window"]:
    """Xiang's signal S, its noise term, the mean square M and the noise N, from one pair's window means in a block."""
    n, h = len(h), h.astype(np.float64)
    unknown = np.full((4, h.shape[2]), np.nan)
    if n < 2 or not h.size:
        return unknown
    variance, delta = h.var(0, ddof=1).mean(0), h[:, 0] - h[:, 1]
    sigma2 = variance[0]  # each channel's, in the first window
    noise_term = delta.var(0, ddof=1) / n
    terms = np.stack([delta.mean(0) ** 2 - noise_term, noise_term, (delta**2).mean(0), variance])
    return (terms[..., sigma2 > 0] / sigma2[sigma2 > 0]).mean(-1) if sigma2.any() else unknown


def exponent(t: Float[np.ndarray, " window"], squares: Float[np.ndarray, "... window"]) -> np.ndarray:
    """Xiang's α, the slope of −½ ln S on ln t. NaN if any S is not positive, or if there are too few points."""
    if len(t) < MIN_WINDOWS:
        return np.full(squares.shape[:-1], np.nan)
    return slope(np.log(t), -0.5 * np.log(np.where(squares > 0, squares, np.nan)))


def local_exponent(t: Float[np.ndarray, " window"], squares: Float[np.ndarray, "... window"]) -> np.ndarray:
    """Xiang's local exponent: that slope between each window and the one before it; NaN for the first."""
    logs = -0.5 * np.log(np.where(squares > 0, squares, np.nan))
    return np.diff(logs, prepend=np.nan) / np.diff(np.log(t), prepend=np.nan)


def rounding_level(dtype: str, blocks: int) -> Float[np.ndarray, " block"]:
    """The relative distance that rounding alone gives two runs: a unit roundoff in each, adding up as a random walk."""
    bits = {"bfloat16": 8, "float16": 11}.get(dtype, 24)
    return 2.0**-bits * np.sqrt(2 * np.arange(1, blocks + 1))
