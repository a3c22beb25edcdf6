"""DuoAttention's head file: a TSV without a header, a row a layer and a column a key-value head."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import Float

from interp.errors import InterpError
from interp.heads.find.interchange import HeadsFile
from interp.inputs import read_text
from interp.runs.output import write_atomically

DETECTOR = "duo"
SUFFIX = ".tsv"
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?")
_BEYOND_A_SCORE = 2


def _lines(path: Path) -> list[str]:
    return read_text(path).replace(",", ".").replace('"', "").splitlines()  # as a spreadsheet may save them


def is_duo_file(path: Path) -> bool:
    """A table of heads starts with a header. One that lacks it has numbers well beyond 1, unlike these scores."""
    cells = " ".join(_lines(path)).split() if path.suffix.lower() in (SUFFIX, ".txt") else []
    scores = [float(cell) for cell in cells if _NUMBER.fullmatch(cell)]
    return bool(cells and _NUMBER.fullmatch(cells[0])) and max(scores) < _BEYOND_A_SCORE


def read_duo_file(path: Path) -> HeadsFile:
    try:
        scores = np.loadtxt(_lines(path), np.float32, ndmin=2)
    except ValueError as error:
        raise InterpError(
            f"{path.name} is not DuoAttention's head file ({str(error).partition(';')[0]}). Give a row for each "
            "layer, with a number for each key-value head."
        ) from None
    if not np.isfinite(scores).all():
        raise InterpError(
            f"{path.name} has a score that is not a finite number. Give one for every key-value head."
        )
    return HeadsFile(DETECTOR, scores[None], {}, complete=True)


def by_group(scores: Float[np.ndarray, "layer head"], n_kv_heads: int) -> Float[np.ndarray, "layer kv_head"]:
    """Each group's best score, from 0 to 1. A group keeps its cache if any of its query heads needs it."""
    best = (
        np.nan_to_num(scores, nan=np.nanmin(scores))
        .reshape(len(scores), n_kv_heads, -1)
        .max(-1)
        .astype(float)
    )
    return (best - best.min()) / (np.ptp(best) or 1)


def write_duo_file(path: Path, scores: Float[np.ndarray, "layer kv_head"]) -> Path:
    text = "".join("\t".join(f"{score:.9g}" for score in layer) + "\n" for layer in scores)
    try:
        write_atomically(path, text.encode())
    except OSError as error:
        raise InterpError(f"Cannot write {path}: {error.strerror}. Choose another file.") from error
    return path
