"""The heads JSON of the LOCOS and Retrieval Head projects: `{"layer-head": [scores]}`, bare or under `scores`."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from interp.errors import InterpError
from interp.inputs import Column, Row, read_json, read_rows, read_text
from interp.model import Head, HeadSet, parse_head
from interp.runs.output import write_atomically
from interp.runs.record import to_json
from interp.stats.intervals import mean_interval

METHODS = {"locos": "logit_contribution"}
"""Our detectors under the names that the LOCOS project gives them."""
_MAX_INDEX = 1024
_MAX_SCORE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class HeadsFile:
    detector: str
    values: Float[np.ndarray, "trial layer head"]
    """NaN where a head has fewer values than the others, or none."""
    meta: dict[str, Any]
    complete: bool
    """Whether every head has an entry, so that the shape is the model's."""


def _has_envelope(data: Any) -> bool:
    return isinstance(data, dict) and isinstance(data.get("scores"), dict)


def is_heads_json(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return False
    try:
        data = read_json(path)
    except InterpError:  # JSON Lines is a table; a damaged heads file gets its own reader's message
        return not re.search(r"}\s*\n\s*{", read_text(path))
    first_key = next(iter(data), "") if isinstance(data, dict) else ""
    return _has_envelope(data) or first_key[:1].isdigit()


def read_heads_json(path: str | os.PathLike[str]) -> HeadsFile:
    name, data = Path(path).name, read_json(path)
    envelope = _has_envelope(data)
    scores, meta = (data["scores"], data.get("meta")) if envelope else (data, None)
    if not isinstance(scores, dict):
        raise InterpError(f'{name} is not a heads file. It should look like {{"23-2": [0.5, 0.7], …}}.')
    lists = {}
    for key, values in scores.items():
        try:
            head, array = parse_head(key), np.atleast_1d(np.array(values, dtype=float))
        except (ValueError, TypeError, OverflowError, InterpError):
            array = None
        if array is None or array.ndim != 1 or (abs(array) > _MAX_SCORE).any() or max(head) >= _MAX_INDEX:
            raise InterpError(
                f'{name}: the entry {key!r:.40} is not a head with a list of numbers, such as "23-2": [0.5].'
            )
        if head in lists:
            raise InterpError(f"{name} has two entries for the head {head}. Remove one.")
        lists[head] = array
    if not any(np.isfinite(array).any() for array in lists.values()):
        raise InterpError(f"{name} holds no score. Give a file from a run in which some trials passed.")
    n_trials = max(map(len, lists.values()))
    n_layers, n_heads = (max(indices) + 1 for indices in zip(*lists, strict=True))
    if n_trials * n_layers * n_heads > 2**28:
        raise InterpError(
            f"{name} spans {n_layers} layers, {n_heads} heads and {n_trials} trials, which is too many."
        )
    values = np.full((n_trials, n_layers, n_heads), np.nan, np.float32)
    for head, array in lists.items():
        values[: len(array), *head] = array
    meta = meta if isinstance(meta, dict) else {}
    method = str(meta.get("method", "imported" if envelope else "wu"))
    detector = next((ours for ours, theirs in METHODS.items() if theirs == method), method)
    return HeadsFile(detector, values, meta, complete=1 < len(lists) == n_layers * n_heads)


def _named_head(row: Row) -> Head:
    name, layer = row["head"].strip(), row["layer"]
    try:
        head = parse_head(name)
    except InterpError as error:
        raise InterpError(
            f"{row.where}: {error} Or put whole numbers in the columns layer and head."
        ) from None
    if layer not in (None, head.layer):
        raise InterpError(f"{row.where}: the head {head} is not in layer {layer}. Correct one of them.")
    return head


def _may_hold_numbers(path: Path, rows: list[Row]) -> bool:
    if path.suffix.lower() in (".xlsx", ".parquet"):
        return all(re.fullmatch(r"\d+(\.\d+)?", row["head"].strip()) for row in rows)
    return path.suffix.lower() in (".json", ".jsonl") and bool(re.search(r'"head"\s*:\s*\d', read_text(path)))


def _numbered_head(row: Row) -> Head:
    """From our own tables, whose column `head` may have lost a final 0 on its way through a spreadsheet."""
    head = Head(row["layer"], row["head_index"])
    written = row["head"].strip().replace(",", ".")
    if written.rstrip("0").rstrip(".") != str(head).rstrip("0").rstrip("."):
        raise InterpError(
            f"{row.where}: head is {row['head']}, but layer and head_index say {head}. Correct one of them."
        )
    return head


def _distinct(heads: list[Head], rows: list[Row]) -> HeadSet:
    first: dict[Head, Row] = {}
    for head, row in zip(heads, rows, strict=True):
        earlier = first.setdefault(head, row)
        if earlier is not row and row["layer"] is None and head.head and "." in row["head"]:
            raise InterpError(
                f"{row.where}: the head {head} is there twice. A program that reads heads as numbers turns "
                f"{head}0 into {head}. Remove the repeat, or use the columns layer and head."
            )
    return HeadSet.of(heads)


def read_head_list(path: Path) -> HeadSet:
    """A table with `head` (23.2), or with `layer` and `head`, best first."""
    numbers = [Column(name, "integer", required=False) for name in ("layer", "head_index")]
    rows = read_rows(path, [Column("head"), *numbers], what="heads")
    if all(row["layer"] is not None and row["head_index"] is not None for row in rows):
        return HeadSet.of(map(_numbered_head, rows))
    if rows[0]["layer"] is None and _may_hold_numbers(path, rows):
        raise InterpError(
            f"{path.name} may hold heads as numbers, in which 23.1 and 23.10 are equal. Use the columns layer and head."
        )
    indices = [
        Head(row["layer"], int(index[1]))
        for row in rows
        if row["layer"] is not None and (index := re.fullmatch(r"(\d+)(?:[.,]0+)?", row["head"].strip()))
    ]
    # Beside layer 2, "2.0" names head 0 unless the column as a whole shows that it holds indices.
    if len(indices) == len(rows) and any(row["head"].strip() != f"{row['layer']}.0" for row in rows):
        return HeadSet.of(indices)
    return _distinct(list(map(_named_head, rows)), rows)


def write_heads_json(
    path: str | os.PathLike[str],
    values: Float[np.ndarray, "trial layer head"],
    trial_ids: list[str],
    meta: dict[str, Any],
    flat: bool,
) -> Path:
    """The intervals are the LOCOS paper's: over trials, with its seed, and only from ten trials on."""
    heads = {f"{layer}-{head}": (layer, head) for layer, head in np.ndindex(values.shape[1:])}
    scores = {key: [v for v in values[:, *head].tolist() if not math.isnan(v)] for key, head in heads.items()}
    data: dict[str, Any] = {"meta": meta, "scores": scores, "trial_ids": trial_ids}
    if len(values) >= 10:
        _, low, high = mean_interval(values, range(len(values)))
        data["confidence_intervals"] = {key: [low[head], high[head]] for key, head in heads.items()}
    try:
        write_atomically(Path(path), to_json(scores if flat else data).encode())
    except OSError as error:
        raise InterpError(f"Cannot write {path}: {error.strerror}. Choose another file.") from error
    return Path(path)
