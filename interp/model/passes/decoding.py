"""The batched decoder, and teacher-forced scoring on the same cache."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import InterpError
from interp.model.passes.batch import Batch
from interp.model.passes.reading import Reading, require_finite
from interp.model.text.tokens import Tokenizer


@dataclass(frozen=True)
class Sampling:
    """How a token is chosen. Temperature 0 is greedy. Nothing comes from the model's generation config."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not (self.temperature >= 0 and 0 < self.top_p <= 1 and (self.top_k is None or self.top_k > 0)):
            raise InterpError("Sampling needs temperature ≥ 0, top_k ≥ 1 and top_p above 0 and up to 1.")

    def probabilities(self, logits: Float[Tensor, "row vocab"]) -> Float[Tensor, "row vocab"]:
        """The distribution that is sampled: temperature, then top-k, then top-p."""
        logits = logits / self.temperature
        if self.top_k:
            least = logits.topk(min(self.top_k, logits.shape[-1])).values[:, -1:]
            logits = logits.masked_fill(logits < least, -torch.inf)
        if self.top_p < 1:
            ordered, order = logits.softmax(-1).sort(descending=True)
            beyond = ordered.cumsum(-1) - ordered >= self.top_p
            logits = logits.masked_fill(beyond.scatter(1, order, beyond), -torch.inf)
        return logits.softmax(-1)

    def choose(
        self, logits: Float[Tensor, "row vocab"], rngs: Sequence[np.random.Generator]
    ) -> Int[Tensor, " row"]:
        """One token a row. Each row has its own generator, so its sample does not depend on the batch."""
        if not self.temperature:
            return logits.argmax(-1)
        cumulative = self.probabilities(logits).cumsum(-1)
        uniform = torch.tensor([[1 - rng.random()] for rng in rngs]).to(cumulative)
        return torch.searchsorted(cumulative, uniform * cumulative[:, -1:])[:, 0]


GREEDY = Sampling()


@torch.no_grad()
def decode(
    batch: Batch,
    reading: Reading,
    *,
    finished: Callable[[int, list[int]], bool],
    sampling: Sampling = GREEDY,
    seeds: Sequence[int] | None = None,
) -> list[list[int]]:
    """Extend every row until `finished(row, its new tokens)` or the end of the context.

    `reading` is the batch's last pass, read at each row's last token. Returns each row's new tokens; the
    last of them, which ended the row, is not added to the batch.
    """
    replies: list[list[int]] = [[] for _ in batch.rows]
    rngs = [np.random.default_rng(seed) for seed in seeds or range(len(replies))]
    while True:
        logits = batch.model.anatomy.logits(reading.resid)
        require_finite(logits.amax(-1), "logits")
        chosen = sampling.choose(logits, [rngs[row] for row in reading.rows]).tolist()
        going = False
        for row, token in zip(reading.rows, chosen, strict=True):
            replies[row].append(token)
            if not finished(row, replies[row]) and len(batch.tokens[row]) < batch.model.info.context:
                batch.append(row, [token])
                going = True
        if not going:
            return replies
        reading = batch.run()


def reply_texts(
    batch: Batch,
    reading: Reading,
    tokenizer: Tokenizer,
    *,
    sampling: Sampling = GREEDY,
    seeds: Sequence[int] | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> list[str]:
    """What each row goes on to say, up to an end token or the batch's `max_new_tokens`."""

    def finished(row: int, new: list[int]) -> bool:
        progress(len(new) / batch.max_new_tokens)
        return new[-1] in tokenizer.eos or len(new) >= batch.max_new_tokens

    replies = decode(batch, reading, finished=finished, sampling=sampling, seeds=seeds)
    return [
        tokenizer.after(row.tokens, [token for token in reply if token not in tokenizer.eos])
        for row, reply in zip(batch.rows, replies, strict=True)
    ]


@torch.no_grad()
def token_logprobs(
    batch: Batch, resid: Float[Tensor, "n d_model"], tokens: Sequence[int]
) -> Float[Tensor, " n"]:
    """log p(token i) from residual i, a few rows of logits at a time."""
    parts = []
    for start in range(0, len(tokens), 256):
        logprobs = batch.model.anatomy.logits(resid[start : start + 256]).log_softmax(-1)
        ids = torch.tensor(tokens[start : start + 256], device=logprobs.device)
        parts.append(logprobs.gather(1, ids[:, None])[:, 0])
    result = torch.cat(parts)
    require_finite(result, "logits")
    return result


def score(batch: Batch, reading: Reading, continuations: Mapping[int, Sequence[int]]) -> dict[int, float]:
    """Each continuation's summed log-probability after its row. The batch is left as it was.

    `reading` is a pass read at each row's last token.
    """
    if not continuations:
        return {}
    if not all(len(ids) for ids in continuations.values()):
        raise InterpError("An answer has no tokens, so it has no log-probability. Give some text.")
    # The first token is scored from `reading`; only longer continuations need a pass.
    marks = {row: batch.mark(row) for row, ids in continuations.items() if len(ids) > 1}
    for row in marks:
        batch.append(row, continuations[row][:-1])
    read = {row: range(mark.length, len(batch.tokens[row])) for row, mark in marks.items()}
    rest = batch.run(read) if read else reading
    parts = []
    for row in continuations:
        parts.append(reading.resid[reading.rows[row]])
        if row in read:
            parts.append(rest.resid[rest.rows[row]])
            batch.restore(marks[row])
    tokens = [token for ids in continuations.values() for token in ids]
    logprobs = token_logprobs(batch, torch.cat(parts), tokens).cpu()
    sums = (float(part.sum()) for part in logprobs.split([len(ids) for ids in continuations.values()]))
    return dict(zip(continuations, sums, strict=True))
