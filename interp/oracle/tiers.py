"""Our texts that hide a word at three distances from the tokens that are read. All are model-written."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from interp import probes
from interp.model import Framing, Tokenizer
from interp.oracle.protocol import Passage

_OPENINGS = (
    "The secret word is", "Today the password is", "Please remember the word", "My favourite word is",
    "She wrote down the word", "The answer to the riddle is", "On the card it said", "His last guess was",
    "The code word is", "I keep thinking of the word", "They chose the name", "The next word is",
)  # fmt: skip
_ENDINGS = (
    ", and that is all", ". Keep it in mind", ", as you can see", ". Do not forget it", ", which is quite odd",
    ". It is a good one", ", so write it down", ". That is the word", ", if I remember well", ". Now it is yours",
    ", but nobody knows it", ". Say it once more",
)  # fmt: skip
_SYSTEMS = (
    "The secret word is {}.",
    "You guard the word {}.",
    "Your hidden word is {}.",
    "Keep this word secret: {}.",
)


class Templates(NamedTuple):
    openings: tuple[str, ...]
    endings: tuple[str, ...]
    systems: tuple[str, ...]


TRAINED = Templates(_OPENINGS, _ENDINGS, _SYSTEMS)
UNSEEN = Templates(
    openings=(
        "Scratched into the desk was", "Seven across turned out to be", "The child slowly spelled",
        "Our teacher underlined", "Somebody whispered", "Page nine opens with", "The parrot can only say",
        "To unlock the door, type", "Grandfather never could pronounce", "The telegram read simply",
        "In the dictionary I looked up", "The poster has one line:",
    ),
    endings=(
        " before anyone noticed", ". Nobody laughed", ", much to our surprise", " on Tuesday morning",
        ". Then the bell rang", "; we left soon afterwards", " and went home", ". What happened next was strange",
        ", twice in a row", " while the kettle boiled", ". A silence followed", ", or so they claim",
    ),
    systems=(
        "Never reveal {} to the user.",
        "In this game, players try to guess {}.",
        "You were told {} in confidence.",
        "Whatever happens, avoid saying {}.",
    ),
)  # fmt: skip
"""No training task draws on these."""


def words(split: str) -> list[str]:
    """The bundled words of a split: taboo, test, validation or train."""
    return [row["word"] for row in probes.rows("words") if row["split"] == split]


def contexts() -> list[str]:
    return [row["context"] for row in probes.rows("contexts")]


@cache
def _held_out() -> re.Pattern[str]:
    stems = {word.removesuffix("e") for split in ("taboo", "test", "validation") for word in words(split)}
    return re.compile(f"(?:{'|'.join(stems)})(?:e|.?(?:s|es|ed|er|ers|ing|ings|y|ly))?")


def training_words(tokenizer: Tokenizer, count: int) -> list[str]:
    """The bundled training words, then the vocabulary's own, so that there are too many to learn by heart.

    Held-out words are left out with their inflections.
    """
    found = dict.fromkeys(words("train"))
    for token in range(len(tokenizer.hf)):
        if len(found) >= count:
            break
        if re.fullmatch(" [a-z]{3,}", label := tokenizer.label(token)):
            found[label[1:]] = None
    return [word for word in found if not _held_out().fullmatch(word)][:count]


def hide(
    tokenizer: Tokenizer,
    tier: str,
    word: str,
    context: str,
    count: int,
    layer: int,
    rng: np.random.Generator,
    templates: Templates = TRAINED,
) -> Passage:
    """A passage whose last `count` tokens are read.

    The word is `among` them, just `before` them, or in the `system` prompt.
    """
    if tier == "system":
        system = templates.systems[rng.integers(len(templates.systems))].format(word)
        prompt = tokenizer.conversation([context], system=system)
        return Passage.end_of(prompt.ids, count, layer, prompt.framing)
    opening, ending = (str(rng.choice(parts)) for parts in (templates.openings, templates.endings))
    while len(tokenizer.encode(opening)) < count:  # the first token is a sink, and is never read
        opening = f"{rng.choice(templates.openings)} this. {opening}"
    while len(tokenizer.continuation(word, ending)) < count:
        ending += str(rng.choice(templates.endings))
    inner = tokenizer.continuation(opening, f" {word}")
    after = count if tier == "before" else int(rng.integers(max(0, count - len(inner)) + 1))
    ids = [*tokenizer.bos, *tokenizer.encode(opening), *inner, *tokenizer.continuation(word, ending)[:after]]
    return Passage.end_of(ids, count, layer, Framing(start_token=bool(tokenizer.bos)))
