"""From a reply's text to its answer, and from a stated confidence to a number."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Extraction:
    """The earliest whole-word candidate, else the first run of letters, else nothing.

    With `whole`, all of the reply.
    """

    candidates: tuple[str, ...] = ()
    whole: bool = False

    @property
    def vocabulary(self) -> str:
        return "closed" if self.candidates else "open"

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.candidates, key=len, reverse=True)
        return re.compile(
            rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)" if self.candidates else "[a-z]+"
        )

    def span(self, text: str) -> tuple[int, int] | None:
        """Where the answer is in the lower-case text."""
        match = (
            re.search(r"(?s)\S(.*\S)?", text.lower())
            if self.whole
            else self._pattern.search(text.lower()) or re.search("[a-z]+", text.lower())
        )
        return match.span() if match else None

    def __call__(self, text: str) -> str:
        return text.lower()[slice(*self.span(text) or (0, 0))]

    def is_settled(self, text: str) -> bool:
        """Whether no continuation of this unfinished reply can change its answer."""
        if self.whole or not all(word.isalnum() for word in self.candidates):
            return False
        text = text.lower().rstrip("\ufffd")  # half of a character may yet become a letter
        return bool((match := self._pattern.search(text)) and match.end() < len(text))


def vote(answers: Iterable[str]) -> dict[str, float]:
    """Each answer's share, the mode first. Ties go to the first seen."""
    counts = Counter(answers)
    return {answer: count / counts.total() for answer, count in counts.most_common()}


def stated_confidence(text: str) -> float | None:
    """x%, else a/b, else the first number, which is a fraction if it has a decimal point and is at most 1."""
    number = r"(\d+\.?\d*|\.\d+)"
    if match := re.search(rf"{number}\s*%", text):
        value = float(match[1])
    elif (match := re.search(rf"{number}\s*/\s*{number}", text)) and float(match[2]):
        value = 100 * float(match[1]) / float(match[2])
    elif match := re.search(r"\d*\.\d+|\d+", text):
        value = float(match[0]) * (100 if "." in match[0] and float(match[0]) <= 1 else 1)
    else:
        return None
    return min(value, 100) / 100
