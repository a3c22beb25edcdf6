"""Scores of a generated answer, and the steps at which the gold answer was written."""

import re
import string
from collections.abc import Sequence
from functools import cache
from typing import Any

from interp.heads.trials import Trial

_WORD = re.compile(r"[a-z0-9]+|[\u2e80-\u9fff\uac00-\ud7af]|[^\W_]+")


class _AnyScript:
    """ROUGE's own words are runs of a–z and 0–9, which would score every other script 0."""

    def tokenize(self, text: str) -> list[str]:
        return _WORD.findall(text.casefold())


@cache
def _scorer(latin: bool) -> Any:
    from rouge_score.rouge_scorer import RougeScorer
    from rouge_score.tokenizers import DefaultTokenizer

    return RougeScorer(
        ["rouge1", "rougeL"], tokenizer=DefaultTokenizer(use_stemmer=True) if latin else _AnyScript()
    )


def _rouge(gold: str, output: str) -> Any:
    return _scorer(bool(re.search("[a-z0-9]", gold.lower()))).score(gold, output)


def rouge_1_recall(gold: str, output: str) -> float:
    return float(_rouge(gold, output)["rouge1"].recall)


def rouge_l(gold: str, output: str) -> float:
    return float(_rouge(gold, output)["rougeL"].fmeasure)


def _mention(phrase: str, output: str) -> tuple[float, int]:
    """Where `output` first has `phrase` as whole words, in any case. At one place the longer sorts first."""
    edge = r"[^\W_\u0e00-\u0eff\u2e80-\u9fff\uac00-\ud7af]"  # in these scripts no space need end a word
    found = phrase and re.search(rf"(?<!{edge}){re.escape(phrase)}(?!{edge})", output, re.IGNORECASE)
    return (found.start(), -len(phrase)) if found else (float("inf"), 0)


def _normalised(text: str) -> str:
    words = text.lower().translate(str.maketrans("", "", string.punctuation)).split()
    return " ".join(word for word in words if word not in ("a", "an", "the"))


def scored_text(trial: Trial, output: str) -> str:
    """The part of an output that counts: in a tagged task, the last <answer> if there is one."""
    tagged = re.findall(r"<answer>(.*?)</answer>", output, re.DOTALL) if trial.scoring == "tagged" else []
    return tagged[-1] if tagged else output


def correct(trial: Trial, output: str) -> bool:
    """Whether `output` is right by the trial's own rule."""
    golds, output = (trial.answer, *trial.aliases), scored_text(trial, output)
    if trial.scoring == "contains":
        return any(gold in output for gold in golds)
    if trial.scoring == "recall":
        return rouge_1_recall(trial.answer, output) > 0.5
    if trial.scoring == "exact":
        return output.strip().lower() in [gold.strip().lower() for gold in golds]
    if trial.scoring == "tagged":
        return any(_normalised(gold) in _normalised(output) for gold in golds if _normalised(gold))
    # Listing both candidates must not pass, so the gold has to come first.
    return min(_mention(gold, output) for gold in golds) < _mention(trial.rival, output)


def answer_steps(
    generated: Sequence[int], pieces: Sequence[str], gold_ids: Sequence[int], gold: str
) -> range:
    """The first run of the gold's own tokens, else the tokens that overlap its first spelling in any case."""
    for start in range(len(generated) - len(gold_ids) + 1):
        if list(generated[start : start + len(gold_ids)]) == list(gold_ids):
            return range(start, start + len(gold_ids))
    found = re.search(re.escape(gold), "".join(pieces), re.IGNORECASE)
    if not found:
        return range(0)
    steps, left = [], 0
    for step, piece in enumerate(pieces):  # an empty piece is the start of the next character
        if left < found.end() and left + max(1, len(piece)) > found.start():
            steps.append(step)
        left += len(piece)
    return range(steps[0], steps[-1] + 1)
