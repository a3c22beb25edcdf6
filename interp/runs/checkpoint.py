"""A long sequential unit, such as training, saves its state as it goes and picks it up when resumed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from interp.errors import InterpError, again
from interp.runs.output import Output

_PATH: ContextVar[Path | None] = ContextVar("interp_checkpoint", default=None)


@contextmanager
def checkpointing(path: Path | None) -> Iterator[None]:
    """Give the unit inside the block a file, unless this machine cannot see the run's folder."""
    token = _PATH.set(path if path and path.parent.parent.is_dir() else None)
    try:
        yield
    finally:
        _PATH.reset(token)


def restore() -> Output | None:
    """The state that this unit last saved. A damaged file means starting again."""
    path = _PATH.get()
    return Output.read(path) if path else None


def save(state: Output) -> None:
    """Keep `state`, if the run has a folder."""
    if path := _PATH.get():
        try:
            state.write(path)
        except OSError as error:
            raise InterpError(
                f"Cannot write {path}: {error.strerror or error}. Make room, then {again()}."
            ) from error
