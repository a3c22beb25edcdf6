"""From a prompt to its passages: sentences, documents, turns or the user's own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from interp.analysis.sentences import Span, sentences, trimmed
from interp.errors import InterpError, did_you_mean
from interp.model import ROLES, THOUGHT_END, Conversation, Given, Prompt, Tokenizer, find_passage
from interp.sources.settings import UNITS, listed_passages
from interp.sources.text.passage import QUESTION, Passage
from interp.wording import excerpt

_ASKS = re.compile(r"[?？؟\u037e]\W*$")
_QUESTION_LABEL = re.compile(r"(?:question|query|q)\s*[:：]", re.IGNORECASE)
_NEAR_THE_END = 3
"""A question may be followed by two more sentences, such as how to answer it."""
_DOCUMENT_STARTS = (
    r"<(?:doc|document|source|passage)\b[^<>]*>",
    r"^(?:#+ |\[\d+\]|(?:document|doc|source|passage) ?\[?\d+)",
    r"^(?:-{3,}|={3,})[ \t\r]*$",
    r"(?<=\n)[ \t\r]*\n",
)
"""The first of these that a turn has divides it: tags, numbered or marked headings, rules, blank lines."""
_ROLE_LINE = re.compile(rf"\s*({'|'.join(ROLES)}|model)\s*\n")


def _of_turns(prompt: Prompt, conversation: Conversation) -> Iterator[Passage]:
    for turn in prompt.framing.turns:
        if not 0 <= turn.turn < len(conversation.messages) or turn.start == turn.stop:
            continue
        message = conversation.messages[turn.turn]
        left, right = prompt.offsets[turn.start][0], prompt.offsets[turn.stop - 1][1]
        found = []
        thought, _, said = message["content"].rpartition(THOUGHT_END)
        parts = [message.get("reasoning_content", ""), thought.removeprefix("<think>"), said]
        stop = right
        if calls := message.get("tool_calls"):  # the template writes them, after the turn's text
            first = prompt.text.rfind(calls[0]["function"]["name"], left, right)
            last = max(prompt.text.rfind(bracket, left, right) for bracket in "})")
            if 0 <= first < last:
                found.append((first, last + 1))
                stop = first
        for part in filter(None, map(str.strip, reversed(parts))):
            if (start := _last_place(prompt.text, part, left, stop)) >= 0:
                found.append((start, start + len(part)))
                stop = start
        yield from (Passage.whole(*span, turn.role, turn.turn) for span in reversed(found))


def _last_place(text: str, part: str, start: int, stop: int) -> int:
    """Where a turn's text stands. A very short one can also be spelt by the marker that closes the turn."""
    closing = re.compile(r"(?:<[^<>\s]+>|\[[^\[\]\s]+\])\s*$").search(text, max(start, stop - 64), stop)
    inside = text.rfind(part, start, closing.start()) if closing else -1
    return inside if inside >= 0 else text.rfind(part, start, stop)


def _between_markers(tokenizer: Tokenizer, prompt: Prompt) -> Iterator[Passage]:
    """For a prompt that came with its template: what lies between the special tokens."""
    special = set(tokenizer.hf.added_tokens_decoder)
    markers = [span for token, span in zip(prompt.ids, prompt.offsets, strict=True) if token in special]
    markers = [span for span in markers if prompt.text[slice(*span)].strip()]
    role, turn = "user", 0
    for (_, start), (stop, _) in pairwise([(0, 0), *markers, (len(prompt.text), 0)]):
        if named := _ROLE_LINE.match(prompt.text + "\n", start, stop + 1):
            role, start = named[1].replace("model", "assistant"), min(stop, named.end())
        if prompt.text[start:stop].strip():
            yield Passage.whole(*trimmed(prompt.text, start, stop), role, turn)
            turn += 1


def turn_texts(tokenizer: Tokenizer, prompt: Prompt, given: Given, system: str | None) -> list[Passage]:
    """What the turns say, without the template around it."""
    if isinstance(given, Conversation):
        return list(_of_turns(prompt, given.with_system(system) if system else given))
    if isinstance(given, list) or tokenizer.template.is_in(given):
        return list(_between_markers(tokenizer, prompt))
    found, said = [], given.strip()
    start = prompt.text.rfind(said) if prompt.origin is None else prompt.text.find(said, prompt.origin)
    if system and (opening := prompt.text.rfind(system.strip(), 0, start)) >= 0:
        found.append(Passage.whole(opening, opening + len(system.strip()), "system"))
    return (
        [*found, Passage.whole(start, start + len(said), "user", len(found))]
        if said and start >= 0
        else found
    )


def _within(whole: Passage, spans: Sequence[Span]) -> list[Passage]:
    return [replace(whole, start=whole.start + start, stop=whole.start + stop) for start, stop in spans]


def sentences_of(text: str, whole: Passage) -> list[Passage]:
    return _within(whole, sentences(text[whole.start : whole.stop]))


def _documents_of(text: str, whole: Passage) -> list[Passage]:
    said = text[whole.start : whole.stop]
    starts = ([m.start() for m in re.finditer(mark, said, re.I | re.M)] for mark in _DOCUMENT_STARTS)
    spans = pairwise([0, *next(filter(None, starts), []), len(said)])
    return _within(whole, [trimmed(said, *span) for span in spans if said[slice(*span)].strip(" \t\r\n-=")])


def _question_in(text: str, turn: Passage) -> Passage | None:
    """From a sentence near the turn's end that asks, on to that end; or else its first sentence, if that asks."""
    parts = sentences_of(text, turn)
    labelled = [part for part in parts[-_NEAR_THE_END:] if _QUESTION_LABEL.match(text, part.start)]
    asking = [part for part in parts if _ASKS.search(text, part.start, part.stop)]
    if late := labelled or [part for part in parts[-_NEAR_THE_END:] if part in asking]:
        if late[0] == parts[0] and len(parts) > len(late) and not labelled:
            return replace(parts[0], kind=QUESTION)
        return replace(turn, start=late[0].start, kind=QUESTION)
    return replace(parts[0], kind=QUESTION) if asking and asking[0] == parts[0] else None


def _set_question_apart(text: str, turns: list[Passage]) -> list[Passage]:
    last = next((turn for turn in reversed(turns) if turn.kind == "user"), None)
    if last is None or (question := _question_in(text, last)) is None:
        return turns
    around = [trimmed(text, last.start, question.start), trimmed(text, question.stop, last.stop)]
    rest = [replace(last, start=start, stop=stop) for start, stop in around if start < stop]
    return sorted([*(turn for turn in turns if turn != last), question, *rest], key=lambda part: part.start)


def own_passages(text: str, turns: Sequence[Passage], given: str) -> list[Passage]:
    """In the prompt's order."""
    if given.isalpha() and given not in text:
        raise InterpError(
            f"{given!r} is neither in the prompt nor a kind of source. {did_you_mean(given, UNITS)}"
        )
    spans = sorted(find_passage(text, passage, "The source") for passage in listed_passages(given))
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
    return [piece for part in parts for piece in ([part] if part.kind == QUESTION else split(text, part))]
