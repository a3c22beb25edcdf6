"""Reading a module's weights, however they are stored: offloaded, quantised or under a LoRA."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from interp.model.storage.quantised import QuantisedLinear


def parameter(module: Any, name: str) -> Tensor | None:
    """A parameter's values, also where `device_map` has moved them off the device."""
    value = getattr(module, name, None)
    if value is None or not value.is_meta:
        return value
    return module._hf_hook.weights_map[name].to(module._hf_hook.execution_device)


def device_of(module: Any) -> torch.device:
    """Where a module with a weight computes."""
    base = getattr(module, "base_layer", module)
    return torch.device(base._hf_hook.execution_device) if base.weight.is_meta else base.weight.device


def active_loras(module: Any) -> list[str]:
    """The names of peft's LoRAs that a module adds to its own weight."""
    if not hasattr(module, "base_layer") or module.disable_adapters or module.merged:
        return []
    return [
        name for name in module.active_adapters if name in module.lora_A or name in module.lora_embedding_A
    ]


def shape_of(module: Any) -> tuple[int, int] | None:
    """A linear map's d_out and d_in; None for any other module."""
    base = getattr(module, "base_layer", module)
    if isinstance(base, Conv1D):
        return base.nf, base.nx
    return (base.out_features, base.in_features) if isinstance(base, torch.nn.Linear) else None


def matrix(module: Any, rows: Tensor | slice = slice(None)) -> Float[Tensor, "d_out d_in"]:
    """A linear map's weight, or some `rows` of it, in float32 and with peft's active LoRA added."""
    base = getattr(module, "base_layer", module)
    weight = base.dequantised() if isinstance(base, QuantisedLinear) else parameter(base, "weight")
    assert weight is not None
    terms = [weight]
    terms += [module.get_delta_weight(name) for name in active_loras(module)]
    terms = [term.T if isinstance(base, Conv1D) else term for term in terms]
    first, *updates = (
        term[rows if isinstance(rows, slice) else rows.to(term.device)].float() for term in terms
    )
    return sum(updates, first)


def bias(module: Any) -> Float[Tensor, " d_out"] | None:
    """A linear map's or a norm's bias in float32, if it has one."""
    value = parameter(getattr(module, "base_layer", module), "bias")
    return None if value is None else value.float()
