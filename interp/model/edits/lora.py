"""A LoRA to train. It acts through hooks, so the model keeps its modules and stays frozen."""

import json
import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from interp.model.edits.adapters import Adapter
from interp.model.families.anatomy import Anatomy


class TrainableLora:
    """B A on every linear layer of the blocks, scaled by α / r = 2, initialised as peft does."""

    def __init__(self, anatomy: Anatomy, rank: int, seed: int) -> None:
        inside = {module for block in anatomy.blocks for module in block.module.modules()}
        self.rank = rank
        self.modules: dict[str, Any] = {
            name: module
            for name, module in anatomy.network.named_modules()
            if module in inside and isinstance(module, nn.Linear | Conv1D)
        }
        generator, self.weights = torch.Generator().manual_seed(seed), {}
        for name, module in self.modules.items():
            d_out, d_in = (module.weight.T if isinstance(module, Conv1D) else module.weight).shape
            device = anatomy.input_device if module.weight.is_meta else module.weight.device
            a = (2 * torch.rand(rank, d_in, generator=generator) - 1) / math.sqrt(d_in)
            self.weights[name] = (
                nn.Parameter(a.to(device)),
                nn.Parameter(torch.zeros(d_out, rank, device=device)),
            )

    def parameters(self) -> list[nn.Parameter]:
        return [p for pair in self.weights.values() for p in pair]

    def edit(self, dropout: float = 0, seed: int = 0) -> Adapter:
        """Dropout has generators of its own, so a resumed step repeats exactly."""
        generators = {
            device: torch.Generator(device).manual_seed(seed)
            for device in {p.device for p in self.parameters()}
        }

        def update(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
            x = x.float()
            if dropout:
                x = x * torch.empty_like(x).bernoulli_(1 - dropout, generator=generators[x.device])
            return (x @ a.T * (2 / (1 - dropout))) @ b.T

        updates = {self.modules[name]: partial(update, *pair) for name, pair in self.weights.items()}
        return Adapter(source="a LoRA in training", loaded=updates)

    def arrays(self) -> dict[str, np.ndarray]:
        """The weights under peft's names."""
        return {
            f"base_model.model.{name}.lora_{side}.weight": p.detach().cpu().numpy().copy()
            for name, pair in self.weights.items()
            for side, p in zip("AB", pair, strict=True)
        }

    def config(self, model_id: str, dropout: float) -> str:
        """The text of peft's adapter_config.json."""
        from peft import LoraConfig

        config = LoraConfig(
            task_type="CAUSAL_LM",
            base_model_name_or_path=model_id,
            r=self.rank,
            lora_alpha=2 * self.rank,
            lora_dropout=dropout,
            # The whole names, since a multimodal model's vision tower repeats the short ones.
            target_modules=list(self.modules),
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in self.modules.values()),
            inference_mode=True,
        )
        return json.dumps(config.to_dict(), indent=1, default=sorted, sort_keys=True)
