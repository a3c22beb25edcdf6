"""Bigram-backcopy data, on which small transformers grow attention sinks within minutes.

After a start token, each character follows a text's bigram table, except that the character before a
trigger is repeated after it. Attention is needed only at triggers; elsewhere it has to be parked.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from interp.errors import InterpError


@dataclass(frozen=True)
class Backcopy:
    cumulative: Float[np.ndarray, "previous next"]
    """The last row is the start token's."""
    triggers: Int[np.ndarray, " 3"]

    @classmethod
    def from_text(cls, text: str) -> "Backcopy":
        """The text's 64 commonest characters, with its three commonest letters as triggers."""
        alphabet = [character for character, _ in Counter(text).most_common(64)]
        triggers = np.array([i for i, character in enumerate(alphabet) if character.isalpha()][:3])
        if len(alphabet) < 8 or len(triggers) < 3:
            raise InterpError(
                "The text has too few different characters for a bigram table. Give a page of prose or more."
            )
        index = {character: i for i, character in enumerate(alphabet)}
        ids = np.array([index[character] for character in text if character in index])
        counts = np.full((len(alphabet) + 1, len(alphabet)), 1e-6)
        np.add.at(counts, (ids[:-1], ids[1:]), 1)
        counts[-1] = counts[:-1].sum(0)
        counts[-1, triggers] = 0  # a trigger there would have to copy the start token
        return cls(counts.cumsum(1) / counts.sum(1, keepdims=True), triggers)

    @property
    def vocabulary(self) -> int:
        return len(self.cumulative)

    def sample(self, count: int, length: int, seed: tuple[int, ...]) -> Int[np.ndarray, "count length"]:
        uniform = np.random.default_rng(seed).random((length, count, 1))
        is_trigger = np.isin(np.arange(self.vocabulary), self.triggers)
        ids = np.full((length, count), self.vocabulary - 1)
        for t in range(1, length):
            drawn = (self.cumulative[ids[t - 1], :-1] <= uniform[t]).sum(-1)
            ids[t] = np.where(is_trigger[ids[t - 1]], ids[t - 2], drawn)
        return np.ascontiguousarray(ids.T)
