"""What another package needs to add an instrument. docs/architecture.md has an example."""

from collections.abc import Callable
from typing import Any

from interp.analysis.function import function_of
from interp.analysis.instrument import Form, Instrument, Page, Parts
from interp.analysis.prompts import PromptSettings, TemplateSettings
from interp.analysis.study import Plan
from interp.runs.job import Stage, Unit
from interp.runs.output import Output
from interp.runs.result import Result
from interp.runs.settings import Settings, Several, Source
from interp.workbench.instruments import instrument

__all__ = [
    "Form",
    "Instrument",
    "Output",
    "Page",
    "Parts",
    "Plan",
    "PromptSettings",
    "Result",
    "Settings",
    "Several",
    "Source",
    "Stage",
    "TemplateSettings",
    "Unit",
    "function",
]


def function(kind: str) -> Callable[..., Any]:
    """The Python function of an installed instrument."""
    return function_of(instrument(kind))
