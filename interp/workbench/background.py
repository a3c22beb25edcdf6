"""Jobs that run in the background, one at a time, on the one model that is kept loaded."""

import gc
import logging
import queue
import sys
import threading
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from interp.errors import InterpError
from interp.inputs import digest
from interp.runs.progress import CancelledError, Monitor, monitored
from interp.runs.settings import Settings
from interp.workbench.instruments import instrument
from interp.workbench.models import EditSettings, ModelSettings

if TYPE_CHECKING:
    from interp.model.core import Model

_LOG = logging.getLogger(__name__)


def _modified(source: object) -> int:
    """When a file, or a folder's content, last changed. A run does not count, since it may be yet to be made."""
    if isinstance(source, list):
        return max(map(_modified, source), default=0)
    try:
        if (
            not source
            or not isinstance(source, str)
            or ((path := Path(source).expanduser()) / "run.json").exists()
        ):
            return 0
        return max((p.stat().st_mtime_ns for p in (path.iterdir() if path.is_dir() else [path])), default=0)
    except (OSError, ValueError, RuntimeError):  # text that is no path
        return 0


@dataclass(frozen=True)
class Request:
    """All that a job depends on. It carries its own edits, so no other job can see them."""

    kind: str
    settings: Settings
    model: ModelSettings
    edits: EditSettings = field(default_factory=EditSettings)
    before: "Request | None" = None
    """A job whose run this one reads."""

    @cached_property
    def name(self) -> str:
        """The run's folder. The same request finds its finished run again, or resumes its unfinished one."""
        parts = [self.settings, *((self.model, self.edits) if instrument(self.kind).needs_model else ())]
        dumped = [part.model_dump(mode="json") for part in parts]
        # A file or a model's folder that has changed since makes another run.
        changed = [_modified(dumped[0][name]) for name in self.settings.sources()]
        changed += [_modified(self.model.model)] if self.model in parts else []
        return f"{self.kind}-{digest([dumped, changed])[:8]}"


@dataclass
class Job:
    request: Request
    monitor: Monitor = field(default_factory=Monitor)
    state: Literal["waiting", "running", "finished", "cancelled", "failed"] = "waiting"
    error: str = ""

    @property
    def active(self) -> bool:
        return self.state in ("waiting", "running")

    def cancel(self) -> None:
        self.monitor.cancel.set()
        if self.state == "waiting":
            self.state = "cancelled"


class Background:
    """A queue of jobs whose runs go into `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.jobs: dict[str, Job] = {}
        self._queue: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._loaded: tuple[ModelSettings, Model] | None = None
        self._loaded_version = 0
        threading.Thread(target=self._work, name="interp-jobs", daemon=True).start()

    @property
    def loaded(self) -> str:
        """A description of the model in memory; empty if there is none."""
        loaded = self._loaded
        return repr(loaded[1]).removeprefix("Model(").removesuffix(")") if loaded else ""

    @property
    def loaded_id(self) -> str | None:
        loaded = self._loaded
        return loaded[1].info.id if loaded else None

    def submit(self, request: Request) -> str:
        """Queue a job, unless the same one is under way, and return its run's name."""
        with self._lock:
            if request.name not in self.jobs or not self.jobs[request.name].active:
                self.jobs[request.name] = job = Job(request)
                self._queue.put(job)
        return request.name

    def _serves(self, settings: ModelSettings) -> bool:
        """Whether the model in memory is the one asked for, also if it was chosen by default."""
        assert self._loaded
        own, model = self._loaded
        same = settings in (own, own.model_copy(update={"model": model.info.id}))
        return same and _modified(own.model) == self._loaded_version

    def _model(self, settings: ModelSettings) -> "Model":
        if self._loaded and not self._serves(settings):
            self._loaded = None
            gc.collect()  # before the next one is sized against the free memory
            if torch := sys.modules.get("torch"):
                torch.cuda.empty_cache()
        if not self._loaded:
            self._loaded_version = _modified(settings.model)
            self._loaded = (settings, settings.open())
        return self._loaded[1]

    def _run(self, request: Request, monitor: Monitor) -> None:
        tool = instrument(request.kind)
        if request.before:
            self._run(request.before, monitor)
        monitor.begin("loading the model", 0, 0)
        model = self._model(request.model) if tool.needs_model else None
        with model.edited(*request.edits.edits(model)) if model else nullcontext():
            tool.run(model, request.settings, out=self.root / request.name, set_aside=True)

    def _work(self) -> None:
        while True:
            job = self._queue.get()
            if job.state != "waiting":
                continue
            job.state = "running"
            try:
                with monitored(job.monitor):
                    self._run(job.request, job.monitor)
                job.state = "finished"
            except CancelledError:
                job.state = "cancelled"
            except InterpError as error:
                job.error, job.state = str(error), "failed"
            except Exception as error:  # the queue must outlive any one job
                _LOG.exception("The job %s failed", job.request.name)
                job.error = (
                    f"Something unexpected went wrong ({error!r:.200}). The app's terminal has the details."
                )
                job.state = "failed"
