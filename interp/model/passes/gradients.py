"""Gradients at every head from one backward pass, read through nnsight."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.model.edits.kinds import AttentionBias
from interp.model.families.anatomy import Anatomy
from interp.model.loading.bridges import to_nnsight
from interp.model.passes.batch import Batch, Row
from interp.model.passes.hooks import Hooks
from interp.model.passes.layout import Layout
from interp.model.transfer import download

if TYPE_CHECKING:
    from interp.model.core import Model

PerHead = Float[Tensor, "layer position head d_head"]


def _envoy(root: Any, path: str) -> Any:
    for name in path.split("."):
        root = getattr(root, name)
    return root


@torch.enable_grad()
def head_gradients(model: "Model", row: Row, gold: Sequence[int], kind: str) -> tuple[PerHead, PerHead]:
    """The activations at `q` or `z`, and the gradient there of the log-probability of `gold`.

    `row` ends with all of `gold` but its last token. The edits in force apply.
    """
    if any(isinstance(edit, AttentionBias) for edit in model.edits):
        raise InterpError("The gradient estimate cannot follow an attention bias. Use the measured scan.")
    family, batch = model.family, Batch(model, [row], room=None)
    traced = to_nnsight(model)
    anatomy = Anatomy(traced._module, family)
    anatomy.network.enable_input_require_grads()
    ids = torch.tensor(batch.tokens, device=anatomy.input_device)
    blocks = _envoy(traced, f"{family.trunk}.{family.blocks}")
    found: list[Tensor] = []
    layout = Layout(batch.tokens, [0], batch.edits, share=False)
    # The twin has modules of its own, under the same names.
    own = dict(zip(model.anatomy.network.modules(), anatomy.network.modules(), strict=True))
    with Hooks(anatomy, model.info) as hooks:
        hooks.edit(
            layout.reaches(ids.device),
            lambda edit: {own[m]: update for m, update in model.lora(edit).items()},
        )
        with traced.trace(input_ids=ids, logits_to_keep=len(gold), use_cache=False):
            for block in blocks:
                found.append(
                    _envoy(block, family.qkv[0]).output if kind == "q" else _envoy(block, family.out).input
                )
            found.append(traced.output.logits)
    *activations, logits = found
    logprob = logits[0].float().log_softmax(-1)[range(len(gold)), list(gold)].sum()
    slopes = torch.autograd.grad(logprob, activations)

    def by_head(tensors: Sequence[Tensor]) -> Tensor:
        return download(family.by_head(x[0].detach(), kind, model.info.d_head) for x in tensors).float()

    return by_head(activations), by_head(slopes)
