"""Products with the weights, above all float32 arithmetic on weights that are stored in half precision.

Half-precision matrix products are many times slower than float32 ones on most CPUs, and float32
weights take twice the memory. So the large weights stay as stored, and each product widens them a
slab at a time into one buffer. The numbers are those of the model converted to float32.

A CPU with bfloat16 instructions can instead round each product's input to bfloat16, and keep all else in float32.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

from interp.model import processor
from interp.model.storage.quantised import QuantisedLinear

SLAB = 4 * 2**20
"""Weights widened at a time: few enough to stay in the processor's cache."""

FEW_ROWS = range(2, 129)
"""With this many rows of x, a CPU's BLAS is faster with the weight on the left."""


def _product(x: Float[Tensor, "n d_in"], weight: Float[Tensor, "d_out d_in"]) -> Float[Tensor, "n d_out"]:
    """x Wᵀ in float32, by the kernel that is fastest for so many rows. The result may be a transposed view."""
    if x.is_cpu and not (x.requires_grad and torch.is_grad_enabled()) and processor.prefers_onednn(len(x)):
        # torch has no public call for it, and this one has no gradient.
        return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")
    return (weight @ x.T).T if len(x) in FEW_ROWS else x @ weight.T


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
            result[:, rows] = _product(x, slab)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,), (weight,) = gradients, ctx.saved_tensors
        result = gradient.new_zeros(len(gradient), weight.shape[1])
        for rows, slab in _slabs(weight):
            result.addmm_(gradient[:, rows], slab)
        return result, None


Linear = Callable[..., Tensor]
"""As `functional.linear`, with a float32 result."""


def _widening(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result = _WideProduct.apply(x.reshape(-1, x.shape[-1]).float(), weight).view(*x.shape[:-1], len(weight))
    return result if bias is None else result + bias


def _narrowing(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = x.reshape(-1, x.shape[-1]).to(weight.dtype)  # for a slice with three axes, torch copies the weight
    result = functional.linear(rows, weight).float().view(*x.shape[:-1], len(weight))
    return result if bias is None else result + bias


class _CpuLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        result = _product(input.reshape(-1, input.shape[-1]), self.weight).contiguous()
        result = result.view(*input.shape[:-1], self.out_features)
        return result if self.bias is None else result + self.bias


def speed_up_products(network: Any) -> None:
    """Let a twin's plain linear layers choose their kernel, if they are on a CPU and in float32."""
    for module in network.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and module.weight.dtype == torch.float32:
            module.__class__ = _CpuLinear


class _MixedLinear(nn.Linear):
    linear: Linear

    def forward(self, input: Tensor) -> Tensor:
        return self.linear(input, self.weight, self.bias)


class _MixedConv1D(Conv1D):
    linear: Linear

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x, self.weight.T, self.bias)


class _MixedEmbedding(nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).float() * getattr(self, "scalar_embed_scale", 1.0)


class _MixedProducts(TorchFunctionMode):
    def __init__(self, linear: Linear) -> None:
        super().__init__()
        self.linear = linear

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in (torch.matmul, Tensor.matmul, Tensor.__matmul__) and args[0].dtype != args[1].dtype:
            return self.linear(args[0], args[1].T)
        return (self.linear if func is functional.linear else func)(*args, **(kwargs or {}))


def _mixed_experts(experts: type) -> type:
    """Experts keep all their weights in one tensor and multiply by its slices."""

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _MixedProducts(self.linear):
            return experts.forward(self, *args, **kwargs)  # type: ignore[attr-defined]

    return type(experts.__name__, (experts,), {"forward": forward})


_MIXED = ((nn.Linear, _MixedLinear), (Conv1D, _MixedConv1D), (nn.Embedding, _MixedEmbedding))


def set_precision(
    network: Any, storage: torch.dtype, activations: torch.dtype, *, widen: bool = True
) -> None:
    """Make a twin store its matrices as `storage`, with `activations` of the same dtype or of float32.

    If the two differ, a product takes the weights to float32, or without `widen`, its input to their dtype.
    """
    for name, module in network.named_modules():
        if isinstance(module, QuantisedLinear):
            if module.bias is not None:
                module.bias.data = module.bias.data.to(activations)
            continue
        mixed: type | None = next((new for old, new in _MIXED if isinstance(module, old)), None)
        if name.endswith(".experts") and any(p.ndim == 3 for p in module.parameters(recurse=False)):
            mixed = _mixed_experts(type(module))
            if storage != activations:
                module.config._experts_implementation = "eager"
        if ".lora_" in name:  # peft converts activations to its own matrices' dtype
            mixed = None
        for p in module.parameters(recurse=False):
            p.data = p.data.to(storage if mixed and p.ndim > 1 else activations)
        if hasattr(module, "scalar_embed_scale"):  # Gemma's buffer was rounded to the checkpoint's dtype
            module.embed_scale = torch.tensor(module.scalar_embed_scale, device=module.embed_scale.device)
        if mixed and storage != activations:
            module.__class__, module.linear = mixed, _widening if widen else _narrowing
            if hasattr(module, "_old_forward"):  # accelerate calls the method that it found at dispatch
                module._old_forward = type(module).forward.__get__(module)
