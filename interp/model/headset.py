"""Attention heads by name, and ordered sets of them that remember their model."""

import operator
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from interp.errors import InterpError
from interp.model.spec import ModelInfo

_NAME = re.compile(r"L?(\d+)[.\-H](\d+)", re.IGNORECASE)


class Head(NamedTuple):
    """A query head, written `23.2`: layer, then head, both from 0."""

    layer: int
    head: int

    def __str__(self) -> str:
        return f"{self.layer}.{self.head}"


def parse_head(value: Any) -> Head:
    """A head from its name (`23.2`, `23-2`, `L23H2`) or a (layer, head) pair."""
    if isinstance(value, str):
        if match := _NAME.fullmatch(value.strip()):
            return Head(int(match[1]), int(match[2]))
    elif isinstance(value, float):
        raise InterpError(f"Write the head {value} as text, '{value}': as numbers, 23.1 and 23.10 are equal.")
    else:
        try:
            layer, head = value
            return Head(operator.index(layer), operator.index(head))
        except (TypeError, ValueError):
            pass
    raise InterpError(f"{value!r} is not a head. Write layer.head, counted from 0, such as 3.1.")


def _is_kin(one: ModelInfo, other: ModelInfo) -> bool:
    """Whether they are one model, or differ only by LoRAs."""
    return (
        one.commit == other.commit or (one.base or one.id) == (other.base or other.id) or one.id == other.id
    )


@dataclass(frozen=True)
class HeadSet:
    """Distinct heads in order. A set that came from a result knows its model."""

    heads: tuple[Head, ...]
    model: ModelInfo | None = None
    by_group: bool = False
    """Whether these are numbers of key-value heads."""

    @classmethod
    def of(cls, heads: "HeadSet | str | Iterable[Any]") -> "HeadSet":
        """A set from `"3.1,5.2"`, one `Head`, or several names or pairs."""
        if isinstance(heads, HeadSet):
            return heads
        if isinstance(heads, str):
            heads = heads.replace(",", " ").split()
        elif isinstance(heads, Head) or not isinstance(heads, Iterable):
            heads = [heads]
        return cls(tuple(dict.fromkeys(parse_head(head) for head in heads)))

    def check(self, info: ModelInfo) -> None:
        """Refuse heads that `info`'s model lacks, or that were found in another model."""
        if self.model and not _is_kin(self.model, info):
            raise InterpError(
                f"These heads were found in {self.model.id}, not in {info.id}. Load that model, find this "
                "model's own heads, or list the heads by number to use the same numbers on purpose."
            )
        if self.by_group and info.n_kv_heads != info.n_heads:
            raise InterpError(
                f"These are key-value heads, and in {info.id} each serves several query heads. Give the file itself "
                "to a sweep, or list query heads by number."
            )
        for head in self.heads:
            if not (0 <= head.layer < info.n_layers and 0 <= head.head < info.heads_in(head.layer)):
                where = f" in layer {head.layer}" if info.recurrent and head.layer < info.n_layers else ""
                raise InterpError(
                    f"Head {head} is out of range: {info.id} has layers 0 to {info.n_layers - 1} and heads "
                    f"0 to {info.heads_in(head.layer) - 1}{where}. Write layer.head, counted from 0."
                )

    def __iter__(self) -> Iterator[Head]:
        return iter(self.heads)

    def __len__(self) -> int:
        return len(self.heads)

    def __getitem__(self, index: int | slice) -> Any:
        return replace(self, heads=self.heads[index]) if isinstance(index, slice) else self.heads[index]

    def __str__(self) -> str:
        return ",".join(map(str, self.heads))

    def __repr__(self) -> str:
        return f"HeadSet({str(self)!r}" + (f" of {self.model.id})" if self.model else ")")
