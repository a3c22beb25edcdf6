"""The key-value cache of a batch, and attention over it for one packed pass."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.model.mixers.attention import Bias, Form, attend, attend_step
from interp.model.passes.layout import Layout
from interp.model.transfer import upload


def _zeros(like: Tensor, *shape: int) -> Tensor:
    """On a CPU through NumPy, which asks for huge pages: these fill several times faster."""
    if like.is_cpu and like.dtype == torch.float32:
        return torch.from_numpy(np.zeros(shape, np.float32))
    return like.new_zeros(shape)


class Cache:
    """Keys and values by block, each [row, kv_head, position, d_head].

    An index is always a position, also in blocks with a sliding window, so going back is free.
    """

    def __init__(self, rows: int, capacity: int) -> None:
        self.rows, self.capacity = rows, capacity
        self.layers: dict[int, Float[Tensor, "2 row kv_head position d_head"]] = {}
        self.forms: dict[int, Form] = {}

    def reserve(self, length: int) -> None:
        """Make room for rows of `length` tokens."""
        if length > self.capacity:
            extra = max(length - self.capacity, 64, self.capacity // 4)
            self.capacity += extra
            for layer, store in self.layers.items():
                self.layers[layer] = torch.nn.functional.pad(store, (0, 0, 0, extra))

    def borrow(self, other: "Cache", rows: Sequence[int], blocks: int) -> None:
        """Copy the first `blocks` blocks of some `rows` of another cache."""
        self.capacity = other.capacity
        for layer in range(blocks):
            store = other.layers[layer]
            self.layers[layer] = _zeros(store, 2, len(rows), *store.shape[2:])
            torch.index_select(store, 1, upload(rows, store.device), out=self.layers[layer])
            self.forms[layer] = other.forms[layer]

    def attention(self, layout: Layout, bias: Callable[[int, int], Bias | None]) -> Callable[..., Tensor]:
        """The function that stores a block's new keys and values, and returns z as [token, head, d_head]."""
        spans = layout.spans
        longest = max(span.stop for span in spans)
        # Rows that have finished cost as much as the others in the single call, so it pays only for most.
        stepping = 2 * len(spans) > max(self.rows, 2) and all(
            span.stop - span.start == 1 and span.source is None and not bias(0, span.row) for span in spans
        )
        steps: dict[torch.device, Tensor] = {}

        def run(layer: int, q: Tensor, k: Tensor, v: Tensor, form: Form) -> Tensor:
            self.forms[layer] = form
            if layer not in self.layers:  # zeros, since a masked NaN would still reach the output
                self.layers[layer] = _zeros(k, 2, self.rows, len(k), self.capacity, k.shape[-1])
            keys, values = self.layers[layer]
            if stepping and not form.softcap:
                if q.device not in steps:
                    steps[q.device] = upload([(s.row, s.start) for s in spans], q.device).T
                rows, positions = steps[q.device]
                keys[rows, :, positions], values[rows, :, positions] = k.transpose(0, 1), v.transpose(0, 1)
                all_q = q.new_zeros(self.rows, len(q), q.shape[-1]).index_copy_(0, rows, q.transpose(0, 1))
                all_positions = positions.new_zeros(self.rows).index_copy_(0, rows, positions)
                return attend_step(all_q, keys[:, :, :longest], values[:, :, :longest], all_positions, form)[
                    rows
                ]

            z = q.new_empty(q.shape[1], len(q), q.shape[2])
            for span in spans:
                row, start, stop = span.row, span.start, span.stop
                for store, new in ((keys, k), (values, v)):
                    if span.source is not None:
                        store[row, :, :start] = store[span.source, :, :start]
                    store[row, :, start:stop] = new[:, span.packed]
                if stop > start:
                    seen = keys[row, :, :stop], values[row, :, :stop]
                    z[span.packed] = attend(q[:, span.packed], *seen, form, bias(layer, row)).transpose(0, 1)
            return z

        return run
