"""Sentences in any script."""

import re
from collections.abc import Iterator
from itertools import pairwise

Span = tuple[int, int]
_WRAPPED_LINE = 50
"""A line of this many characters or more may have been broken only because it was full."""
_LIST_ITEM = re.compile(r"\s*(?:[-*•#|{}\[\]<\"]|\d+[.)]|\w+:)")


def trimmed(text: str, start: int, stop: int) -> Span:
    part = text[start:stop]
    return stop - len(part.lstrip()), start + len(part.rstrip())


def prose_sentences(text: str) -> list[Span]:
    """With the spaces that follow each."""
    from sentencex import get_sentence_boundaries

    # Sentence ends are known in every script. The language only adds abbreviations, and a prompt names none.
    return [(found["start_index"], found["end_index"]) for found in get_sentence_boundaries("en", text)]


def _line_starts(text: str, start: int, stop: int) -> Iterator[int]:
    """Those within a sentence that begin something new, as in a list, a table or a tool's output."""
    for line_break in re.compile("\n").finditer(text, start, stop):
        length = line_break.start() - text.rfind("\n", 0, line_break.start()) - 1
        if length < _WRAPPED_LINE or _LIST_ITEM.match(text, line_break.end()):
            yield line_break.end()


def sentences(text: str) -> list[Span]:
    """Sentences, and lines that stand alone, without the spaces around them."""
    cuts = [cut for start, stop in prose_sentences(text) for cut in (start, *_line_starts(text, start, stop))]
    return [trimmed(text, *span) for span in pairwise([*cuts, len(text)]) if text[slice(*span)].strip()]
