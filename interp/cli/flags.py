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
        default = as_text(option.default)
        text = (option.help + (f" Default: {default}." if default and not option.is_switch else "")).replace(
            "%", "%%"
        )
        shared: dict[str, Any] = {"help": text, "default": argparse.SUPPRESS}
        if option.name == positional:
            group.add_argument(
                option.name,
                metavar="RUN" if option.is_list else "FILE",
                nargs="+" if option.is_list else None,
                help=text,
            )
        elif option.is_switch:
            group.add_argument(option.flag, action=argparse.BooleanOptionalAction, **shared)
        else:
            value = (
                "|".join(option.choices)
                if 0 < len(option.choices) < 4
                else option.name.split("_")[-1].upper()
            )
            group.add_argument(
                option.flag, metavar=value + ",…" * option.is_list, required=option.required, **shared
            )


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
