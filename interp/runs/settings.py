"""The base of every instrument's settings, which functions, flags, recipes and forms all fill."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError

from interp.errors import InterpError, did_you_mean

T = TypeVar("T")


def _several(value: Any) -> Any:
    if isinstance(value, str):
        parts = (part.strip().replace("\\,", ",") for part in re.split(r"(?<!\\),", value))
        return [part for part in parts if part]
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, Iterable) else [value]


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else value


def _source(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else _path(value)


def _sources(value: Any) -> Any:
    """A path stays whole, whatever commas it has."""
    is_path = isinstance(value, str) and os.path.exists(value)  # noqa: PTH110
    return [value] if is_path else _several(value)


def source_name(value: Any) -> str:
    """How a run records a source, so that its lines can repeat it: text, a saved result's folder, or a type."""
    if isinstance(value, str):
        return str(value)
    if isinstance(folder := getattr(value, "path", None), os.PathLike):
        return os.fspath(folder)
    return getattr(value, "__qualname__", f"<{type(value).__name__}>")


def was_in_memory(recorded: Any) -> bool:
    """Whether a record names a source, or one of several, only by its type."""
    names = recorded if isinstance(recorded, list) else [recorded]
    return any(isinstance(name, str) and re.fullmatch(r"<\w+>", name) for name in names)


class IsSource:
    """Marks a setting that names a file, so that recipes resolve it and forms offer an upload."""


class PythonOnly:
    """Marks a setting that no flag, recipe or form can fill."""


Several = Annotated[list[T], BeforeValidator(_several)]
"""A list that may be given as one value or as comma-separated text, in which \\, is a comma."""
Source = Annotated[
    Any, BeforeValidator(_source), PlainSerializer(source_name, when_used="unless-none"), IsSource
]
"""A path, or the data itself. A run records the content's hash."""
Stream = Annotated[
    Any, BeforeValidator(_path), PlainSerializer(source_name, when_used="unless-none"), IsSource
]
"""A source that may be an iterator, which is read as it is needed."""

Sources = Annotated[list[Source], BeforeValidator(_sources), IsSource]
Function = Annotated[Any, PlainSerializer(source_name, when_used="unless-none"), PythonOnly]
Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1, le=10**9)]


class Options(BaseModel):
    """Named, documented and checked values."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    @classmethod
    def build(cls, options: Mapping[str, Any]) -> Self:
        """Settings from a user's options, or an error that names the first wrong one."""
        for key in options:
            if key not in cls.model_fields:
                raise InterpError(f"There is no setting {key!r}. {did_you_mean(key, cls.model_fields)}")
        try:
            return cls(**{**cls.presets.get(str(options.get("preset")), {}), **options})
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
            reason += "" if reason.endswith("?") else "."
            if not problem["loc"]:
                raise InterpError(reason) from None
            key = str(problem["loc"][0])
            if problem["type"] == "missing":
                raise InterpError(
                    f"The setting {key!r} is required. {cls.model_fields[key].description}"
                ) from None
            raise InterpError(f"The setting {key!r} cannot be {problem['input']!r:.80}. {reason}") from None

    @classmethod
    def source_names(cls) -> list[str]:
        """The settings that name files or hold data."""
        return [name for name, field in cls.model_fields.items() if IsSource in field.metadata]

    def without_sources(self) -> Self:
        """A copy that is light enough to send to a worker with every unit."""
        return self.model_copy(update=dict.fromkeys(self.source_names()))


class Settings(Options):
    """An instrument's options. Defaults are the `quick` preset; `presets` holds what the other changes."""

    preset: Literal["quick", "paper"] = "quick"
    """`quick` suits a small model on a CPU; `paper` follows the paper. Other settings override it."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The seed of every random choice."""


def derive_seed(seed: int, *item: Any) -> int:
    """A seed for one item, which depends on neither its batch nor its worker."""
    return zlib.crc32(repr((seed, *item)).encode())
