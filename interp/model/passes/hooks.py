"""Scoped hooks that pass a site's activations, as [token, ...], through a function."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from interp.errors import InterpError
from interp.model.edits.base import Updates
from interp.model.families.anatomy import Anatomy
from interp.model.sites import ATTN_IN, MLP_IN, Site
from interp.model.spec import ModelInfo

Visit = Callable[[Site, Tensor], Tensor]
"""Reads a site, and returns the same tensor or a new one to go on with."""


class Hooks(ExitStack):
    """The hooks of one pass. They all go when the `with` block ends, however it ends."""

    def __init__(self, anatomy: Anatomy, info: ModelInfo) -> None:
        super().__init__()
        if anatomy.hooked:  # the inner pass would run through the outer one's hooks
            raise InterpError("A hook cannot run the model that it is on. Compute what it needs beforehand.")
        self.anatomy, self.info = anatomy, info
        anatomy.hooked = True
        self.callback(setattr, anatomy, "hooked", False)

    def before(self, module: nn.Module, change: Callable[[Tensor], Tensor]) -> None:
        self.enter_context(
            module.register_forward_pre_hook(lambda _, args: (_by_token(change, args[0]), *args[1:]))
        )

    def after(self, module: nn.Module, change: Callable[[Tensor], Tensor]) -> None:
        self.enter_context(module.register_forward_hook(lambda _, args, output: _by_token(change, output)))

    def add_updates(self, updates: Updates, tokens: Tensor | None) -> None:
        """Add a function of each module's input to its output, at `tokens`."""

        def hook(module: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
            if tokens is None:
                return (output + updates[module](args[0])).to(output.dtype)
            index = tokens.to(output.device)
            return output.index_add(1, index, updates[module](args[0][:, index]).to(output.dtype))

        for module in updates:
            self.enter_context(module.register_forward_hook(hook))

    def tap(self, sites: Collection[Site], visit: Visit) -> None:
        """Call `visit` at each of `sites`. `rot_q` is the mixer's to report."""
        # On one module hooks run in the order of registration, and resid_mid builds on two other sites.
        for site in sorted(sites, key=lambda site: site.kind == "resid_mid"):
            self._tap(site, visit)

    def _tap(self, site: Site, visit: Visit) -> None:
        block, kind = self.anatomy.blocks[site.layer], site.kind

        def whole(x: Tensor) -> Tensor:
            return visit(site, x)

        def by_head(x: Tensor) -> Tensor:
            view = partial(self.anatomy.family.by_head, kind=kind, d_head=self.info.d_head)
            old = view(x)
            if (new := visit(site, old)) is old:
                return x
            if new.numel() == x.numel():
                return new.flatten(-2)
            x = x.clone()  # a fused projection: its other parts stay
            view(x).copy_(new)
            return x

        if kind in ("q", "k", "v"):
            self.after(block.qkv["qkv".index(kind)], by_head)
        elif kind == "z":
            self.before(block.out, by_head)
        elif kind == "resid_pre":
            self.before(block.module, whole)
        elif kind == ATTN_IN:
            assert block.attn_norm
            self.after(block.attn_norm.module, whole)
        elif kind == MLP_IN:
            self.before(block.module.get_submodule("mlp"), whole)
        elif kind == "resid_mid":
            self._tap_resid_mid(site, visit)
        elif kind == "neurons":
            if block.mlp_down is None:
                raise InterpError(f"{site} does not exist in a mixture of experts. Use hook_mlp_out.")
            self.before(block.mlp_down, whole)
        elif kind != "rot_q":
            ends = {"attn_out": block.attn_end, "mlp_out": block.mlp_end, "resid_post": block.module}
            self.after(ends[kind], whole)

    def _tap_resid_mid(self, site: Site, visit: Visit) -> None:
        """No module returns resid_mid, so a change to it is made to attention's output."""
        if self.anatomy.parallel:
            raise InterpError(
                f"{site} does not exist: this model runs attention and MLP in parallel. Use hook_resid_post."
            )
        block, held = self.anatomy.blocks[site.layer], []

        def hold(x: Tensor) -> Tensor:
            held.append(x)
            return x

        def change(attn_out: Tensor) -> Tensor:
            old = held.pop().to(attn_out.device) + attn_out
            new = visit(site, old)
            return attn_out if new is old else attn_out + (new - old)

        self.before(block.module, hold)
        self.after(block.attn_end, change)

    def lean_mlp(self, layer: int, chunk: int, tokens: Tensor | None) -> None:
        """Run a block's MLP on `chunk` tokens at a time, and only on `tokens` if given; the others get zeros.

        Its wide activations then stay small. Hooks inside the MLP would see those pieces, so there must be none.
        """
        mlp: Any = self.anatomy.blocks[layer].module.mlp
        whole = mlp.forward

        def forward(x: Tensor) -> Tensor:
            index = None if tokens is None else tokens.to(x.device)
            chosen = x if index is None else x[:, index]
            if not chosen.numel():
                return torch.zeros_like(x)
            result = torch.cat([whole(part) for part in chosen.split(chunk, 1)], 1)
            return result if index is None else torch.zeros_like(x).index_copy_(1, index, result.to(x))

        self.enter_context(_replaced_forward(mlp, forward))

    def skip_blocks(self, count: int, resid: Tensor) -> None:
        """Let the first `count` blocks return `resid`.

        The trunk still runs as usual around them, so position embeddings and layer types stay right.
        """
        for block in self.anatomy.blocks[:count]:
            self.enter_context(_replaced_forward(block.module, lambda *args, **kwargs: resid[None]))


def _by_token(change: Callable[[Tensor], Tensor], x: Float[Tensor, "sequence position width"]) -> Tensor:
    return change(x.flatten(0, 1)).view(x.shape)


@contextmanager
def _replaced_forward(module: Any, forward: Callable[..., Tensor]) -> Iterator[None]:
    own = vars(module).get("forward")  # accelerate sets one on the instance
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
        if own is not None:
            module.forward = own
