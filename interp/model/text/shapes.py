"""The shapes in which people hold a prompt, brought to text or a list of token ids."""

from collections.abc import Iterable, Mapping
from typing import Any

from interp.errors import InterpError

_ACCEPTED = "A prompt is a text, or token ids: a list, an array, a tensor or a tokenizer's output."


def _is_id(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _plain(value: Any) -> Any:
    """Nested lists in place of tensors, arrays and other iterables. A tokenizer's output loses its padding."""
    if isinstance(value, Mapping) and "input_ids" in value:
        ids, mask = _plain(value["input_ids"]), _plain(value.get("attention_mask"))
        if mask is None or not ids:
            return ids
        rows = zip(ids, mask, strict=True) if isinstance(ids[0], list) else [(ids, mask)]
        kept = [[token for token, real in zip(row, own, strict=True) if real] for row, own in rows]
        return kept if isinstance(ids[0], list) else kept[0]
    if hasattr(value, "columns"):
        raise InterpError("A table is no prompt. Give its column of prompts, such as table['prompt'].")
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return [item if type(item) is int else _plain(item) for item in value]
    return value


def _checked(value: Any) -> str | list[int]:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):  # a batch of one
        value = value[0]
    if isinstance(value, str) or (isinstance(value, list) and all(map(_is_id, value))):
        return value
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, Mapping) and "role" in item for item in items):
        raise InterpError(
            "Messages cannot be given as a prompt yet. Pass the text of tokenizer.apply_chat_template(messages, "
            "tokenize=False, add_generation_prompt=True); it is not wrapped again."
        )
    if isinstance(value, list) and all(isinstance(item, str | list) for item in value):
        raise InterpError(f"This takes one prompt, not a list of {len(value)}. Call it for each. {_ACCEPTED}")
    odd = next(item for item in items if not _is_id(item) or item is value)
    raise InterpError(f"{_ACCEPTED} This one holds {odd!r:.40}, of type {type(odd).__name__}.")


def one_prompt(value: Any) -> str | list[int]:
    return _checked(_plain(value))


def several_prompts(value: Any) -> tuple[list[str | list[int]], bool]:
    """The prompts, and whether `value` was a single one rather than a batch."""
    value = _plain(value)
    if isinstance(value, list) and all(isinstance(item, str | list) for item in value):
        return list(map(_checked, value)), False
    return [_checked(value)], True
