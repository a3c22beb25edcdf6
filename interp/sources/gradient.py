"""Scores that also see a passage which only tells the model where to look.

Add a bias b to the attention logits of a passage's tokens, in every head, for the queries that follow the prompt's
sources. The score is the slope of the reply's log-odds L in b. With g = ∂L/∂z at a head's output,

    ∂L/∂b = Σ_heads Σ_t Σ_{j in S} α_tj · (g_t·v_j − g_t·z_t)

so one backward pass over those queries serves all passages.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.contributions import needed_sites, value_logits, z_factor
from interp.model import Batch, Model, Row, Site, in_attention, upload
from interp.sources.scores import Traced, attention_in_parts, by_passage
from interp.sources.text.exchange import Exchange

_MOST_PROMPT_QUERIES = 256
"""A backward pass holds far more memory a token than a forward one."""


def log_odds(logprob: Float[Tensor, ""]) -> Float[Tensor, ""]:
    return logprob - torch.log(-torch.expm1(logprob - 1e-6))


def first_query(exchange: Exchange) -> int:
    ends = (exchange.tokens_of(exchange.passages[number]).stop for number in exchange.sources)
    after_the_sources = max((end for end in ends if end <= exchange.reply_start), default=0)
    return min(max(after_the_sources, exchange.reply_start - _MOST_PROMPT_QUERIES), exchange.reply_start - 1)


def gradient_scores(model: Model, exchange: Exchange) -> np.ndarray:
    """[column]"""
    steps, start = exchange.steps, first_query(exchange)
    tokens, prompt = exchange.row(steps.stop).tokens, exchange.prompt.ids
    read_first = prompt[: start or 1]
    row = Row(read_first, rest_of_prompt=prompt[len(read_first) :])
    batch = Batch(model, [row], max_new_tokens=len(tokens) - len(read_first))
    if start:
        batch.run()
    batch.append(0, tokens[len(read_first) :])
    positions = range(start, len(tokens))
    reading = batch.run({0: positions}, keep=needed_sites(batch), differentiate=in_attention("z", model.info))
    with torch.enable_grad():
        logprobs = model.anatomy.logits(reading.resid[-len(steps) :]).log_softmax(-1)
        own = upload(exchange.reply_ids[steps.start : steps.stop], logprobs.device)
        slopes = reading.gradients(log_odds(logprobs.gather(1, own[:, None]).sum()))
    traced, sums = Traced(exchange, batch, reading, positions), []
    with torch.no_grad():
        for layer in model.info.attending:
            for part, alpha, v in attention_in_parts(traced, layer):
                g = slopes[Site(layer, "z")][part].float() * z_factor(reading, layer, part)
                weighted = alpha * value_logits(v, g)
                by_key = (weighted - alpha * weighted.sum(-1, keepdim=True)).sum((0, 1))
                sums.append(by_passage(by_key, exchange).to(logprobs.device))
    return torch.stack(sums).sum(0).cpu().numpy()
