"""A sequence with its edits, and how much of it another sequence can share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from interp.errors import InterpError
from interp.model.edits.base import Edit


@dataclass(frozen=True)
class Row:
    """One sequence. Its edits follow those of `model.edited()`."""

    tokens: Sequence[int]
    edits: tuple[Edit, ...] = ()
    prompt_length: int | None = None
    """Where negative positions count from, if `tokens` runs on past the prompt."""


class Bound(NamedTuple):
    """An edit with its positions counted from the start of one row."""

    edit: Edit
    positions: tuple[int, ...] | None

    @property
    def first_position(self) -> int:
        return self.edit.first_position if self.positions is None else min(self.positions)


def bind(edit: Edit, prompt_length: int, final_length: int) -> Bound:
    """Resolve negative positions against the prompt of a row that may grow to `final_length`."""
    if not edit.positions:
        return Bound(edit, edit.positions)
    positions = tuple(p + prompt_length if p < 0 else p for p in edit.positions)
    if not 0 <= min(positions) <= max(positions) < final_length:
        raise InterpError(
            f"An edit ({edit.kind}) names positions from {min(edit.positions)} to {max(edit.positions)}, but "
            f"the prompt has {prompt_length} tokens. Use positions in it."
        )
    if len(set(positions)) < len(positions):
        raise InterpError(
            f"An edit ({edit.kind}) names one token twice: {list(edit.positions)} in a prompt of "
            f"{prompt_length} tokens. Name each token once."
        )
    return Bound(edit, positions)


def differing(a: Sequence[Bound], b: Sequence[Bound]) -> list[Bound]:
    """The edits of two rows from their first difference on, since order matters."""
    same = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    return [*a[same:], *b[same:]]


def shared_length(
    a: Sequence[int], b: Sequence[int], edits_a: Sequence[Bound], edits_b: Sequence[Bound]
) -> int:
    """How many leading positions are certain to have the same activations in two rows."""
    apart = differing(edits_a, edits_b) + [bound for bound in edits_a if bound.edit.needs_whole_rows]
    limit = min([len(a), len(b), *(bound.first_position for bound in apart)])
    unequal = np.flatnonzero(np.array(a[:limit]) != np.array(b[:limit]))
    return int(unequal[0]) if len(unequal) else limit
