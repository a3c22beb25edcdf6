"""What the instruments that take a prompt share: the start token's setting, and answers as tokens."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from interp.analysis.words import is_spaced_letter
from interp.errors import InterpError
from interp.runs.settings import Settings

if TYPE_CHECKING:
    from interp.model import Prompt, Tokenizer


class StartTokenSettings(Settings):
    bos: bool | None = None
    """Put the start token first. The default is to if the chat template does, or without one the tokenizer."""


@dataclass(frozen=True)
class Contrast:
    """Two answers, at the first token in which they differ."""

    shared: list[int]
    """The tokens that both begin with, which are teacher-forced."""
    tokens: tuple[int, int]
    labels: tuple[str, str]


def answer_tokens(tokenizer: "Tokenizer", prompt: "Prompt", text: str, notes: list[str]) -> list[int]:
    """The tokens of an answer that follows the prompt."""
    if not (ids := tokenizer.continuation(prompt.text, text)):
        raise InterpError(f"The answer {text!r} has no tokens. Give some visible text.")
    if is_spaced_letter(prompt.text[-1]) and is_spaced_letter(text[0]):
        notes.append(f"The answer {text!r} has no leading space, so it continues the prompt's last word.")
    return ids


def contrast(tokenizer: "Tokenizer", target: list[int], versus: list[int], notes: list[str]) -> Contrast:
    fork = next((i for i, (a, b) in enumerate(zip(target, versus, strict=False)) if a != b), None)
    if fork is None:
        raise InterpError(
            "The target and versus have the same tokens as far as both go. Choose two that differ, for example "
            "by ending both with a full stop."
        )
    first, second = (tokenizer.labels(ids)[fork] for ids in (target, versus))
    if len(target) > 1 or len(versus) > 1:
        notes.append(
            f"The two are compared at the first tokens in which they differ: {first!r} and {second!r}."
        )
    return Contrast(target[:fork], (target[fork], versus[fork]), (first, second))


def thought_notes(prompt: "Prompt") -> list[str]:
    return [
        "The prompt ends inside a thought, so what follows it is thinking, not the answer."
    ] * prompt.in_thought
