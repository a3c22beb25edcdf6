"""Copies between the host and the model's devices, for code that runs once a block.

`torch.tensor(..., device=...)`, an index that is a list or an array, and `.cpu()` each make the host wait
until a GPU has finished all its queued work. So small arrays go up without waiting, and results come down
together at the end.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def upload(values: Any, device: torch.device) -> Tensor:
    """A copy of an array or a list of whole numbers on `device`. From pinned memory CUDA only queues it."""
    tensor = torch.from_numpy(np.array(values, None if isinstance(values, np.ndarray) else np.int64))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def download(blocks: Iterable[Tensor], dim: int = 0) -> Tensor:
    """Tensors from any of the model's devices, stacked along `dim` and brought to the host in one copy."""
    tensors = list(blocks)
    return torch.stack([x.to(tensors[-1].device) for x in tensors], dim).cpu()
