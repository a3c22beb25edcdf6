"""Where in a prompt's whole text its turns' own words stand."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from interp.analysis.sentences import Span, trimmed
from interp.model import ROLES, THOUGHT_END, THOUGHT_START, Conversation, Given, Prompt, Tokenizer
from interp.sources.text.passage import TOOL_CALL, Passage

_ROLE_LINE = re.compile(rf"\s*({'|'.join(ROLES)}|model)\s*\n")
_CLOSING_MARKER = re.compile(r"(?:<[^<>\s]+>|\[[^\[\]\s]+\])\s*$")
_TAGGED_CALL = re.compile(r"<tool_call>.*?</tool_call>", re.DOTALL)
_KIND_AFTER = {"<tool_call>": TOOL_CALL, "<tool_response>": "tool"}


def _calls(text: str, message: Mapping[str, Any], start: int, stop: int) -> list[Span]:
    """Each call whole, so that deleting one leaves the others well formed: with its tags, or else its brackets."""
    if not (calls := message.get("tool_calls")):
        return []
    if tagged := [match.span() for match in _TAGGED_CALL.finditer(text, start, stop)]:
        return tagged[-len(calls) :]
    name = re.escape(calls[0]["function"]["name"])
    bracketed = re.compile(rf'\[?(?:\{{[^{{}}]*"{name}"|{name}\().*[}})]\]?', re.DOTALL).search(
        text, start, stop
    )
    return [bracketed.span()] if bracketed else []


def _last_place(text: str, part: str, start: int, stop: int) -> int:
    """Where a turn's text stands. A very short one can also be spelt by the marker that closes the turn."""
    closing = _CLOSING_MARKER.search(text, max(start, stop - 64), stop)
    inside = text.rfind(part, start, closing.start()) if closing else -1
    return inside if inside >= 0 else text.rfind(part, start, stop)


def _of_turns(prompt: Prompt, conversation: Conversation) -> Iterator[Passage]:
    for turn in prompt.framing.turns:
        if not 0 <= turn.turn < len(conversation.messages) or turn.start == turn.stop:
            continue
        message = conversation.messages[turn.turn]
        first, stop = prompt.offsets[turn.start][0], prompt.offsets[turn.stop - 1][1]
        found = [
            Passage.whole(*span, TOOL_CALL, turn.turn) for span in _calls(prompt.text, message, first, stop)
        ]
        thought, _, said = message["content"].rpartition(THOUGHT_END)
        last_first = [said, thought.strip().removeprefix(THOUGHT_START), message.get("reasoning_content", "")]
        for part in filter(None, map(str.strip, last_first)):
            if (start := _last_place(prompt.text, part, first, found[0].start if found else stop)) >= 0:
                found.insert(0, Passage.whole(start, start + len(part), turn.role, turn.turn))
        yield from found


def _between_markers(tokenizer: Tokenizer, prompt: Prompt) -> Iterator[Passage]:
    """For a prompt that came with its template: what lies between the special tokens."""
    special, text = set(tokenizer.hf.added_tokens_decoder), prompt.text
    markers = [span for token, span in zip(prompt.ids, prompt.offsets, strict=True) if token in special]
    markers = [span for span in markers if text[slice(*span)].strip()]
    role, turn = "user", 0
    for (opening, start), (stop, _) in pairwise([(0, 0), *markers, (len(text), 0)]):
        kind = _KIND_AFTER.get(text[opening:start])
        if named := _ROLE_LINE.match(text + "\n", start, stop + 1):
            role, start = named[1].replace("model", "assistant"), min(stop, named.end())
        if text[start:stop].strip():
            yield Passage.whole(*trimmed(text, start, stop), kind or role, turn)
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
