"""The check at load that a family's row describes the model in hand."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from interp.errors import InterpError
from interp.model.families.anatomy import bias, matrix
from interp.model.mixers import attention
from interp.model.passes.batch import Batch, Row, require_finite
from interp.model.sites import Site, every

if TYPE_CHECKING:
    from interp.model.core import Model

_TOLERANCE = {"float32": 2e-3, "float16": 5e-2, "bfloat16": 1e-1}


@torch.no_grad()
def prove(model: "Model") -> None:
    """Switch the working twin to our attention function, and check every identity that results rest on."""
    info, anatomy = model.info, model.anatomy
    tokens = [(7 * i + 11) % info.d_vocab for i in range(min(5, info.context))]
    anatomy.trunk.config._attn_implementation = "eager"
    try:
        ids = torch.tensor([tokens], device=anatomy.input_device)
        expected = anatomy.network(ids, use_cache=False).logits[0]
    except Exception as error:  # whatever an altered module raises
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise InterpError(
            f"{info.id} fails in its own forward pass ({error!r:.200}). If it was altered in memory, mend it "
            "until model(input_ids) runs, or load the unaltered model."
        ) from error
    require_finite(expected, "logits")
    anatomy.trunk.config._attn_implementation = attention.NAME

    def refuse(claim: str) -> InterpError:
        return InterpError(
            f"{info.id} does not behave as a {info.family} model: interp could not confirm that {claim}. "
            "Use the unmodified model, with a version of transformers that interp supports, and make any change "
            "with interp.hook or interp.ablation."
        )

    def same(a: Tensor, b: Tensor, claim: str, size: Tensor | None = None) -> None:
        a, b = a.float(), b.float().to(a.device)
        allowed = _TOLERANCE[model.placement.compute_dtype] * (b if size is None else size).float().norm().to(
            a
        )
        if a.shape != b.shape or not (a - b).norm() <= allowed + 1e-6:
            raise refuse(claim)

    try:
        _check_identities(model, tokens, expected, same)
    except (LookupError, RuntimeError, TypeError, AttributeError, AssertionError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise refuse(
            f"its blocks have the family's modules and call the attention function ({error!r:.200})"
        ) from error


def _check_identities(model: "Model", tokens: list[int], expected: Tensor, same: Callable[..., None]) -> None:
    info, anatomy = model.info, model.anatomy
    kinds = ("resid_pre", "v", "rot_q", "z", "attn_out", "mlp_out", "resid_post")
    positions = range(len(tokens))
    with model.using(()):
        batch = Batch(model, [Row(tokens)])
        reading = batch.run({0: positions}, keep=[site for kind in kinds for site in every(kind, info)])
    for site, x in reading.sites.items():
        assert x.shape[1:] == site.shape(info), f"{site} has the shape {list(x.shape[1:])}"
    same(anatomy.logits(reading.resid), expected, "its logits are the same under interp's attention function")

    for layer, block in enumerate(anatomy.blocks):
        resid_pre, v, q, z, attn_out, mlp_out, resid_post = (
            reading.sites[Site(layer, k)].float() for k in kinds
        )
        mixed = attention.mix(batch.pattern(layer, 0, q, positions), v.transpose(0, 1))
        same(mixed.transpose(0, 1), z, f"block {layer}'s heads are attention-weighted sums of their values")
        written = z.flatten(1) @ matrix(block.out).T + (0 if (b := bias(block.out)) is None else b)
        if norm := block.attn_post_norm:
            written = norm.gain * written / norm.scale(written)
        same(written, attn_out, f"block {layer}'s attention output is the sum of its heads")
        terms = (resid_pre.to(attn_out.device), attn_out, mlp_out)
        size = torch.stack(terms).abs().sum(0)
        same(torch.stack(terms).sum(0), resid_post, f"block {layer} adds to the residual stream", size)

    norm, x = anatomy.final_norm, reading.resid
    linear = norm.gain * norm.centre(x.float()) / norm.scale(x) + (
        0 if (b := bias(norm.module)) is None else b
    )
    same(linear, norm.module(x), "its final norm is of the family's kind")
