"""Scores of a generated answer, and the steps at which the gold answer was written.

Answers are matched by `analysis.words`, unless a trial's `matching` asks for its paper's own rule.
"""

import re
import string
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from interp.analysis.trials.trial import Trial
from interp.analysis.words import Span, first_mention, keys, mention, overlap_keys

_ARTICLES = ("a", "an", "the")


class _Words:
    """For rouge_score, in place of its own words, which are runs of a–z and 0–9. Those are stemmed as there."""

    def __init__(self, gold: str) -> None:
        self.gold = gold

    def tokenize(self, text: str) -> list[str]:
        stemmed, counted = _papers_words().tokenize, overlap_keys(text, self.gold)
        return [stemmed(key)[0] if re.fullmatch("[a-z]+", key) else key for key in counted]


@cache
def _papers_words() -> Any:
    from rouge_score.tokenizers import DefaultTokenizer

    return DefaultTokenizer(use_stemmer=True)


def _rouge(gold: str, output: str, paper: bool) -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    # By the paper's rule, a gold without any of a–z and 0–9 would always score 0.
    tokenizer = _papers_words() if paper and _papers_words().tokenize(gold) else _Words(gold)
    return RougeScorer(["rouge1", "rougeL"], tokenizer=tokenizer).score(gold, output)


def rouge_1_recall(gold: str, output: str, paper: bool = False) -> float:
    return float(_rouge(gold, output, paper)["rouge1"].recall)


def rouge_l(gold: str, output: str, paper: bool = False) -> float:
    return float(_rouge(gold, output, paper)["rougeL"].fmeasure)


def best(rouge: Callable[[str, str, bool], float], trial: Trial, output: str) -> float:
    """`rouge_l` or `rouge_1_recall` against the accepted answer that is nearest. LOCOS takes the first."""
    paper = trial.matching == "paper"
    golds = [trial.answer] if paper else trial.accepted
    return max(rouge(gold, scored_text(trial, output), paper) for gold in golds)


def scored_text(trial: Trial, output: str) -> str:
    """The part of an output that counts: in a tagged task, the last <answer> if there is one."""
    if trial.scoring == "last_line":
        return output.strip().rpartition("\n")[2]
    tagged = re.findall(r"<answer>(.*?)</answer>", output, re.DOTALL) if trial.scoring == "tagged" else []
    return tagged[-1] if tagged else output


def _without_articles(text: str) -> str:
    return " ".join(word for word in text.split() if word.lower() not in _ARTICLES)


def _by_the_papers_rule(rule: str, gold: str, output: str) -> bool:
    """As the LOCOS paper scores NoLiMa (`contains`), parametric questions (`exact`), BABILong and MuSiQue."""
    if rule in ("contains", "last_line"):
        return gold in output
    if rule == "exact":
        return output.strip().lower() == gold.strip().lower()
    unpunctuated = str.maketrans("", "", string.punctuation)
    gold, output = (_without_articles(text.lower().translate(unpunctuated)) for text in (gold, output))
    return bool(gold) and gold in output


def _by_words(rule: str, gold: str, output: str) -> bool:
    """Ours: the same rules on whole words."""
    if rule in ("contains", "last_line"):  # in its case
        return gold in output and bool(mention(gold, output))
    if rule == "exact":
        return keys(output, gold) == keys(gold, gold)
    return bool(mention(_without_articles(gold) or gold, output) or mention(gold, output))


def correct(trial: Trial, output: str) -> bool:
    """Whether `output` is right by the trial's own rule."""
    if trial.scoring == "recall":
        return best(rouge_1_recall, trial, output) > 0.5
    if trial.scoring == "mention":  # listing both candidates must not pass, so the gold has to come first
        first = first_mention([trial.rival, *trial.accepted], output)
        return first is not None and first[0] != trial.rival
    matches = _by_the_papers_rule if trial.matching == "paper" else _by_words
    return any(matches(trial.scoring, gold, scored_text(trial, output)) for gold in trial.accepted)


def _overlapping(pieces: Sequence[str], span: Span) -> range:
    start, stop = span
    steps, left = [], 0
    for step, piece in enumerate(pieces):  # an empty piece is the start of the next character
        if left < stop and left + max(1, len(piece)) > start:
            steps.append(step)
        left += len(piece)
    return range(steps[0], steps[-1] + 1)


def mention_steps(pieces: Sequence[str], accepted: Sequence[str]) -> range:
    """Our answer steps: the tokens that overlap the first accepted answer in a reply."""
    found = first_mention(accepted, "".join(pieces))
    return _overlapping(pieces, found[1]) if found else range(0)


def answer_steps(
    generated: Sequence[int], pieces: Sequence[str], gold_ids: Sequence[int], gold: str
) -> range:
    """LOCOS's rule: the first run of the gold's own tokens, else those that overlap its first spelling.

    Either can lie inside another word.
    """
    for start in range(len(generated) - len(gold_ids) + 1):
        if list(generated[start : start + len(gold_ids)]) == list(gold_ids):
            return range(start, start + len(gold_ids))
    found = re.search(re.escape(gold), "".join(pieces), re.IGNORECASE)
    return _overlapping(pieces, found.span()) if found else range(0)
