"""Greedy answers to a batch of trials, under the LOCOS stopping rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from interp.heads.trials import Encoded
from interp.model.batch import Batch, Reading
from interp.model.decoding import decode, score
from interp.model.tokens import Tokenizer


@dataclass(frozen=True)
class Answer:
    tokens: list[int]
    """All that was generated: thoughts, then the answer, then the token that stopped it."""
    steps: range
    """The answer's place in `tokens`."""
    text: str


def room(encoded: Encoded, think_tokens: int) -> int:
    """How many tokens a trial may add to its prompt."""
    trial = encoded.trial
    return (
        max(trial.max_new_tokens or 0, len(encoded.gold), len(encoded.rival)) + think_tokens * trial.thinking
    )


def _answer_start(tokenizer: Tokenizer, new: Sequence[int], end_of_thought: int | None) -> int | None:
    """Where the answer begins after the thoughts and the blank lines that follow; None while it has not."""
    if end_of_thought not in new:
        return None
    start = new.index(end_of_thought) + 1
    while start < len(new) and tokenizer.decode(new[start : start + 1]).isspace():
        start += 1
    return start


def answer(batch: Batch, reading: Reading, trials: Sequence[Encoded], think_tokens: int) -> list[Answer]:
    """Decode until an end token or, unless the task wants reasoning, a newline."""
    tokenizer = batch.model.tokenizer
    newlines = {*tokenizer.encode("\n")[-1:], tokenizer.special("<0x0A>")}
    think, end_of_thought = tokenizer.special("<think>"), tokenizer.special("</think>")

    def start_of(row: int, new: Sequence[int]) -> int | None:
        # Either the template or the model opens a thought, and a model may answer without one.
        opened = trials[row].trial.thinking and think in (*trials[row].ids[-3:], new[0])
        return _answer_start(tokenizer, new, end_of_thought) if opened else 0

    def stops(row: int, token: int) -> bool:
        return token in tokenizer.eos or (token in newlines and trials[row].trial.scoring != "tagged")

    def finished(row: int, new: list[int]) -> bool:
        start = start_of(row, new)
        if start is None or start == len(new):
            encoded = trials[row]  # the candidates are scored after the thoughts, so they must still fit
            free = batch.model.info.context - len(encoded.ids) - max(len(encoded.gold), len(encoded.rival))
            return new[-1] in tokenizer.eos or len(new) >= min(free, think_tokens + 8 * (start is not None))
        return stops(row, new[-1]) or len(new) - start >= (trials[row].trial.max_new_tokens or 0)

    answers = []
    for row, new in enumerate(decode(batch, reading, finished=finished)):
        start, stop = start_of(row, new), len(new) - stops(row, new[-1])
        if start is None:  # it never stopped thinking
            start = stop
        steps = range(min(start, stop), stop)
        answers.append(
            Answer(new, steps, tokenizer.after([*trials[row].ids, *new[:start]], new[steps.start : stop]))
        )
    return answers


def gold_and_rival(
    batch: Batch, reading: Reading, trials: Sequence[Encoded], answers: Sequence[Answer]
) -> tuple[dict[int, float], dict[int, float]]:
    """The teacher-forced log-probabilities of both candidates, after the prompt and any thoughts."""
    rerun = any(given.steps.start for given in answers)
    for row, (encoded, given) in enumerate(zip(trials, answers, strict=True)):
        context = [*encoded.ids, *given.tokens[: given.steps.start]]
        batch.rewind(row, len(context) - rerun)
        if rerun:
            batch.append(row, context[-1:])
    if rerun:
        reading = batch.run()
    gold = score(batch, reading, {row: encoded.gold for row, encoded in enumerate(trials)})
    return gold, score(
        batch, reading, {row: encoded.rival for row, encoded in enumerate(trials) if encoded.rival}
    )
