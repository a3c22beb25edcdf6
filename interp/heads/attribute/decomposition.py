"""Every term of u · norm(x): each head's, by source position too, each MLP's, and the rest."""

from collections.abc import Iterator

import numpy as np
import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from interp.heads.contributions import BY_SOURCE, directions, edited_layers, layer_contributions
from interp.model import Batch, Model, ModelInfo, Reading, Site, bias

SITES = ("rot_q", "z", "mlp_out", "resid_post")
"""What the pass must keep in every block, besides the first block's input."""
_BYPASSING = ("resid_pre", "attn_out", "resid_mid", "resid_post")
"""Edits here write to the residual stream past the heads and the MLP."""
_ENTRIES = 2**21
"""The steps that are taken together have about this many (head, step, key) entries in one block."""


def full_bytes(info: ModelInfo, steps: int, length: int) -> int:
    """The size of the arrays by source position, if every step keeps its own."""
    return 4 * len(BY_SOURCE) * steps * info.n_layers * info.n_heads * length


def _parts(batch: Batch, reading: Reading, positions: range) -> Iterator[tuple[slice, Reading]]:
    """The reading, a few steps at a time. Patterns that the pass has kept come whole."""
    info = batch.model.info
    kept_whole = info.n_kv_heads * info.d_head // info.n_heads  # the most steps whose patterns a pass keeps
    size = max(_ENTRIES // (info.n_heads * positions.stop), kept_whole, 1)
    for start in range(0, len(positions), size):
        steps = slice(start, start + size)
        sites = {site: x[steps] for site, x in reading.sites.items()}
        yield steps, Reading({0: slice(None)}, reading.resid[steps], sites)


def _along(reading: Reading, layer: int, kind: str, d: Float[Tensor, "2 step d_model"]) -> Tensor:
    return (reading.sites[Site(layer, kind)].to(d) * d).sum(-1)


def decompose(
    model: Model,
    batch: Batch,
    reading: Reading,
    positions: range,
    u: Float[Tensor, "2 step d_model"],
    from_bias: Float[Tensor, "2 step"],
    full: bool,
) -> dict[str, np.ndarray]:
    """The arrays of an `Attribution`. The first axis of `u` and `from_bias` is: as it is, then centred.

    Unless `full`, the arrays by source position are summed over the steps.
    """
    info = model.info
    norm, bypassed = model.anatomy.final_norm, edited_layers(batch, _BYPASSING)
    heads = u.new_zeros(3, len(positions), info.n_layers, info.n_heads)  # exact, centred, raw
    mlps = u.new_zeros(2, len(positions), info.n_layers)
    beta = bias(norm.module)
    rest = from_bias.to(u) + (0 if beta is None else u @ beta.to(u))
    shape = (len(positions) if full else 1, info.n_layers, info.n_heads, positions.stop)
    by_source = {name: u.new_zeros(shape) for name in BY_SOURCE}
    for steps, part in _parts(batch, reading, positions):
        d = norm.pull_back(u[:, steps], part.resid)
        rest[:, steps] += _along(part, 0, "resid_pre", d)
        for layer in range(info.n_layers):
            g = directions(model, layer, part, u[:, steps])
            z, forms = part.sites[Site(layer, "z")].float(), torch.stack([g.exact, g.centred, g.raw])
            heads[:, steps, layer] = einsum(z, forms, "step head d, form step head d -> form step head").to(d)
            mlps[:, steps, layer] = _along(part, layer, "mlp_out", d)
            if layer in bypassed:  # the edit's term is the block's change less what its parts wrote
                block_input = (layer - 1, "resid_post") if layer else (0, "resid_pre")
                change = _along(part, layer, "resid_post", d) - _along(part, *block_input, d)
                written = heads[:2, steps, layer].sum(-1) + mlps[:, steps, layer]
                rest[:, steps] += change - written
            else:
                rest[:, steps] += g.from_bias.to(d)
            ((_, phi),) = layer_contributions(batch, layer, part, {0: positions[steps]}, g)
            for name, form in BY_SOURCE.items():
                values = getattr(phi, form).transpose(0, 1).to(d)  # [step, head, key]
                seen = slice(values.shape[-1])
                if full:
                    by_source[name][steps, layer, :, seen] = values
                else:
                    by_source[name][0, layer, :, seen] += values.sum(0)
    terms = dict(zip(("heads", "heads_centred", "heads_raw"), heads, strict=True))
    terms |= dict(zip(("mlps", "mlps_centred", "rest", "rest_centred"), (*mlps, *rest), strict=True))
    terms |= by_source if full else {f"{name}_summed": values[0] for name, values in by_source.items()}
    return {name: values.cpu().numpy() for name, values in terms.items()}
