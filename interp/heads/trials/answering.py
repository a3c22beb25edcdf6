"""Greedy answers to a batch of trials, under the stopping rules of LOCOS (arXiv 2607.01002)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from interp.heads.trials.trial import Encoded
from interp.model import THOUGHT_END, THOUGHT_START, Batch, Model, Reading, Row, Tokenizer, batches, decode

_REASONING = ("tagged", "last_line")


@dataclass(frozen=True)
class Answer:
    tokens: list[int]
    """All that was generated: thoughts, then the answer, then the token that stopped it."""
    steps: range
    """The answer's place in `tokens`."""
    text: str
    ending: Literal["stopped", "cut", "thinking"]
    """`cut` by max_new_tokens, or still `thinking` when its tokens ran out."""


def max_new_tokens(encoded: Encoded, think_tokens: int) -> int:
    """How many tokens a trial is expected to add to its prompt."""
    trial = encoded.trial
    thinks = trial.thinking or encoded.in_thought
    longest_answer = max(trial.max_new_tokens or 0, len(encoded.gold), len(encoded.rival))
    return longest_answer + (think_tokens if thinks else 0)


def in_batches(trials: Sequence[Encoded], think_tokens: int, budget: int) -> Iterator[list[Encoded]]:
    return batches(trials, lambda trial: len(trial.ids) + max_new_tokens(trial, think_tokens), budget)


def batch_of(model: Model, trials: Sequence[Encoded], think_tokens: int) -> Batch:
    longest = max(max_new_tokens(trial, think_tokens) for trial in trials)
    return Batch(model, [Row(trial.ids) for trial in trials], max_new_tokens=longest)


class _Thought:
    """Follows one reply as it grows. Either the template or the model opens a thought, asked to or not.

    The tags are found in the text, since not every tokenizer has a token for them.
    """

    def __init__(self, tokenizer: Tokenizer, in_thought: bool) -> None:
        self.tokenizer, self.is_open, self.end = tokenizer, in_thought, 0

    def see(self, new: Sequence[int]) -> None:
        if self.is_open and THOUGHT_END in self.tokenizer.decode(new[-len(THOUGHT_END) :]):
            self.is_open, self.end = False, len(new)
        elif not self.end and len(new) <= len(THOUGHT_START) + 1:
            self.is_open |= self.tokenizer.decode(new).lstrip().startswith(THOUGHT_START)

    def answer_start(self, new: Sequence[int]) -> int | None:
        """Where the answer begins, after any thought and the blank lines that follow; None while it has not."""
        if self.is_open:
            return None
        start = self.end
        while 0 < start < len(new) and self.tokenizer.decode(new[start : start + 1]).isspace():
            start += 1
        return start


def answer(
    tokenizer: Tokenizer, batch: Batch, reading: Reading, trials: Sequence[Encoded], think_tokens: int
) -> list[Answer]:
    """Decode until an end token or, unless the task wants reasoning, a newline."""
    newlines = {*tokenizer.encode("\n")[-1:], tokenizer.special("<0x0A>")}
    thoughts = [_Thought(tokenizer, encoded.in_thought) for encoded in trials]

    def stops(row: int, token: int) -> bool:
        return token in tokenizer.eos or (token in newlines and trials[row].trial.scoring not in _REASONING)

    def finished(row: int, new: list[int]) -> bool:
        thoughts[row].see(new)
        start = thoughts[row].answer_start(new)
        if start is None or start == len(new):
            encoded = trials[row]  # the candidates are scored after the thoughts, so they must still fit
            free = batch.model.info.context - len(encoded.ids) - max(len(encoded.gold), len(encoded.rival))
            limit = think_tokens if start is None else think_tokens + 8  # for blank lines after a thought
            return new[-1] in tokenizer.eos or len(new) >= min(free, limit)
        return stops(row, new[-1]) or len(new) - start >= (trials[row].trial.max_new_tokens or 0)

    answers = []
    for row, new in enumerate(decode(batch, reading, finished=finished)):
        start = thoughts[row].answer_start(new)
        stop = len(new) - 1 if stops(row, new[-1]) else len(new)
        if start is None:
            answers.append(Answer(new, range(stop, stop), "", "thinking"))
            continue
        steps = range(min(start, stop), stop)
        text = tokenizer.after([*trials[row].ids, *new[:start]], new[steps.start : stop])
        answers.append(Answer(new, steps, text, "stopped" if stop < len(new) else "cut"))
    return answers
