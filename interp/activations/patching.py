"""Activation patching between two prompts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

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


def _likeliest(logits: torch.Tensor, but: int | None) -> int:
    return next(token for token in logits.topk(2).indices.tolist() if token != but)


@torch.no_grad()
def _patch(
    kind: str,
    ids: list[int],
    other_ids: list[int],
    answers: Sequence[int | None],
    labels: Sequence[str],
    model: Model,
    layers: Sequence[int],
) -> Output:
    """restored = (d − d_other) / (d_prompt − d_other), where d is the target's logit minus that of versus."""
    anatomy, everywhere = model.anatomy, range(len(ids))
    sites = [Site(layer, kind) for layer in layers]
    copied = Batch(model, [Row(ids)], cache=False).run({0: everywhere}, keep=sites)
    base = Batch(model, [Row(other_ids)], cache=False)
    ends = anatomy.logits(torch.stack([copied.resid[-1], base.run(save=layers).resid[0]]))
    require_finite(ends, "logits")
    prompt_logits, other_logits = ends
    target, versus = answers
    target = _likeliest(prompt_logits, but=versus) if target is None else target
    versus = _likeliest(other_logits, but=target) if versus is None else versus
    d_prompt, d_other = (ends[:, target] - ends[:, versus]).tolist()
    if abs(d_prompt - d_other) < 1e-3:
        raise InterpError(
            "The two prompts give the same logit difference, so there is nothing to restore. Change one."
        )

    # Up to the prompts' first difference both runs are equal, and a patch changes nothing.
    pairs = align(ids, other_ids).pairs
    alike = list(takewhile(lambda i: pairs.get(i) == i and ids[i] == other_ids[i], everywhere))
    moved = {i: j for i, j in pairs.items() if i >= len(alike)}
    column, unchanged = ("head", []) if kind == "z" else ("position", alike)
    rows = []
    for number, site in enumerate(sites):
        pulse(number / len(sites))
        x = copied.sites[site].cpu()  # an edit keeps its values on the host
        if kind == "z":
            z, into = x[list(moved)], list(moved.values())
            edits = {h: patch(site, z[:, h : h + 1], positions=into, index=[h]) for h in range(x.shape[1])}
        else:
            edits = {i: patch(site, x[i], positions=j) for i, j in moved.items()}
        differences = [d_other] * len(unchanged)
        for resid in each_alone(base, edits.values(), [len(other_ids) - 1]):
            logits = anatomy.logits(resid[:, 0])
            differences += (logits[:, target] - logits[:, versus]).tolist()
        for i, d in zip([*unchanged, *edits], differences, strict=True):
            restored = (d - d_other) / (d_prompt - d_other)
            rows.append({"block": site.layer, column: i, "logit_difference": d, "restored": restored})
    target_label, versus_label = labels
    row = {
        "target": target_label or model.tokenizer.label(target),
        "versus": versus_label or model.tokenizer.label(versus),
        "prompt": d_prompt,
        "other_prompt": d_other,
        "same_likeliest": bool(prompt_logits.argmax() == other_logits.argmax()),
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
    # A number can open with a bare space.
    first = next((i for i, label in enumerate(labels) if label.strip()), 0)
    if len(given) > 1:
        text = settings.target or settings.versus
        notes.append(f"{text!r} has {len(given)} tokens; {labels[first]!r} stands for it.")
    if target:
        return given[:first], [given[first], None], [labels[first], ""]
    return given[:first], [None, given[first]], ["", labels[first]]


def _mismatch(tokenizer: Tokenizer, ids: list[int], other_ids: list[int]) -> str:
    def quoted(tokens: list[int]) -> str:
        return listed([repr(label) for label in tokenizer.labels(tokens)], most=6) or "nothing"

    own, theirs = align(ids, other_ids).differing
    return (
        f"The prompts have {len(ids)} and {len(other_ids)} tokens: the first has {quoted([ids[i] for i in own])} "
        f"where the other has {quoted([other_ids[i] for i in theirs])}."
    )


def plan(model: Model, settings: PatchSettings) -> Plan:
    tokenizer = model.tokenizer
    prompt, other_prompt = (settings.framed(model, text) for text in (settings.prompt, settings.other_prompt))
    notes = thought_notes(prompt)
    if len(prompt.ids) != len(other_prompt.ids):
        mismatch = _mismatch(tokenizer, prompt.ids, other_prompt.ids)
        if not settings.align:
            raise InterpError(
                f"{mismatch} So their positions do not line up. Reword one, or turn the setting 'align' on to "
                "patch their common start and end."
            )
        notes.append(
            f"{mismatch} Of those, at most the last is patched. What follows lies at other positions in the two "
            "prompts, which can have an effect of its own."
        )
    if prompt.ids == other_prompt.ids:
        raise InterpError("The two prompts are the same, so patching changes nothing. Change a word in one.")
    forced, answers, labels = _answers(tokenizer, prompt, settings, notes)
    ids, other_ids = prompt.ids + forced, other_prompt.ids + forced
    size, layers = max(len(ids), len(other_ids)), range(model.info.n_layers)
    model.check_length(size)
    width = model.info.n_heads if settings.site == "z" else size // 2
    work = partial(_patch, settings.site, ids, other_ids, answers, labels)
    parts = [layers[i : i + 6] for i in layers[::6]]
    units = [Unit(work, part, size * width * len(part) // 2, size) for part in parts]
    tokens, other_tokens = tokenizer.pieces(ids), tokenizer.pieces(other_ids)
    facts = {"tokens": tokens, "other_tokens": other_tokens, "ids": ids, "other_ids": other_ids}
    framing = replace(Framing.of_all([prompt.framing, other_prompt.framing]), turns=prompt.framing.turns)
    return Plan([Stage("patch", units)], facts=facts, notes=notes, framing=framing)
