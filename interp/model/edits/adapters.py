"""LoRA adapters as edits, so that rows of one batch can use different adapters on one base."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, ClassVar, Self

from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.model.edits.base import Edit, Supplier, Updates
from interp.model.families.anatomy import Anatomy, parameter


@dataclass(frozen=True, eq=False, kw_only=True)
class Adapter(Edit, kind="adapter"):
    """Switch to the peft LoRA at `source`, a folder or a hub id. The last one wins; None is no adapter."""

    changes_modules: ClassVar[bool] = True
    source: str | None
    revision: str | None = None
    loaded: Updates = field(default_factory=dict, repr=False, compare=False)
    """The model fills it in from `source`."""

    def __post_init__(self) -> None:
        if self.source is not None:  # a Path has no JSON form
            object.__setattr__(self, "source", os.fspath(self.source))

    def after(self, earlier: Sequence[Edit]) -> list[Edit]:
        """It goes first, so that a site on the same module sees the update."""
        others = [edit for edit in earlier if edit.kind != self.kind]
        return [self, *others] if self.source else others

    def prepared(self, model: Supplier) -> Self:
        if self.loaded or not self.source:
            return self
        return replace(self, loaded=model.adapter(self.source, self.revision))

    @property
    def updates(self) -> Updates:
        return self.loaded


def stamp(source: str) -> tuple[int, ...]:
    """Changes when an adapter's folder is trained into again."""
    return tuple(path.stat().st_mtime_ns for path in sorted(Path(source).glob("adapter_*")))


@dataclass(frozen=True)
class LowRank:
    """One module's update B A (Hu et al., arXiv 2106.09685). The adapter's scale is folded into B."""

    a: Float[Tensor, "rank d_in"]
    b: Float[Tensor, "d_out rank"]

    def __call__(self, x: Float[Tensor, "... d_in"]) -> Float[Tensor, "... d_out"]:
        return x.float() @ self.a.T @ self.b.T


def load_lora(source: str, revision: str | None, anatomy: Anatomy, model_id: str) -> Updates:
    """The adapter's update for each module that it changes."""
    from peft import PeftConfig, load_peft_weights
    from peft.utils.other import get_pattern_key

    try:
        config: Any = PeftConfig.from_pretrained(source, revision=revision)
        weights = load_peft_weights(source, device="cpu", revision=revision)
    except UnpicklingError:
        # peft reads adapter_model.bin with weights_only, and torch's error advises against that.
        raise InterpError(
            f"The adapter {source} is a pickle that holds more than tensors, so reading it could run code. "
            "Ask its author for adapter_model.safetensors."
        ) from None
    except Exception as error:  # peft passes on the hub's, the file system's and safetensors' errors
        raise InterpError(
            f"Cannot load the adapter {source}: {error} Give a peft folder or hub id."
        ) from error
    keys = dict.fromkeys(name.rpartition(".lora_")[0] for name in weights)
    plain = bool(keys) and set(weights) == {f"{key}.lora_{side}.weight" for key in keys for side in "AB"}
    # These initialisations also change the base's weights, which the folder does not hold.
    plain &= not str(getattr(config, "init_lora_weights", "")).startswith(
        ("pissa", "olora", "corda", "loftq")
    )
    if config.peft_type != "LORA" or not plain or getattr(config, "alora_invocation_tokens", None):
        raise InterpError(f"{source} is not a plain LoRA. Merge it into the model with peft, and load that.")

    in_blocks = {module for block in anatomy.blocks for module in block.module.modules()}
    modules = {name: module for name, module in anatomy.network.named_modules() if module in in_blocks}
    updates = {}
    for key in keys:
        a, b = weights[f"{key}.lora_A.weight"], weights[f"{key}.lora_B.weight"]
        name = key.removeprefix("base_model.model.")
        weight = parameter(modules.get(name), "weight")
        if weight is None or sorted(weight.shape) != sorted((len(b), a.shape[1])):
            raise InterpError(
                f"The adapter {source} was made for {config.base_model_name_or_path}, and its {name} fits no "
                f"module in the blocks of {model_id}. Load the adapter's own base model."
            )
        alpha = config.alpha_pattern.get(get_pattern_key(config.alpha_pattern, name), config.lora_alpha)
        scale = alpha / (math.sqrt(len(a)) if config.use_rslora else len(a))
        updates[modules[name]] = LowRank(a.float().to(weight.device), scale * b.float().to(weight.device))
    return updates
