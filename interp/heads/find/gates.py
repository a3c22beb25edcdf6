"""Which trials count for each detector, by the LOCOS paper's gates. The others have NaN for every head."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float

from interp.wording import counted

Scores = Float[np.ndarray, "trial layer head"]
RECALL_GATE = 0.5
_ENDINGS = {
    "cut": " The reply was cut off at max_new_tokens.",
    "thinking": " The reply ended while the model was still thinking.",
}


def verdict(trial: pd.Series) -> str:
    """Why a row of the table `trials` passed the gate, or failed it."""
    recall = f"the reply has {trial.rouge_1_recall:.0%} of the answer's words"
    if trial.passed:
        return f"Passed: {recall}, and writes the answer in {counted(trial.answer_steps, 'token')}."
    if trial.rouge_1_recall > RECALL_GATE:
        reason = f"{recall}, but none of its tokens writes the answer itself."
    else:
        reason = f"{recall}, and the gate needs over {RECALL_GATE:.0%}."
    return f"Failed: {reason}{_ENDINGS.get(trial.get('ending'), '')}"


def _only(scores: Scores, counted: pd.Series | np.ndarray) -> Scores:
    return np.where(np.asarray(counted)[:, None, None], scores, np.nan).astype(np.float32)


def contrastive(trials: pd.DataFrame, on_answer: Scores, on_other: Scores, pooled: bool) -> Scores:
    """The LOCOS paper's contrastive R = max(0, mean a on answer steps − mean a on others), normalised over heads."""
    answers, others = (trials[name].to_numpy()[:, None, None] for name in ("answer_steps", "other_steps"))
    r = np.maximum(0, on_answer / np.maximum(answers, 1) - on_other / np.maximum(others, 1))
    floor = 2 * (trials.needle_stop - trials.needle_start) / trials.prompt_tokens
    counted = (trials.passed & (np.nanmax(r, (1, 2)) >= floor)).to_numpy()
    if pooled:  # scaled so that the mean over trials is the difference of the two pooled means
        pooled_r = on_answer / max(1, answers[counted].sum()) - on_other / max(1, others[counted].sum())
        return _only(counted.sum() * pooled_r, counted)
    return _only(r / (np.nansum(r, (1, 2), keepdims=True) + 1e-9), counted)


def gated(trials: pd.DataFrame, raw: Mapping[str, Scores], pooled: bool) -> dict[str, Scores]:
    on_answer_steps = ("locos", "locos_exact", "attention_spatial", "dla")
    scores = {name: _only(raw[name], trials.passed) for name in on_answer_steps}
    scores["wu"] = _only(raw["wu"], trials.rouge_1_recall > RECALL_GATE)
    scores["contrastive"] = contrastive(trials, raw["contrast_answer"], raw["contrast_other"], pooled)
    scores["headkv"] = raw["headkv"]
    if "locos_centred" in raw:  # unfinished runs of format 1 lack it
        scores["locos_centred"] = _only(raw["locos_centred"], trials.passed)
    return scores
