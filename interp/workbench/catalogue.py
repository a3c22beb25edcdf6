"""The runs below a folder, read from their records alone."""

import os
from dataclasses import dataclass
from pathlib import Path

from interp.errors import InterpError
from interp.runs.folder import RunFolder
from interp.runs.record import Record
from interp.workbench.instruments import INSTRUMENTS

_MAX_DEPTH = 4


@dataclass(frozen=True)
class Entry:
    """A run. If it cannot be opened, `record` is None and `problem` says why."""

    name: str
    path: Path
    record: Record | None
    problem: str = ""

    @property
    def label(self) -> str:
        """Enough to tell runs of one instrument apart in a list."""
        if not (record := self.record):
            return self.name
        parts = [self.name, str(record.model.get("id", "")).rsplit("/", 1)[-1], "edited" * bool(record.edits)]
        prompt = record.settings.get("prompt") or record.settings.get("prompt_a")
        return " · ".join(
            filter(None, [*parts, prompt and str(prompt)[:40], record.created[:16].replace("T", " ")])
        )


def find_runs(root: str | os.PathLike[str]) -> list[Entry]:
    """Every run in or below `root`, oldest first."""
    root, entries = Path(root).expanduser(), []
    for folder, children, files in os.walk(root):
        path = Path(folder)
        is_run = "run.json" in files
        deeper = not is_run and len(path.relative_to(root).parts) < _MAX_DEPTH
        children[:] = sorted(name for name in children if deeper and not name.startswith("."))
        if is_run:
            name = path.relative_to(root).as_posix() if path != root else root.resolve().name
            try:
                record = RunFolder(path).record()
                if record.kind not in INSTRUMENTS:
                    raise InterpError(
                        f"The run in {path} is of the unknown kind {record.kind!r}. Upgrade interp."
                    )
                entries.append(Entry(name, path, record))
            except InterpError as error:
                entries.append(Entry(name, path, None, str(error)))
    return sorted(entries, key=lambda entry: entry.record.created if entry.record else "")
