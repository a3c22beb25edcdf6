"""Float32 arithmetic on weights that are stored in half precision.

Half-precision matrix products are many times slower than float32 ones on most CPUs, and float32
weights take twice the memory. So the large weights stay as stored, and each product widens them a
slab at a time into one buffer. The numbers are those of the model converted to float32.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

from interp.model.storage.quantised import QuantisedLinear

SLAB = 4 * 2**20
"""Weights widened at a time: few enough to stay in the processor's cache."""

FEW_ROWS = range(4, 129)
"""With this many rows of x, a CPU's BLAS is faster with the weight on the left."""


def _slabs(weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
    rows = max(1, SLAB // weight.shape[1])
    buffer = torch.empty_like(weight[:rows], dtype=torch.float32)
    for start in range(0, len(weight), rows):
        part = weight[start : start + rows]
        yield slice(start, start + rows), buffer[: len(part)].copy_(part)


class _WideProduct(torch.autograd.Function):
    """x Wᵀ, which saves the narrow W for the backward pass instead of a float32 copy."""

    @staticmethod
    def forward(ctx: Any, x: Float[Tensor, "n d_in"], weight: Float[Tensor, "d_out d_in"]) -> Tensor:
        ctx.save_for_backward(weight)
        result = x.new_empty(len(x), len(weight))
        for rows, slab in _slabs(weight):
            if len(x) in FEW_ROWS:
                result[:, rows] = (slab @ x.T).T
            else:
                torch.mm(x, slab.T, out=result[:, rows])
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,), (weight,) = gradients, ctx.saved_tensors
        result = gradient.new_zeros(len(gradient), weight.shape[1])
        for rows, slab in _slabs(weight):
            result.addmm_(gradient[:, rows], slab)
        return result, None


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result = _WideProduct.apply(x.reshape(-1, x.shape[-1]).float(), weight).view(*x.shape[:-1], len(weight))
    return result if bias is None else result + bias


class _CpuLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if input.shape[:-1].numel() not in FEW_ROWS:
            return super().forward(input)
        result = (
            (self.weight @ input.reshape(-1, input.shape[-1]).T).T.contiguous().view(*input.shape[:-1], -1)
        )
        return result if self.bias is None else result + self.bias


def speed_up_decoding(network: Any) -> None:
    """Order the products of a twin's plain linear layers for a few rows."""
    for module in network.modules():
        if type(module) is nn.Linear and module.weight.is_cpu:
            module.__class__ = _CpuLinear


class _WideLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _linear(input, self.weight, self.bias)


class _WideConv1D(Conv1D):
    def forward(self, x: Tensor) -> Tensor:
        return _linear(x, self.weight.T, self.bias)


class _WideEmbedding(nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).float() * getattr(self, "scalar_embed_scale", 1.0)


class _WidenProducts(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.matmul, Tensor.matmul, Tensor.__matmul__) and args[0].dtype != args[1].dtype:
            return _linear(args[0], args[1].T)
        return (_linear if func is functional.linear else func)(*args, **(kwargs or {}))


def _wide_experts(experts: type) -> type:
    """Experts keep all their weights in one tensor and multiply by its slices."""

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        with _WidenProducts():
            return experts.forward(self, *args, **kwargs)  # type: ignore[attr-defined]

    return type(experts.__name__, (experts,), {"forward": forward})


_WIDE = ((nn.Linear, _WideLinear), (Conv1D, _WideConv1D), (nn.Embedding, _WideEmbedding))


def set_precision(network: Any, storage: torch.dtype, compute: torch.dtype) -> None:
    """Make a twin store its matrices as `storage` and compute in `compute`: the same dtype, or float32."""
    for name, module in network.named_modules():
        if isinstance(module, QuantisedLinear):
            if module.bias is not None:
                module.bias.data = module.bias.data.to(compute)
            continue
        wide: type | None = next((new for old, new in _WIDE if isinstance(module, old)), None)
        if name.endswith(".experts") and any(p.ndim == 3 for p in module.parameters(recurse=False)):
            wide = _wide_experts(type(module))
            if storage != compute:
                module.config._experts_implementation = "eager"
        if ".lora_" in name:  # peft converts activations to its own matrices' dtype
            wide = None
        for p in module.parameters(recurse=False):
            p.data = p.data.to(storage if wide and p.ndim > 1 else compute)
        if hasattr(module, "scalar_embed_scale"):  # Gemma's buffer was rounded to the checkpoint's dtype
            module.embed_scale = torch.tensor(module.scalar_embed_scale, device=module.embed_scale.device)
        if wide and storage != compute:
            module.__class__ = wide
            if hasattr(module, "_old_forward"):  # accelerate calls the method that it found at dispatch
                module._old_forward = type(module).forward.__get__(module)
