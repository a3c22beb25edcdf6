"""Detectors that intervene on every head in turn: activation patching (CRI) and single-head ablation."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.heads.settings import HeadsSettings
from interp.heads.trials.trial import Encoded, Trial, encode
from interp.model import (
    Batch,
    Edit,
    Head,
    Model,
    Row,
    Site,
    ablation,
    download,
    each_alone,
    every,
    patch,
    token_logprobs,
)
from interp.runs.output import Output
from interp.runs.progress import pulse

Metric = Callable[[Float[Tensor, "row step d_model"]], Float[Tensor, " row"]]


def _teacher_forced(trial: Encoded, prompt: Sequence[int]) -> tuple[Row, range]:
    """The prompt with the gold after it, and the positions that predict the gold."""
    row = Row([*prompt, *trial.gold[:-1]], prompt_length=len(prompt))
    return row, range(len(prompt) - 1, len(row.tokens))


def gold_logprob(batch: Batch, gold: list[int]) -> Metric:
    return lambda resid: (
        token_logprobs(batch, resid.flatten(0, 1), gold * len(resid)).view(len(resid), -1).sum(-1)
    )


def head_effects(
    base: Batch, steps: range, resid: Tensor, edits: Iterable[Edit], count: int, metric: Metric
) -> Float[np.ndarray, " edit"]:
    """The metric under each of `count` edits alone, less that of `base`, whose states at `steps` are `resid`."""
    found: list[Tensor] = []
    for edited in each_alone(base, edits, steps):
        found.append(metric(edited))
        pulse(1 - (1 - sum(map(len, found)) / count) ** 2)  # later blocks leave less to compute
    return (torch.cat(found) - metric(resid[None])).cpu().numpy()


def _of_every_head(
    base: Batch, steps: range, resid: Tensor, edit: Callable[[Head], Edit], metric: Metric
) -> Float[np.ndarray, "layer head"]:
    shape = (base.model.info.n_layers, base.model.info.n_heads)
    heads = [Head(*head) for head in np.ndindex(shape)]
    return head_effects(base, steps, resid, map(edit, heads), len(heads), metric).reshape(shape)


def scan(
    model: Model, trial: Encoded, settings: HeadsSettings, means: Mapping[str, np.ndarray]
) -> np.ndarray:
    """The gold log-probability that is lost when each head alone is ablated."""
    row, steps = _teacher_forced(trial, trial.ids)
    intact = Batch(model, [row], cache=False)
    resid = intact.run({0: steps}, save=range(model.info.n_layers)).resid

    def edit(head: Head) -> Edit:
        one = ablation([head], mode=settings.scan_mode)
        return one.with_means(means[f"means.{one.site_kind}"]) if one.lacks_means else one

    return -_of_every_head(intact, steps, resid, edit, gold_logprob(intact, trial.gold))


def gradient(
    model: Model, trial: Encoded, settings: HeadsSettings, means: Mapping[str, np.ndarray]
) -> np.ndarray:
    """`scan` to first order, from one backward pass: Σ_positions ∂ log p / ∂x · (x − its replacement).

    This is attribution patching (Syed et al., arXiv 2310.10348).
    """
    kind = "q" if settings.scan_mode.startswith("query") else "z"
    (row, steps), sites = _teacher_forced(trial, trial.ids), every(kind, model.info)
    reading = Batch(model, [row], cache=False).run({0: range(steps.stop)}, keep=sites, differentiate=sites)
    with torch.enable_grad():
        logprobs = model.anatomy.logits(reading.resid[steps.start :]).log_softmax(-1)
        slopes = reading.gradients(logprobs[range(len(steps)), trial.gold].sum())
    x, slope = (download(found[site].detach() for site in sites).float() for found in (reading.sites, slopes))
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
    sites = Batch(model, [clean], cache=False).run({0: patched}, keep=every("z", info)).sites
    z = download(sites.pop(site) for site in every("z", info))
    corrupt = Batch(
        model, [_teacher_forced(trial, corrupted(model, trial, settings.corruption))[0]], cache=False
    )
    resid = corrupt.run({0: steps}, save=range(info.n_layers)).resid
    # A number's first token can be a bare space, which says nothing of the answer. The paper takes it anyway.
    telling = (i for i, token in enumerate(trial.gold) if model.tokenizer.label(token).strip())
    first = 0 if settings.matching == "paper" else next(telling, 0)
    other = next(t for t in anatomy.logits(resid[first]).topk(2).indices.tolist() if t != trial.gold[first])

    def metric(resid: Tensor) -> Tensor:
        if settings.cri_metric == "logprob":
            return gold_logprob(corrupt, trial.gold)(resid) / len(trial.gold)
        logits = anatomy.logits(resid[:, first])
        return logits[:, trial.gold[first]] - logits[:, other]

    def edit(head: Head) -> Edit:
        site = Site(head.layer, "z")
        return patch(site, z[head.layer, :, head.head : head.head + 1], positions=patched, index=[head.head])

    return _of_every_head(corrupt, steps, resid, edit, metric)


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
