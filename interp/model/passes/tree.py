"""Token sequences that branch, in which every distinct prefix is computed once.

A `Batch` suits a few long rows. This suits many short ones with a common start, such as the possible
replies to one prompt: all nodes share one store of keys and values, and each attends to its ancestors.
The mask is dense, so it is for thousands of nodes at most. Gradients flow through it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from interp.model.edits.base import Edit
from interp.model.mixers import attention
from interp.model.passes.hooks import Hooks
from interp.model.passes.layout import Reach
from interp.model.sites import Site
from interp.model.transfer import upload

if TYPE_CHECKING:
    from interp.model.core import Model

ROOT = -1
Updates = Mapping[nn.Module, Callable[[Tensor], Tensor]]


class Tree:
    """`updates` is the LoRA of every node. The edits of `model.edited()` do not apply."""

    def __init__(self, model: "Model", updates: Updates) -> None:
        self.model, self.updates = model, updates
        self.lines: list[tuple[int, ...]] = []
        """Each node's ancestors and itself, by position."""
        self._nodes: dict[tuple[int, int, Edit | None], int] = {}
        self._pending: list[tuple[int, Edit | None]] = []
        self._store: dict[int, tuple[Tensor, Tensor]] = {}
        self._resid: list[Tensor] = []

    def child(self, parent: int, token: int, edit: Edit | None = None) -> int:
        """The node of `token` after `parent`. It is computed by the next `run`."""
        if (parent, token, edit) not in self._nodes:
            node = self._nodes[parent, token, edit] = len(self.lines)
            self.lines.append((*(() if parent == ROOT else self.lines[parent]), node))
            self.model.check_length(len(self.lines[node]))
            self.model.tokenizer.check_embedded([token])
            self._pending.append((token, edit))
        return self._nodes[parent, token, edit]

    def path(self, tokens: Sequence[int], edit: Edit | None = None, start: int = ROOT) -> int:
        """The last node of `tokens`. An `edit` must name its positions, counted from the first token."""
        edited = set(edit.positions or ()) if edit else set()
        for position, token in enumerate(tokens):
            start = self.child(start, token, edit if position in edited else None)
        return start

    def resid(self, nodes: Sequence[int]) -> Float[Tensor, "node d_model"]:
        """The last block's output at `nodes`, after computing whatever is pending."""
        if self._pending:
            with self.model.lock:
                self._run()
        return self._resid[0][torch.tensor(nodes, device=self._resid[0].device)]

    def _reaches(self, positions: Sequence[int], device: torch.device) -> list[Reach]:
        found: dict[Edit, list[tuple[int, int]]] = {}
        for i, (_, edit) in enumerate(self._pending):
            if edit and edit.positions:
                found.setdefault(edit, []).append((i, edit.positions.index(positions[i])))
        return [Reach(edit, *upload(pairs, device).T) for edit, pairs in found.items()]

    def _visible(self, window: int | None) -> Bool[Tensor, "new node"]:
        mask = np.zeros((len(self._pending), len(self.lines)), bool)
        for row, line in zip(mask, self.lines[-len(self._pending) :], strict=True):
            row[list(line[-window:] if window else line)] = True
        return torch.from_numpy(mask)

    def _run(self) -> None:
        anatomy, device = self.model.anatomy, self.model.anatomy.input_device
        positions = [len(line) - 1 for line in self.lines[-len(self._pending) :]]
        masks: dict[tuple[int | None, torch.device], Tensor] = {}

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor, form: attention.Form) -> Tensor:
            if layer in self._store:
                k, v = (torch.cat([old, new], 1) for old, new in zip(self._store[layer], (k, v), strict=True))
            self._store[layer] = (k, v)
            if (key := (form.window, q.device)) not in masks:
                masks[key] = torch.where(self._visible(form.window), 0, -torch.inf).to(q)
            return attention.attend_masked(q, k, v, form, masks[key]).transpose(0, 1)

        def observe(site: Site, x: Tensor) -> None:
            if site == last:
                self._resid = [torch.cat([*self._resid, x])]

        last = Site(self.model.info.n_layers - 1, "resid_post")
        with Hooks(anatomy, self.model.info) as hooks:
            hooks.add_updates(self.updates, None)
            hooks.edit(self._reaches(positions, device), self.model.lora, [last], observe)
            anatomy.trunk(
                input_ids=torch.tensor([[token for token, _ in self._pending]], device=device),
                position_ids=torch.tensor([positions], device=device),
                use_cache=False,
                interp_attend=attend,
            )
        self._pending = []
