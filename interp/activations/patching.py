"""Activation patching between two prompts."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import pandas as pd
import torch

from interp.activations.alignment import align
from interp.activations.settings import PatchSettings
from interp.analysis.prompts import answer_tokens, contrast, thought_notes
from interp.analysis.study import Plan
from interp.errors import InterpError
from interp.model import (
    Batch,
    Framing,
    Model,
    Prompt,
    Row,
    Site,
    Tokenizer,
    each_alone,
    patch,
    require_finite,
)
from interp.runs.job import Stage, Unit
from interp.runs.output import Output
from interp.runs.progress import pulse
from interp.wording import listed


@torch.no_grad()
def _patch(
    kind: str,
    source: list[int],
    other: list[int],
    answers: Sequence[int | None],
    labels: Sequence[str],
    model: Model,
    layers: Sequence[int],
) -> Output:
    anatomy, everywhere = model.anatomy, range(len(source))
    copied = Batch(model, [Row(source)], cache=False).run(
        {0: everywhere}, keep=[Site(layer, kind) for layer in layers]
    )
    base = Batch(model, [Row(other)], cache=False)
    ends = anatomy.logits(torch.stack([copied.resid[-1], base.run(save=layers).resid[0]]))
    require_finite(ends, "logits")

    def likeliest(logits: torch.Tensor, but: int | None) -> int:
        return next(token for token in logits.topk(2).indices.tolist() if token != but)

    target = likeliest(ends[0], but=answers[1]) if answers[0] is None else answers[0]
    versus = likeliest(ends[1], but=target) if answers[1] is None else answers[1]
    high, low = (ends[:, target] - ends[:, versus]).tolist()
    if abs(high - low) < 1e-3:
        raise InterpError(
            "The two prompts give the same logit difference, so there is nothing to restore. Change one."
        )

    # Up to the prompts' first difference both runs are equal, and a patch changes nothing.
    pairs = align(source, other).pairs
    alike = list(takewhile(lambda i: pairs.get(i) == i and source[i] == other[i], everywhere))
    moved = {i: j for i, j in pairs.items() if i >= len(alike)}
    rows = []
    for number, layer in enumerate(layers):
        pulse(number / len(layers))
        site = Site(layer, kind)
        x = copied.sites[site].cpu()  # an edit keeps its values on the host
        if kind == "z":
            values, into = x[list(moved)], list(moved.values())
            edits = {
                h: patch(site, values[:, h : h + 1], positions=into, index=[h]) for h in range(x.shape[1])
            }
        else:
            edits = {i: patch(site, x[i], positions=j) for i, j in moved.items()}
        found = dict.fromkeys(() if kind == "z" else alike, low)
        differences: list[float] = []
        for resid in each_alone(base, edits.values(), [len(other) - 1]):
            logits = anatomy.logits(resid[:, 0])
            differences += (logits[:, target] - logits[:, versus]).tolist()
        found |= zip(edits, differences, strict=True)
        column = "head" if kind == "z" else "position"
        rows += [
            {"block": layer, column: i, "logit_difference": d, "restored": (d - low) / (high - low)}
            for i, d in found.items()
        ]
    label = model.tokenizer.label
    row = {
        "target": labels[0] or label(target),
        "versus": labels[1] or label(versus),
        "prompt": high,
        "other_prompt": low,
        "same_likeliest": bool(ends[0].argmax() == ends[1].argmax()),
    }
    return Output({"patches": pd.DataFrame(rows), "ends": pd.DataFrame([row])})


def _answers(
    tokenizer: Tokenizer, prompt: Prompt, settings: PatchSettings, notes: list[str]
) -> tuple[list[int], list[int | None], list[str]]:
    """The tokens to force after both prompts, then the two tokens to compare and their labels.

    An answer that is not given has None and "", and is left to the model.
    """
    target, versus = (
        answer_tokens(tokenizer, prompt, text, notes) if text else []
        for text in (settings.target, settings.versus)
    )
    if target and versus:
        found = contrast(tokenizer, target, versus, notes)
        return found.shared, list(found.tokens), list(found.labels)
    if not (given := target or versus):
        return [], [None, None], ["", ""]
    labels = tokenizer.labels(given)
    first = next(
        (i for i, label in enumerate(labels) if label.strip()), 0
    )  # a number can open with a bare space
    if given[1:]:
        notes.append(
            f"{settings.target or settings.versus!r} has {len(given)} tokens; {labels[first]!r} stands for it."
        )
    if target:
        return given[:first], [given[first], None], [labels[first], ""]
    return given[:first], [None, given[first]], ["", labels[first]]


def _mismatch(tokenizer: Tokenizer, source: list[int], other: list[int]) -> str:
    stretches = []
    for ids, positions in zip((source, other), align(source, other).differing, strict=True):
        labels = tokenizer.labels([ids[i] for i in positions])
        stretches.append(listed(list(map(repr, labels)), most=6) or "nothing")
    return (
        f"The prompts have {len(source)} and {len(other)} tokens: the first has {stretches[0]} where the other "
        f"has {stretches[1]}."
    )


def plan(model: Model, settings: PatchSettings) -> Plan:
    tokenizer = model.tokenizer
    source, other = (settings.framed(model, text) for text in (settings.prompt, settings.other_prompt))
    notes = thought_notes(source)
    if len(source.ids) != len(other.ids):
        mismatch = _mismatch(tokenizer, source.ids, other.ids)
        if not settings.align:
            raise InterpError(
                f"{mismatch} So their positions do not line up. Reword one, or turn the setting 'align' on to "
                "patch their common start and end."
            )
        notes.append(
            f"{mismatch} Of those, at most the last is patched. What follows lies at other positions in the two "
            "prompts, which can have an effect of its own."
        )
    if source.ids == other.ids:
        raise InterpError("The two prompts are the same, so patching changes nothing. Change a word in one.")
    forced, answers, labels = _answers(tokenizer, source, settings, notes)
    source_ids, other_ids = source.ids + forced, other.ids + forced
    size, layers = max(len(source_ids), len(other_ids)), range(model.info.n_layers)
    model.check_length(size)
    width = model.info.n_heads if settings.site == "z" else size // 2
    work = partial(_patch, settings.site, source_ids, other_ids, answers, labels)
    units = [
        Unit(work, layers[i : i + 6], size * width * len(layers[i : i + 6]) // 2, size) for i in layers[::6]
    ]
    facts: dict[str, Any] = {
        "tokens": tokenizer.pieces(source_ids),
        "other_tokens": tokenizer.pieces(other_ids),
    }
    facts |= {"ids": source_ids, "other_ids": other_ids}
    return Plan(
        [Stage("patch", units)],
        facts=facts,
        notes=notes,
        framing=Framing.of_all([source.framing, other.framing]),
    )
