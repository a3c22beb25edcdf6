"""A conversation in a chat template, and which of the characters belong to which turn.

A template can write anything around a turn, so it is asked: the conversation is rendered a second time with a mark
after each turn's text. A turn then runs on to the marker that closes it.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from interp.errors import InterpError
from interp.model.text.conversation import Conversation, Message
from interp.model.text.framing import THOUGHT_END

LINES = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
"""The template of a model that has none."""
MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_MARK = re.compile("\U0010fffd(\\d+)\U0010fffc")
_SPACE = re.compile(r"\s*")


class Stretch(NamedTuple):
    """The characters of a turn, from the end of the one before it up to `stop`."""

    turn: int
    role: str
    stop: int


def _marked(number: int, message: Message) -> Message:
    text = message["content"]
    body = text.rstrip()  # some templates trim a turn
    return (
        message | {"content": f"{body}\U0010fffd{number}\U0010fffc{text[len(body) :]}"} if body else message
    )


def _text_ends(
    messages: Sequence[Message], whole: str, render: Callable[[list[Message]], str]
) -> dict[int, int]:
    """Where each turn's own text ends in `whole`. A turn without text has no entry."""
    marked = render([_marked(number, message) for number, message in enumerate(messages)])
    if _MARK.sub("", marked) != whole:
        raise InterpError(
            "The chat template rewrites this conversation's text, so its turns cannot be told apart. Give the "
            "template's output as a text instead."
        )
    ends, removed = {}, 0
    for mark in _MARK.finditer(marked):
        ends[int(mark[1])] = mark.start() - removed
        removed += len(mark[0])
    for number, message in enumerate(messages):
        if message["content"].strip() and number not in ends:
            raise InterpError(
                f"The chat template leaves out turn {number} (counted from 0), whose role is {message['role']}. "
                "Move its text into a turn of the user."
            )
    return ends


def _closed(whole: str, start: int, limit: int, closers: Collection[str]) -> int:
    """The end of the marker that closes a turn, between two turns' texts, and of the space after it."""
    markers = list(MARKER.finditer(whole, start, limit))
    closing = [marker for marker in markers if marker[0] in closers]
    closing += [marker for marker in markers[:1] if marker[0][1] == "/"]  # as between two tool results
    newline = whole.find("\n", start, limit)
    end = closing[0].end() if closing else max(start, newline)
    return min(limit, next(_SPACE.finditer(whole, end)).end())


def stretches(
    messages: Sequence[Message], whole: str, render: Callable[[list[Message]], str], closers: Collection[str]
) -> list[Stretch]:
    """The turns of `whole`, which is `render(messages)`. A turn that the template adds in front is number −1."""
    ends = _text_ends(messages, whole, render)
    starts = {}
    for number, end in ends.items():
        text = messages[number]["content"].strip()
        starts[number] = end - len(text) if whole.endswith(text, 0, end) else end
    found, done = [], 0
    before = [marker for marker in MARKER.finditer(whole, 0, starts.get(0, 0)) if marker[0] in closers]
    if before and before[-1].start() > 0:
        done = _closed(whole, before[-1].start(), starts[0], closers)
        found.append(Stretch(-1, "template", done))
    for number, message in enumerate(messages):
        following = next(
            (starts[later] for later in range(number + 1, len(messages)) if later in starts), len(whole)
        )
        done = _closed(whole, ends.get(number, done), following, closers)
        found.append(Stretch(number, message["role"], done))
    if messages[-1]["role"] == "assistant":
        return [*found[:-1], found[-1]._replace(stop=len(whole))]
    return [*found, Stretch(len(messages), "assistant", len(whole))]  # the opening of the reply


def left_out(conversation: Conversation, render: Callable[[Conversation], str]) -> list[str]:
    """What makes no difference to the template's output, in words."""
    messages, whole, found = conversation.messages, render(conversation), []
    for key, name in (("reasoning_content", "the thinking"), ("tool_calls", "the tool calls")):
        unseen = []
        for number, message in enumerate(messages):
            if key in message:
                bare = {own: value for own, value in message.items() if own != key}
                without = Conversation(
                    [*messages[:number], bare, *messages[number + 1 :]], conversation.tools
                )
                unseen += [str(number)] * (render(without) == whole)
        if unseen:
            found.append(f"{name} of turn {', '.join(unseen)}")
    with_thoughts = {n: m["content"].strip() for n, m in enumerate(messages) if THOUGHT_END in m["content"]}
    inline = [
        str(number)
        for number, text in with_thoughts.items()
        if text.partition(THOUGHT_END)[0].strip() not in whole
    ]
    if inline:
        found.append(f"the thinking in the text of turn {', '.join(inline)}")
    if conversation.tools and render(Conversation(messages)) == whole:
        found.append("the list of tools")
    return found
