"""Sentences in any script, and which of them is the question."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from interp.analysis.words import is_spaced_letter

Span = tuple[int, int]
_WRAPPED_LINE = 50
"""A line of this many characters or more may have been broken only because it was full."""
_GAP = re.compile(r"\n|(?<=[\u0e01-\u0eff]) +(?=[\u0e01-\u0eff])")
"""Thai and Lao end a sentence with a space."""
_LIST_ITEM = re.compile(r"\s*(?:[-*•#|{}\[\]<\"]|\d+[.)]|\w+:)")
_ASKS = re.compile(r"[?？؟\u037e]\W*$")
_QUESTION_LABEL = re.compile(
    r"(?:question|query|q|frage|pregunta|вопрос|问题|問題|質問|प्रश्न)\s*[:：]", re.IGNORECASE
)
_ANSWER_CUE = re.compile(r"answer\b|a:", re.IGNORECASE)
_NEAR_THE_END = 3
"""A question may be followed by two more sentences, such as how to answer it."""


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


def last_asking(text: str) -> Span | None:
    """The last sentence that asks or is labelled as a question, however far from the end."""
    parts = reversed(sentences(text))
    return next(
        (part for part in parts if _QUESTION_LABEL.match(text, part[0]) or _ASKS.search(text, *part)), None
    )


def question_in(text: str) -> Span | None:
    """The last sentence near the end that asks or is labelled as a question, or else such a first one.

    Nothing that may be context goes with it: only the rest of a labelled question, and a cue such as "Answer:".
    """
    if not (parts := sentences(text)):
        return None
    starts, stops = zip(*parts, strict=True)
    labelled = [i for i, start in enumerate(starts) if _QUESTION_LABEL.match(text, start)]
    asking = [i for i, part in enumerate(parts) if _ASKS.search(text, *part)]
    eligible = [i for i in (*labelled, *asking) if i == 0 or i >= len(parts) - _NEAR_THE_END]
    if not eligible:
        return None

    def on_its_line(numbers: Sequence[int], of: int) -> list[int]:
        return [i for i in numbers if "\n" not in text[stops[min(i, of)] : starts[max(i, of)]]]

    first = last = max(eligible)
    if labels := [i for i in on_its_line(labelled, last) if i <= last]:
        first = labels[-1]
        rest = [i for i in on_its_line(range(len(parts)), first) if i >= last]
        last = next((i for i in rest if i in asking), rest[-1])
    if parts[last + 1 :] and _ANSWER_CUE.match(text, starts[last + 1]):
        last += 1
    return starts[first], stops[last]
