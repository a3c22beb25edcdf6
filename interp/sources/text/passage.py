"""A stretch of a prompt or of its reply, and what deleting it leaves."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

QUESTION, TOOL_CALL, THOUGHT, ANSWER = "question", "tool call", "thought", "answer"


@dataclass(frozen=True)
class Passage:
    """Characters of the prompt's whole text, which the reply's text continues."""

    start: int
    stop: int
    kind: str
    """The role of its turn; or `question` or `tool call`; or in the reply, `thought` or `answer`."""
    turn: int = 0
    within: tuple[int, int] | None = None
    """The characters of its turn, if deleting it is also to delete the gap that set it apart there. A user's own
    passage goes exactly as given.
    """

    @classmethod
    def whole(cls, start: int, stop: int, kind: str, turn: int = 0) -> "Passage":
        """All that a turn says."""
        return cls(start, stop, kind, turn, (start, stop))


def _with_gap(text: str, start: int, stop: int) -> slice:
    """Of the gaps on its two sides, the one with more line breaks stays."""
    before, after = (
        text[len(text[:start].rstrip()) : start],
        text[stop : len(text) - len(text[stop:].lstrip())],
    )
    if after and (not before or after.count("\n") <= before.count("\n")):
        return slice(start, stop + len(after))
    return slice(start - len(before), stop)


def kept_without(text: str, passages: Iterable[Passage]) -> np.ndarray:
    """Whether each character stays once the passages are deleted."""
    kept = np.ones(len(text), bool)
    last_first = sorted(
        passages, key=lambda passage: -passage.start
    )  # so that no deletion moves the next one
    for within, alike in groupby(last_first, lambda passage: passage.within):
        first, last = within or (0, len(text))
        left, places = text[first:last], np.arange(len(text))[first:last]
        for passage in alike:
            start, stop = passage.start - first, passage.stop - first
            cut = _with_gap(left, start, stop) if within else slice(start, stop)
            kept[places[cut]] = False
            left, places = left[: cut.start] + left[cut.stop :], np.delete(places, cut)
    return kept
