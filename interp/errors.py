"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class InterpError(ValueError):
    """Bad input or an unusable environment. The message names the cause and the fix."""


def did_you_mean(word: str, valid: Iterable[str]) -> str:
    """A sentence that names the valid word nearest to `word`, or lists them all if none is near."""
    choices = list(valid)
    nearest = [choice for choice in choices if sorted(choice) == sorted(word)]  # swapped letters
    nearest += get_close_matches(word, choices, n=1, cutoff=0.55)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
