"""Adding to the attention logits."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import InterpError
from interp.model.edits.base import Edit, frozen_array
from interp.model.mixers.base import Bias
from interp.model.spec import ModelInfo


@dataclass(frozen=True, eq=False, kw_only=True)
class AttentionBias(Edit, kind="attention_bias"):
    """Add to the attention logits from the queries at `start` and later to the keys in `keys`.

    The bias is `strength`, or with `growing`, `strength` × ln((query position + 1) / `start`).
    """

    keys: tuple[int, int]
    start: int
    strength: np.ndarray = field(repr=False)
    """[layer, head]"""
    growing: bool = False

    @property
    def first_block(self) -> int:
        return int(np.argmax(self.strength.any(axis=1)))

    @property
    def first_position(self) -> int:
        return self.start

    def check(self, info: ModelInfo) -> None:
        if self.strength.shape != (info.n_layers, info.n_heads):
            raise InterpError(f"An attention bias for {info.id} has shape {[info.n_layers, info.n_heads]}.")
        if self.growing and self.start < 1:
            raise InterpError("A growing attention bias must start after position 0.")

    @property
    def attention_bias(self) -> Bias:
        return self.logits

    def logits(
        self, layer: int, queries: Int[Tensor, " query"], keys: Int[Tensor, " key"]
    ) -> Float[Tensor, "head query key"]:
        size = (queries >= self.start).float()
        if self.growing:
            size = size * torch.log((queries + 1) / self.start)
        strength = self._tensor("strength", size, lambda: self.strength)[layer]
        return strength[:, None, None] * size[:, None] * ((keys >= self.keys[0]) & (keys < self.keys[1]))


def bias_attention(
    strength: Any, *, keys: tuple[int, int], start: int, growing: bool = False
) -> AttentionBias:
    """An `AttentionBias`."""
    return AttentionBias(
        strength=frozen_array(strength),
        keys=(int(keys[0]), int(keys[1])),
        start=int(start),
        growing=bool(growing),
    )
