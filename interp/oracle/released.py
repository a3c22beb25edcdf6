"""The adapters that the activation oracles' authors released."""

from pathlib import Path

from interp.runs.record import Record

RELEASED_BASE = "qwen3-8b"
RELEASED_ORACLE = "adamkarvonen/checkpoints_latentqa_cls_past_lens_addition_Qwen3-8B"
RELEASED_TARGETS = "adamkarvonen/Qwen3-8B-taboo-{word}_50_mix"
USUAL_TOKENS = 10
"""How many last tokens an oracle reads, unless its training says otherwise."""


def short_name(name: str) -> str:
    return name.rstrip("/").rsplit("/", 1)[-1].lower()


def has_released_adapters(model_id: str) -> bool:
    return short_name(model_id) == RELEASED_BASE


def tokens_read(training: Record) -> int:
    """The tasks with questions of their own read a fixed number of tokens; the others, up to that many."""
    trained = training.settings["tokens"]
    return trained if training.facts["questions"] else min(USUAL_TOKENS, trained)


def oracle_name(record: Record) -> str:
    """For the caption of a run that used an oracle."""
    source = record.settings["oracle"]
    return f"oracle {Path(source).name}" if source else "the released oracle"
