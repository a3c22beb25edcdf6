"""How trials become tokens."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from interp.analysis.sentences import last_asking, question_in, sentences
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
    question: int = 0
    """Where the question starts, if `encode` was asked to find it."""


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


def _question_start(text: str) -> int:
    """If in doubt the earlier place, as before a list of options. Without any question, the last sentence."""
    start, _ = question_in(text) or last_asking(text) or (sentences(text) or [(0, 0)])[-1]
    return start


def encode(model: "Model", trial: Trial, chat: bool | None, *, find_question: bool = False) -> Encoded:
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
    question, _ = prompt.span(_question_start(trial.prompt), len(trial.prompt)) if find_question else (0, 0)
    return Encoded(trial, prompt.ids, needle, gold, rival, prompt.framing, prompt.in_thought, question)


def describe(trial: Trial) -> dict[str, Any]:
    """The columns that say which trial a table row is about."""
    names = ("number", "group", "kind", "length", "depth", "needle", "answer", "rival")
    return {"trial": trial.id} | {name: getattr(trial, name) for name in names}
