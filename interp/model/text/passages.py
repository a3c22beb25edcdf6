"""Finding a user's passage in a text, and the tokens that it lies in."""

import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import regex

from interp.errors import InterpError
from interp.wording import excerpt

if TYPE_CHECKING:
    from interp.model.text.tokens import Tokenizer


def _loose(passage: str) -> str:
    """A pattern that allows for what copying changes: runs of spaces, line endings and the form of accents."""

    def either_form(word: str) -> str:
        forms = dict.fromkeys(unicodedata.normalize(form, word) for form in ("NFC", "NFD"))
        return f"(?:{'|'.join(map(regex.escape, forms))})"

    return r"\s+".join(map(either_form, passage.split()))


def find_passage(text: str, passage: str, what: str, where: str = "the prompt") -> tuple[int, int]:
    """The characters of the one place where `text` has `passage`."""
    if not passage.strip():
        raise InterpError(f"{what} is blank. Give words of {where}.")
    for pattern in (regex.escape(passage), _loose(passage)):
        if places := [match.span() for match in regex.finditer(pattern, text, overlapped=True)]:
            break
    else:
        raise InterpError(f"{what}, {excerpt(passage, 60)!r}, is not in {where}. Copy it exactly from there.")
    if len(places) > 1:
        raise InterpError(
            f"{what}, {excerpt(passage, 60)!r}, occurs {len(places)} times in {where}. Add the words before or "
            "after the one that you mean."
        )
    return places[0]


def piece_offsets(pieces: Sequence[str]) -> np.ndarray:
    """[token, 2]: each piece's characters. A token that ends inside a character has that character."""
    ends = np.cumsum([len(piece) for piece in pieces], dtype=np.int64)
    starts = np.concatenate([[0], ends])[:-1]
    return np.stack([starts, np.maximum(ends, starts + 1)], axis=1)


def overlapping(offsets: np.ndarray, start: int, stop: int) -> range:
    """The tokens that have any of the characters from `start` up to `stop`."""
    found = np.flatnonzero((offsets[:, 0] < stop) & (offsets[:, 1] > start))
    return range(int(found[0]), int(found[-1]) + 1) if len(found) else range(0)


def passage_tokens(tokenizer: "Tokenizer", ids: Sequence[int], passage: str, what: str) -> range:
    pieces = tokenizer.pieces(ids)
    return overlapping(piece_offsets(pieces), *find_passage("".join(pieces), passage, what))
