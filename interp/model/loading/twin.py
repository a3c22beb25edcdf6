"""Copies of a model that share its weights, so that nothing done to them reaches the original."""

import copy
from typing import Any

from torch import nn

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def twin(network: Any) -> Any:
    """New modules and a new configuration on the same storage: frozen, in eval mode, without hooks."""
    memo: dict[int, Any] = {
        id(p): nn.Parameter(p.detach(), requires_grad=False) for p in network.parameters()
    }
    memo |= {id(buffer): buffer for buffer in network.buffers()}
    for module in network.modules():
        memo |= {id(table): type(table)() for table in (getattr(module, name) for name in _HOOK_TABLES)}
        if hasattr(module, "_hf_hook"):  # accelerate's hook may hold every offloaded weight
            memo[id(module._hf_hook)] = module._hf_hook
    result = copy.deepcopy(network, memo).eval()
    for module in result.modules():
        # transformers would take its hooks for output_hidden_states to be still in place.
        vars(module).pop("_output_capturing_hooks_installed", None)
    return result


def has_own_hooks(network: Any) -> bool:
    """Whether someone other than transformers has put forward hooks on `network`."""
    return any(
        not (getattr(hook, "__module__", None) or "").startswith("transformers.")
        for module in network.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )
