"""Running a recipe, or checking it and stating its cost."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from interp.analysis.study import Plan, record_of
from interp.errors import InterpError
from interp.model import ModelSlot
from interp.runs.folder import RunFolder
from interp.runs.output import write_atomically
from interp.runs.progress import following
from interp.runs.record import Record
from interp.runs.result import Result
from interp.runs.reuse import Standing, standing, standing_to_overwrite, to_go_on_with
from interp.workbench.recipes.reading import Step, locate, read_recipe
from interp.workbench.recipes.workers import dask_workers
from interp.workbench.report import write_report

if TYPE_CHECKING:
    from interp.model import Model


_UNDER_WAY = ".under-way"
"""In a recipe's folder until its report is written, so that `overwrite` then resumes and does not start again."""


class RecipeRun(Mapping[str, Result]):
    """A recipe's results by step name. `table` states each step's cost; after a dry run that is all there is."""

    def __init__(self, path: Path, table: pd.DataFrame, results: dict[str, Result]) -> None:
        self.path, self.table, self._results = path, table, results

    def __getitem__(self, name: str) -> Result:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return f"Recipe in {self.path}\n{self.table.to_string(index=False)}"


class _Models:
    """One model at a time."""

    def __init__(self, out: Path, overwrite: bool, trust_remote_code: bool, to_plan: bool) -> None:
        self.out, self.overwrite = out, overwrite
        self.trust_remote_code, self.to_plan = trust_remote_code, to_plan
        self._slot: ModelSlot[Model] = ModelSlot()

    def of(self, step: Step) -> "Model | None":
        if not step.tool.needs_model:
            return None
        wanted = step.model.model_copy(update={"trust_remote_code": self.trust_remote_code})

        def open_model() -> "Model":
            stored = to_go_on_with(RunFolder(self.out / step.name), overwrite=False)
            return wanted.open(to_plan=self.to_plan, resuming=stored)

        return self._slot.get(wanted, open_model)


def _standing(step: Step, model: "Model | None", record: Record, out: Path, overwrite: bool) -> Standing:
    """What the step's folder holds. One that cannot be used is refused now, not after hours of earlier steps."""
    folder = RunFolder(out / step.name)
    if folder.path.parent != out and RunFolder(folder.path.parent).exists():
        raise InterpError(f"{folder.path.parent} holds a run made without this grid. Choose another folder.")
    if model and model.spec:  # it was opened for a CPU, but the run takes the dtypes that are asked for
        from interp.model import dtype_name

        with suppress(InterpError):
            if not {"dtype", "compute_dtype"} & (set(folder.record().chosen) - set(model.chosen)):
                record.placement |= folder.record().placement
        asked = {name: getattr(model.spec, name) for name in ("dtype", "compute_dtype")}
        record.placement |= {name: dtype_name(dtype) for name, dtype in asked.items() if dtype != "auto"}
    return (standing_to_overwrite if overwrite else standing)(folder, record)


def _check(step: Step, models: _Models, awaited: Sequence[str]) -> dict[str, Any]:
    """Plan a step, which checks its settings, files and prompts, and compare it with what is stored.

    `awaited` names the steps that it refers to and that have yet to run.
    """
    model = models.of(step)
    try:
        with model.edited(*step.edits.edits(model)) if model else nullcontext():
            plan = step.tool.plan(model, step.settings)
            placement = model.placement if model else None
            record = record_of(step.tool.kind, step.settings, plan, model, placement, stored=True)
    except InterpError as error:
        raise InterpError(f"The step {step.name!r}: {error}") from error
    found = _standing(step, model, record, models.out, models.overwrite)
    if awaited and found.status != "new":
        found = Standing("changed", f"it depends on {awaited[0]!r}, which has yet to run")
    return {"step": step.name, "status": found.status, **_cost(plan, model), "reason": found.reason}


def _cost(plan: Plan, model: "Model | None") -> dict[str, Any]:
    units = [unit for stage in plan.stages for unit in stage.expected]
    longest = max((unit.longest for unit in units), default=0)
    row: dict[str, Any] = {"units": len(units), "tokens": sum(unit.tokens for unit in units)}
    if model:
        from interp.model import GIB, bytes_per_token, weight_bytes

        weights = weight_bytes(model.parameters, model.placement)
        # Batches shrink to fit, so the floor is one sequence, twice over: its intact and its edited pass.
        least = weights + 2 * longest * bytes_per_token(model.info, model.placement)
        row |= {"longest": longest, "model": model.info.id, "dtype": model.placement.dtype}
        row |= {"weights_gib": round(weights / GIB, 2), "memory_gib": round(least / GIB, 2)}
    return row


def _table(steps: Sequence[Step], unstarted: Sequence[Step], models: _Models) -> pd.DataFrame:
    """A row for each step. `unstarted` are the same steps, with no stored run behind their references."""
    rows: dict[str, dict[str, Any]] = {}
    for step, stand_in in zip(steps, unstarted, strict=True):
        awaited = [name for name in step.needs if rows[name]["status"] != "finished"]
        rows[step.name] = _check(stand_in if awaited else step, models, awaited)
    table = pd.DataFrame(rows.values()).convert_dtypes()
    return table[[*table.columns.drop("reason"), "reason"]]


def _start_again(steps: Sequence[Step], out: Path) -> None:
    """Empty every step's run at once, so that after an interruption the same command resumes."""
    for folder in (RunFolder(out / step.name) for step in steps):
        with folder.writing():
            folder.start(folder.record().emptied())


def _run_step(step: Step, models: _Models, workers: Any, overwrite: bool) -> Result:
    """A function of its own, so that no variable holds this model while the next one loads."""
    for name in step.needs:
        if RunFolder(models.out / name).record().status != "finished":
            raise InterpError(
                f"The step {step.name!r} needs all of {name!r}, where some items ran out of memory. Finished "
                "units are kept: run the same command with more memory."
            )
    model = models.of(step)
    with model.edited(*step.edits.edits(model)) if model else nullcontext():
        out = models.out / step.name
        return step.tool.run(
            model, step.settings, out=out, overwrite=overwrite, set_aside=True, workers=workers
        )


def run_recipe(
    recipe: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    trust_remote_code: bool = False,
    progress: bool | None = None,
) -> RecipeRun:
    """Run every step of a recipe into `out`, and write its report. The same call resumes.

    A step that has changed runs again, with the steps that it affects, and its earlier run is kept aside.

    Args:
        recipe: A TOML file, or the name of a bundled recipe such as `demo`.
        out: The default is runs/ and the recipe's name.
        settings: Values that replace the recipe's, by key (`model`) or by step and key (`heads.n_trials`).
        dry_run: Only check everything and state the cost. No weights are downloaded or loaded.
        overwrite: Delete the earlier runs of changed steps. If all steps are finished and none has changed,
            start them all again.
        workers: Start this many local Dask workers, one a GPU.
        scheduler: Use the workers of the Dask scheduler at this address.
    """
    path = locate(recipe)
    folder = Path(out).expanduser() if out else Path("runs", path.stem)
    steps = read_recipe(path, folder, settings or {})
    planning = _Models(folder, overwrite, trust_remote_code, to_plan=True)
    if RunFolder(folder).exists():
        raise InterpError(f"{folder} holds a single run. Choose another folder for the recipe.")
    table = _table(steps, read_recipe(path, folder / ".unstarted", settings or {}), planning)
    under_way = folder / _UNDER_WAY
    if again := overwrite and bool((table.status == "finished").all()) and not under_way.exists():
        table = table.assign(status="new")
    if dry_run:
        return RecipeRun(folder, table, {})
    with RunFolder(folder).writing(), following(progress), dask_workers(workers, scheduler) as started:
        write_atomically(under_way, b"")
        if again:
            _start_again(steps, folder)
        models = planning if started else _Models(folder, overwrite, trust_remote_code, to_plan=False)
        results = {
            step.name: _run_step(step, models, started, overwrite and status in ("changed", "damaged"))
            for step, status in zip(steps, table.status, strict=True)
        }
        write_report(folder)
        under_way.unlink()
    return RecipeRun(
        folder, table.assign(status=[result.record.status for result in results.values()]), results
    )
