"""Activation patching between two prompts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch

from interp.activations.results import Patching
from interp.activations.settings import PatchSettings
from interp.analysis.study import Folder, Plan, require_model, run_study, takes
from interp.errors import InterpError
from interp.model.batch import Batch, Row, require_finite
from interp.model.core import Model
from interp.model.edits import patch
from interp.model.memory import batches
from interp.model.sites import Site
from interp.runs.job import Stage, Unit
from interp.runs.output import Output
from interp.runs.progress import pulse


@torch.no_grad()
def _patch(
    kind: str,
    source: list[int],
    other: list[int],
    answers: Sequence[int | None],
    model: Model,
    layers: Sequence[int],
) -> Output:
    anatomy, everywhere = model.anatomy, range(len(source))
    copied = Batch(model, [Row(source)], room=None).run(
        {0: everywhere}, keep=[Site(layer, kind) for layer in layers]
    )
    base = Batch(model, [Row(other)], room=None)
    ends = anatomy.logits(torch.stack([copied.resid[-1], base.run(save=layers).resid[0]]))
    require_finite(ends, "logits")
    target = int(ends[0].argmax()) if answers[0] is None else answers[0]
    versus = (
        next(t for t in ends[1].topk(2).indices.tolist() if t != target) if answers[1] is None else answers[1]
    )
    high, low = (ends[:, target] - ends[:, versus]).tolist()
    if abs(high - low) < 1e-3:
        raise InterpError(
            "The two prompts give the same logit difference, so there is nothing to restore. Change one."
        )

    # Up to the prompts' first difference both runs are equal, and a patch changes nothing.
    first = next(i for i in everywhere if source[i] != other[i])
    rows = []
    for number, layer in enumerate(layers):
        pulse(number / len(layers))
        site = Site(layer, kind)
        x = copied.sites[site].cpu()  # an edit keeps its values on the host
        if kind == "z":
            edits = {
                h: patch(site, x[first:, h : h + 1], positions=everywhere[first:], index=[h])
                for h in range(x.shape[1])
            }
        else:
            edits = {p: patch(site, x[p], positions=p) for p in everywhere[first:]}
        found = dict.fromkeys(() if kind == "z" else range(first), low)
        for part in batches(list(edits), lambda _: len(other), model.token_budget()):
            logits = anatomy.logits(base.fork([(0, (edits[i],)) for i in part]).run().resid)
            found |= zip(part, (logits[:, target] - logits[:, versus]).tolist(), strict=True)
        column = "head" if kind == "z" else "position"
        rows += [
            {"block": layer, column: i, "logit_difference": d, "restored": (d - low) / (high - low)}
            for i, d in found.items()
        ]
    names = {"target": model.tokenizer.label(target), "versus": model.tokenizer.label(versus)}
    return Output(
        {"patches": pd.DataFrame(rows), "ends": pd.DataFrame([names | {"prompt": high, "other_prompt": low}])}
    )


def plan(model: Model, settings: PatchSettings) -> Plan:
    tokenizer, notes = model.tokenizer, []
    source, other = (
        tokenizer.prompt(text, chat=settings.chat) for text in (settings.prompt, settings.other_prompt)
    )
    model.check_tokens(source.ids)
    if len(source.ids) != len(other.ids):
        raise InterpError(
            f"The prompts have {len(source.ids)} and {len(other.ids)} tokens, so their positions do not line up. "
            "Reword one; model.tokens(prompt) shows the tokens."
        )
    if source.ids == other.ids:
        raise InterpError("The two prompts are the same, so patching changes nothing. Change a word in one.")
    answers: list[int | None] = []
    for text in (settings.target, settings.versus):
        ids = tokenizer.continuation(source.text, text) if text else []
        answers.append(ids[0] if ids else None)
        if len(ids) > 1:
            notes.append(
                f"{text!r} has {len(ids)} tokens; its first, {tokenizer.label(ids[0])!r}, stands for it."
            )
    size, layers = len(source.ids), range(model.info.n_layers)
    width = model.info.n_heads if settings.site == "z" else size // 2
    work = partial(_patch, settings.site, source.ids, other.ids, answers)
    units = [
        Unit(work, layers[i : i + 6], size * width * len(layers[i : i + 6]) // 2, size) for i in layers[::6]
    ]
    facts = {"tokens": tokenizer.pieces(source.ids), "other_tokens": tokenizer.pieces(other.ids)}
    return Plan([Stage("patch", units)], facts=facts, notes=notes)


@takes(PatchSettings)
def patch_prompts(
    model: Model,
    prompt: str,
    other_prompt: str,
    *,
    out: Folder = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> Patching:
    """Copy one activation at a time from `prompt`'s run into `other_prompt`'s, and see how far the answer follows."""
    settings = PatchSettings.build({"prompt": prompt, "other_prompt": other_prompt, **options})
    return run_study(
        require_model(model), plan, settings, Patching, out=out, overwrite=overwrite, progress=progress
    )
