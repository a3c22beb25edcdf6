"""Sentences in any script."""

import re
from collections.abc import Iterator
from itertools import pairwise

from interp.analysis.words import is_spaced_letter

Span = tuple[int, int]
_WRAPPED_LINE = 50
"""A line of this many characters or more may have been broken only because it was full."""
_GAP = re.compile(r"\n|(?<=[\u0e01-\u0eff]) +(?=[\u0e01-\u0eff])")
"""Thai and Lao end a sentence with a space."""
_LIST_ITEM = re.compile(r"\s*(?:[-*•#|{}\[\]<\"]|\d+[.)]|\w+:)")


def trimmed(text: str, start: int, stop: int) -> Span:
    part = text[start:stop]
    return stop - len(part.lstrip()), start + len(part.rstrip())


def prose_sentences(text: str) -> list[Span]:
    """With the spaces that follow each."""
    from sentencex import get_sentence_boundaries

    # Sentence ends are known in every script. The language only adds abbreviations, and a prompt names none.
    return [(found["start_index"], found["end_index"]) for found in get_sentence_boundaries("en", text)]


def _further_cuts(text: str, start: int, stop: int) -> Iterator[int]:
    """Within a sentence: lines that begin something new, as in a list or a tool's output; and spaces in Thai."""
    for gap in _GAP.finditer(text, start, stop):
        line = text[text.rfind("\n", 0, gap.start()) + 1 : gap.start()].rstrip()
        is_full = len(line) >= _WRAPPED_LINE and (is_spaced_letter(line[-1]) or line[-1] in ",;-0123456789")
        if gap[0] != "\n" or not is_full or _LIST_ITEM.match(text, gap.end()):
            yield gap.end()


def sentences(text: str) -> list[Span]:
    """Sentences, and lines that stand alone, without the spaces around them."""
    cuts = [
        cut for start, stop in prose_sentences(text) for cut in (start, *_further_cuts(text, start, stop))
    ]
    return [trimmed(text, *span) for span in pairwise([*cuts, len(text)]) if text[slice(*span)].strip()]
