"""Stretching a model's context with YaRN."""

from typing import Any

from interp.errors import InterpError
from interp.model.families.table import Family


def _rope(config: Any) -> dict[str, Any]:
    return config.rope_parameters.get("full_attention", config.rope_parameters)


def native_context(config: Any, family: Family) -> int:
    """The positions that a factor multiplies; 0 if YaRN cannot be applied."""
    if not family.rotary or _rope(config).get("rope_type", "default") != "default":
        return 0
    # Qwen3 was trained on 32,768 positions; its configuration adds 8,192 for the reply.
    padded = config.model_type.startswith("qwen3") and config.max_position_embeddings == 40_960
    return 32_768 if padded else config.max_position_embeddings


def extend_context(config: Any, family: Family, factor: float) -> None:
    if not family.rotary:
        raise InterpError(f"YaRN stretches rotary positions, which {family.name} lacks. Leave yarn out.")
    native = native_context(config, family)
    if not factor > 1 or not native:
        raise InterpError("YaRN needs a factor above 1, and a model whose positions are not already scaled.")
    _rope(config).update(rope_type="yarn", factor=float(factor), original_max_position_embeddings=native)
    config.max_position_embeddings = int(native * factor)
