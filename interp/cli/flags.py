"""Flags derived from settings. Values stay text, and the settings model converts and checks them."""

import argparse
from collections.abc import Collection
from typing import Any

from interp.runs.fields import as_text, options
from interp.runs.settings import Options


def add_flags(
    parser: argparse.ArgumentParser,
    title: str,
    settings: type[Options],
    positional: str = "",
    skip: Collection[str] = (),
) -> None:
    group = parser.add_argument_group(title)
    for option in (option for option in options(settings) if option.name not in skip):
        default = "" if option.is_switch else as_text(option.default)
        text = f"{option.help} Default: {default}." if default else option.help
        shared: dict[str, Any] = {"help": text.replace("%", "%%"), "default": argparse.SUPPRESS}
        if option.name == positional:
            metavar, count = ("RUN", "+") if option.is_list else ("FILE", None)
            group.add_argument(option.name, metavar=metavar, nargs=count, help=shared["help"])
        elif option.is_switch:
            group.add_argument(option.flag, action=argparse.BooleanOptionalAction, **shared)
        else:
            has_few_choices = 0 < len(option.choices) < 4
            value = "|".join(option.choices) if has_few_choices else option.name.split("_")[-1].upper()
            metavar = f"{value},…" if option.is_list else value
            group.add_argument(option.flag, metavar=metavar, required=option.required, **shared)


def given(arguments: argparse.Namespace, settings: type[Options]) -> dict[str, Any]:
    """The flags of `settings` that were typed."""
    return {name: value for name, value in vars(arguments).items() if name in settings.model_fields}


def add_output_flags(parser: argparse.ArgumentParser, out_help: str) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--out", metavar="DIR", help=out_help)
    group.add_argument(
        "--overwrite",
        action="store_true",
        help="Replace a different or finished run in that folder. This run's unfinished work is resumed.",
    )
    group.add_argument("--json", action="store_true", help="Print one JSON object instead of tables.")
