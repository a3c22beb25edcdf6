"""Settings' fields as flags and form widgets see them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from interp.runs.settings import IsSource, Options, PythonOnly, Settings


@dataclass(frozen=True)
class Option:
    name: str
    help: str
    default: Any
    required: bool
    is_switch: bool
    is_list: bool
    is_source: bool
    choices: tuple[str, ...]

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from _parts(argument)


def options(settings: type[Options]) -> list[Option]:
    """The fields that text can fill: an instrument's own first, those of all instruments last."""
    found = []
    for name, field in settings.model_fields.items():
        if PythonOnly in field.metadata:
            continue
        parts = list(_parts(field.annotation))
        found.append(
            Option(
                name=name,
                help=" ".join((field.description or "").split()),
                default=None if field.is_required() else field.default,
                required=field.is_required(),
                is_switch=bool in parts,
                is_list=any(get_origin(part) is list for part in parts),
                is_source=IsSource in field.metadata,
                choices=tuple(c for part in parts if get_origin(part) is Literal for c in get_args(part)),
            )
        )
    own = settings.__annotations__
    return sorted(found, key=lambda o: (not o.required, o.name in Settings.model_fields, o.name not in own))


def as_text(value: Any) -> str:
    """A setting's value as it is typed in the shell or a form."""
    if isinstance(value, list):
        return ",".join(as_text(item).replace(",", "\\,") for item in value)
    return "" if value is None else str(value)
