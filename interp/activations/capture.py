"""Capture any sites for a prompt or a corpus."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from interp.activations.capture_result import Activations
from interp.activations.settings import CaptureSettings
from interp.analysis.lens import logit_lens
from interp.analysis.study import Folder, Plan, require_model, run_study, takes
from interp.analysis.windows import windows
from interp.errors import InterpError
from interp.inputs import digest, iter_texts
from interp.model.batch import Batch, Row, require_finite
from interp.model.core import Model
from interp.model.framing import Framing
from interp.model.memory import GIB, batches
from interp.model.sites import NAMES, Site, every
from interp.model.transfer import download
from interp.runs.job import Stage, Unit
from interp.runs.output import Output

MAX_BYTES = 8 * GIB


def _sites(names: Sequence[str], model: Model) -> list[Site]:
    found = []
    for name in names:
        if name.endswith("hook_pattern"):
            raise InterpError(
                "Attention patterns are stored as the array `attention`; `detail` says for how many queries."
            )
        if not name.startswith("blocks."):
            name = f"blocks.*.{NAMES.get(name, name)}"
        layers = range(model.info.n_layers) if "*" in name else [0]
        found += [Site.of(name.replace("*", str(layer))) for layer in layers]
    return list(dict.fromkeys(found))


def _corpus(model: Model, settings: CaptureSettings) -> Iterator[tuple[list[int], Framing]]:
    """Each text in the chat template, or else each window as a prompt without one would be."""
    tokenizer, texts = model.tokenizer, iter_texts(settings.corpus)
    if settings.chat:
        for text in texts:
            prompt = model.prompt(text, chat=True, bos=settings.bos)
            yield prompt.ids, prompt.framing
        return
    start = tokenizer.opening(settings.bos)
    for ids in windows(tokenizer, texts, max(1, min(settings.window, model.info.context) - len(start))):
        ids = ids if ids[:1] == start else start + ids
        yield ids, Framing(start_token=ids[0] == tokenizer.start)


def _texts(
    model: Model, settings: CaptureSettings, sites: Sequence[Site], notes: list[str]
) -> tuple[list[list[int]], Framing]:
    found: Iterable[tuple[list[int], Framing]]
    if settings.prompt is None:
        found, limit = _corpus(model, settings), settings.max_tokens
    else:
        prompt = model.prompt(settings.prompt, chat=settings.chat, bos=settings.bos)
        found, limit = [(prompt.ids, prompt.framing)], len(prompt.ids)
    fitting = MAX_BYTES // (4 * sum(math.prod(site.shape(model.info)) for site in sites))
    texts, framings, count = [], [], 0
    for ids, framing in found:
        if count < limit:
            texts.append(ids[: limit - count])
            framings.append(framing)
        count += len(ids)
        if min(count, limit) > fitting:
            raise InterpError(
                f"At these sites, {fitting:,} tokens fill the limit of {MAX_BYTES // GIB} GiB. Ask for fewer sites "
                "or tokens."
            )
        if count > limit:
            notes.append(f"Only the corpus's first {limit:,} tokens were read. Raise max_tokens for more.")
            break
    return texts, Framing.of_all(framings)


def _capture(sites: Sequence[Site], model: Model, texts: Sequence[tuple[int, list[int]]]) -> Output:
    batch = Batch(model, [Row(ids) for _, ids in texts], room=None)
    read = {row: range(len(ids)) for row, (_, ids) in enumerate(texts)}
    found = batch.run(read, keep=sites, last_block=max(site.layer for site in sites)).sites
    for site in sorted(found):
        found[site] = found[site].cpu().float()
        require_finite(found[site], f"activations at {site}")
    tokens = [
        pd.DataFrame(
            {"text": number, "position": range(len(ids)), "id": ids, "token": model.tokenizer.pieces(ids)}
        )
        for number, ids in texts
    ]
    return Output({"tokens": pd.concat(tokens)}, {str(site): found[site].numpy() for site in sites})


def _detail(count: int, model: Model, texts: Sequence[list[int]]) -> Output:
    """Attention patterns and the logit lens at a text's last `count` positions."""
    info, (ids,) = model.info, texts
    positions = range(max(0, len(ids) - count), len(ids))
    batch = Batch(model, [Row(ids)])
    reading = batch.run({0: positions}, keep=every("rot_q", info) + every("resid_post", info))
    final = logit_lens(model, reading.resid).argmax(-1, keepdim=True)
    patterns, tops, probabilities = [], [], []
    for layer in range(info.n_layers):
        patterns.append(batch.pattern(layer, 0, reading.sites[Site(layer, "rot_q")], positions).half())
        logprobs = logit_lens(model, reading.sites[Site(layer, "resid_post")])
        best = logprobs.max(-1)
        tops.append(best.indices)
        probabilities.append(torch.stack([best.values, logprobs.gather(1, final)[:, 0]]).exp())
    of_top, of_final = download(probabilities, dim=1).flatten(1).tolist()
    lens = {
        "block": np.repeat(range(info.n_layers), len(positions)),
        "position": np.tile(positions, info.n_layers),
        "top_token": [model.tokenizer.label(token) for token in download(tops).flatten().tolist()],
        "top_probability": of_top,
        "final_token_probability": of_final,
    }
    return Output({"lens": pd.DataFrame(lens)}, {"attention": download(patterns).numpy()})


def plan(model: Model, settings: CaptureSettings) -> Plan:
    info, notes = model.info, list[str]()
    sites = _sites(settings.sites, model)
    texts, framing = _texts(model, settings, sites, notes)
    for ids in texts:
        model.check_tokens(ids)
    per_query = 2 * info.n_layers * info.n_heads * len(texts[0])
    detail = min(settings.detail, len(texts[0]), max(1, GIB // 4 // per_query))
    units = [
        Unit(partial(_capture, sites), part, int(np.sum(sizes := [len(ids) for _, ids in part])), max(sizes))
        for part in batches(list(enumerate(texts)), lambda text: len(text[1]), 2048)
    ]
    details = [Unit(partial(_detail, detail), texts[:1], len(texts[0]), len(texts[0]))] if detail else []
    facts = {"sites": list(map(str, sites))}
    stages = [Stage("capture", units), Stage("detail", details)]
    return Plan(stages, {"corpus": digest(texts)}, facts, notes, framing)


@takes(CaptureSettings)
def capture(
    model: Model,
    prompt: str | None = None,
    *,
    out: Folder = None,
    overwrite: bool = False,
    progress: bool | None = False,
    **options: Any,
) -> Activations:
    """The activations at any sites, for a prompt or a corpus. `result[site]` is an array [token, ...]."""
    settings = CaptureSettings.build({"prompt": prompt, **options})
    return run_study(
        require_model(model), plan, settings, Activations, out=out, overwrite=overwrite, progress=progress
    )
