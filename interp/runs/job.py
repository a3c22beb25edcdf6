"""Long work as a job: stages of units, then a reduction that also accepts part of them."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import pandas as pd

from interp.errors import InterpError
from interp.runs.checkpoint import checkpointing
from interp.runs.folder import RunFolder
from interp.runs.output import Output
from interp.runs.progress import Monitor
from interp.runs.record import Record
from interp.runs.result import FAILED, Result

R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Unit:
    """Items that are computed and stored together. Any subset of them can also be computed alone."""

    compute: Callable[[Any, Sequence[Any]], Output]
    """From the executor's context, usually the model, and some of the items to their output."""
    items: Sequence[Any]
    tokens: int = 0
    """Tokens to pass through the model, before any sharing; for dry runs."""
    longest: int = 0
    checkpoint: Path | None = None
    """Where a long unit may keep its state. The job sets it."""


@dataclass(frozen=True)
class Stage:
    """Units that do not depend on each other. A function makes them from the earlier stages' outputs."""

    name: str
    units: Sequence[Unit] | Callable[[Mapping[str, Output]], Sequence[Unit]]
    estimate: Sequence[Unit] = ()
    """For dry runs, where `units` is a function: units of the same size."""

    @property
    def expected(self) -> Sequence[Unit]:
        return self.estimate if callable(self.units) else self.units


class Executor(Protocol):
    def run(self, units: Mapping[int, Unit], earlier: Mapping[str, Output]) -> Iterator[tuple[int, Output]]:
        """Yield each unit's number and output as it ends."""


def _out_of_memory(error: Exception) -> bool:
    # torch's CPU allocator raises a bare RuntimeError.
    text = str(error)
    return isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text


def compute(unit: Unit, context: Any, items: Sequence[Any] | None = None) -> Output:
    """A unit's output. Short of memory it is halved, and a single item that still fails is reported."""
    items = unit.items if items is None else items
    try:
        with checkpointing(unit.checkpoint if items is unit.items else None):
            return unit.compute(context, items)
    except (MemoryError, RuntimeError) as error:
        if not _out_of_memory(error):
            raise
    gc.collect()  # outside the handler, whose traceback holds the tensors
    if len(items) == 1:
        return Output({FAILED: pd.DataFrame({"item": [str(getattr(items[0], "id", items[0]))[:80]]})})
    half = len(items) // 2
    return Output.join(compute(unit, context, part) for part in (items[:half], items[half:]))


def _missing(output: Output) -> list[str]:
    return list(output.tables[FAILED].item) if FAILED in output.tables else []


def run_job(
    record: Record,
    stages: Sequence[Stage],
    result: type[R],
    executor: Executor,
    monitor: Monitor,
    folder: RunFolder | None = None,
    overwrite: bool = False,
) -> R:
    """Run what `folder` does not yet hold, storing each unit as it ends, and reduce."""
    record.stages = {stage.name: len(stage.expected) for stage in stages}
    with folder.writing() if folder else nullcontext():
        if folder:
            record = folder.begin(record, overwrite=overwrite)
            if record.status == "finished":
                return result.open(folder)
        outputs: dict[str, Output] = {}
        for number, stage in enumerate(stages):
            units = stage.units(outputs) if callable(stage.units) else stage.units
            record.stages[stage.name] = len(units)
            if folder:
                folder.update(record)
            stored = folder.units(stage.name) if folder else {}
            done = {i: output for i, output in stored.items() if i < len(units) and not _missing(output)}
            if pending := {i: unit for i, unit in enumerate(units) if i not in done}:
                if folder:
                    pending = {
                        i: replace(unit, checkpoint=folder.checkpoint_path(stage.name, i))
                        for i, unit in pending.items()
                    }
                monitor.begin(f"{record.kind}: {stage.name}", len(done), len(units))
                with closing(executor.run(pending, outputs)) as finished:  # type: ignore[type-var]
                    for i, output in finished:
                        if folder:
                            if i in stored and _missing(output) != _missing(stored[i]):
                                # Units made from this stage's output were made without the items that now fit.
                                for later in stages[number + 1 :]:
                                    if callable(later.units):
                                        folder.discard_units(later.name)
                            folder.write_unit(stage.name, i, output)
                        done[i] = output
                        monitor.advance()
                        if len(done) < len(units):
                            monitor.pulse(0)
            outputs[stage.name] = Output.join(done[i] for i in sorted(done))
            if set(outputs[stage.name].tables) == {FAILED} and not outputs[stage.name].arrays:
                raise InterpError(
                    f"Every item of the stage {stage.name!r} ran out of memory, even alone. Use shorter prompts, "
                    "dtype bfloat16 or a larger machine."
                )
        failed = any(FAILED in output.tables for output in outputs.values())
        reduced = result.from_outputs(
            record.model_copy(update={"status": "unfinished" if failed else "finished"}), outputs
        )
        if folder:
            reduced.path = folder.path
            if not failed:
                folder.finish(reduced.record, Output(reduced.tables, reduced.arrays), reduced.files())
        return reduced
