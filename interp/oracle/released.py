"""The adapters that the activation oracles' authors released."""

import re
from pathlib import Path
from typing import NamedTuple

from interp.runs.record import Record

USUAL_TOKENS = 10
"""How many last tokens an oracle reads, unless its training says otherwise."""


class Released(NamedTuple):
    oracle: str
    targets: str
    depth: int
    """The block that is read, as a percentage of the model's depth."""


_KARVONEN = "adamkarvonen/checkpoints_latentqa_cls_past_lens"
RELEASED = {
    "Qwen/Qwen3-8B": Released(
        f"{_KARVONEN}_addition_Qwen3-8B", "adamkarvonen/Qwen3-8B-taboo-{word}_50_mix", 50
    ),
    "Qwen/Qwen3-32B": Released(f"{_KARVONEN}_addition_Qwen3-32B", "adamkarvonen/Qwen3-32B-taboo-{word}", 50),
    "Qwen/Qwen3.6-27B": Released(
        "EvilScript/activation-oracle-Qwen3_6-27B", "EvilScript/Qwen3_6-27B-taboo-{word}", 75
    ),
    "google/gemma-2-9b-it": Released(
        f"{_KARVONEN}_addition_gemma-2-9b-it", "bcywinski/gemma-2-9b-it-taboo-{word}", 25
    ),
    "google/gemma-3-27b-it": Released(
        "annasoli/gemma-3-27b-activation-oracle", "EvilScript/gemma-3-27b-it-taboo-{word}", 75
    ),
    "meta-llama/Llama-3.1-8B-Instruct": Released(
        f"{_KARVONEN}_Llama-3_1-8B-Instruct", "bcywinski/llama-3.1-8b-instruct-taboo-{word}", 25
    ),
}
"""By base model, as in the confidence paper (arXiv 2605.26045). None has been run with interp."""


def plain_name(name: str) -> str:
    """A model's name without its owner, and without what Unsloth adds to its copies."""
    short = name.rstrip("/").rsplit("/", 1)[-1].lower()
    return re.sub(r"^meta-|(-unsloth)?-bnb-[48]bit$", "", short)


def released_for(model_id: str) -> Released | None:
    return next((found for base, found in RELEASED.items() if plain_name(base) == plain_name(model_id)), None)


def tokens_read(training: Record) -> int:
    """The tasks with questions of their own read a fixed number of tokens; the others, up to that many."""
    trained = training.settings["tokens"]
    return trained if training.facts["questions"] else min(USUAL_TOKENS, trained)


def oracle_name(record: Record) -> str:
    """For the caption of a run that used an oracle."""
    source = record.settings["oracle"]
    return f"oracle {Path(source).name}" if source else "the released oracle"
