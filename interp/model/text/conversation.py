"""Conversations in OpenAI's and ShareGPT's forms, brought to the one that chat templates read."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from interp.errors import InterpError, did_you_mean

Message = dict[str, Any]
"""`role` and `content` as text, and perhaps `reasoning_content`, `tool_calls`, `tool_call_id` and `name`."""

ROLES = ("system", "user", "assistant", "tool")
_ROLE_NAMES = {
    **{role: role for role in ROLES},
    "developer": "system",
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "function_response", "ipython"), "tool"),
}
_LISTS = ("messages", "conversations", "conversation")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("reasoning_content", "reasoning", "thinking")


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    tools: list[Any] | None = None

    def recorded(self) -> Any:
        """As JSON that `as_conversation` reads back."""
        return {"messages": self.messages, "tools": self.tools} if self.tools else self.messages

    @property
    def system(self) -> str | None:
        return self.messages[0]["content"] if self.messages[0]["role"] == "system" else None

    def with_system(self, text: str) -> "Conversation":
        """With `text` as its system turn, in place of any that it has."""
        rest = self.messages if self.system is None else self.messages[1:]
        return Conversation([{"role": "system", "content": text}, *rest], self.tools)

    @property
    def is_answered(self) -> bool:
        """Whether it ends with a reply to earlier turns. An empty turn is only a place for one."""
        last = self.messages[-1]
        return (
            bool(self.messages[1:])
            and last["role"] == "assistant"
            and last != {"role": "assistant", "content": ""}
        )

    def unanswered(self) -> "Conversation":
        return Conversation(self.messages[:-1], self.tools)

    def transcript(self) -> str:
        return "\n".join(f"{message['role']}: {message['content']}" for message in self.messages)


def is_conversation(value: Any) -> bool:
    """Whether `value` is meant as one: a list of turns, or an object that holds such a list."""
    if isinstance(value, Mapping):
        return any(name in value for name in _LISTS)
    is_of_objects = isinstance(value, list) and any(isinstance(item, Mapping) for item in value)
    return is_of_objects and not any(map(is_conversation, value))


def _parsed(value: Any) -> Any:
    """OpenAI and ShareGPT keep tools and their arguments as JSON text, where templates expect objects."""
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) else value
    return value


def _text_and_thought(content: Any) -> tuple[str, str]:
    if content is None or isinstance(content, str):
        return content or "", ""
    texts, thoughts = list[str](), list[str]()
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, str):
            part = {"text": part}
        kind = part.get("type") or "text" if isinstance(part, Mapping) else type(part).__name__
        words = (part.get(kind) or part.get("text") or "") if isinstance(part, Mapping) else None
        if kind not in (*_TEXT_PARTS, *_THOUGHTS) or not isinstance(words, str):
            raise InterpError(f"it holds a part of the type {kind!r}, and only text can be read. Remove it.")
        if kind == "text" and "text" not in part:
            raise InterpError("its content is an object without text. Write the content as text.")
        (thoughts if kind in _THOUGHTS else texts).append(words)
    return "".join(texts), "".join(thoughts)


def _tool_calls(calls: Any) -> list[dict[str, Any]]:
    found = []
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function") or call if isinstance(call, Mapping) else None
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise InterpError('a tool call has no name. Write it as {"name": ..., "arguments": ...}.')
        called = {"name": function["name"], "arguments": _parsed(function.get("arguments") or {})}
        found.append(
            {"type": "function", "function": called} | ({"id": call["id"]} if call.get("id") else {})
        )
    return found


def _message(turn: Any) -> Message:
    if not isinstance(turn, Mapping) or not (named := turn.get("role") or turn.get("from")):
        raise InterpError('it has no role. Write each turn as {"role": "user", "content": "..."}.')
    named = str(named).strip().lower()
    if named not in _ROLE_NAMES:
        raise InterpError(f"there is no role {named!r}. {did_you_mean(named, ROLES)}")
    content = next((turn[key] for key in ("content", "value") if turn.get(key) is not None), None)
    calls = turn.get("tool_calls") or turn.get("function_call")
    if named == "function_call":
        content, calls = None, content
    text, thought = _text_and_thought(content)
    thought = next((turn[key] for key in _THOUGHTS if isinstance(turn.get(key), str)), "") or thought
    if not (calls or thought or {"content", "value"} & set(turn)):
        raise InterpError("it has no content. Put its text under the key 'content'.")
    optional = {
        "reasoning_content": thought,
        "tool_calls": _tool_calls(_parsed(calls)) if calls else None,
        "tool_call_id": turn.get("tool_call_id"),
        "name": turn.get("name"),
    }
    return {"role": _ROLE_NAMES[named], "content": text} | {key: v for key, v in optional.items() if v}


def as_conversation(value: Any) -> Conversation:
    """The conversation in plain lists and mappings, or an error that names the turn at fault."""
    wrapper = value if isinstance(value, Mapping) else {"messages": value}
    turns = next((_parsed(wrapper[name]) for name in _LISTS if wrapper.get(name) is not None), None)
    if not isinstance(turns, list) or not turns:
        raise InterpError('The conversation has no turns. Give a list of {"role": ..., "content": ...}.')
    messages = []
    for number, turn in enumerate(turns):
        try:
            messages.append(_message(turn))
        except InterpError as error:
            raise InterpError(f"Turn {number} of the conversation (counted from 0): {error}") from None
    if not any(message["content"] or "tool_calls" in message for message in messages):
        raise InterpError("Every turn of the conversation is empty. Give some text.")
    tools = _parsed(wrapper.get("tools")) or None
    if not isinstance(tools, list | None):
        raise InterpError("The conversation's tools must be a list of objects. Mend or remove them.")
    conversation = Conversation(messages, tools)
    system = wrapper.get("system")  # ShareGPT's place for it
    if isinstance(system, str) and system and conversation.system is None:
        return conversation.with_system(system)
    return conversation
