"""How trials become tokens."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from interp.analysis.trials.trial import Trial
from interp.analysis.words import words
from interp.model import Framing, spaced

if TYPE_CHECKING:
    from interp.model import Model


@dataclass(frozen=True)
class Encoded:
    """A trial in one model's tokens."""

    trial: Trial
    ids: list[int]
    needle: range
    gold: list[int]
    """The answer, spaced as it would follow the prompt."""
    rival: list[int]
    framing: Framing
    in_thought: bool


def _gap(prompt: str, trial: Trial, answer: str) -> str | None:
    """The space, or none, between the prompt's last words and `answer` where the text has them together."""
    tail = prompt[-200:]
    last_words = words(tail)
    ending = tail[last_words[-1].start :] if last_words else tail[-1]
    for text in (trial.needle, trial.prompt):
        if found := re.search(f"{re.escape(ending)}([ \u00a0]?){re.escape(answer)}", text):
            return found[1]
    return None


def _candidates(prompt: str, trial: Trial) -> list[str]:
    """The answer and its rival, each spaced as it would follow the prompt."""
    candidates = [trial.answer, trial.rival]
    if prompt[-1].isspace():
        return candidates
    gaps = {text: gap for text in candidates if text and (gap := _gap(prompt, trial, text)) is not None}
    if not gaps:
        return [spaced(prompt, text) for text in candidates]
    usual = next(iter(gaps.values()))  # for a candidate that the text never has after those words
    return [gaps.get(text, usual) + text if text else "" for text in candidates]


def encode(model: "Model", trial: Trial, chat: bool | None) -> Encoded:
    tokenizer, what = model.tokenizer, f"The prompt of {trial.id}"
    needle_span = (trial.needle_start, trial.needle_start + len(trial.needle))
    if trial.length is None:
        model.check_text(trial.prompt, what)
    prompt = tokenizer.prompt(
        trial.prompt,
        chat=chat,
        thinking=trial.thinking,
        bos=trial.bos,
        history=[{"role": role, "content": text} for role, text in trial.history],
        built_in=True,
        lead_in=trial.lead_in,
        cuts=needle_span if trial.glued else (),
    )
    gold, rival = (tokenizer.continuation(prompt.text, text) for text in _candidates(prompt.text, trial))
    model.check_length(len(prompt.ids) + max(len(gold), len(rival)) - 1, what)
    tokenizer.check_embedded(prompt.ids)
    needle = range(*prompt.span(*needle_span)) if trial.needle else range(0)
    return Encoded(trial, prompt.ids, needle, gold, rival, prompt.framing, prompt.in_thought)


def framing_of(model: "Model", trials: Sequence[Trial], chat: bool | None) -> Framing:
    """Of all `trials`. A grid's are alike, so one of them stands for the others."""
    unlike = {(trial.history, None if trial.length else trial.prompt): trial for trial in trials}
    return Framing.of_all(encode(model, trial, chat).framing for trial in unlike.values())


def groups_sharing_prefixes(
    model: "Model", trials: Sequence[Trial], chat: bool | None, rows: int
) -> Iterator[tuple[list[Trial], list[int]]]:
    """Trials for one unit each, with their token counts. Sorted, prompts that start alike end up together."""
    from interp.model import batches

    ordered = sorted(trials, key=lambda trial: (trial.length or 0, trial.history, trial.prompt))
    sized = [(trial, len(encode(model, trial, chat).ids)) for trial in ordered]
    budget = 2**16
    least = budget // rows  # counting every trial as at least this long keeps a unit to `rows` trials
    for part in batches(sized, lambda item: max(item[1], least), budget):
        yield [trial for trial, _ in part], [size for _, size in part]


def describe(trial: Trial) -> dict[str, Any]:
    """The columns that say which trial a table row is about."""
    names = ("number", "group", "kind", "length", "depth", "needle", "answer", "rival")
    return {"trial": trial.id} | {name: getattr(trial, name) for name in names}
