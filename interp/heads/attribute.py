"""Split a logit into what every head, every MLP and the rest contribute."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch
from einops import einsum
from torch import Tensor

from interp.analysis.study import Folder, Plan, require_model, run_study, takes
from interp.errors import InterpError
from interp.heads.attribute_result import Attribution
from interp.heads.contributions import directions, edited_layers, layer_contributions, unembedding_rows
from interp.heads.settings import AttributeSettings, PromptSettings
from interp.model.anatomy import bias
from interp.model.batch import Batch, Reading, Row, require_finite
from interp.model.core import Model
from interp.model.sites import Site, every
from interp.model.tokens import Prompt
from interp.model.transfer import download
from interp.runs.job import Stage, Unit
from interp.runs.output import Output

_BYPASSING = ("resid_pre", "attn_out", "resid_mid", "resid_post")
"""Edits here write to the residual stream past the heads and the MLP."""


def _decompose(batch: Batch, reading: Reading, positions: range, u: Tensor) -> dict[str, Tensor]:
    """Every term of u · norm(x), step by step."""
    model, sites = batch.model, reading.sites
    norm = model.anatomy.final_norm
    d = norm.pull_back(u, reading.resid)

    def along(layer: int, kind: str) -> Tensor:
        return (sites[Site(layer, kind)].to(d) * d).sum(-1)

    rest = along(0, "resid_pre") + (0 if (beta := bias(norm.module)) is None else u @ beta.to(u))
    bypassed = edited_layers(batch, _BYPASSING)
    terms: dict[str, list[Tensor]] = {}
    for layer in range(model.info.n_layers):
        g = directions(model, layer, reading, u)
        ((_, phi),) = layer_contributions(batch, layer, reading, {0: positions}, g)
        z = sites[Site(layer, "z")].float()
        found = {
            "heads": einsum(z, g.exact, "step head d, step head d -> step head").to(d),
            "heads_raw": einsum(z, g.raw, "step head d, step head d -> step head"),
            "mlps": along(layer, "mlp_out"),
            "sources": phi.exact.transpose(0, 1),
            "sources_raw": phi.raw.transpose(0, 1),
            "attention": phi.alpha.transpose(0, 1),
        }
        if layer in bypassed:  # the edit's term is the block's change less what its parts wrote
            before = along(layer - 1, "resid_post") if layer else along(0, "resid_pre")
            rest = rest + along(layer, "resid_post") - before - found["heads"].sum(-1) - found["mlps"]
        else:
            rest = rest + g.from_bias.to(d)
        for name, values in found.items():
            terms.setdefault(name, []).append(values)
    return {name: download(terms.pop(name), dim=1) for name in list(terms)} | {"rest": rest.cpu()}


@torch.no_grad()
def _attribute(
    prompt: list[int], target: list[int], versus: int | None, model: Model, _: Sequence[Any]
) -> Output:
    info, anatomy, tokenizer = model.info, model.anatomy, model.tokenizer
    ids = prompt + target[:-1]
    positions = range(len(ids) - 1 if versus is not None else len(prompt) - 1, len(ids))
    batch = Batch(model, [Row(ids, prompt_length=len(prompt))])
    keep = [
        Site(0, "resid_pre"),
        *(s for kind in ("rot_q", "z", "mlp_out", "resid_post") for s in every(kind, info)),
    ]
    reading = batch.run({0: positions}, keep=keep, watch=batch.keeping_patterns({0: positions}))
    logits = anatomy.logits(reading.resid, cap=False)
    require_finite(logits, "logits")
    targets = target[-len(positions) :] or [int(logits[0].argmax())]
    steps, u = range(len(targets)), unembedding_rows(model, targets)
    output_bias = logits.new_zeros(logits.shape[-1]) if (b := bias(anatomy.unembed)) is None else b
    logit, from_bias = logits[steps, targets], output_bias[targets]
    if versus is not None:
        u, logit, from_bias = (
            u - unembedding_rows(model, [versus]),
            logit - logits[:, versus],
            from_bias - output_bias[versus],
        )

    arrays = _decompose(batch, reading, positions, u)
    arrays |= {"rest": arrays["rest"] + from_bias.cpu(), "logit": logit.cpu()}
    probabilities = anatomy.capped(logits).softmax(-1)
    top = probabilities[0].topk(min(10, logits.shape[-1]))
    tables = {
        "tokens": pd.DataFrame({"position": range(len(ids)), "id": ids, "token": tokenizer.pieces(ids)}),
        "targets": pd.DataFrame(
            {
                "id": targets,
                "token": [tokenizer.label(token) for token in targets],
                "versus": "" if versus is None else tokenizer.label(versus),
                "logit": logit.tolist(),
                "probability": probabilities[steps, targets].tolist(),
                "rank": ((logits > logits[steps, targets][:, None]).sum(-1) + 1).tolist(),
            }
        ),
        "predictions": pd.DataFrame(
            {
                "token": [tokenizer.label(token) for token in top.indices.tolist()],
                "probability": top.values.tolist(),
            }
        ),
    }
    return Output(tables, {name: values.numpy() for name, values in arrays.items()})


def written(model: Model, settings: PromptSettings) -> Prompt:
    history = [{"role": "system", "content": settings.system}] if settings.system else []
    return model.tokenizer.prompt(
        settings.prompt,
        chat=settings.chat,
        thinking=settings.thinking,
        history=history,
        lead_in=settings.lead_in,
    )


def plan(model: Model, settings: AttributeSettings) -> Plan:
    tokenizer, notes = model.tokenizer, []
    prompt = written(model, settings)
    target = tokenizer.continuation(prompt.text, settings.target) if settings.target else []
    if settings.target and not target:
        raise InterpError(f"The target {settings.target!r} has no tokens. Give some visible text.")
    if (
        settings.target
        and settings.target[0].isalpha()
        and prompt.text[-1].isalpha()
        and settings.target.isascii()
    ):
        notes.append(
            f"The target {settings.target!r} has no leading space, so it continues the prompt's last word."
        )
    versus = None
    if settings.versus:
        if not target:
            raise InterpError("versus needs a target to compare with. Give one.")
        other = tokenizer.continuation(prompt.text, settings.versus)
        fork = next((i for i, (a, b) in enumerate(zip(target, other, strict=False)) if a != b), None)
        if fork is None:
            raise InterpError(
                "The target and versus have the same tokens as far as both go. Choose two that differ."
            )
        if len(target) > 1 or len(other) > 1:
            pair = " and ".join(repr(tokenizer.label(ids[fork])) for ids in (target, other))
            notes.append(f"The two are compared at the first tokens in which they differ: {pair}.")
        target, versus = target[: fork + 1], other[fork]
    length = len(prompt.ids + target[:-1])
    model.check_length(length)
    unit = Unit(
        partial(_attribute, prompt.ids, target, versus), ["the prompt"], tokens=length, longest=length
    )
    return Plan([Stage("attribution", [unit])], notes=notes)


@takes(AttributeSettings)
def attribute(
    model: Model,
    prompt: str,
    *,
    out: Folder = None,
    overwrite: bool = False,
    progress: bool | None = False,
    **options: Any,
) -> Attribution:
    """What each head, from each source position, and each MLP add to a target token's logit."""
    settings = AttributeSettings.build({"prompt": prompt, **options})
    return run_study(
        require_model(model), plan, settings, Attribution, out=out, overwrite=overwrite, progress=progress
    )
