"""From the `trials` setting to trials."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from interp.errors import InterpError
from interp.heads import bundled
from interp.heads.haystack import Needle, build_grid
from interp.heads.settings import TrialSettings
from interp.heads.trials import Split, Trial, read_trials
from interp.inputs import read_texts
from interp.model.tokens import Tokenizer

_SAMPLE = {"detect": 54, "evaluate": 24}
_MAX_NEW_TOKENS = {"detect": 50, "evaluate": 100}
_AFTER_LEAD_IN = 12


@dataclass
class Task:
    name: str
    trials: list[Trial]
    calibration: list[str] = field(default_factory=list)
    """Prompts that the source sets aside for a mean ablation's means."""
    notes: list[str] = field(default_factory=list)
    parametric: bool = False
    """Whether it tests what the model knows, not what it reads."""


def texts_of(source: Any, setting: str) -> list[str]:
    """The texts of a file or folder, or texts given as they are."""
    if isinstance(source, str):
        return read_texts(source)
    texts = list(source) if isinstance(source, Collection) and not hasattr(source, "keys") else []
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise InterpError(f"{setting} must be a file, a folder or a list of texts, none of them blank.")
    return texts


def _of_kinds(items: list[Any], kinds: list[str], wanted: list[str]) -> list[Any]:
    if missing := [kind for kind in wanted if kind not in kinds]:
        known = ", ".join(sorted(set(kinds) - {""})) or "none"
        raise InterpError(f"No trial is of the kind {missing[0]!r}. The kinds here: {known}.")
    return [item for item, kind in zip(items, kinds, strict=True) if not wanted or kind in wanted]


def _grid_task(
    name: str,
    needles: list[Needle],
    books: list[str],
    split: Split,
    settings: TrialSettings,
    tokenizer: Tokenizer,
) -> Task:
    needles = _of_kinds(needles, [needle.trial.get("kind", "") for needle in needles], settings.kinds)
    return Task(name, build_grid(needles, books, settings, tokenizer, _SAMPLE[split]))


def _row_task(name: str, rows: list[Trial], split: Split, settings: TrialSettings) -> Task:
    trials = [trial for trial in rows if trial.split in ("", split)]
    if not trials:
        raise InterpError(f"{name} has no trial in the split {split!r}. Give some rows that split, or none.")
    trials = _of_kinds(trials, [trial.kind for trial in trials], settings.kinds)
    task = Task(name, trials, [trial.prompt for trial in rows if trial.split == "calibrate"])
    if settings.n_trials and settings.n_trials < len(trials):
        chosen = np.random.default_rng(settings.seed).permutation(len(trials))[: settings.n_trials]
        task.trials = [trials[i] for i in sorted(chosen)]
        task.notes.append(f"{name}: n_trials keeps a random {settings.n_trials} of its {len(trials)} trials.")
    return task


def load_task(source: Any, split: Split, settings: TrialSettings, tokenizer: Tokenizer) -> Task:
    """The trials of `source` in `split`, with the settings' lead-in, thinking and answer length applied."""
    if source is None:
        books = bundled.books() if settings.haystack is None else texts_of(settings.haystack, "haystack")
        task = _grid_task("needles", bundled.needles(split, settings.seed), books, split, settings, tokenizer)
    else:
        task = _row_task(
            Path(source).stem if isinstance(source, str) else "trials", read_trials(source), split, settings
        )

    can_think = tokenizer.use_chat(settings.chat) and tokenizer.special("</think>") is not None

    def finish(number: int, trial: Trial) -> Trial:
        thinking = trial.thinking and can_think if settings.thinking is None else settings.thinking
        lead_in = trial.lead_in if settings.lead_in and not thinking else ""
        usual = (
            _AFTER_LEAD_IN if source is None and lead_in else trial.max_new_tokens or _MAX_NEW_TOKENS[split]
        )
        return replace(
            trial,
            number=number,
            thinking=thinking,
            lead_in=lead_in,
            max_new_tokens=settings.max_new_tokens or usual,
        )

    task.trials = [finish(*numbered) for numbered in enumerate(task.trials)]
    return task
