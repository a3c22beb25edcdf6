"""JSON by the standard parser, refusing what it would let through, such as a repeated key."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from interp.errors import InterpError
from interp.inputs import limits
from interp.inputs.paths import PathLike, as_path
from interp.inputs.schema import quote
from interp.inputs.text import read_text

# A byte-order mark can sit between values when files were joined.
_VALUE_START = re.compile(r"[^\s\ufeff]")


def read_json(path: PathLike) -> Any:
    """The value in a JSON file. Repeated keys, NaN and infinities are errors."""
    file = as_path(path)
    values = json_values(read_text(file), file.name, allow_nan=False)
    _, value = next(values, (1, None))
    for line, _ in values:
        raise InterpError(
            f"{file.name}, line {line}, column 1: a second JSON value starts here; keep one, or make a list."
        )
    return value


def json_values(text: str, name: str, *, allow_nan: bool) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its first line: one for a JSON file, many for JSON Lines."""
    number = None if allow_nan else _finite
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=number, parse_float=number)
    line, start, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
            _check_depth(value)
        except json.JSONDecodeError as error:
            place = f"{name}, line {error.lineno}, column {error.colno}"
            raise InterpError(f"{place}: this is not valid JSON ({error.msg}); correct it.") from None
        except (ValueError, RecursionError) as error:
            raise InterpError(f"{name}, in the value that starts on line {line}: {error}.") from None
        yield line, value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quote(repeated)} appears twice in one object; keep one")
    return value


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{quote(literal)} is not a finite number; write a number or null")
    return number


def _check_depth(value: Any, depth: int = 1) -> None:
    if isinstance(value, list | dict):
        if depth > limits.MAX_JSON_DEPTH:
            raise ValueError(f"nesting is over the limit of {limits.MAX_JSON_DEPTH} levels; flatten it")
        for child in value.values() if isinstance(value, dict) else value:
            _check_depth(child, depth + 1)
