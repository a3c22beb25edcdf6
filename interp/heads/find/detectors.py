"""One trial's score for every head of a block, under each detector that LOCOS's own pass can feed.

The detectors are LOCOS (arXiv 2607.01002) and the baselines that its paper compares it with.
N is the needle's n positions. Step t sees K_t keys. Every function returns one value a head.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

HEADKV_WINDOW = 8
TOP_KEYS = 10


def on_needle(x: Float[Tensor, "head step key"], needle: range) -> Float[Tensor, "head step"]:
    return x[..., needle.start : needle.stop].sum(-1)


def spatial_contrast(x: Float[Tensor, "head step key"], needle: range, keys: Int[Tensor, " step"]) -> Tensor:
    """The mean of Σ_N x − n / (K − n) · Σ_¬N x. For x = φ this is LOCOS; for x = α, attention-spatial."""
    off_needle = x[..., : needle.start].sum(-1) + x[..., needle.stop :].sum(-1)
    n = len(needle)
    return (on_needle(x, needle) - n / (keys - n).clamp(min=1) * off_needle).mean(-1)


def direct_logit_attribution(phi: Float[Tensor, "head step key"]) -> Tensor:
    """The LOCOS paper's DLA baseline: the mean of Σ_j φ."""
    return phi.sum(-1).mean(-1)


def token_match(
    alpha: Float[Tensor, "head step key"],
    needle: range,
    ids: Int[Tensor, " key"],
    generated: Int[Tensor, " step"],
) -> Tensor:
    """Wu et al. (arXiv 2404.15574): the steps whose most attended key is in N and is the generated token, over n."""
    peak = alpha.argmax(-1)
    return ((peak >= needle.start) & (peak < needle.stop) & (ids[peak] == generated)).sum(-1) / len(needle)


def gold_window(ids: Sequence[int], gold: Sequence[int], needle: range) -> range:
    """Wu's N on NIAH: the first window of the gold's length with over 90% of its distinct tokens."""
    wanted = set(gold)
    for start in range(len(ids) - len(gold) + 1):
        if len(wanted.intersection(ids[start : start + len(gold)])) > 0.9 * len(wanted):
            return range(start, start + len(gold))
    return needle


def top_key_share(alpha: Float[Tensor, "head step key"], needle: range) -> Float[Tensor, "head step"]:
    """Contrastive attention's a: the share of the ten most attended keys that lie in N."""
    weights, keys = alpha.topk(min(TOP_KEYS, alpha.shape[-1]))
    return ((keys >= needle.start) & (keys < needle.stop) & (weights > 0)).float().mean(-1)


def answer_and_other_sums(a: Float[Tensor, "head step"], answer: range) -> Float[Tensor, "2 head"]:
    """What contrastive attention needs of one block; the reduction normalises over all heads."""
    others = a[:, : answer.start].sum(-1) + a[:, answer.stop :].sum(-1)
    return torch.stack([a[:, answer.start : answer.stop].sum(-1), others])


def headkv(alpha: Float[Tensor, "head query key"], needle: range) -> Tensor:
    """HeadKV, as the LOCOS paper has it: the most attention on N from any of the prompt's last positions."""
    return on_needle(alpha, needle).amax(-1)
