"""A loaded model's parts, found through its family's row."""

import threading
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from interp.errors import InterpError
from interp.model.families.table import Family
from interp.model.mixers.softmax import SoftmaxAttention


def parameter(module: Any, name: str) -> Tensor | None:
    """A parameter's values, also where `device_map` has moved them off the device."""
    value = getattr(module, name, None)
    if value is None or not value.is_meta:
        return value
    return module._hf_hook.weights_map[name].to(module._hf_hook.execution_device)


def matrix(module: Any, rows: Tensor | slice = slice(None)) -> Float[Tensor, "d_out d_in"]:
    """A linear map's weight, or some `rows` of it, in float32 and with peft's active LoRA added."""
    base = getattr(module, "base_layer", module)
    weight = parameter(base, "weight")
    assert weight is not None
    terms = [weight]
    if base is not module and not module.disable_adapters and not module.merged:
        terms += [module.get_delta_weight(name) for name in module.active_adapters if name in module.lora_A]
    terms = [term.T if isinstance(base, Conv1D) else term for term in terms]
    first, *updates = (
        term[rows if isinstance(rows, slice) else rows.to(term.device)].float() for term in terms
    )
    return sum(updates, first)


def bias(module: Any) -> Float[Tensor, " d_out"] | None:
    """A linear map's or a norm's bias in float32, if it has one."""
    value = parameter(getattr(module, "base_layer", module), "bias")
    return None if value is None else value.float()


@dataclass(frozen=True)
class Norm:
    """A norm seen as a linear map: once its scale σ is fixed, norm(x) = γ ⊙ centre(x) / σ + β."""

    module: Any
    kind: str

    @property
    def gain(self) -> Float[Tensor, " d_model"]:
        weight = parameter(self.module, "weight")
        assert weight is not None
        return weight.float() + (self.kind == "rms_plus_one")

    def centre(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
        return x - x.mean(-1, keepdim=True) if self.kind == "layer" else x

    def scale(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... 1"]:
        epsilon = self.module.eps if hasattr(self.module, "eps") else self.module.variance_epsilon
        return (self.centre(x.float()).square().mean(-1, keepdim=True) + epsilon).sqrt()

    def apply(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
        """norm(x) − β in float32. It calls no module, so a pass's hooks can use it."""
        return self.gain.to(x.device) * self.centre(x.float()) / self.scale(x)

    def backward(
        self, gradient: Float[Tensor, "... d_model"], x: Float[Tensor, "... d_model"]
    ) -> Float[Tensor, "... d_model"]:
        """A gradient at norm(x) as the gradient at x. Unlike in `pull_back`, σ follows x."""
        scale = self.scale(x)
        unit, g = self.centre(x.float()) / scale, gradient * self.gain.to(gradient.device)
        return self.centre(g - unit * (g * unit).mean(-1, keepdim=True)) / scale

    def pull_back(
        self, direction: Float[Tensor, "... d_model"], x: Float[Tensor, "... d_model"]
    ) -> Float[Tensor, "... d_model"]:
        """The vector d with d · x = direction · (norm(x) − β). It splits that product over x's terms."""
        return self.centre(direction * self.gain.to(direction.device)) / self.scale(x).to(direction.device)


@dataclass(frozen=True)
class Block:
    """One block's modules. `attn_end` and `mlp_end` give what is added to the residual stream."""

    module: nn.Module
    attention: nn.Module
    """The module whose mixing a `Mixer` takes over."""
    qkv: tuple[nn.Module, ...]
    out: nn.Module
    attn_norm: Norm | None
    attn_post_norm: Norm | None
    attn_end: nn.Module
    mlp_norm: Norm | None
    mlp_down: nn.Module | None
    """None in a mixture of experts, which has no single layer of neurons."""
    mlp_post_norm: Norm | None
    mlp_end: nn.Module


class Anatomy:
    """The modules of `network`, a transformers causal language model."""

    def __init__(self, network: Any, family: Family) -> None:
        self.network, self.family = network, family
        self.hooked = False
        """Whether a pass has its hooks on the modules."""
        # An offloaded module drops its weights after each call, even while another thread is using them.
        self._head_lock = threading.Lock()
        try:
            self.trunk = network.get_submodule(family.trunk)
            self.final_norm = Norm(self.trunk.get_submodule(family.final_norm), family.norm)
            self.blocks = [self._block(block) for block in self.trunk.get_submodule(family.blocks)]
        except AttributeError as error:
            raise InterpError(
                f"This {type(network).__name__} lacks a part that {family.name} models have ({error}). "
                "Load it with AutoModelForCausalLM, and leave its modules in place."
            ) from error
        self.unembed = network.get_output_embeddings()
        if self.unembed is None:
            raise InterpError("This model has no language-model head. Load it with AutoModelForCausalLM.")
        config = self.trunk.config
        self.parallel: bool = getattr(config, "use_parallel_residual", False)
        # The wrapper of a multimodal model does not apply its text configuration's cap.
        self.logit_cap: float | None = getattr(network.config, "final_logit_softcapping", None)

    def _block(self, block: Any) -> Block:
        family = self.family

        def norm(path: str) -> Norm | None:
            return Norm(block.get_submodule(path), family.norm) if path else None

        return Block(
            module=block,
            attention=block.get_submodule(family.out.rpartition(".")[0]),
            qkv=tuple(block.get_submodule(path) for path in family.qkv),
            out=block.get_submodule(family.out),
            attn_norm=norm(family.attn_norm),
            attn_post_norm=norm(family.attn_post_norm),
            attn_end=block.get_submodule(family.attn_post_norm or family.out),
            mlp_norm=norm(family.mlp_norm),
            mlp_down=None if hasattr(block.mlp, "experts") else block.get_submodule(family.mlp_down),
            mlp_post_norm=norm(family.mlp_post_norm),
            mlp_end=block.get_submodule(family.mlp_post_norm or "mlp"),
        )

    def new_mixers(self) -> list[SoftmaxAttention]:
        """A mixer for each block, which has seen no token."""
        return [SoftmaxAttention(layer, block.attention) for layer, block in enumerate(self.blocks)]

    @property
    def input_device(self) -> torch.device:
        embedding = self.network.get_input_embeddings()
        if embedding.weight.is_meta:
            return torch.device(embedding._hf_hook.execution_device)
        return embedding.weight.device

    def logits(self, resid: Float[Tensor, "... d_model"], *, cap: bool = True) -> Float[Tensor, "... vocab"]:
        """The final norm, the unembedding and, unless `cap` is off, the family's soft cap."""
        with self._head_lock:
            logits = self.unembed(self.final_norm.module(resid)).float()
        return self.capped(logits) if cap else logits

    def logits_of(
        self, resid: Float[Tensor, "row d_model"], tokens: Int[Tensor, "row token"]
    ) -> Float[Tensor, "row token"]:
        """As `logits`, for a few tokens of each row. On a short prompt the whole vocabulary costs as much as a pass."""
        with self._head_lock:
            normed = self.final_norm.module(resid).float()
            rows, b = matrix(self.unembed, tokens.flatten()).unflatten(0, tokens.shape), bias(self.unembed)
        logits = (rows.to(normed.device) * normed[:, None]).sum(-1)
        return self.capped(logits if b is None else logits + b[tokens.to(b.device)].to(logits.device))

    def mean_unembedding(self) -> Float[Tensor, " d_model"]:
        """ū, the mean of the unembedding's rows. Along it all logits move alike, and no probability changes."""
        size = len(self.unembed.weight)
        sums = [matrix(self.unembed, slice(start, start + 4096)).sum(0) for start in range(0, size, 4096)]
        return reduce(torch.add, sums) / size

    def capped(self, logits: Tensor) -> Tensor:
        return self.logit_cap * torch.tanh(logits / self.logit_cap) if self.logit_cap else logits
