"""What all edits share. An edit is an immutable value that says how to change a forward pass.

An edit names its sites and, optionally, its positions. The engine hands `apply` the activations of
the tokens that the edit reaches, so an edit knows nothing of batches, prefixes or the cache.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import InterpError
from interp.model.headset import HeadSet
from interp.model.sites import Site
from interp.model.spec import ModelInfo
from interp.model.transfer import upload


def frozen_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().float().cpu().numpy()
    array = np.array(values, dtype=np.float32)
    if not np.isfinite(array).all():
        raise InterpError("An edit's values hold NaN or infinity. Pass finite numbers.")
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False, kw_only=True)
class Edit:
    """A change to the forward pass. Two edits are equal if they do the same."""

    kinds: ClassVar[dict[str, type["Edit"]]] = {}
    kind: ClassVar[str]
    positions: tuple[int, ...] | None = None
    """The tokens reached; negative ones count from the prompt's end. None is all, generated ones too."""
    _on_device: dict[Any, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.kind, Edit.kinds[kind] = kind, cls

    @property
    def sites(self) -> Sequence[Site]:
        return ()

    @property
    def first_block(self) -> int:
        """Blocks before this one compute what they would without the edit."""
        return min((site.layer for site in self.sites), default=0)

    @property
    def first_position(self) -> int:
        """Where `positions` is None: the first token that the edit can change."""
        return 0

    @property
    def lacks_means(self) -> bool:
        """Whether the model has yet to give it the means that it needs."""
        return False

    @property
    def unchecked(self) -> str:
        """Why a stored run cannot be known to have had this very edit; empty if it can."""
        return ""

    def check(self, info: ModelInfo) -> None:
        """Refuse a model that the edit does not fit."""

    def apply(self, site: Site, x: Float[Tensor, "token ..."], slots: Int[Tensor, " token"]) -> Tensor:
        """The new activations. `slots` holds each token's index in `positions`. `x` is left unchanged."""
        raise NotImplementedError

    def _tensor(self, key: Any, like: Tensor, make: Callable[[], np.ndarray]) -> Tensor:
        """An array on `like`'s device, copied there once and not on every decoding step."""
        key = (key, like.device, like.dtype)
        if key not in self._on_device:
            tensor = upload(make(), like.device)
            self._on_device[key] = tensor.to(like.dtype) if tensor.is_floating_point() else tensor
        return self._on_device[key]

    def serialise(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A JSON description, with a digest in place of each array, and the arrays."""
        description: dict[str, Any] = {"kind": self.kind}
        arrays = {}
        for name in (f.name for f in fields(self) if f.init):
            value = getattr(self, name)
            if isinstance(value, np.ndarray):
                arrays[name] = value
                value = {"shape": value.shape, "sha256": hashlib.sha256(value.tobytes()).hexdigest()}
            elif isinstance(value, Site | HeadSet):
                value = str(value)
            elif callable(value):
                value = getattr(value, "__qualname__", type(value).__name__)
            description[name] = value
        return json.loads(json.dumps(description)), arrays

    @staticmethod
    def deserialise(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Edit":
        """The inverse of `serialise`."""
        values: dict[str, Any] = {
            name: tuple(v) if isinstance(v, list) else v for name, v in description.items()
        }
        kind = values.pop("kind")
        if kind == "hook":
            raise InterpError("A hook is a Python function, which a run does not store. Make it again.")
        values |= {name: frozen_array(array) for name, array in arrays.items()}
        if "site" in values:
            values["site"] = Site.of(values["site"])
        if "heads" in values:
            values["heads"] = HeadSet.of(values["heads"])
        return Edit.kinds[kind](**values)

    @cached_property
    def signature(self) -> str:
        return json.dumps(self.serialise()[0], sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Edit) and self.signature == other.signature

    def __hash__(self) -> int:
        return hash(self.signature)
