"""An instrument's Python function, with every setting in its signature and its docstring."""

import os
from collections.abc import Callable
from functools import cache
from inspect import Parameter, Signature
from itertools import pairwise
from typing import Any

from interp.analysis.instrument import Instrument
from interp.errors import InterpError
from interp.runs.settings import Text

_OUT = "A folder in which the run is stored as it goes; the same call resumes it."


def _setting(tool: Instrument, name: str) -> Parameter:
    field = tool.settings.model_fields[name]
    default = Parameter.empty if field.is_required() else field.default
    if name not in tool.arguments:
        return Parameter(name, Parameter.KEYWORD_ONLY, default=default)
    # Only text has one form. A list may be given as text, and a file as its data.
    annotation: Any = str | None if field.annotation == Text | None else Any
    annotation = str if field.annotation is str else annotation
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation)


def _signature(tool: Instrument) -> Signature:
    model = (
        [Parameter("model", Parameter.POSITIONAL_OR_KEYWORD, annotation="Model")] if tool.needs_model else []
    )
    run_options = [
        Parameter("out", Parameter.KEYWORD_ONLY, default=None, annotation=str | os.PathLike[str] | None),
        Parameter("overwrite", Parameter.KEYWORD_ONLY, default=False, annotation=bool),
        Parameter("progress", Parameter.KEYWORD_ONLY, default=tool.progress, annotation=bool | None),
    ]
    arguments = [_setting(tool, name) for name in tool.arguments]
    for i, (before, argument) in enumerate(pairwise(arguments), 1):
        if before.default is not before.empty and argument.default is argument.empty:
            arguments[i] = argument.replace(
                default=None
            )  # Python wants one; the settings still ask for a value
    others = [_setting(tool, name) for name in tool.settings.model_fields if name not in tool.arguments]
    parameters = [p for p in (*model, *arguments, *run_options, *others) if p.name not in tool.omits]
    return Signature(parameters, return_annotation=tool.result)


def _docstring(tool: Instrument) -> str:
    described = {name: field.description or "" for name, field in tool.settings.model_fields.items()}
    lines = [
        f"    {name}: {' '.join(text.split())}"
        for name, text in (described | {"out": _OUT}).items()
        if name not in tool.omits
    ]
    return "\n".join([tool.doc or f"{tool.summary}.", "", "Options:", *lines])


def _require_model(model: Any) -> None:
    from interp.model import Model

    if not isinstance(model, Model):
        raise InterpError(
            f"The first argument must be a model from interp.load(), not a {type(model).__name__}."
        )


@cache
def function_of(tool: Instrument) -> Callable[..., Any]:
    shown = _signature(tool)
    # Any keyword binds, so that the settings can answer a misspelt one with the nearest name.
    by_position = [p for p in shown.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    binding = Signature([*by_position, Parameter("options", Parameter.VAR_KEYWORD)])

    def function(*arguments: Any, **keywords: Any) -> Any:
        try:
            given = binding.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{tool.name}() {error}") from None
        options = given.pop("options", {}) | given
        model = options.pop("model") if tool.needs_model else None
        if tool.needs_model:
            _require_model(model)
        how = {name: options.pop(name) for name in ("out", "overwrite", "progress") if name in options}
        if convert := tool.parts.get("convert"):
            options = convert(model, options)
        return tool.run(model, tool.settings.build(options), **{"progress": tool.progress} | how)

    function.__name__ = function.__qualname__ = tool.name
    function.__module__, function.__doc__ = "interp", _docstring(tool)
    function.__signature__ = shown  # type: ignore[attr-defined]
    return function
