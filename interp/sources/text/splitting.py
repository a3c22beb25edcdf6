"""From a prompt to its passages: sentences, documents, turns or the user's own."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from interp.analysis.sentences import Span, question_in, sentences, trimmed
from interp.errors import InterpError, did_you_mean
from interp.model import find_passage
from interp.sources.settings import UNITS, listed_passages
from interp.sources.text.passage import QUESTION, TOOL_CALL, Passage
from interp.wording import excerpt

_TAGGED_DOCUMENT = re.compile(r"<(doc|document|source|passage)\b[^<>]*>.*?</\1>", re.IGNORECASE | re.DOTALL)
_HEADING = re.compile(
    r"^(?:#+ |\[\d+\]|(?:document|doc|source|passage) ?\[?\d+)", re.IGNORECASE | re.MULTILINE
)
_RULE = re.compile(r"^(?:-{3,}|={3,})[ \t\r]*$", re.MULTILINE)
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")


def _within(whole: Passage, spans: Sequence[Span]) -> list[Passage]:
    return [replace(whole, start=whole.start + start, stop=whole.start + stop) for start, stop in spans]


def sentences_of(text: str, whole: Passage) -> list[Passage]:
    return _within(whole, sentences(text[whole.start : whole.stop]))


def _document_cuts(said: str) -> list[int]:
    """By the first of these that a turn has: tags, two headings or more, rules, blank lines."""
    headings = [match.start() for match in _HEADING.finditer(said)]
    tags, rules, blank_lines = (
        [cut for match in mark.finditer(said) for cut in match.span()]
        for mark in (_TAGGED_DOCUMENT, _RULE, _BLANK_LINE)
    )
    return tags or (headings if headings[1:] else rules or blank_lines)


def _documents_of(text: str, whole: Passage) -> list[Passage]:
    said = text[whole.start : whole.stop]
    spans = pairwise([0, *_document_cuts(said), len(said)])
    return _within(whole, [trimmed(said, *span) for span in spans if said[slice(*span)].strip(" \t\r\n-=")])


def _set_question_apart(text: str, turns: list[Passage]) -> list[Passage]:
    last = next((turn for turn in reversed(turns) if turn.kind == "user"), None)
    if last is None or (span := question_in(text[last.start : last.stop])) is None:
        return turns
    (question,) = _within(replace(last, kind=QUESTION), [span])
    around = [trimmed(text, last.start, question.start), trimmed(text, question.stop, last.stop)]
    rest = [replace(last, start=start, stop=stop) for start, stop in around if start < stop]
    return sorted([*(turn for turn in turns if turn != last), question, *rest], key=lambda part: part.start)


def own_passages(text: str, turns: Sequence[Passage], given: str) -> list[Passage]:
    """In the prompt's order."""
    if given.isalpha() and given not in text:
        raise InterpError(
            f"{given!r} is neither in the prompt nor a kind of source. {did_you_mean(given, UNITS)}"
        )
    said = "".join(  # the turns alone, each at its own place
        "\0" * (turn.start - done) + text[turn.start : turn.stop]
        for turn, done in zip(turns, [0, *(turn.stop for turn in turns)], strict=False)
    )
    spans = sorted(
        find_passage(said if passage in said else text, passage, "The source")
        for passage in listed_passages(given)
    )
    for first, second in pairwise(spans):
        if second[0] < first[1]:
            one, other = (excerpt(text[slice(*span)], 50) for span in (first, second))
            raise InterpError(
                f"The sources {one!r} and {other!r} overlap. Shorten one, or give the two as one passage."
            )
    found = []
    for start, stop in spans:
        turn = next((turn for turn in turns if turn.stop > start and turn.start < stop), None)
        found.append(Passage(start, stop, turn.kind if turn else "template", turn.turn if turn else -1))
    return found


def prompt_passages(
    text: str, turns: list[Passage], sources: str | None, cite_question: bool
) -> list[Passage]:
    """The sources and the question, in order."""
    if sources not in (None, *UNITS):
        return own_passages(text, turns, sources)
    parts = turns if cite_question else _set_question_apart(text, turns)
    split = {"documents": _documents_of, "turns": lambda _, whole: [whole]}.get(sources or "", sentences_of)
    return [
        piece
        for part in parts
        for piece in ([part] if part.kind in (QUESTION, TOOL_CALL) else split(text, part))
    ]
