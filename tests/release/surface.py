"""The public surface as lists of names. `python -m tests.release.surface` adds new ones to surface.json."""

import inspect
import json
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import interp
import interp.extend
from interp.cli.main import Parser, commands, main
from interp.model.core import Model
from interp.workbench.instruments import INSTRUMENTS
from interp.workbench.recipes.reading import _keys_of
from interp.workbench.recipes.running import RecipeRun

PINNED = Path(__file__).with_name("surface.json")
# These serve the shell, the app and reports.
_INTERNAL = {"brief", "data", "files", "from_outputs", "main_stages", "open", "panels", "reduce", "writes"}
_INTERNAL |= {
    "arms",
    "choices",
    "choose_block",
    "describe",
    "describe_row",
    "is_by_group",
    "direction_content",
    "head_measures",
    "label_number",
    "ranks_heads",
    "require_weights",
    "detail",
    "fitted_for",
    "form",
    "head",
    "measurements",
    "metrics",
    "select",
}
_MODEL = ("edited", "generate", "logits", "to_nnsight", "to_transformer_lens")


def _parameters(function):
    """`0:model` may be given by position, and `out=` is optional."""
    return [
        f"{i}:" * (p.kind is p.POSITIONAL_OR_KEYWORD)
        + {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        + p.name
        + "=" * (p.default is not p.empty)
        for i, p in enumerate(inspect.signature(function).parameters.values())
    ]


def _members(cls):
    own = {name for base in cls.__mro__ if base.__module__.startswith("interp") for name in vars(base)}
    found = []
    for name in sorted(name for name in own - _INTERNAL if not name.startswith("_")):
        member = getattr(cls, name)
        found += [
            name,
            *(f"{name}({p})" for p in (_parameters(member)[1:] if inspect.isfunction(member) else ())),
        ]
    return found


def _flags(command):
    with (
        patch.object(Parser, "parse_args", autospec=True, side_effect=SystemExit) as parse,
        suppress(SystemExit),
    ):
        main(command.split())
    actions = parse.call_args.args[0]._actions
    positional = [action.dest for action in actions if not action.option_strings]
    flags = [flag for action in actions for flag in action.option_strings]
    return [*(f"{i}:{name}" for i, name in enumerate(positional)), *flags]


def current():
    return {
        "interp.__all__": list(interp.__all__),
        **{
            f"interp.{name}": _parameters(getattr(interp, name))
            for name in interp.__all__
            if name != "InterpError"
        },
        "interp.extend": list(interp.extend.__all__),
        **{f"model.{name}": _parameters(getattr(Model, name))[1:] for name in _MODEL},
        **{f"result of {kind}": _members(tool.result) for kind, tool in INSTRUMENTS.items()},
        **{
            f"result of {kind} over prompts": _members(result)
            for kind, tool in INSTRUMENTS.items()
            if (result := tool.parts.get("set_result"))
        },
        "result of a recipe": _members(RecipeRun),
        "commands": list(commands()),
        **{f"command {command}": _flags(command) for command in commands()},
        **{f"recipe keys of {kind}": _keys_of(tool) for kind, tool in INSTRUMENTS.items()},
    }


def pinned():
    return json.loads(PINNED.read_text()) if PINNED.exists() else {}


if __name__ == "__main__":
    merged = pinned()
    for key, names in current().items():
        merged[key] = sorted({*merged.get(key, ()), *names})
    PINNED.write_text("{\n" + ",\n".join(f' "{k}": {json.dumps(v)}' for k, v in merged.items()) + "\n}\n")
