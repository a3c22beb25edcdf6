"""The kinds of edit, and the functions that make them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import InterpError, did_you_mean
from interp.model.edits.base import Edit, frozen_array
from interp.model.headset import HeadSet
from interp.model.sites import Site
from interp.model.spec import ModelInfo

MODES = ("query-mean", "query-zero", "output-mean", "output-zero")
Positions = int | Iterable[int] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Ablation(Edit, kind="ablation"):
    """Replace heads' queries or outputs by zero or by their means."""

    heads: HeadSet
    mode: str
    reference: tuple[str, ...] | None = field(default=None, repr=False)
    means: np.ndarray | None = field(default=None, repr=False)
    """[head in `heads`, d_head]. The model fills it in from `reference`."""

    @property
    def site_kind(self) -> str:
        return "q" if self.mode.startswith("query") else "z"

    @property
    def lacks_means(self) -> bool:
        return self.mode.endswith("mean") and self.means is None

    def with_means(self, means: Float[np.ndarray, "layer head d_head"]) -> "Ablation":
        return replace(self, means=frozen_array([means[head] for head in self.heads]))

    @cached_property
    def sites(self) -> Sequence[Site]:
        return [Site(layer, self.site_kind) for layer in sorted({head.layer for head in self.heads})]

    def check(self, info: ModelInfo) -> None:
        self.heads.check(info)

    def apply(self, site: Site, x: Float[Tensor, "token head d_head"], slots: Tensor) -> Tensor:
        here = [i for i, head in enumerate(self.heads) if head.layer == site.layer]
        heads = self._tensor(site, x, lambda: np.array([self.heads[i].head for i in here]))
        if (means := self.means) is None:
            return x.index_fill(1, heads, 0)
        x = x.clone()
        x[:, heads] = self._tensor((site, "means"), x, lambda: means[here])
        return x


@dataclass(frozen=True, eq=False, kw_only=True)
class _AtSite(Edit):
    """An edit of one site, or of one index along its first axis: a head, a channel or a neuron."""

    site: Site
    index: tuple[int, ...] | None = None

    @property
    def sites(self) -> Sequence[Site]:
        return (self.site,)

    def shape(self, info: ModelInfo) -> tuple[int, ...]:
        width, *rest = self.site.shape(info)
        if self.site.kind == "rot_q":
            raise InterpError(f"{self.site} is read-only. Edit {self.site._replace(kind='q')} instead.")
        if self.index is not None and not all(0 <= i < width for i in self.index):
            raise InterpError(f"{self.site} has indices 0 to {width - 1}, not {list(self.index)}.")
        return (width if self.index is None else len(self.index), *rest)

    def check(self, info: ModelInfo) -> None:
        self.shape(info)

    def apply(self, site: Site, x: Tensor, slots: Tensor) -> Tensor:
        if self.index is None:
            return self.change(x, slots)
        index = self._tensor("index", x, lambda: np.array(self.index))
        return x.index_copy(1, index, self.change(x[:, index], slots))

    def change(self, x: Tensor, slots: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithValues(_AtSite):
    values: np.ndarray = field(repr=False)
    """[slot, ...]: one activation for all positions, or one for each."""

    def check(self, info: ModelInfo) -> None:
        shape, slots = self.shape(info), (1, len(self.positions or (0,)))
        if self.values.shape[1:] != shape or len(self.values) not in slots:
            raise InterpError(
                f"The values for {self.site} have shape {list(self.values.shape)}. Pass {list(shape)} for "
                f"all positions, or {['positions', *shape]} with one entry for each position."
            )

    def at(self, x: Tensor, slots: Tensor) -> Tensor:
        values = self._tensor("values", x, lambda: self.values)
        return values.expand_as(x) if len(values) == 1 else values[slots]


@dataclass(frozen=True, eq=False, kw_only=True)
class Patch(_WithValues, kind="patch"):
    """x ← v"""

    def change(self, x: Tensor, slots: Tensor) -> Tensor:
        return self.at(x, slots).clone()


@dataclass(frozen=True, eq=False, kw_only=True)
class Steer(_WithValues, kind="steer"):
    """x ← x + c v, or with `match_norm`, x ← x + c ‖x‖ v / ‖v‖"""

    scale: float = 1.0
    match_norm: bool = False

    def change(self, x: Tensor, slots: Tensor) -> Tensor:
        v = self.at(x, slots).float()
        if self.match_norm:
            v = torch.nn.functional.normalize(v, dim=-1) * x.float().norm(dim=-1, keepdim=True)
        return (x + self.scale * v).to(x.dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class Hook(_AtSite, kind="hook"):
    """The user's own function. It sees one sequence at a time, so its rows share no tokens."""

    function: Callable[[Tensor], Tensor | None]
    key: str | None = None

    @property
    def unchecked(self) -> str:
        if self.key is not None:
            return ""
        return (
            f"the hook at {self.site} is a Python function, which cannot be checked; to vouch for it, pass "
            "interp.hook a key, and change the key when the function changes"
        )

    @cached_property
    def signature(self) -> str:
        return f"{self.serialise()[0]} {id(self.function)}"

    def change(self, x: Tensor, slots: Tensor) -> Tensor:
        given = x[None].clone()
        result = self.function(given)
        result = given if result is None else result
        if not isinstance(result, Tensor) or result.shape != given.shape:
            raise InterpError(
                f"The hook at {self.site} must return a tensor of shape {list(given.shape)}, or None."
            )
        return result[0].to(x)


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

    def logits(
        self, layer: int, queries: Int[Tensor, " query"], keys: Int[Tensor, " key"]
    ) -> Float[Tensor, "head query key"]:
        size = (queries >= self.start).float()
        if self.growing:
            size = size * torch.log((queries + 1) / self.start)
        strength = self._tensor("strength", size, lambda: self.strength)[layer]
        return strength[:, None, None] * size[:, None] * ((keys >= self.keys[0]) & (keys < self.keys[1]))


def _indices(values: Positions, name: str = "positions") -> tuple[int, ...] | None:
    if values is None:
        return None
    array = np.atleast_1d(np.array(list(values) if isinstance(values, Iterable) else values))
    if array.ndim != 1 or array.dtype.kind not in "iu" or len(set(array.tolist())) != len(array):
        raise InterpError(f"`{name}` must be one or more distinct whole numbers, not {values!r}.")
    return tuple(array.tolist())


def _slotted(site: str | Site, values: Any, positions: Positions, index: Positions) -> dict[str, Any]:
    """The fields of an edit with values. Several activations without positions start at position 0."""
    site, array, where = Site.of(site), frozen_array(values), _indices(positions)
    axes = 2 if site.kind in ("q", "k", "v", "z") else 1
    if isinstance(index, int | np.integer) and array.ndim <= axes:
        array = np.expand_dims(array, array.ndim - axes + 1)
    if array.ndim == axes + 2 and len(array) == 1:  # a batch of one
        array = array[0]
    if array.ndim <= axes:
        array = array[None]
    elif where is None:
        where = tuple(range(len(array)))
    return {"site": site, "values": array, "positions": where, "index": _indices(index, "index")}


def ablation(
    heads: Any,
    *,
    mode: str = "query-mean",
    reference: Iterable[str] | None = None,
    positions: Positions = None,
) -> Ablation:
    """Ablate `heads`: `result.top(10)`, `"3.1,5.2"` or (layer, head) pairs.

    The `query-` modes are the LOCOS paper's: the head no longer chooses where to look, but still writes.
    The `output-` modes replace what it writes. Means come from the unedited model, on the `reference`
    texts or on the bundled calibration set.
    """
    if mode not in MODES:
        raise InterpError(f"There is no ablation mode {mode!r}. {did_you_mean(mode, MODES)}")
    chosen = HeadSet.of(heads)
    if not chosen:
        raise InterpError("There are no heads to ablate. Name at least one, such as 3.1.")
    texts = None if reference is None else (reference,) if isinstance(reference, str) else tuple(reference)
    return Ablation(heads=chosen, mode=mode, reference=texts, positions=_indices(positions))


def patch(site: str | Site, values: Any, *, positions: Positions = None, index: Positions = None) -> Patch:
    """Overwrite `site` with `values`: one activation for all `positions`, or one for each.

    `index` limits the edit to some heads, channels or neurons.
    """
    return Patch(**_slotted(site, values, positions, index))


def steer(
    site: str | Site,
    vector: Any,
    *,
    scale: float = 1.0,
    match_norm: bool = False,
    positions: Positions = None,
    index: Positions = None,
) -> Steer:
    """Add `scale` × `vector` at `site`. With `match_norm` the vector first takes the activation's length."""
    return Steer(**_slotted(site, vector, positions, index), scale=float(scale), match_norm=bool(match_norm))


def hook(
    site: str | Site, fn: Callable[[Tensor], Tensor | None], *, positions: Positions = None, key: Any = None
) -> Hook:
    """Call `fn` on `site`'s activations, [1, position, ...], and go on with what it returns or changes.

    It sees the tokens of the current pass: the whole prompt, then each generated token. To reach
    particular tokens, give `positions` instead of indexing in `fn`.

    A stored run is reused or resumed only if its hook has the same `key`, a text or a number. That is your
    word that `fn` still does the same, so put into it whatever `fn` depends on.
    """
    if not callable(fn):
        raise InterpError(f"A hook needs a function, not {type(fn).__name__}. For fixed values use patch.")
    if not isinstance(key, str | int | float | None):  # the text of an array leaves values out
        raise InterpError(
            f"A hook's key is a text or a number, not {type(key).__name__}. Use one such as 'v1'."
        )
    vouched = None if key is None else str(key)
    return Hook(site=Site.of(site), function=fn, positions=_indices(positions), key=vouched)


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
