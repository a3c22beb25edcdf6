"""Copies of a model that share its weights, so that nothing done to them reaches the original."""

import copy
import sys
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from interp.model.families.anatomy import Anatomy
from interp.model.families.describing import describe, family_of
from interp.model.families.table import Family
from interp.model.mixers.softmax import IMPLEMENTATION
from interp.model.passes.runner import Runner
from interp.model.spec import Placement
from interp.model.storage.quantised import for_a_twin, own_quantisation
from interp.model.weights.precision import set_precision

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def twin(network: Any) -> Any:
    """New modules and a new configuration on the same storage: frozen, in eval mode, without hooks."""
    memo: dict[int, Any] = {
        id(p): nn.Parameter(p.detach().as_subclass(Tensor), requires_grad=False) for p in network.parameters()
    }
    memo |= {id(buffer): buffer for buffer in network.buffers()}
    for module in network.modules():
        if quantised := for_a_twin(module):
            memo[id(module)] = quantised
        memo |= {id(table): type(table)() for table in (getattr(module, name) for name in _HOOK_TABLES)}
        if hasattr(module, "_hf_hook"):  # accelerate's hook may hold every offloaded weight
            memo[id(module._hf_hook)] = module._hf_hook
    result = copy.deepcopy(network, memo).eval()
    for module in result.modules():
        if "_original_forward" in vars(
            module
        ):  # a Trainer in mixed precision leaves its autocast on `forward`
            del module.forward, module._original_forward
        # transformers would take its hooks for output_hidden_states to be still in place.
        vars(module).pop("_output_capturing_hooks_installed", None)
    return result


def driven(twin: Any, family: Family) -> Anatomy:
    """A twin's anatomy, with its attention handed over to the engine's mixers."""
    anatomy = Anatomy(twin, family)
    anatomy.trunk.config._attn_implementation = IMPLEMENTATION
    return anatomy


def runner_on(network: Any) -> Runner:
    """Passes in float32 on a network as it is now, such as one in training, which cannot notice them."""
    name, storage = type(network).__name__, network.dtype
    family, own = family_of(network.config, name, lambda: network), twin(network)
    set_precision(own, storage, torch.float32)
    anatomy = driven(own, family)
    info = replace(describe(network.config, family, name, ""), n_layers=len(anatomy.blocks))
    if family.rotary:  # such positions have no end, and a probe may be longer than the training's sequences
        info = replace(info, context=sys.maxsize)
    dtype = str(storage).removeprefix("torch.")
    placement = Placement(
        device=str(anatomy.input_device),
        dtype=dtype,
        compute_dtype="float32",
        quantize=own_quantisation(network.config, name),
    )
    return Runner(info, family, placement, anatomy)


def has_own_hooks(network: Any) -> bool:
    """Whether someone other than transformers has put forward hooks on `network`."""
    return any(
        not (getattr(hook, "__module__", None) or "").startswith("transformers.")
        for module in network.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )
