"""How far a model's positions reach, and stretching them with YaRN."""

from typing import Any

from interp.errors import InterpError
from interp.model.families.table import Family


def _rope(config: Any) -> dict[str, Any]:
    parameters = getattr(config, "rope_parameters", None) or {}
    return parameters.get("full_attention", parameters) or {}


def context_of(config: Any) -> int:
    rope, stated = _rope(config), config.max_position_embeddings
    original = rope.get("original_max_position_embeddings", stated)
    if rope.get("rope_type") == "yarn" and original <= stated:
        # Qwen's model cards switch YaRN on, and leave max_position_embeddings as it was.
        return max(stated, int(original * (rope.get("factor") or 1)))
    if rope.get("rope_type") == "longrope":
        # Beyond this, every token's rotation changes with the longest row of its pass.
        return original
    return stated


def native_context(config: Any, family: Family) -> int:
    """The positions that a factor multiplies; 0 if YaRN cannot be applied."""
    kind = _rope(config).get("rope_type", "default")
    if not family.rotary or kind not in ("default", "yarn"):
        return 0
    if kind == "yarn":
        return _rope(config).get("original_max_position_embeddings", config.max_position_embeddings)
    # Qwen3 was trained on 32,768 positions; its configuration adds 8,192 for the reply.
    padded = config.model_type.startswith("qwen3") and config.max_position_embeddings == 40_960
    return 32_768 if padded else config.max_position_embeddings


def extend_context(config: Any, family: Family, factor: float) -> None:
    if not family.rotary:
        raise InterpError(f"YaRN stretches rotary positions, which {family.name} lacks. Leave yarn out.")
    native = native_context(config, family)
    if not factor > 1 or not native:
        raise InterpError(
            "YaRN needs a factor above 1, and a model whose positions are not scaled in another way."
        )
    _rope(config).update(rope_type="yarn", factor=float(factor), original_max_position_embeddings=native)
    config.max_position_embeddings = int(native * factor)
