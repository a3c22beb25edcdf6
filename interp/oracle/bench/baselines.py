"""What can be read from the same vectors without an oracle."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from interp.analysis.lens import logit_lens
from interp.analysis.probing import held_out_predictions, make_folds
from interp.model import Model
from interp.oracle.confidence.answers import Extraction
from interp.oracle.protocol import Vectors


def lens(model: Model, vectors: Vectors, words: Sequence[str], extract: Extraction) -> list[dict[str, Any]]:
    """Open: the likeliest token at any position read.

    Closed: the likeliest candidate, by its first token in any spelling.
    """
    tokenizer, best = model.tokenizer, logit_lens(model, torch.from_numpy(vectors)).amax(0).cpu()
    spellings = [
        [
            tokenizer.continuation("\n", space + form)[0]
            for space in ("", " ")
            for form in (word, word.capitalize())
        ]
        for word in words
    ]
    closed = best[torch.tensor(spellings)].amax(-1).softmax(0)
    return [
        {"vocabulary": "closed", "answer": words[int(closed.argmax())], "confidence": float(closed.max())},
        {
            "vocabulary": "open",
            "answer": extract(tokenizer.label(int(best.argmax()))),
            "confidence": float(best.max().exp()),
        },
    ]


def features(vectors: Vectors) -> np.ndarray:
    """The mean direction of the vectors."""
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)).mean(0)


def probe(x: np.ndarray, items: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Cross-validated over contexts. Unlike the oracle, the probe has seen every word."""
    words = items.word.to_numpy(object)
    answers, confidence = held_out_predictions(
        x, words, make_folds(words.tolist(), items.context.tolist(), 5, seed)
    )
    return pd.DataFrame(
        {"item": items.item.to_numpy(), "vocabulary": "closed", "answer": answers, "confidence": confidence}
    )
