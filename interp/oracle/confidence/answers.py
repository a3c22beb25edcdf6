"""From a reply's text to its answer, and from a stated confidence to a number."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

from interp.analysis.words import Span, first_mention, first_word, is_closed, spellings
from interp.model import after_thought


@dataclass(frozen=True)
class Extraction:
    """The earliest whole-word candidate, else the first word, else nothing. A thought is never the answer.

    With `whole`, all of the reply. With `paper`, words are Torrielli et al.'s: a first word is a run of a to z.
    """

    candidates: tuple[str, ...] = ()
    whole: bool = False
    paper: bool = False

    @property
    def vocabulary(self) -> str:
        return "closed" if self.candidates else "open"

    @cached_property
    def _papers_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.candidates, key=len, reverse=True)
        listed = rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)"
        return re.compile(listed if self.candidates else "[a-z]+", re.IGNORECASE)

    def _wanted(self, text: str) -> tuple[str, Span] | None:
        """A candidate, or without candidates the first word."""
        if self.paper:
            return _first_match(self._papers_pattern, text)
        if self.candidates:
            return first_mention(self.candidates, text)
        return (normalize("NFC", text[slice(*span)]).lower(), span) if (span := first_word(text)) else None

    def _find(self, reply: str) -> tuple[str, Span] | None:
        text = _without_thought(reply)
        if self.whole:
            return _first_match(r"(?s)\S(.*\S)?", text)
        return self._wanted(text) or Extraction(paper=self.paper)._wanted(text)

    def span(self, text: str) -> Span | None:
        """Where the answer is in the text."""
        return found[1] if (found := self._find(text)) else None

    def __call__(self, text: str) -> str:
        return found[0] if (found := self._find(text)) else ""

    @cached_property
    def _can_settle(self) -> bool:
        """A candidate of several words could still begin before, or at, the one that is found."""
        lengths = {len(spelling) for word in self.candidates for spelling in spellings(word)}
        return not self.whole and lengths <= {1} and all(map(str.isalnum, self.candidates))

    def is_settled(self, text: str) -> bool:
        """Whether no continuation of this unfinished reply can change its answer."""
        text = _without_thought(text).rstrip("\ufffd")  # half of a character may yet become a letter
        if not self._can_settle or not (found := self._wanted(text)):
            return False
        _, (_, stop) = found
        return is_closed(text, stop)


def _first_match(pattern: str | re.Pattern[str], text: str) -> tuple[str, Span] | None:
    match = re.search(pattern, text)
    return (match[0].lower(), match.span()) if match else None


def _without_thought(reply: str) -> str:
    """With spaces in the thought's place, so that positions stay."""
    start = after_thought(reply)
    return " " * start + reply[start:]


def vote(answers: Iterable[str]) -> dict[str, float]:
    """Each answer's share, the mode first. Ties go to the first seen."""
    counts = Counter(answers)
    return {answer: count / counts.total() for answer, count in counts.most_common()}


def stated_confidence(text: str) -> float | None:
    """Torrielli et al.'s rule: x%, else a/b, else the first number, a fraction if it has a point and is at most 1."""
    number = r"(\d+\.?\d*|\.\d+)"
    if match := re.search(rf"{number}\s*%", text):
        value = float(match[1])
    elif (match := re.search(rf"{number}\s*/\s*{number}", text)) and float(match[2]):
        value = 100 * float(match[1]) / float(match[2])
    elif match := re.search(r"\d*\.\d+|\d+", text):
        value = float(match[0])
        if "." in match[0] and value <= 1:
            value *= 100
    else:
        return None
    return min(value, 100) / 100
