"""The runs below a folder, read from their records alone."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from interp.errors import InterpError
from interp.runs.folder import REPLACED, RunFolder
from interp.runs.record import Record
from interp.workbench.instruments import instrument_of
from interp.workbench.titles import title

_MAX_DEPTH = 4


@dataclass(frozen=True)
class Entry:
    """A run. If it cannot be opened, `record` is None and `problem` says why."""

    name: str
    path: Path
    record: Record | None
    problem: str = ""

    @property
    def title(self) -> str:
        return title(self.record, self.path) if self.record else self.name

    @property
    def is_replaced(self) -> bool:
        """Whether it was set aside for a newer run of its folder."""
        return self.path.parent.name == REPLACED


def _age(entry: Entry) -> tuple[str, float]:
    """Records count in seconds, so the file's time parts runs that began within one."""
    with suppress(OSError):
        return entry.record.created if entry.record else "", (entry.path / "run.json").stat().st_mtime
    return "", 0


def find_runs(root: str | os.PathLike[str], *, replaced: bool = False) -> list[Entry]:
    """Every run in or below `root`, oldest first. With `replaced`, also those that were set aside."""
    root, entries = Path(root).expanduser(), []
    for folder, children, files in os.walk(root):
        path = Path(folder)
        is_run = "run.json" in files
        deeper = not is_run and len(path.relative_to(root).parts) < _MAX_DEPTH
        deeper |= replaced and path.name == REPLACED
        followed = [name for name in children if deeper or (replaced and name == REPLACED)]
        children[:] = sorted(name for name in followed if not name.startswith("."))
        if is_run:
            name = path.relative_to(root).as_posix() if path != root else root.resolve().name
            try:
                record = RunFolder(path).record()
                instrument_of(record, path)
                entries.append(Entry(name, path, record))
            except InterpError as error:
                entries.append(Entry(name, path, None, str(error)))
    return sorted(entries, key=_age)
