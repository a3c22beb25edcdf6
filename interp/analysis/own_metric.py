"""A metric that the user gives as a Python function."""

from typing import Any

import numpy as np

from interp.errors import InterpError
from interp.inputs import digest

_UNCHECKED = (
    "the metric is a Python function, which cannot be checked; to vouch for it, pass metric_key, and change the "
    "key when the function changes"
)


def require_function(metric: Any, call: str) -> None:
    if metric is not None and not callable(metric):
        raise InterpError(f"metric must be a Python function, called as {call}.")


def as_number(value: Any, call: str) -> float:
    """What the metric returned. A tensor of one number will do."""
    if not isinstance(value, int | float | np.number | np.bool_) and getattr(value, "shape", None) != ():
        raise InterpError(f"{call} must return a number, but it returned {value!r:.60}.")
    return float(value)


def code_digest(function: Any) -> str:
    """It tells most other functions apart, but not a change in what a function refers to."""
    code = getattr(function, "__code__", None)
    constants = [repr(c) for c in code.co_consts if isinstance(c, str | int | float)] if code else []
    return digest([code.co_code.hex(), code.co_names, constants] if code else type(function).__name__)


def unchecked(metric: Any, key: Any) -> list[str]:
    """For `Plan.unchecked`."""
    return [_UNCHECKED] if metric is not None and key is None else []
