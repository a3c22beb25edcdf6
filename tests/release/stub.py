"""What editors and type checkers see of `interp`. `python -m tests.release.stub` writes it."""

import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

import interp
from interp.workbench.instruments import BUILT_IN

STUB = Path(interp.__file__).with_suffix(".pyi")
_HEAD = """# Written by `python -m tests.release.stub` from the instruments' declarations.

import os
from typing import Any

from interp.model import Model
"""


def _function(tool):
    signature = inspect.signature(getattr(interp, tool.name))
    typed = [p for p in signature.parameters.values() if p.annotation is not p.empty]
    if len(typed) < len(signature.parameters):
        typed.append(inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD, annotation="Any"))
    text = str(inspect.Signature(typed)).replace("'", "").replace("typing.", "")
    doc = textwrap.fill(f'"""{tool.doc}"""', 116, initial_indent="    ", subsequent_indent="    ")
    return f"def {tool.name}{text} -> {tool.result.__name__}:\n{doc}\n"


def current():
    imports = [f"from {home} import {name} as {name}" for name, home in interp._HOMES.items()]
    imports += [f"from {tool.result.__module__} import {tool.result.__name__}" for tool in BUILT_IN]
    text = "\n".join([_HEAD, *imports, "", *map(_function, BUILT_IN)])
    command = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--fix-only",
        "--select=I",
        "--quiet",
        "--stdin-filename",
        STUB,
    ]
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout


if __name__ == "__main__":
    STUB.write_text(current(), encoding="utf-8")
