"""What the instruments that take a prompt share: its settings, and answers as tokens."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from interp.analysis.words import is_spaced_letter
from interp.errors import InterpError
from interp.runs.settings import Settings, Text

if TYPE_CHECKING:
    from interp.model import Model, Prompt, Tokenizer


class TemplateSettings(Settings):
    """What stands around an instrument's texts."""

    bos: bool | None = None
    """Put the start token first. The default is to if the chat template does, or without one the tokenizer."""
    chat: bool | None = None
    """Wrap prompts in the chat template. The default is to, if the model has one."""

    def framed(self, model: "Model", text: str, **options: Any) -> "Prompt":
        """`text` under these settings, and under those of a subclass that `Model.prompt` knows."""
        own = self.model_dump(include={"chat", "bos", "thinking", "system", "lead_in"})
        return model.prompt(text, **own, **options)


class PromptSettings(TemplateSettings):
    prompt: Text
    """The text to continue."""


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
    note = "The prompt ends inside a thought, so what follows it is thinking, not the answer."
    return [note] if prompt.in_thought else []
