"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches

_read_in_app = False


class InterpError(ValueError):
    """Bad input or an unusable environment. The message names the cause and the fix."""


class NoResultError(InterpError):
    """Nothing is broken: this model has no result for the question, as when it never gives the answer."""


def is_out_of_memory(error: BaseException) -> bool:
    # torch's CPU allocator raises a bare RuntimeError.
    text = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text


def advise_for_the_app() -> None:
    """From now on this process's messages are read in a browser, where no flag or call can be typed."""
    global _read_in_app
    _read_in_app = True


def advice(usual: str, *, in_app: str) -> str:
    """The wording that can be followed where it is read. A run's notes travel, so they need one that suits all."""
    return in_app if _read_in_app else usual


def again() -> str:
    """How to go on with a run that has stopped."""
    return advice("run the same command again", in_app="press Resume")


def did_you_mean(word: str, valid: Iterable[str]) -> str:
    """A sentence that names the valid word nearest to `word`, or lists them all if none is near."""
    choices = list(valid)
    nearest = [choice for choice in choices if sorted(choice) == sorted(word)]  # swapped letters
    nearest += get_close_matches(word, choices, n=1, cutoff=0.55)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
