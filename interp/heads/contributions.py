"""φ: what each head writes towards a token's logit, from each source position.

    φ_tj = α_tj · uᵀ W_O v_j

In the paper's raw form u is the token's unembedding row. In the exact form u is that row pulled back
through the final norm, and through the block's post-attention norm if it has one, so that the terms are
true shares of the logit.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from einops import einsum, rearrange
from jaxtyping import Float
from torch import Tensor

from interp.model.anatomy import bias, matrix
from interp.model.attention import mix
from interp.model.batch import Batch, Reading
from interp.model.core import Model
from interp.model.sites import Site, every


def unembedding_rows(model: Model, tokens: Sequence[int]) -> Float[Tensor, "step d_model"]:
    return matrix(model.anatomy.unembed, torch.tensor(list(tokens)))


def value_logits(
    v: Float[Tensor, "kv_head key d_head"], g: Float[Tensor, "step head d_head"]
) -> Float[Tensor, "head step key"]:
    """uᵀ W_O v_j, given g = W_Oᵀ u. Head h reads the values of group ⌊h / (H / H_kv)⌋."""
    g = rearrange(g, "step (kv group) d -> kv group step d", kv=len(v))
    return einsum(g, v, "kv group step d, kv key d -> kv group step key").flatten(0, 1)


def edited_layers(batch: Batch, kinds: Sequence[str]) -> set[int]:
    return {site.layer for row in batch.edits for edit, _ in row for site in edit.sites if site.kind in kinds}


def needed_sites(batch: Batch) -> list[Site]:
    """What a pass must keep for `layer_contributions`."""
    info = batch.model.info
    z = range(info.n_layers) if batch.model.family.attn_post_norm else edited_layers(batch, ["z"])
    return every("rot_q", info) + [Site(layer, "z") for layer in z]


@dataclass(frozen=True)
class Directions:
    """W_Oᵀ u for one block in both forms, and what the output bias adds to the exact form."""

    raw: Float[Tensor, "step head d_head"]
    exact: Float[Tensor, "step head d_head"]
    from_bias: Float[Tensor, " step"]


def directions(model: Model, layer: int, reading: Reading, u: Float[Tensor, "step d_model"]) -> Directions:
    block = model.anatomy.blocks[layer]
    w_o = model.weight(block.out)
    b_o = w_o.new_zeros(len(w_o)) if (found := bias(block.out)) is None else found
    exact = model.anatomy.final_norm.pull_back(u, reading.resid).to(w_o.device)
    if block.attn_post_norm:
        exact = block.attn_post_norm.pull_back(
            exact, reading.sites[Site(layer, "z")].flatten(1).float() @ w_o.T + b_o
        )
    both = (torch.stack([u.to(w_o.device), exact]) @ w_o).unflatten(-1, (-1, model.info.d_head))
    return Directions(both[0], both[1], exact @ b_o)


@dataclass(frozen=True)
class Contributions:
    """One row in one block. A step's keys beyond its own position hold zeros."""

    alpha: Float[Tensor, "head step key"]
    raw: Float[Tensor, "head step key"]
    exact: Float[Tensor, "head step key"]


def layer_contributions(
    batch: Batch, layer: int, reading: Reading, read: Mapping[int, Sequence[int]], g: Directions
) -> Iterator[tuple[int, Contributions]]:
    """α and φ of each row at its `read` positions."""
    replaced = layer in edited_layers(batch, ["z"])
    for row, steps in reading.rows.items():
        alpha = batch.pattern(layer, row, reading.sites[Site(layer, "rot_q")][steps], read[row])
        v = batch.values(layer, row, alpha.shape[-1])
        carried = alpha
        if replaced:  # an output that an edit replaced comes from no source position
            z = reading.sites[Site(layer, "z")][steps].transpose(0, 1)
            tolerance = max(1e-3, 8 * torch.finfo(z.dtype).eps) * z.float().norm(dim=-1, keepdim=True)
            carried = alpha * ((mix(alpha, v) - z).norm(dim=-1, keepdim=True) <= tolerance)
        yield (
            row,
            Contributions(alpha, *(carried * value_logits(v, form[steps]) for form in (g.raw, g.exact))),
        )
