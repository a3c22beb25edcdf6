"""The stage that stores a mean ablation's means with the run, and ablations that use them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from interp.model import Edit, Head, Model, ablation
from interp.runs.job import Stage, Unit
from interp.runs.output import Output

Reference = Sequence[str | tuple[int, ...]] | None
"""Texts or token ids. None is the bundled calibration set."""


def _means(suffix: str, reference: Reference, model: Model, _: Sequence[Any]) -> Output:
    return Output(arrays={f"means.{kind}{suffix}": values for kind, values in model.means(reference).items()})


def means_stage(references: Mapping[str, Reference]) -> Stage:
    """A unit for each set of texts, by the suffix of its arrays' names."""
    units = [Unit(partial(_means, *item), ["the reference texts"]) for item in references.items()]
    return Stage("means", units)


def stored_means(earlier: Mapping[str, Output], suffix: str = "") -> dict[str, np.ndarray]:
    """`means.q` and `means.z`, each [layer, head, d_head]; empty if the run needs none."""
    arrays = earlier.get("means", Output()).arrays
    return {name: arrays[name + suffix] for name in ("means.q", "means.z") if name + suffix in arrays}


def ablation_with(means: Mapping[str, np.ndarray], heads: Sequence[Head], mode: str) -> Edit:
    """An ablation that takes its means, if `mode` needs any, from `stored_means`."""
    edit = ablation(heads, mode=mode)
    return edit.with_means(means[f"means.{edit.site_kind}"]) if edit.lacks_means else edit
