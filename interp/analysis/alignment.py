"""Which position of one prompt is patched into which of the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import TYPE_CHECKING

from interp.views.token_view import TokenView, Track
from interp.wording import counted, listed

if TYPE_CHECKING:
    from interp.model import Tokenizer


@dataclass(frozen=True)
class Alignment:
    pairs: dict[int, int]
    """From a position of the prompt to its counterpart in the other."""
    differing: tuple[Sequence[int], Sequence[int]]
    """The positions of each prompt that the other does not share."""


def _shared(a: Sequence[object], b: Sequence[object]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def align(source: Sequence[object], other: Sequence[object]) -> Alignment:
    """Equally long prompts line up position by position, and others on their common start and end.

    Of the stretches between those, the last tokens are paired too: by then each stretch has been read whole.
    """
    if len(source) == len(other):
        differing = [i for i, (a, b) in enumerate(zip(source, other, strict=True)) if a != b]
        return Alignment({i: i for i in range(len(source))}, (differing, differing))
    end = _shared(source[::-1], other[::-1])
    # The two last positions give the answers, so they are a pair also where one prompt merely goes on.
    start = min(_shared(source, other), min(len(source), len(other)) - max(end, 1))
    own, theirs = range(start, len(source) - end), range(start, len(other) - end)
    first_paired = own[-1] if own and theirs else own.stop
    shift = len(other) - len(source)
    pairs = {i: i for i in range(start)} | {i: i + shift for i in range(first_paired, len(source))}
    return Alignment(pairs, (own, theirs))


def moved(source: Sequence[int], other: Sequence[int]) -> dict[int, int]:
    """The pairs that are worth patching. Up to the prompts' first difference both runs are equal."""
    pairs = align(source, other).pairs
    alike = len(list(takewhile(lambda i: pairs.get(i) == i and source[i] == other[i], range(len(source)))))
    return {i: j for i, j in pairs.items() if i >= alike}


def mismatch(tokenizer: "Tokenizer", ids: list[int], other_ids: list[int]) -> str:
    def quoted(tokens: list[int]) -> str:
        return listed([repr(label) for label in tokenizer.labels(tokens)], most=6) or "nothing"

    own, theirs = align(ids, other_ids).differing
    return (
        f"The prompts have {len(ids)} and {len(other_ids)} tokens: the first has {quoted([ids[i] for i in own])} "
        f"where the other has {quoted([other_ids[i] for i in theirs])}."
    )


def mismatch_view(tokens: Sequence[str], other_tokens: Sequence[str], alignment: Alignment) -> TokenView:
    """Both prompts token by token, with what they do not share marked."""
    names = ("The prompt", "The other prompt")
    tracks = [
        Track(f"{name}: {counted(len(own), 'token')}", own, marked=marked)
        for name, own, marked in zip(names, (tokens, other_tokens), alignment.differing, strict=True)
    ]
    focus = min(chain(*alignment.differing), default=0)
    return TokenView(tracks, focus, hint="The marked tokens differ.", height=9)
