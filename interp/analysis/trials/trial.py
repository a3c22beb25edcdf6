"""What a trial holds."""

from dataclasses import dataclass
from typing import Literal

Split = Literal["detect", "calibrate", "evaluate"]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One question. A sweep's own `metric` gets this with the model's output."""

    id: str
    number: int = 0
    """Its place in its task, which tables keep whatever order the work is done in."""
    prompt: str
    answer: str
    group: str
    """What intervals resample: trials on one needle are not independent."""
    needle: str = ""
    needle_start: int = 0
    rival: str = ""
    """The answer that another passage of the prompt suggests."""
    lead_in: str = ""
    kind: str = ""
    split: str = ""
    length: int | None = None
    depth: int | None = None
    aliases: tuple[str, ...] = ()
    """Further accepted answers."""
    cue: str = ""
    """What ends the prompt where no chat template shows that a reply is due."""
    history: tuple[tuple[str, str], ...] = ()
    """(role, text) turns before the prompt."""
    scoring: Literal["mention", "contains", "last_line", "recall", "tagged", "exact"] = "mention"
    matching: Literal["words", "paper"] = "words"
    thinking: bool = False
    bos: bool | None = None
    max_new_tokens: int | None = None
    glued: bool = False
    """Whether the needle is tokenised apart from its neighbours."""
    gold_window: bool = False
    """Whether Wu's score narrows the needle to the answer's own window, as on NIAH."""

    @property
    def accepted(self) -> tuple[str, ...]:
        return (self.answer, *self.aliases)
