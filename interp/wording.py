"""Phrases that messages, headlines and captions share."""

import re
from collections.abc import Sequence


def counted(number: float, noun: str, plural: str = "") -> str:
    """`1 head`, `1,152 heads`."""
    return f"{number:,.0f} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 10) -> str:
    """The names, or the first `most` and the number of the others."""
    others = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + others


def excerpt(text: str, length: int) -> str:
    """The text on one line. A long one keeps both ends, since prompts often differ only in their last words."""
    line = " ".join(text.split())
    half = (length - 3) // 2
    if len(line) <= length:
        return line
    start = re.sub(r" \S{0,10}$", "", line[: half + 1])[:half]  # a word is cut only if it is long
    end = re.sub(r"^\S{0,10} ", "", line[-half - 1 :])[-half:]
    return f"{start} … {end}"
