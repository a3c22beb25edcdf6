"""A batch of sequences, each with its own edits, that runs through the model's own forward pass.

Each `run` computes the tokens that are not yet cached. They go through the model as one packed
sequence with explicit positions, so nothing is padded and a prefix that rows share is computed once.
`fork` reruns rows under further edits, starting at the first block that those edits reach.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.model.edits.adapters import Adapter
from interp.model.edits.kinds import AttentionBias, Edit, Hook
from interp.model.mixers import attention
from interp.model.passes.cache import Cache
from interp.model.passes.hooks import Hooks
from interp.model.passes.layout import Layout, bind, differing
from interp.model.sites import Site, every
from interp.model.transfer import upload

if TYPE_CHECKING:
    from interp.model.core import Model

_MLP_TOKENS = 512
"""Tokens whose MLP activations fit a processor's cache."""

_PIECE_TOKENS = 1024
"""A CPU takes a long pass in pieces, whose activations reuse memory that is already mapped."""

Watch = Callable[[Site, Tensor, Layout], None]
"""Reduces a site's packed activations, [token, ...], while the pass runs."""


@dataclass(frozen=True)
class Row:
    """One sequence. Its edits follow those of `model.edited()`."""

    tokens: Sequence[int]
    edits: tuple[Edit, ...] = ()
    prompt_length: int | None = None
    """Where negative positions count from, if `tokens` runs on past the prompt."""


@dataclass
class Reading:
    """What a pass found at the positions that were asked for, row after row."""

    rows: dict[int, slice]
    resid: Float[Tensor, "read d_model"]
    """The residual stream after the last block that ran, before the final norm."""
    sites: dict[Site, Tensor] = field(default_factory=dict)


class _DoneError(Exception):
    """Leaves the forward pass after the last block that anyone reads."""


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if parts[1:] else parts[0]


class Batch:
    """Rows of tokens with their cache. `room` is how many more tokens each may get; None keeps no cache."""

    def __init__(self, model: "Model", rows: Sequence[Row], *, room: int | None = 0) -> None:
        self.model, self.room = model, room
        self._start([replace(row, edits=(*model.edits, *row.edits)) for row in rows])

    def _start(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.tokens = [list(row.tokens) for row in rows]
        for tokens in self.tokens:
            self.model.check_tokens(tokens)
        ready = {edit: self.model.prepare(edit) for row in rows for edit in row.edits}
        room = self.room or 0
        self.edits = [
            bind(
                [ready[edit] for edit in row.edits],
                row.prompt_length or len(row.tokens),
                len(row.tokens) + room,
            )
            for row in rows
        ]
        self.done = [0] * len(rows)
        self.cache = Cache(len(rows), max(map(len, self.tokens)) + min(room, 256))
        self._saved: dict[int, Tensor] = {}
        self._patterns: dict[tuple[int, int, tuple[int, ...]], Tensor] = {}
        self._layout: Layout | None = None
        self._origin: tuple[int, Tensor, list[np.ndarray]] | None = None

    def append(self, row: int, tokens: Sequence[int]) -> None:
        """Add tokens for the next `run` to compute."""
        self.tokens[row] += tokens
        self.model.check_length(len(self.tokens[row]))
        self._saved, self._origin = {}, None

    def rewind(self, row: int, length: int) -> None:
        """Forget all but the row's first `length` tokens."""
        del self.tokens[row][length:]
        self.done[row] = min(self.done[row], length)
        self._saved, self._origin = {}, None

    def fork(self, rows: Sequence[tuple[int, tuple[Edit, ...]]]) -> "Batch":
        """A new batch of (row of this one, further edits).

        Its first run starts at the last block named in this batch's `save` that no further edit precedes.
        """
        fork = Batch.__new__(Batch)
        fork.model, fork.room = self.model, self.room
        fork._start([replace(self.rows[row], edits=(*self.rows[row].edits, *edits)) for row, edits in rows])
        sources = [row for row, _ in rows]
        new = [
            bound
            for row, edits in zip(sources, fork.edits, strict=True)
            for bound in differing(self.edits[row], edits)
        ]
        first = min((bound.edit.first_block for bound in new), default=self.model.info.n_layers)
        block = max((block for block in self._saved if block <= first), default=0)
        if block and self._layout:
            fork._origin = (block, self._saved[block], [self._layout.packed(row) for row in sources])
            if self.room is not None:
                fork.cache.borrow(self.cache, sources, block)
        return fork

    def _bias(self, layer: int, row: int) -> attention.Bias | None:
        edits = [edit for edit, _ in self.edits[row] if isinstance(edit, AttentionBias)]
        if not edits:
            return None
        return lambda queries, keys: torch.stack([edit.logits(layer, queries, keys) for edit in edits]).sum(0)

    def pattern(
        self, layer: int, row: int, q: Float[Tensor, "query head d_head"], positions: Sequence[int]
    ) -> Float[Tensor, "head query key"]:
        """The attention weights of a row's queries `q`, read at `rot_q`, over keys up to the last of them."""
        if (key := (layer, row, tuple(positions))) in self._patterns:
            return self._patterns[key]
        if len(self.cache.layers[layer]) == 1:
            raise RuntimeError(
                "keeping_patterns has freed the keys, so only the patterns that it took remain"
            )
        k = self.cache.layers[layer][0, row, :, : max(positions) + 1]
        queries = upload(positions, k.device)
        return attention.pattern(
            q.transpose(0, 1), k, queries, self.cache.forms[layer], self._bias(layer, row)
        )

    def keys(self, layer: int, row: int, length: int) -> Float[Tensor, "kv_head key d_head"]:
        """As `pattern` uses them, after any norm and rotation."""
        return self.cache.layers[layer][0, row, :, :length].float()

    def form(self, layer: int) -> attention.Form:
        return self.cache.forms[layer]

    def values(self, layer: int, row: int, length: int) -> Float[Tensor, "kv_head key d_head"]:
        return self.cache.layers[layer][-1, row, :, :length].float()

    def keeping_patterns(self, read: Mapping[int, Sequence[int]]) -> dict[Site, Watch]:
        """Watchers for a last run that take `pattern` at `read` as each block runs, and then free its keys."""

        def take(site: Site, q: Tensor, layout: Layout) -> None:
            for row, positions in read.items():
                index = upload(layout.packed(row, positions), q.device)
                self._patterns[site.layer, row, tuple(positions)] = self.pattern(
                    site.layer, row, q[index], positions
                )
            self.cache.layers[site.layer] = self.cache.layers[site.layer][1:].clone()

        return dict.fromkeys(every("rot_q", self.model.info), take)

    @torch.no_grad()
    def run(
        self,
        read: Mapping[int, Sequence[int]] | None = None,
        *,
        keep: Collection[Site] = (),
        watch: Mapping[Site, Watch] | None = None,
        save: Collection[int] = (),
        last_block: int | None = None,
    ) -> Reading:
        """Compute the pending tokens.

        Args:
            read: The positions to report, by row. The default is each pending row's last token.
            keep: Sites to report at those positions, after any edits.
            watch: Functions that see a site at every computed token, after any edits.
            save: Blocks at which a fork may start. `n_layers` serves a fork without further edits.
            last_block: Stop after this block. The batch cannot go on afterwards.
        """
        model, watch = self.model, watch or {}
        first_run = not any(self.done)
        assert first_run or (self.room is not None and not save), "only a first run can go uncached or save"
        layout = self._layout = Layout(self.tokens, self.done, self.edits, share=first_run)
        self.cache.reserve(max(map(len, self.tokens)))
        if read is None:
            read = {span.row: [span.stop - 1] for span in sorted(layout.spans, key=lambda span: span.row)}
        bounds = np.cumsum([0, *map(len, read.values())]).tolist()
        index = np.concatenate([np.empty(0, np.int64), *(layout.packed(row, read[row]) for row in read)])
        last = Site(model.info.n_layers - 1 if last_block is None else last_block, "resid_post")
        keeping, saving = {*keep, last}, {Site(block - 1, "resid_post") for block in save if block}
        for site in (*keeping, *watch):
            site.shape(model.info)
        kept: dict[Site, list[Tensor]] = {site: [] for site in keeping}
        saved: dict[Site, list[Tensor]] = {site: [] for site in saving}

        def observe(wanted: Tensor, site: Site, x: Tensor) -> None:
            if site in keeping:
                kept[site].append(x[wanted.to(x.device)])
            if site in watch:
                watch[site](site, x, layout)
            if site in saving:
                saved[site].append(x)
            if site == last:
                raise _DoneError

        # What follows the last block's attention matters only where it is read.
        late = {Site(last.layer, kind) for kind in ("mlp_out", "resid_post")}
        hooked = any(isinstance(edit, Hook) for edits in self.edits for edit, _ in edits)
        device, places = model.anatomy.input_device, []
        whole = hooked or watch or self.room is None or device.type != "cpu"
        with model.lock:
            for offset, piece in [(0, layout)] if whole else layout.pieces(_PIECE_TOKENS):
                places.append(np.flatnonzero((index >= offset) & (index < offset + piece.size)))
                wanted = torch.as_tensor(index[places[-1]] - offset, device=device)
                needed = {} if hooked or late & (saving | set(watch)) else {last.layer: wanted}
                with suppress(_DoneError):
                    self._forward(piece, keeping | saving | set(watch), partial(observe, wanted), needed)
        self.done, self._origin = [len(tokens) for tokens in self.tokens], None
        self._saved |= {site.layer + 1: _joined(saved.pop(site)) for site in saving if saved[site]}
        order = np.argsort(np.concatenate(places)) if places[1:] else slice(None)
        found = {site: _joined(kept.pop(site))[order] for site in keeping}
        rows = {row: slice(*bounds[i : i + 2]) for i, row in enumerate(read)}
        return Reading(rows, found[last], {site: found[site] for site in keep})

    def _forward(
        self,
        layout: Layout,
        observed: set[Site],
        observe: Callable[[Site, Tensor], None],
        needed: Mapping[int, Tensor],
    ) -> None:
        anatomy, device = self.model.anatomy, self.model.anatomy.input_device
        start, saved, packed = self._origin or (0, None, [])
        if any(site.layer < start and site != (start - 1, "resid_post") for site in observed):
            start, saved = 0, None  # a skipped block has no activations to report
        cached_attention = self.cache.attention(layout, self._bias)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor, form: attention.Form) -> Tensor:
            z = cached_attention(layer, q, k, v, form)
            observe(Site(layer, "rot_q"), q.transpose(0, 1))
            if self.room is None:
                del self.cache.layers[layer]
            return z

        with Hooks(anatomy, self.model.info) as hooks:
            hooks.edit(reaches := layout.reaches(device), self.model.lora, observed, observe, start)
            if not any(isinstance(reach.edit, Adapter) and reach.tokens is not None for reach in reaches):
                tapped = observed | {site for reach in reaches for site in reach.edit.sites}
                chunk = (
                    _MLP_TOKENS
                    if device.type == "cpu" and self.model.placement.dtype == "float32"
                    else 8 * _MLP_TOKENS
                )
                for layer in range(start, self.model.info.n_layers):
                    if (layout.size > chunk or layer in needed) and Site(layer, "neurons") not in tapped:
                        hooks.lean_mlp(layer, chunk, needed.get(layer))
            if saved is not None:
                index = np.concatenate([packed[span.row][span.start : span.stop] for span in layout.spans])
                hooks.skip_blocks(start, saved[torch.as_tensor(index, device=saved.device)])
            anatomy.trunk(
                input_ids=torch.tensor([layout.ids], device=device),
                position_ids=torch.tensor([layout.positions], device=device),
                use_cache=False,
                interp_attend=attend,
            )


def require_finite(x: Tensor, what: str) -> None:
    """Stop before NaN or infinity turns into a score."""
    if not torch.isfinite(x).all():
        raise InterpError(
            f"The model's {what} are not finite. Check its weights and any edits; if it computes in float16, "
            "use bfloat16 or float32."
        )
