"""Strict JSON parsing, with errors that give a line and a column."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from interp.errors import InterpError
from interp.inputs import limits
from interp.inputs.schema import quote
from interp.inputs.text import PathLike, as_path, read_text

# A byte-order mark can sit between values when files were joined.
_GAP = re.compile(r"[\s\ufeff]*")
_TOKEN = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")(\s*:)?|[\[\]{}]|NaN|-?Infinity|-?\d[\d.eE+-]*')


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
    hook = None if allow_nan else _finite
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=hook, parse_float=hook)
    start = end = 0
    line = 1
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
            _check_depth(value)
        except json.JSONDecodeError as error:
            raise _error(text, name, error.pos, _syntax_advice(error)) from None
        except (ValueError, RecursionError):
            raise _error(text, name, *_find_flaw(text, start, allow_nan)) from None
        yield line, value


def _error(text: str, name: str, position: int, problem: str) -> InterpError:
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return InterpError(f"{name}, line {line}, column {column}: {problem}.")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("repeated key")
    return value


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError("not finite")
    return number


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(limits.MAX_JSON_DEPTH + 1):
        containers = [item for item in level if isinstance(item, list | dict)]
        if not containers:
            return
        level = [
            child for item in containers for child in (item if isinstance(item, list) else item.values())
        ]
    raise ValueError("too deep")


def _syntax_advice(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if not rest or error.msg.startswith("Unterminated"):
        return "the JSON stops before it is complete; close it, or save the file again if it was cut off"
    if (before.endswith(",") and rest[0] in "]}") or (rest[0] == "," and before[-1:] in ("]", "}")):
        return "JSON allows no comma here; remove the trailing comma"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove this one"
    if rest[0] in "'“”‘’":
        return 'JSON needs straight double quotes; write " here'
    if rest.startswith(("True", "False", "None")):
        return "this is Python's spelling; write true, false or null"
    if error.msg.startswith("Invalid control"):
        return "a string holds a raw line break or tab; close its quote, or write \\n or \\t"
    return f"this is not valid JSON ({error.msg[0].lower()}{error.msg[1:]}); correct it near {quote(rest)}"


def _find_flaw(text: str, start: int, allow_nan: bool) -> tuple[int, str]:
    """The decoder's hooks are told no position, so a value that they refused is scanned again for it."""
    open_keys: list[set[str]] = []
    for match in _TOKEN.finditer(text, start):
        token = match[0]
        if token in ("[", "{"):
            open_keys.append(set())
            if len(open_keys) > limits.MAX_JSON_DEPTH:
                return (
                    match.start(),
                    f"nesting is over the limit of {limits.MAX_JSON_DEPTH} levels; flatten it",
                )
        elif token in ("]", "}"):
            open_keys.pop()
        elif match[2]:
            if (key := json.loads(match[1])) in open_keys[-1]:
                return match.start(), f"the key {quote(key)} appears twice in one object; keep one"
            open_keys[-1].add(key)
        elif not match[1] and not math.isfinite(float(token)) and (not allow_nan or len(token) > 300):
            return match.start(), f"{quote(token)} is not a finite number; write a number or null"
    return start, "this value cannot be read; simplify it"
