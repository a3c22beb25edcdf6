"""The model and the edits of a command, a recipe or a form, given as plain settings."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from interp.heads.settings import Mode
from interp.model.headset import HeadSet
from interp.runs.settings import Options

if TYPE_CHECKING:
    from interp.model.core import Model
    from interp.model.edits import Edit


class ModelSettings(Options):
    model: Annotated[str, Field(min_length=1)] | None = None
    """A hub id or a folder. Default: Qwen3-8B if an accelerator has room, else SmolLM2-135M-Instruct."""
    revision: str | None = None
    """A branch, tag or commit on the hub."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""
    dtype: str = "auto"
    """How weights are stored: auto, float32, bfloat16 or float16."""
    compute_dtype: str = "auto"
    """float32 computes in float32 on half-precision weights, as a CPU always does."""
    device_map: str | None = None
    """Spread the model over several devices, such as `auto`."""
    yarn: float | None = None
    """Extend the context by this factor with YaRN."""
    trust_remote_code: bool = False
    """Allow the model repository's own code to run."""

    def as_recorded(self, out: str | Path | None, overwrite: bool = False) -> "ModelSettings":
        """These settings with their open choices made as in the run in `out`, so that it can be resumed."""
        from interp.runs.folder import RunFolder

        if not out or overwrite or not (folder := RunFolder(out)).exists():
            return self
        record = folder.record()
        if not record.model or self.model not in (None, record.model["id"]):
            return self
        recorded = {"model": record.model["id"], "revision": self.revision or record.revision}
        recorded |= {
            name: record.placement[name]
            for name in ("dtype", "compute_dtype")
            if getattr(self, name) == "auto"
        }
        return self.model_copy(update=recorded)

    def open(self) -> "Model":
        """The model, with its weights not yet read."""
        from interp.model.loading import default_model, open_model
        from interp.model.spec import ModelSpec

        given = self.model_dump(exclude={"model"})
        return open_model(ModelSpec(source=self.model or default_model(self.device), **given))


class EditSettings(Options):
    ablate: str | None = None
    """Heads to ablate throughout: 23.2,28.0, or the top of a heads run as RUN:10."""
    ablate_mode: Mode = "query-mean"
    """How those heads are ablated."""

    def edits(self, model: "Model") -> tuple["Edit", ...]:
        from interp.model.edits import ablation

        return (ablation(chosen_heads(self.ablate, model), mode=self.ablate_mode),) if self.ablate else ()


def chosen_heads(text: str, model: "Model") -> Any:
    """Heads from a list, or the first k (by default 10) of a run or a heads file."""
    from interp.heads.conditions import read_rankings

    match = re.fullmatch(r"(.+?)(?::(\d+))?", text.strip(), re.DOTALL)
    if not match or not Path(match[1]).expanduser().exists():
        return HeadSet.of(text)
    ranking = next(iter(read_rankings(match[1], [], model.info).top.values()))
    return ranking[: int(match[2] or 10)]
