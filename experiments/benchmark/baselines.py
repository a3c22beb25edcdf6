"""Retrieval studies as a competent user would write them with transformers and hooks."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from interp.heads.find import detectors
from interp.heads.trials.scoring import answer_steps
from interp.heads.trials.trial import Encoded
from interp.model import Tokenizer

DETECTORS = ("locos", "attention_spatial", "dla", "wu", "contrastive", "headkv")


def stop_tokens(tokenizer: Tokenizer) -> list[int]:
    return [*tokenizer.eos, *tokenizer.encode("\n")[-1:]]


def _value_logits(network: Any, cache: Any, tokens: list[int]) -> Tensor:
    """uᵀ W_O v for each token's u, as [layer × head, step, key]."""
    u, found = network.lm_head.weight[tokens], []
    for block, cached in zip(network.model.layers, cache.layers, strict=True):
        v = cached.values[0]
        g = (u @ block.self_attn.o_proj.weight).view(len(u), len(v), -1, v.shape[-1])
        found.append((g.permute(1, 2, 0, 3) @ v[:, None].mT).flatten(0, 1))
    return torch.cat(found)


@torch.inference_mode()
def detect(network: Any, tokenizer: Tokenizer, trial: Encoded, detector: str) -> Tensor | None:
    """One trial's scores: an sdpa prefill, then eager decoding with attentions. None if it has no answer step."""
    ids, stops = torch.tensor([trial.ids], device=network.device), stop_tokens(tokenizer)
    tail = detectors.HEADKV_WINDOW if detector == "headkv" else 1
    network.set_attn_implementation("sdpa")
    cache = network.model(ids[:, :-tail], use_cache=True).past_key_values
    network.set_attn_implementation("eager")
    new, reply, steps = ids[:, -tail:], list[int](), []
    try:
        while len(reply) < (trial.trial.max_new_tokens or 0) and not (reply and reply[-1] in stops):
            output = network(new, past_key_values=cache, output_attentions=True, logits_to_keep=1)
            if detector == "headkv":  # it reads only the prompt's end
                return torch.stack([detectors.headkv(layer[0], trial.needle) for layer in output.attentions])
            new = output.logits[:, -1].argmax(-1, keepdim=True)
            reply.append(int(new))
            steps.append(torch.cat([layer[0, :, -1] for layer in output.attentions]))
    finally:
        network.set_attn_implementation("sdpa")
    alpha = torch.stack(
        [torch.nn.functional.pad(x, (0, steps[-1].shape[-1] - x.shape[-1])) for x in steps], 1
    )
    spoken = [token for token in reply if token not in stops]
    gold = answer_steps(
        spoken, tokenizer.pieces(spoken), tokenizer.encode(trial.trial.answer), trial.trial.answer
    )
    if detector == "wu":
        said = torch.tensor(spoken, dtype=torch.long, device=ids.device)
        scores = detectors.token_match(alpha[:, : len(spoken)], trial.needle, torch.cat([ids[0], said]), said)
    elif not gold:
        return None
    elif detector == "contrastive":
        scores = detectors.answer_and_other_sums(detectors.top_key_share(alpha, trial.needle), gold)[0]
    else:
        x, keys = alpha[:, gold.start : gold.stop], len(trial.ids) + torch.tensor(gold, device=ids.device)
        if detector != "attention_spatial":  # φ, at the answer steps only
            x = x * _value_logits(network, cache, reply[gold.start : gold.stop])
        scores = (
            detectors.direct_logit_attribution(x)
            if detector == "dla"
            else detectors.spatial_contrast(x, trial.needle, keys)
        )
    return scores.view(len(network.model.layers), -1)


@contextmanager
def mean_queries(network: Any, heads: Collection[tuple[int, int]], means: Tensor) -> Iterator[None]:
    def replace(layer: int, chosen: list[int], module: Any, args: Any, q: Tensor) -> None:
        q.unflatten(-1, means.shape[1:])[:, :, chosen] = means[layer, chosen]

    with ExitStack() as hooks:
        for layer in {layer for layer, _ in heads}:
            hook = partial(replace, layer, [head for at, head in heads if at == layer])
            hooks.enter_context(network.model.layers[layer].self_attn.q_proj.register_forward_hook(hook))
        yield


@torch.inference_mode()
def sweep(
    network: Any, tokenizer: Tokenizer, trials: Sequence[Encoded], conditions: Iterable[Any], means: Tensor
) -> list[list[str]]:
    """One batched `generate` for each set of heads. Unlike interp it takes no gold log-probability."""
    longest, stops = max(len(trial.ids) for trial in trials), stop_tokens(tokenizer)
    ids = torch.tensor([[stops[0]] * (longest - len(t.ids)) + t.ids for t in trials], device=network.device)
    mask = torch.tensor(
        [[0] * (longest - len(t.ids)) + [1] * len(t.ids) for t in trials], device=network.device
    )
    options = {
        "max_new_tokens": trials[0].trial.max_new_tokens,
        "eos_token_id": stops,
        "pad_token_id": stops[0],
        "repetition_penalty": 1.0,
    }
    outputs = []
    for heads in conditions:
        with mean_queries(network, heads, means):
            replies = network.generate(ids, attention_mask=mask, do_sample=False, **options)[
                :, longest:
            ].tolist()
        outputs.append(
            [
                tokenizer.after(t.ids, [x for x in reply if x not in stops])
                for t, reply in zip(trials, replies, strict=True)
            ]
        )
    return outputs


@torch.inference_mode()
def scan(network: Any, trial: Encoded, means: Tensor) -> Tensor:
    """The gold log-probability lost, from one hooked pass for each head."""
    ids = torch.tensor([trial.ids + trial.gold[:-1]], device=network.device)

    def gold(heads: list[tuple[int, int]]) -> Tensor:
        with mean_queries(network, heads, means):
            logits = network(ids, logits_to_keep=len(trial.gold), use_cache=False).logits[0]
        return logits.log_softmax(-1)[range(len(trial.gold)), trial.gold].sum()

    layers, heads = means.shape[:2]
    return gold([]) - torch.stack(
        [gold([(layer, head)]) for layer in range(layers) for head in range(heads)]
    ).view(layers, heads)
