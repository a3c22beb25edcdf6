"""The life cycle across saved checkpoints: hub revisions or folders, one in memory at a time."""

import gc
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer

from interp.analysis.study import Plan
from interp.errors import InterpError
from interp.inputs import digest, read_text
from interp.massive.lifecycle.callback import probe_ids
from interp.massive.lifecycle.snapshot import DivergedError, gap, labelled, snapshot
from interp.massive.settings import LifecycleSettings
from interp.model import Framing, ModelSpec, Tokenizer, explained, locate, open_model, stored_fingerprints
from interp.runs.job import Stage, Unit
from interp.runs.output import Output

_EARLY_STEPS = [0, *(2**i for i in range(10))]
_PYTHIA_STEPS = {
    "quick": [0, 128, 512, 1000, 4000, 16_000, 64_000, 143_000],
    "paper": [*_EARLY_STEPS, *range(1000, 10_000, 1000), *range(10_000, 143_000, 10_000), 143_000],
}


@dataclass(frozen=True)
class Checkpoint:
    run: str
    id: str
    step: int | None
    source: str = field(compare=False)
    revision: str | None


def _step(name: str, model: str) -> int | None:
    if name == "main" and "pythia" in model.lower():
        return 143_000
    found = re.search(r"(?:step|checkpoint|iter)[-_]?(\d+)", name) or re.search(r"(\d+)$", name)
    return int(found[1]) if found else None


def _checkpoints(model: str, names: Sequence[str], preset: str) -> list[Checkpoint]:
    folder = Path(model).expanduser()
    if not model or folder.is_dir():
        named = [folder / Path(name).expanduser() for name in names]
        paths = named or [config.parent for config in sorted(folder.glob("*/config.json"))]
        if missing := next((path for path in paths if not path.is_dir()), None):
            raise InterpError(
                f"There is no checkpoint folder {missing}. For hub revisions, also give the model."
            )
        found = [Checkpoint(model or "checkpoints", p.name, _step(p.name, ""), str(p), None) for p in paths]
    else:
        if not names and "pythia" in model.lower():
            names = [f"step{step}" for step in _PYTHIA_STEPS[preset]]
        found = [Checkpoint(model, name, _step(name, model), model, name) for name in names]
    if not names:
        found.sort(key=lambda checkpoint: (checkpoint.step is None, checkpoint.step or 0))
    if not found:
        raise InterpError(
            f"{model} has no checkpoints that interp knows of. List its revisions or folders as checkpoints."
        )
    return found


def _tokenizer(checkpoint: Checkpoint) -> Any:
    """A `Trainer` often leaves the tokenizer beside its checkpoints rather than in them."""
    source = Path(checkpoint.source)
    beside = (
        checkpoint.revision is None
        and not (source / "tokenizer_config.json").exists()
        and (source.parent / "tokenizer_config.json").exists()
    )
    where = source.parent if beside else checkpoint.source
    with explained(checkpoint.source, checkpoint.revision):
        tokenizer = AutoTokenizer.from_pretrained(
            where, revision=checkpoint.revision, trust_remote_code=False
        )
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes an empty one from no files
        raise InterpError(f"{checkpoint.source} has no tokenizer. Save one in it or in the folder above.")
    return tokenizer


def _shape(checkpoint: Checkpoint) -> str:
    with explained(checkpoint.source, checkpoint.revision):
        config = AutoConfig.from_pretrained(
            checkpoint.source, revision=checkpoint.revision, trust_remote_code=False
        ).get_text_config()
        return f"{config.num_hidden_layers} blocks of width {config.hidden_size}"


def _measure(
    settings: LifecycleSettings, text: str | None, step: int, _: None, checkpoints: Sequence[Checkpoint]
) -> Output:
    (checkpoint,) = checkpoints
    gc.collect()  # the checkpoint before this one
    tokenizer = _tokenizer(checkpoint)
    spec = ModelSpec(
        source=checkpoint.source, revision=checkpoint.revision, device=settings.device, dtype=settings.dtype
    )
    network = open_model(spec, tokenizer).twin(widen=False)
    try:
        output = snapshot(network, probe_ids(tokenizer, text), settings.block, settings.position)
    except DivergedError:
        return gap(run=checkpoint.run, step=step)
    except InterpError as error:
        raise InterpError(f"The checkpoint {checkpoint.id}: {error}") from error
    return labelled(output, run=checkpoint.run, step=step)


def probe_tokens(settings: LifecycleSettings) -> list[str]:
    """The tokens among which `position` counts."""
    first = _checkpoints(next(iter(settings.model), ""), settings.checkpoints, settings.preset)[0]
    tokenizer = _tokenizer(first)
    text = None if settings.text is None else read_text(settings.text)
    return Tokenizer(tokenizer, first.source).pieces(probe_ids(tokenizer, text)[0].tolist())


def plan(_: None, settings: LifecycleSettings) -> Plan:
    if not settings.model and not settings.checkpoints:
        raise InterpError(
            "Give a model with revisions, such as EleutherAI/pythia-70m, or checkpoint folders."
        )
    if not all(isinstance(name, str) for name in (*settings.model, *settings.checkpoints)):
        raise InterpError(
            "The life cycle loads each checkpoint itself. Give hub ids or folders, not a loaded model."
        )
    text = None if settings.text is None else read_text(settings.text)
    units, commits, contents, notes = [], [], [], []
    for model in settings.model or [""]:
        found = _checkpoints(model, settings.checkpoints, settings.preset)
        steps = [checkpoint.step for checkpoint in found]
        if None in steps or len(set(steps)) < len(steps):
            steps = list(range(len(found)))
            notes = ["The checkpoints' names do not give distinct steps, so they are numbered in order."]
        for step, checkpoint in sorted(zip(steps, found, strict=True), key=lambda pair: pair[0] or 0):
            name, commit = locate(checkpoint.source, checkpoint.revision)
            commits.append([checkpoint.run, step, commit])
            # A hub commit covers its tokenizer too.
            probe = None if checkpoint.revision else probe_ids(_tokenizer(checkpoint), text)
            contents.append([step, stored_fingerprints(name, commit), probe])
            work = partial(_measure, settings.without_sources(), text, step or 0)
            units.append(Unit(work, [checkpoint], tokens=5 * 256, longest=64))
    shapes = {_shape(unit.items[0]): unit.items[0].source for unit in units}
    if len(shapes) > 1:
        listed = "; ".join(f"{source} has {shape}" for shape, source in shapes.items())
        raise InterpError(f"Checkpoints need the same width and depth, but {listed}. Track them separately.")
    content = digest(contents)
    inputs = {"model": content, "checkpoints": content, "text": digest(text)}
    return Plan([Stage("measure", units)], inputs, {"commits": commits}, notes, Framing())
