"""Who writes a residual entry and who cancels it: attention or MLP, which head or neuron, through which weight."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from interp.model import Batch, Model, Norm, Row, Site, bias, download, every
from interp.runs.output import Output

_SHOWN = 5


def _terms(
    model: Model, module: torch.nn.Module, norm: Norm | None, x: Tensor, channel: int
) -> tuple[Tensor, Tensor]:
    """Each input's share of an output channel, scaled by the norm that follows, and the weights it goes through."""
    weight = model.weight(module)
    terms = weight[channel] * x.to(weight)
    if norm:
        output = weight @ x.to(weight) + (0 if (b := bias(module)) is None else b)
        terms = terms * norm.gain[channel] / norm.scale(output)
    return terms, weight[channel]


def _parts(
    model: Model, layer: int, side: str, x: Tensor, channel: int, sign: float
) -> list[dict[str, object]]:
    """The heads or neurons that push hardest in the direction of `sign`."""
    block = model.anatomy.blocks[layer]
    if side == "attention":
        heads = _terms(model, block.out, block.attn_post_norm, x.flatten(), channel)[0].view_as(x).sum(-1)
        order = (sign * heads).argsort(descending=True)[:_SHOWN].tolist()
        return [{"part": "head", "index": i, "contribution": float(heads[i])} for i in order]
    assert block.mlp_down
    terms, weights = _terms(model, block.mlp_down, block.mlp_post_norm, x, channel)
    return [
        {
            "part": "neuron",
            "index": i,
            "contribution": float(terms[i]),
            "activation": float(x[i]),
            "weight": float(weights[i]),
        }
        for i in (sign * terms).argsort(descending=True)[:_SHOWN].tolist()
    ]


@torch.no_grad()
def explain(ids: list[int], model: Model, entries: Sequence[tuple[int, int]]) -> Output:
    """For each (position, channel): every block's additions, and the parts behind the largest gain and loss."""
    info, blocks = model.info, model.anatomy.blocks
    positions = [position for position, _ in entries]
    keep = [site for kind in ("resid_post", "attn_out", "mlp_out", "z") for site in every(kind, info)]
    keep += [site for site in every("neurons", info) if blocks[site.layer].mlp_down]
    sites = Batch(model, [Row(ids[: max(positions) + 1])], cache=False).run({0: positions}, keep=keep).sites
    flows, parts = [], []
    for i, (position, channel) in enumerate(entries):
        entry = {"position": position, "channel": channel}
        flow = pd.DataFrame(
            entry
            | {"block": range(info.n_layers)}
            | {
                name: download(sites[site][i, channel] for site in every(kind, info)).tolist()
                for name, kind in (("attention", "attn_out"), ("mlp", "mlp_out"), ("value", "resid_post"))
            }
        )
        flows.append(flow)
        sign = 1.0 if flow.value[flow.value.abs().idxmax()] > 0 else -1.0
        pushes = (sign * flow[["attention", "mlp"]]).stack()
        for role, direction, (layer, side) in (
            ("writes", 1, pushes.idxmax()),
            ("cancels", -1, pushes.idxmin()),
        ):
            if direction * pushes[layer, side] <= 0:
                continue
            source = Site(layer, "z" if side == "attention" else "neurons")
            found = (
                _parts(model, layer, side, sites[source][i].float(), channel, direction * sign)
                if source in sites
                else []
            )
            whole = entry | {"role": role, "block": layer, "side": side, "total": flow[side][layer]}
            parts += [whole | part for part in found or [{"part": "experts"}]]
    columns = [
        "position",
        "channel",
        "role",
        "block",
        "side",
        "total",
        "part",
        "index",
        "contribution",
        "activation",
        "weight",
    ]
    return Output({"flows": pd.concat(flows), "writers": pd.DataFrame(parts, columns=columns)})
