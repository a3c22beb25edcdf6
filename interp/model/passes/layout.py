"""Which tokens a pass computes, where they lie in the packed sequence, and which edits reach them."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from interp.errors import InterpError
from interp.model.edits.adapters import Adapter
from interp.model.edits.kinds import Edit, Hook
from interp.model.transfer import upload


class Bound(NamedTuple):
    """An edit with its positions counted from the start of one row."""

    edit: Edit
    positions: tuple[int, ...] | None

    @property
    def first_position(self) -> int:
        return self.edit.first_position if self.positions is None else min(self.positions)


def bind(edits: Sequence[Edit], prompt_length: int, reach: int) -> tuple[Bound, ...]:
    """Resolve negative positions against the prompt. `reach` is the length the row may grow to."""
    adapter = next((edit for edit in reversed(edits) if isinstance(edit, Adapter)), None)
    bound = [Bound(adapter, None)] if adapter and adapter.source else []
    for edit in (edit for edit in edits if not isinstance(edit, Adapter)):
        positions = edit.positions and tuple(p + prompt_length if p < 0 else p for p in edit.positions)
        if positions and not 0 <= min(positions) <= max(positions) < reach:
            raise InterpError(
                f"An edit ({edit.kind}) names positions from {min(edit.positions or ())} to "
                f"{max(edit.positions or ())}, but the prompt has {prompt_length} tokens. "
                "Use positions in it."
            )
        if positions and len(set(positions)) < len(positions):
            raise InterpError(
                f"An edit ({edit.kind}) names one token twice: {list(edit.positions or ())} in a "
                f"prompt of {prompt_length} tokens. Name each token once."
            )
        bound.append(Bound(edit, positions))
    return tuple(bound)


def differing(a: Sequence[Bound], b: Sequence[Bound]) -> list[Bound]:
    """The edits of two rows from their first difference on, since order matters."""
    same = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    return [*a[same:], *b[same:]]


def shared_length(
    a: Sequence[int], b: Sequence[int], edits_a: Sequence[Bound], edits_b: Sequence[Bound]
) -> int:
    """How many leading positions are certain to have the same activations in two rows."""
    apart = differing(edits_a, edits_b) + [bound for bound in edits_a if isinstance(bound.edit, Hook)]
    limit = min([len(a), len(b), *(bound.first_position for bound in apart)])
    unequal = np.flatnonzero(np.array(a[:limit]) != np.array(b[:limit]))
    return int(unequal[0]) if len(unequal) else limit


@dataclass(frozen=True)
class Span:
    """Positions `start` to `stop` of a row. The earlier ones are cached, or are those of row `source`."""

    row: int
    start: int
    stop: int
    offset: int
    source: int | None

    @property
    def packed(self) -> slice:
        return slice(self.offset, self.offset + self.stop - self.start)


class Reach(NamedTuple):
    """An edit, the packed tokens that it changes (None for all), and their indices in its `positions`."""

    edit: Edit
    tokens: Tensor | None
    slots: Tensor


class Layout:
    """The packed sequence of one pass: each row's tokens from `done[row]` on, shared prefixes once."""

    def __init__(
        self,
        tokens: Sequence[list[int]],
        done: Sequence[int],
        edits: Sequence[tuple[Bound, ...]],
        share: bool,
    ) -> None:
        self.edits = edits
        rows = [row for row in range(len(tokens)) if done[row] < len(tokens[row])]
        if share:  # sorted, each row shares the most with the one before it
            group = {bound: i for i, bound in enumerate(dict.fromkeys(edits))}
            rows.sort(key=lambda row: (group[edits[row]], tokens[row]))
        self.spans: list[Span] = []
        self._first = list(done)
        self._packed: dict[int, np.ndarray] = {}
        self.size = 0
        for previous, row in zip([None, *rows], rows, strict=False):
            start, source, borrowed = done[row], None, np.empty(0, dtype=np.int64)
            if share and previous is not None:
                start = shared_length(tokens[row], tokens[previous], edits[row], edits[previous])
                source, borrowed = previous if start else None, self._packed[previous][:start]
            span = Span(row, start, len(tokens[row]), self.size, source)
            self.spans.append(span)
            self.size = span.packed.stop
            self._packed[row] = np.concatenate([borrowed, np.arange(span.offset, self.size)])
        self.ids = [token for span in self.spans for token in tokens[span.row][span.start :]]
        self.positions = [p for span in self.spans for p in range(span.start, span.stop)]

    def packed(self, row: int, positions: Sequence[int] | None = None) -> np.ndarray:
        """Where a row's `positions` (by default, all that this pass covers) lie in the packed sequence."""
        if positions is None:
            return self._packed[row]
        relative = np.array(positions, dtype=np.int64) - self._first[row]
        assert (relative >= 0).all(), "an earlier pass computed these positions"
        return self._packed[row][relative]

    def pieces(self, limit: int) -> Iterator[tuple[int, "Layout"]]:
        """Even stretches of at most `limit` tokens, with their offsets. Run in order on one cache, they
        give the whole pass.
        """
        count = max(1, -(-self.size // limit))
        for low, high in pairwise(self.size * i // count for i in range(count + 1)):
            piece = copy.copy(self)
            piece.ids, piece.positions, piece.size = self.ids[low:high], self.positions[low:high], high - low
            piece.spans = []
            for span in self.spans:
                first, last = max(low, span.offset), min(high, span.packed.stop)
                # A row with no tokens of its own copies its source's keys once those are complete.
                if first < last or (span.start == span.stop and low < span.offset <= high):
                    shift, source = span.start - span.offset, span.source if first == span.offset else None
                    piece.spans.append(Span(span.row, first + shift, last + shift, first - low, source))
            yield low, piece

    def reaches(self, device: torch.device) -> list[Reach]:
        """Every edit's tokens, in an order that keeps each row's edits in their own order."""
        found: dict[tuple[int, Edit, int], tuple[list[int], list[int]]] = {}
        for span in self.spans:
            for rank, (edit, positions) in enumerate(self.edits[span.row]):
                key = (rank, edit, span.row if isinstance(edit, Hook) else -1)
                tokens, slots = found.setdefault(key, ([], []))
                if positions is None:
                    tokens += range(span.packed.start, span.packed.stop)
                    slots += [0] * (span.stop - span.start)
                    continue
                for slot, position in enumerate(positions):
                    if span.start <= position < span.stop:
                        tokens.append(span.offset + position - span.start)
                        slots.append(slot)
        everything = list(range(self.size))
        return [
            Reach(
                edit,
                None if tokens == everything else upload(tokens, device),
                upload(slots, device),
            )
            for (_, edit, _), (tokens, slots) in sorted(found.items(), key=lambda item: item[0][0])
            if tokens
        ]
