"""Softmax attention as a mixer. Its state is the keys and values of every token so far."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers import AttentionInterface

from interp.model.mixers import attention
from interp.model.mixers.attention import Form
from interp.model.mixers.base import Bias, Branches, Mixer, Report, Span, Spans
from interp.model.transfer import upload

IMPLEMENTATION = "interp"
"""Its name in transformers' attention interface. It has no mask function, so transformers builds no mask."""
_KNOWN_TENSORS = ("s_aux", "position_ids", "cache_position")
Queries = Float[Tensor, "head token d_head"]
KeysOrValues = Float[Tensor, "kv_head token d_head"]
Outputs = Float[Tensor, "token head d_head"]
Store = Float[Tensor, "row kv_head position d_head"]


def form_of(query: Tensor, options: Mapping[str, Any]) -> Form:
    """From what a block passes to its attention function."""
    scaling = options.get("scaling") or query.shape[-1] ** -0.5
    return Form(scaling, options.get("sliding_window"), options.get("softcap"), options.get("s_aux"))


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: None = None, **options: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("it makes an attention mask of its own")
    if unknown := [
        name for name, x in options.items() if isinstance(x, Tensor) and name not in _KNOWN_TENSORS
    ]:
        raise NotImplementedError(f"its attention also takes {unknown[0]}")
    form = form_of(query, options)
    return module.interp_mix(query[0], key[0], value[0], form)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)


def _zeros(like: Tensor, *shape: int) -> Tensor:
    """On a CPU through NumPy, which asks for huge pages: these fill several times faster."""
    if like.is_cpu and like.dtype == torch.float32:
        return torch.from_numpy(np.zeros(shape, np.float32))
    return like.new_zeros(shape)


class SoftmaxAttention(Mixer):
    """In a batch, an index of the stores is always a position, also under a sliding window."""

    form: Form
    """Known once the block has run."""

    def __init__(self, layer: int, module: nn.Module) -> None:
        super().__init__(layer, module)
        self._stores: dict[str, Store] = {}
        self._kept_weights: dict[tuple[int, tuple[int, ...]], Tensor] = {}

    @contextmanager
    def mixing(self, packing: Spans | Branches, report: Report) -> Iterator[None]:
        def mix(q: Queries, k: KeysOrValues, v: KeysOrValues, form: Form) -> Outputs:
            self.form = form
            by_token = q.transpose(0, 1)
            q = by_token.transpose(0, 1)  # so that what is reported lies on the gradient's way
            match packing:
                case Spans():
                    z = self._rows(packing, q, k, v)
                case Branches():
                    z = self._branches(packing, q, k, v)
            report("rot_q", by_token)
            if not packing.remember:
                self._stores = {}
            return z

        vars(self.module)["interp_mix"] = mix
        try:
            yield
        finally:
            del vars(self.module)["interp_mix"]

    def _reserve(self, rows: Spans, like: KeysOrValues) -> None:
        if not self._stores:  # zeros, since a masked NaN would still reach the output
            shape = (rows.n_rows, len(like), rows.capacity, like.shape[-1])
            self._stores = {name: _zeros(like, *shape) for name in "kv"}
        elif (missing := rows.capacity - self._stores["v"].shape[2]) > 0:
            self._stores = {
                name: nn.functional.pad(x, (0, 0, 0, missing)) for name, x in self._stores.items()
            }

    def _rows(self, rows: Spans, q: Queries, k: KeysOrValues, v: KeysOrValues) -> Outputs:
        self._reserve(rows, k)
        has_gradient = q.requires_grad or k.requires_grad or v.requires_grad
        if rows.is_one_step and self.form.is_fusable and not has_gradient:
            return self._step(rows, q, k, v)
        z = q.new_empty(q.shape[1], len(q), q.shape[2])
        for span in rows.spans:
            row, start, stop = span.row, span.start, span.stop
            seen = []
            for store, new in (
                (self._stores["k"], k[:, span.packed]),
                (self._stores["v"], v[:, span.packed]),
            ):
                if span.source is not None:
                    store[row, :, :start] = store[span.source, :, :start]
                store[row, :, start:stop] = new.detach()
                if has_gradient:  # a backward pass needs tensors that no later row writes into
                    seen.append(torch.cat([store[row, :, :start], new], 1))
                else:
                    seen.append(store[row, :, :stop])
            if stop > start:
                bias = self._in_this_layer(rows.biases.get(row))
                keys, values = seen
                z[span.packed] = attention.attend(q[:, span.packed], keys, values, self.form, bias).transpose(
                    0, 1
                )
        return z

    def _step(self, rows: Spans, q: Queries, k: KeysOrValues, v: KeysOrValues) -> Outputs:
        """One token in each of most rows. The rows that have finished run too, on a query of zeros."""
        if (key := ("step", q.device)) not in rows.tensors:
            rows.tensors[key] = upload([(span.row, span.start) for span in rows.spans], q.device).T
        going, positions = rows.tensors[key]
        self._stores["k"][going, :, positions] = k.transpose(0, 1)
        self._stores["v"][going, :, positions] = v.transpose(0, 1)
        all_q = q.new_zeros(rows.n_rows, len(q), q.shape[-1]).index_copy_(0, going, q.transpose(0, 1))
        all_positions = positions.new_zeros(rows.n_rows).index_copy_(0, going, positions)
        keys, values = (self._stores[name][:, :, : rows.longest] for name in "kv")
        return attention.attend_step(all_q, keys, values, all_positions, self.form)[going]

    def _branches(self, tree: Branches, q: Queries, k: KeysOrValues, v: KeysOrValues) -> Outputs:
        """All nodes lie in one row, and each attends to its ancestors through a dense mask."""
        for name, new in (("k", k[None]), ("v", v[None])):
            self._stores[name] = torch.cat([self._stores[name], new], 2) if name in self._stores else new
        window = self.form.window
        if (key := (window, q.device)) not in tree.tensors:
            tree.tensors[key] = torch.where(tree.follows(q.device, window), 0.0, -torch.inf).to(q.dtype)
        mask = tree.tensors[key]
        if tree.bias:
            positions = upload([len(line) - 1 for line in tree.lines], q.device)
            mask = (mask + tree.bias(self.layer, positions[-tree.n_new :], positions)).to(q.dtype)
        keys, values = self._stores["k"][0], self._stores["v"][0]
        return attention.attend_masked(q, keys, values, self.form, mask).transpose(0, 1)

    def _in_this_layer(self, bias: Bias | None) -> attention.Bias | None:
        return partial(bias, self.layer) if bias else None

    def expect(self, spans: Sequence[Span]) -> None:
        """A row can take any prefix of another from the stores."""

    def copy_rows(self, rows: Sequence[int]) -> Self:
        copy = type(self)(self.layer, self.module)
        copy.form = self.form
        for name, store in self._stores.items():
            room = _zeros(store, len(rows), *store.shape[1:])
            copy._stores[name] = torch.index_select(store, 0, upload(rows, store.device), out=room)
        return copy

    def mark(self, row: int, length: int) -> None:
        """Every earlier state is the start of the stores, so nothing more is kept."""

    def restore(self, row: int, length: int) -> None:
        """Later keys are never read, and the next tokens overwrite them."""

    def weights(
        self, row: int, q: Float[Tensor, "query head d_head"], positions: Sequence[int], bias: Bias | None
    ) -> Float[Tensor, "head query key"]:
        if (kept := self._kept_weights.get((row, tuple(positions)))) is not None:
            return kept
        if "k" not in self._stores:
            raise RuntimeError("this pass has freed the keys, so only the patterns that it kept remain")
        k = self._stores["k"][row, :, : max(positions) + 1]
        queries = upload(positions, k.device)
        return attention.pattern(q.transpose(0, 1), k, queries, self.form, self._in_this_layer(bias))

    def keep_only(self, weights: Mapping[tuple[int, tuple[int, ...]], Tensor]) -> None:
        """Hold these `weights`, by row and positions, in place of the keys."""
        self._kept_weights = dict(weights)
        del self._stores["k"]

    def keys(self, row: int, length: int) -> Float[Tensor, "kv_head key d_head"]:
        """As `weights` uses them, after any norm and rotation."""
        return self._stores["k"][row, :, :length].float()

    def values(self, row: int, length: int) -> Float[Tensor, "kv_head key d_head"]:
        return self._stores["v"][row, :, :length].float()
