"""Detectors that intervene on every head in turn: activation patching (CRI) and single-head ablation."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.heads.settings import HeadsSettings
from interp.heads.trials import Encoded, Trial, encode
from interp.model.core import Model
from interp.model.edits.kinds import Edit, ablation, patch
from interp.model.headset import Head
from interp.model.passes.batch import Batch, Row
from interp.model.passes.decoding import token_logprobs
from interp.model.passes.gradients import head_gradients
from interp.model.sites import Site, every
from interp.model.transfer import download
from interp.runs.output import Output
from interp.runs.progress import pulse

Metric = Callable[[Float[Tensor, "row step d_model"]], Float[Tensor, " row"]]


def _teacher_forced(trial: Encoded, prompt: Sequence[int]) -> tuple[Row, range]:
    """The prompt with the gold after it, and the positions that predict the gold."""
    row = Row([*prompt, *trial.gold[:-1]], prompt_length=len(prompt))
    return row, range(len(prompt) - 1, len(row.tokens))


def _gold_logprob(batch: Batch, gold: list[int]) -> Metric:
    return lambda resid: (
        token_logprobs(batch, resid.flatten(0, 1), gold * len(resid)).view(len(resid), -1).sum(-1)
    )


def _head_by_head(
    base: Batch, steps: range, edit: Callable[[Head], Edit], metric: Metric
) -> Iterator[Tensor]:
    """The metric with each head edited alone. A block's heads run as one batch, from that block on."""
    info = base.model.info
    size = max(1, base.model.token_budget() // len(base.tokens[0]))
    for layer in range(info.n_layers):
        for first in range(0, info.n_heads, size):
            pulse(1 - (1 - layer / info.n_layers) ** 2)
            heads = [Head(layer, head) for head in range(first, min(first + size, info.n_heads))]
            reading = base.fork([(0, (edit(head),)) for head in heads]).run(
                dict.fromkeys(range(len(heads)), steps)
            )
            yield metric(reading.resid.unflatten(0, (len(heads), -1)))


def _effects(
    model: Model, base: Batch, steps: range, resid: Tensor, edit: Callable[[Head], Edit], metric: Metric
) -> np.ndarray:
    edited = torch.cat(list(_head_by_head(base, steps, edit, metric)))
    return (edited - metric(resid[None])).view(model.info.n_layers, -1).cpu().numpy()


def scan(
    model: Model, trial: Encoded, settings: HeadsSettings, means: Mapping[str, np.ndarray]
) -> np.ndarray:
    """The gold log-probability that is lost when each head alone is ablated."""
    row, steps = _teacher_forced(trial, trial.ids)
    intact = Batch(model, [row], room=None)
    resid = intact.run({0: steps}, save=range(model.info.n_layers)).resid

    def edit(head: Head) -> Edit:
        one = ablation([head], mode=settings.scan_mode)
        return one.with_means(means[f"means.{one.site_kind}"]) if one.lacks_means else one

    return -_effects(model, intact, steps, resid, edit, _gold_logprob(intact, trial.gold))


def gradient(
    model: Model, trial: Encoded, settings: HeadsSettings, means: Mapping[str, np.ndarray]
) -> np.ndarray:
    """`scan` to first order, from one backward pass: Σ_positions ∂ log p / ∂x · (x − its replacement)."""
    kind = "q" if settings.scan_mode.startswith("query") else "z"
    row, _ = _teacher_forced(trial, trial.ids)
    x, slope = head_gradients(model, row, trial.gold, kind)
    replacement = torch.tensor(means[f"means.{kind}"])[:, None] if settings.scan_mode.endswith("mean") else 0
    return (slope * (x - replacement)).sum((1, 3)).numpy()


def corrupted(model: Model, trial: Encoded, corruption: str) -> list[int]:
    """The prompt without its fact, at the same length."""
    tokenizer, needle, source = model.tokenizer, trial.needle, trial.trial
    stop = tokenizer.continuation("a", ".")[-1]
    filler = [stop] * len(needle)
    if corruption == "rival":
        if not source.rival or source.answer not in source.needle:
            raise InterpError(f"{source.id} has no rival to swap into its needle. Use corruption=periods.")
        before = tokenizer.decode(trial.ids[: needle.start][-8:])
        swapped = tokenizer.after(trial.ids[: needle.start], trial.ids[needle.start : needle.stop]).replace(
            source.answer, source.rival
        )
        filler = (tokenizer.continuation(before, swapped) + filler)[: len(needle)]
    return [*trial.ids[: needle.start], *filler, *trial.ids[needle.stop :]]


def cri(model: Model, trial: Encoded, settings: HeadsSettings, means: Mapping[str, np.ndarray]) -> np.ndarray:
    """Patched minus corrupt metric, with one head's clean output put into the corrupt run."""
    info, anatomy = model.info, model.anatomy
    clean, steps = _teacher_forced(trial, trial.ids)
    # Before the needle the two runs are equal, so patching from there on is patching everywhere.
    patched = range(trial.needle.start, len(clean.tokens))
    sites = Batch(model, [clean], room=None).run({0: patched}, keep=every("z", info)).sites
    z = download(sites.pop(site) for site in every("z", info))
    corrupt = Batch(
        model, [_teacher_forced(trial, corrupted(model, trial, settings.corruption))[0]], room=None
    )
    resid = corrupt.run({0: steps}, save=range(info.n_layers)).resid
    # A number's first token can be a bare space, which says nothing of the answer. The paper takes it anyway.
    telling = (i for i, token in enumerate(trial.gold) if model.tokenizer.label(token).strip())
    first = 0 if settings.matching == "paper" else next(telling, 0)
    other = next(t for t in anatomy.logits(resid[first]).topk(2).indices.tolist() if t != trial.gold[first])

    def metric(resid: Tensor) -> Tensor:
        if settings.cri_metric == "logprob":
            return _gold_logprob(corrupt, trial.gold)(resid) / len(trial.gold)
        logits = anatomy.logits(resid[:, first])
        return logits[:, trial.gold[first]] - logits[:, other]

    def edit(head: Head) -> Edit:
        site = Site(head.layer, "z")
        return patch(site, z[head.layer, :, head.head : head.head + 1], positions=patched, index=[head.head])

    return _effects(model, corrupt, steps, resid, edit, metric)


PER_TRIAL = {"cri": cri, "scan": scan, "gradient": gradient}


def scan_trials(
    name: str, settings: HeadsSettings, means: Mapping[str, np.ndarray], model: Model, trials: Sequence[Trial]
) -> Output:
    """The unit of a detector in `PER_TRIAL`."""
    with torch.no_grad():
        scores = [
            PER_TRIAL[name](model, encode(model, trial, settings.chat), settings, means) for trial in trials
        ]
    return Output(
        {"trials": pd.DataFrame({"trial": [trial.id for trial in trials]})}, {"scores": np.stack(scores)}
    )
