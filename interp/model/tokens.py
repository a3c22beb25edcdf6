"""Text to tokens and back: chat templates, character offsets and readable pieces."""

import threading
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from interp.errors import InterpError

_PLACEHOLDER = "\x00the user's text\x00"


@dataclass(frozen=True)
class Prompt:
    """A tokenised prompt. `offsets` are each token's characters in `text`, the template included."""

    text: str
    ids: list[int]
    offsets: list[tuple[int, int]]
    origin: int | None
    """Where the user's text starts in `text`; None if the template rewrote it."""

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """The tokens that overlap characters `start` to `stop` of the user's text."""
        if self.origin is None:
            raise InterpError("The chat template rewrites this prompt's text. Turn the chat template off.")
        start, stop = start + self.origin, stop + self.origin
        hits = [i for i, (left, right) in enumerate(self.offsets) if left < stop and right > start]
        if not hits:
            raise InterpError(f"No token overlaps {self.text[start:stop]!r}. Choose a longer passage.")
        return hits[0], hits[-1] + 1


def spaced(before: str, text: str) -> str:
    """`text` as it would be written after `before`: with a space first, unless none belongs there."""
    if not before or not text or before[-1].isspace() or text[0].isspace():
        return text
    opens = unicodedata.category(before[-1]) in ("Ps", "Pi") or before[-2:] in (' "', " '")
    unspaced_script = all(unicodedata.east_asian_width(c) in "WF" for c in (before[-1], text[0]))
    return text if opens or unspaced_script else " " + text


class Tokenizer:
    """A transformers tokenizer behind a lock, since a fast one cannot serve two threads at once."""

    def __init__(self, hf: Any, name: str, eos: Sequence[int] = ()) -> None:
        self.hf, self.name = hf, name
        self.eos = frozenset(token for token in (hf.eos_token_id, *eos) if token is not None)
        self.lock = threading.RLock()

    @property
    def has_chat(self) -> bool:
        return bool(getattr(self.hf, "chat_template", None))

    def encode(self, text: str) -> list[int]:
        """The tokens of `text` alone, with no special tokens added."""
        with self.lock:
            return self.hf(text, add_special_tokens=False, verbose=False)["input_ids"]

    def offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Like `encode`, with the characters that each token covers."""
        with self.lock:
            found = self.hf(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return found["input_ids"], found["offset_mapping"]

    @cached_property
    def _opens_with_space(self) -> bool:
        """Whether a text's first word gets a space that the text lacks, as with SentencePiece."""
        alone = self.encode("a")
        return self.encode("\na")[-len(alone) :] != alone

    def _inner_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Like `offsets`, for text that follows other text."""
        if self._opens_with_space:
            for anchor in "\n\x00":
                known, (ids, spans) = self.encode(anchor), self.offsets(anchor + text)
                if ids[: len(known)] == known:
                    return ids[len(known) :], [(a - 1, b - 1) for a, b in spans[len(known) :]]
        return self.offsets(text)

    def decode(self, ids: Sequence[int], *, special: bool = True) -> str:
        with self.lock:
            return self.hf.decode(
                list(ids), skip_special_tokens=not special, clean_up_tokenization_spaces=False
            )

    @cached_property
    def bos(self) -> list[int]:
        """The start token, if this tokenizer adds one to plain text."""
        with self.lock:
            first = self.hf("a")["input_ids"][0]
        return [first] if first == self.hf.bos_token_id else []

    def special(self, token: str) -> int | None:
        """The id of a token given by its exact spelling, such as `</think>`, if there is one."""
        with self.lock:
            found = self.hf.convert_tokens_to_ids(token)
        return None if found == self.hf.unk_token_id else found

    def use_chat(self, chat: bool | None) -> bool:
        """Resolve a `chat` option, where None means: if the model has a template."""
        if chat and not self.has_chat:
            raise InterpError(
                f"{self.name} has no chat template. Pass chat=False, or --no-chat in the shell."
            )
        return self.has_chat if chat is None else chat

    def render(self, messages: Sequence[dict[str, str]], *, thinking: bool = False) -> str:
        """A conversation as text, ending where the assistant's reply begins."""
        self.use_chat(True)
        if thinking and "think" not in str(self.hf.chat_template):
            raise InterpError(f"{self.name}'s chat template has no thinking mode. Turn thinking off.")
        with self.lock:
            try:
                return self.hf.apply_chat_template(
                    list(messages), tokenize=False, add_generation_prompt=True, enable_thinking=thinking
                )
            except Exception as error:  # templates raise jinja's errors, for example on a system turn
                raise InterpError(
                    f"{self.name}'s chat template refused the conversation ({error}). Remove that turn, or "
                    "turn the chat template off."
                ) from error

    def prompt(
        self,
        text: str,
        *,
        chat: bool | None = None,
        thinking: bool = False,
        history: Sequence[dict[str, str]] = (),
        lead_in: str = "",
        cuts: Sequence[int] = (),
    ) -> Prompt:
        """`text` as one user turn after `history`, or as plain text. `lead_in` opens the reply.

        No token straddles the characters of `text` that `cuts` lists.
        """
        if not text:
            raise InterpError("The prompt is empty. Give some text.")
        start: list[int] = []
        origin: int | None
        if self.use_chat(chat):
            whole, skeleton = (
                self.render([*history, {"role": "user", "content": content}], thinking=thinking)
                for content in (text, _PLACEHOLDER)
            )
            # Some templates strip the message, so look for the stripped text.
            found = whole.find(text.strip(), max(0, skeleton.find(_PLACEHOLDER)))
            origin = None if found < 0 else found - (len(text) - len(text.lstrip()))
        elif thinking:
            raise InterpError("Thinking is a switch of the chat template. Turn chat on, or thinking off.")
        else:
            whole = "".join(turn["content"] + "\n" for turn in history) + text
            origin, start = len(whole) - len(text), self.bos
        whole += spaced(whole, lead_in)
        ids: list[int] = []
        offsets: list[tuple[int, int]] = []
        for left, right in pairwise([0, *((origin or 0) + cut for cut in cuts), len(whole)]):
            piece, spans = (self._inner_offsets if left else self.offsets)(whole[left:right])
            ids += piece
            offsets += [(left + a, left + b) for a, b in spans]
        if ids[:1] == start:  # the user typed the start token
            start = []
        return Prompt(whole, start + ids, [(0, 0)] * len(start) + offsets, origin)

    @cached_property
    def turn_end(self) -> int:
        """The token that closes the assistant's reply."""
        if self.has_chat:
            turns = [
                {"role": role, "content": text}
                for role, text in (("user", "a"), ("assistant", _PLACEHOLDER), ("user", "a"))
            ]
            after = self.encode(self.render(turns).partition(_PLACEHOLDER)[2])
            if ends := [token for token in after if token in self.eos]:
                return ends[0]
        if not self.eos:
            raise InterpError(
                f"{self.name} has no end-of-text token, so a reply cannot end. Give its tokenizer one."
            )
        return min(self.eos)

    def conversation(self, turns: Sequence[str], *, system: str | None = None) -> Prompt:
        """Alternating turns that start and end with the user's. Without a chat template, each is a line."""
        history = [{"role": "system", "content": system}] if system else []
        history += [
            {"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns[:-1])
        ]
        return self.prompt(turns[-1] + "\n" * (not self.has_chat), history=history)

    def continuation(self, before: str, text: str) -> list[int]:
        """The tokens of `text` where it follows `before`; some tokenizers treat a first word apart."""
        context = self.encode(before[-64:])
        joined = self.encode(before[-64:] + text)
        return joined[len(context) :] if joined[: len(context)] == context else self._inner_offsets(text)[0]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """One string a token, which together spell the text.

        A character that is split over several tokens belongs to the last of them; the others are empty.
        """
        pieces: list[str] = []
        context = done = 0
        for stop in range(1, len(ids) + 1):
            text = self.decode(ids[context:stop])
            if text.endswith("\ufffd") and stop < len(ids) and stop - done < 16:
                pieces.append("")
            else:
                pieces.append(text[len(self.decode(ids[context:done])) :])
                context, done = done, stop
        return pieces

    def label(self, token: int) -> str:
        """One token out of context, with its leading space. Part of a character is shown by its id."""
        anchor = self.encode("a")
        text = self.decode([*anchor, token])[len(self.decode(anchor)) :]
        return f"<token {token}>" if "\ufffd" in text or not text else text

    def after(self, prompt: Sequence[int], ids: Sequence[int]) -> str:
        """The text that `ids` add to `prompt`. Decoded alone they could lose a leading space."""
        # A tail that starts inside a character would spoil the bytes that follow it.
        tails = (prompt[-n:] for n in range(4, 8))
        tail = next((t for t in tails if not self.decode(t).startswith("\ufffd")), prompt[-4:])
        return self.decode([*tail, *ids])[len(self.decode(tail)) :]
