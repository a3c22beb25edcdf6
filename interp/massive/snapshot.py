"""All that is measured at one point of training. It runs on a twin, so training cannot notice."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy

from interp.errors import InterpError
from interp.massive.result import SINK_THRESHOLD
from interp.massive.tracker import median
from interp.model.families.anatomy import Anatomy, Norm
from interp.model.families.table import family_of
from interp.model.loading.precision import set_precision
from interp.model.loading.twin import twin
from interp.model.transfer import download
from interp.runs.output import Output

CARRIERS = 3


class DivergedError(InterpError):
    """There is nothing to measure at this point, though there may be at others."""


def gap(**labels: Any) -> Output:
    """What stands for a point at which the model is not finite."""
    return Output({"gaps": pd.DataFrame([labels])})


def attenuation(norm: Norm, x: Float[Tensor, " d_model"], upstream: Float[Tensor, " d_model"]) -> float:
    """G = ‖the gradient at the norm's input, through the norm only‖ / ‖γ ⊙ the gradient at its output‖."""
    x = x.detach().requires_grad_()
    (through,) = torch.autograd.grad(norm.module(x), x, upstream)
    return float(through.norm() / (norm.gain * upstream).norm())


def _variants(x: Float[Tensor, " d_model"]) -> dict[str, Tensor]:
    """Changes of the sink's state that tell one channel's size from the collective RMS."""
    order = x.abs().argsort(descending=True)
    top, quiet = order[:CARRIERS], order[-CARRIERS:]
    moved = x.index_copy(0, top, x[quiet]).index_copy(0, quiet, x[top])
    spread = x.sign() * x.square().mean().sqrt()
    return {
        "as is": x,
        "carriers zeroed": x.index_fill(0, top, 0),
        "halved": x / 2,
        "doubled": 2 * x,
        "moved": moved,
        "spread": spread,
    }


@torch.enable_grad()
def snapshot(network: Any, ids: Int[Tensor, "sequence position"], block: int | None, position: int) -> Output:
    """One row of `steps`, the `attenuation` rows, and the arrays `state` [1, d_model] and `depth` [1, block, 2]."""
    network = twin(network)
    if "_original_forward" in vars(network):  # accelerate's mixed precision wraps it in autocast
        network.forward = network._original_forward
    set_precision(network, network.dtype, torch.float32)
    anatomy = Anatomy(network, family_of(network.config, type(network).__name__))
    anatomy.trunk.config._attn_implementation = "eager"
    blocks, ids = anatomy.blocks, ids.to(anatomy.input_device)
    if (size := len(anatomy.unembed.weight)) <= ids.max():
        raise InterpError(
            f"The probe has token ids beyond the model's {size:,}. Use the model's own tokenizer."
        )
    block = len(blocks) // 2 if block is None else block
    if block >= len(blocks) or position >= ids.shape[1] - 1:
        raise InterpError(
            f"The block must be below {len(blocks)}, and the position below {ids.shape[1] - 1}."
        )
    # The norm that reads the state next. OLMo's blocks have none on their input.
    norm = blocks[block + 1].attn_norm if block + 1 < len(blocks) else anatomy.final_norm

    def run(change: Callable[[Tensor], Tensor], **options: Any) -> tuple[Tensor, Any]:
        with blocks[block].module.register_forward_hook(lambda _, args, output: change(output), prepend=True):
            output = network(ids, use_cache=False, **options)
        return cross_entropy(output.logits[:, :-1].flatten(0, 1).float(), ids[:, 1:].flatten()), output

    states: list[Tensor] = []
    normed: list[Tensor] = []
    hooks = [b.module.register_forward_hook(lambda _, args, output: states.append(output)) for b in blocks]
    if norm:
        hooks.append(norm.module.register_forward_hook(lambda _, args, output: normed.append(output)))
    loss, output = run(lambda h: h.detach().requires_grad_(), output_attentions=True)
    for hook in hooks:
        hook.remove()
    if not torch.isfinite(loss):
        raise DivergedError(
            "The activations or the loss are not finite at this point: the training has diverged."
        )
    total, *upstream = (g[0, position] for g in torch.autograd.grad(loss, [states[block], *normed]))

    x = states[block][0, position].detach()
    carriers = x.abs().topk(CARRIERS).indices
    magnitudes = [h.detach().abs() for h in states]
    tops = download(m.amax((1, 2)).mean() for m in magnitudes)
    medians = download(torch.stack([median(one) for one in m]) for m in magnitudes)
    depth = np.c_[tops.double().numpy(), medians.double().mean(1).numpy()]
    sinks = download(alpha.detach()[..., 0].mean(-1) for alpha in output.attentions) > SINK_THRESHOLD
    row = {
        "block": block,
        "loss": loss.item(),
        "sink_rate": float(sinks.float().mean()),
        "token_gradient": float(total.norm()),
    }

    def zeroed(channels: Tensor) -> float:
        mask = torch.zeros_like(states[block][0], dtype=torch.bool)
        mask[position, channels] = True
        with torch.no_grad():
            return run(lambda h: h.masked_fill(mask, 0))[0].item() - loss.item()

    row |= {f"loss_without_{i + 1}": zeroed(carriers[i : i + 1]) for i in range(CARRIERS)} | {
        "loss_without_all": zeroed(carriers)
    }
    tables = {"steps": pd.DataFrame([row])}
    if norm:
        tables["attenuation"] = pd.DataFrame(
            {
                "variant": name,
                "rms": float(norm.centre(v).square().mean().sqrt()),
                "top": float(v.abs().max()),
                "attenuation": attenuation(norm, v, upstream[0]),
            }
            for name, v in _variants(x).items()
        )
    return Output(tables, {"state": x.cpu().numpy()[None], "depth": depth[None]})


def labelled(output: Output, **labels: Any) -> Output:
    """`output` with the run and the step in every table."""
    return Output({name: table.assign(**labels) for name, table in output.tables.items()}, output.arrays)
