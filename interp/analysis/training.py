"""A training run's weights and AdamW state as plain arrays, for checkpoints without pickle."""

from collections.abc import Mapping

import numpy as np
import torch


def training_state(optimizer: torch.optim.Optimizer) -> dict[str, np.ndarray]:
    arrays = {}
    for i, p in enumerate(p for group in optimizer.param_groups for p in group["params"]):
        for name, value in ({"weight": p} | optimizer.state.get(p, {})).items():
            arrays[f"training.{i}.{name}"] = value.detach().float().cpu().numpy().copy()
    return arrays


@torch.no_grad()
def restore_training(optimizer: torch.optim.Optimizer, arrays: Mapping[str, np.ndarray]) -> None:
    """The inverse of `training_state`."""
    state = {}
    for i, p in enumerate(p for group in optimizer.param_groups for p in group["params"]):
        p.copy_(torch.tensor(arrays[f"training.{i}.weight"]))
        if f"training.{i}.step" in arrays:
            state[i] = {
                name: torch.tensor(arrays[f"training.{i}.{name}"])
                for name in ("step", "exp_avg", "exp_avg_sq")
            }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
