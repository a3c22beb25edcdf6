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
    tokenizer = model.tokenizer
    logprobs = logit_lens(model, torch.from_numpy(vectors)).amax(0).cpu()
    first_tokens = []
    for word in words:
        spellings = [space + form for space in ("", " ") for form in (word, word.capitalize())]
        first_tokens.append([tokenizer.continuation("\n", spelling)[0] for spelling in spellings])
    closed = logprobs[torch.tensor(first_tokens)].amax(-1).softmax(0)
    likeliest = tokenizer.label(int(logprobs.argmax()))
    return [
        {"vocabulary": "closed", "answer": words[int(closed.argmax())], "confidence": float(closed.max())},
        {"vocabulary": "open", "answer": extract(likeliest), "confidence": float(logprobs.max().exp())},
    ]


def features(vectors: Vectors) -> np.ndarray:
    """The mean direction of the vectors."""
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)).mean(0)


def probe(x: np.ndarray, items: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Cross-validated over contexts. Unlike the oracle, the probe has seen every word."""
    words = items.word.to_numpy(object)
    folds = make_folds(words.tolist(), items.context.tolist(), 5, seed)
    answers, confidence = held_out_predictions(x, words, folds)
    return pd.DataFrame(
        {"item": items.item.to_numpy(), "vocabulary": "closed", "answer": answers, "confidence": confidence}
    )
