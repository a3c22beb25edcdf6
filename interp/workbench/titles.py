"""What a run is called: the name that its user gave it, or else what it was run on."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from interp.errors import InterpError
from interp.model import prompt_text
from interp.runs.folder import RunFolder
from interp.runs.record import Record
from interp.wording import excerpt, listed
from interp.workbench.instruments import instrument

_PROMPTS = ("prompt", "prompt_a", "messages")
_MADE_UP = re.compile(r"[a-z-]+-[0-9a-f]{8}")


def is_made_up(name: str) -> bool:
    """Whether a run's folder was named by the app, and so says nothing."""
    return bool(_MADE_UP.fullmatch(Path(name).name))


def _file_name(source: str) -> str:
    name = source.replace("\\", "/").rstrip("/").rsplit("/", 1)[-1]
    if not is_made_up(name):
        return name
    kind = name.rpartition("-")[0]
    with suppress(InterpError, OSError):
        if kind != "compare":  # its own title would list further runs
            return f"{kind} of {title(RunFolder(source).record(), Path(source))}"
    return f"a run of {kind}"


def subject(kind: str, settings: Mapping[str, Any]) -> str:
    """The prompt or the files of a run."""
    if prompt := next(filter(None, map(settings.get, _PROMPTS)), None):
        return f"“{excerpt(prompt_text(prompt), 64)}”"
    tool = instrument(kind)
    given = [settings[name] for name in tool.reads or tool.arguments if settings.get(name)]
    sources = [str(source) for value in given for source in (value if isinstance(value, list) else [value])]
    return listed(list(map(_file_name, sources)), most=3) or tool.reads_by_default


def title(record: Record, path: Path | None) -> str:
    given = RunFolder(path).title() if path else ""
    own_name = path.name if path and not is_made_up(path.name) else ""
    return given or ": ".join(filter(None, [own_name, subject(record.kind, record.settings)]))


def marks(record: Record) -> list[str]:
    """What must be said wherever a run is named beside others."""
    state = "" if record.status == "finished" else record.state
    return list(filter(None, [record.placement.get("quantize"), record.edits_in_words, state]))


def legend_names(runs: Mapping[str, tuple[Record, Path | None]]) -> dict[str, str]:
    """For runs by their names: short, distinct names with their marks."""
    several_models = len({record.model.get("id") for record, _ in runs.values()} - {None}) > 1
    found = {}
    for name, (record, path) in runs.items():
        short = (
            excerpt(title(record, path), 40)
            if path and (is_made_up(name) or RunFolder(path).title())
            else name
        )
        model = Path(record.model.get("id", "")).name if several_models else ""
        said = "; ".join(filter(None, [model, *marks(record)]))
        found[name] = f"{short} ({said})" if said else short
    alike = list(found.values())
    return {name: f"{label} [{name}]" if alike.count(label) > 1 else label for name, label in found.items()}
