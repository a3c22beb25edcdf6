"""A stretch of a prompt or of its reply."""

from dataclasses import dataclass

QUESTION, THOUGHT, ANSWER = "question", "thought", "answer"


@dataclass(frozen=True)
class Passage:
    """Characters of the prompt's whole text, which the reply's text continues."""

    start: int
    stop: int
    kind: str
    """The role of its turn; or `question`; or in the reply, `thought` or `answer`."""
    turn: int = 0
    takes_space: bool = True
    """Whether deleting it also deletes the space that set it apart. A user's own passage goes exactly as given."""

    def cut(self, text: str) -> tuple[int, int]:
        """The characters that deleting it removes. Of the gaps beside it, the one with more line breaks stays."""
        if not self.takes_space:
            return self.start, self.stop
        before = self.start - len(text[: self.start].rstrip())
        after = len(text) - self.stop - len(text[self.stop :].lstrip())
        breaks_before = text.count("\n", self.start - before, self.start)
        if after and (not before or text.count("\n", self.stop, self.stop + after) <= breaks_before):
            return self.start, self.stop + after
        is_on_one_line = after or not breaks_before  # else that break may be the template's
        return self.start - before * bool(is_on_one_line), self.stop
