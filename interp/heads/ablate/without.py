"""`compare_ablation`: one prompt's generation and next tokens, with and without some heads."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from interp.analysis.prompts import thought_notes
from interp.analysis.study import Plan
from interp.heads.settings import WithoutSettings
from interp.model import Batch, HeadSet, Model, Row, ablation, reply_texts
from interp.runs.job import Stage, Unit
from interp.runs.output import Output
from interp.runs.progress import pulse

_SHOWN = 8


@torch.no_grad()
def _generate(
    settings: WithoutSettings, arms: dict[str, HeadSet], model: Model, prompts: Sequence[list[int]]
) -> Output:
    (ids,), tokenizer = prompts, model.tokenizer
    rows = [Row(ids, (ablation(heads, mode=settings.mode),) if heads else ()) for heads in arms.values()]
    batch = Batch(model, rows, max_new_tokens=settings.max_new_tokens)
    reading = batch.run()
    p = model.anatomy.logits(reading.resid).softmax(-1).cpu()
    texts = reply_texts(batch, tokenizer, reading, progress=pulse)
    # The likeliest tokens of the intact and of the ablated arm, which are the first two.
    tokens = list(dict.fromkeys(p[:2].topk(_SHOWN).indices.flatten().tolist()))
    summary = pd.DataFrame({"arm": list(arms), "heads": list(map(str, arms.values())), "generation": texts})
    by_arm = dict(zip(arms, p[:, tokens].numpy(), strict=True))
    likely = pd.DataFrame({"token": map(tokenizer.label, tokens)} | by_arm)
    return Output({"summary": summary, "next_tokens": likely})


def plan(model: Model, settings: WithoutSettings) -> Plan:
    info, heads = model.info, ablation(settings.heads).heads
    heads.check(info)
    others = [head for head in info.every_head() if head not in heads.heads]
    order = np.random.default_rng(settings.seed).permutation(len(others))
    drawn = HeadSet.of(others[i] for i in order[: len(heads)])
    prompt = settings.framed(model, settings.prompt)
    ids = prompt.ids
    arms = {"intact": HeadSet(()), "ablated": heads} | ({"random heads": drawn} if drawn else {})
    work, new = partial(_generate, settings, arms), settings.max_new_tokens
    unit = Unit(work, [ids], len(arms) * len(ids), len(ids) + new, new_tokens=len(arms) * new)
    return Plan([Stage("generate", [unit])], notes=thought_notes(prompt), framing=prompt.framing)


def named_heads(model: Model, options: dict[str, Any]) -> dict[str, Any]:
    """Heads that come from a result know their model, which the setting's text would not."""
    heads = HeadSet.of(options["heads"])
    heads.check(model.info)
    return options | {"heads": str(heads)}
