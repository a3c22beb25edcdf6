"""Where each family keeps its blocks, projections and norms. A new family is a new row."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from interp.errors import InterpError
from interp.model.spec import ModelInfo


@dataclass(frozen=True, kw_only=True)
class Family:
    """Module paths. The defaults are Llama's; paths from `qkv` on are relative to a block."""

    name: str
    trunk: str = "model"
    blocks: str = "layers"
    final_norm: str = "norm"
    norm: Literal["rms", "rms_plus_one", "layer"] = "rms"
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    fused: Literal["by_kind", "by_head"] | None = None
    """How one projection holds q, k and v: all of q first, or each head's three together."""
    out: str = "self_attn.o_proj"
    attn_norm: str = "input_layernorm"
    """The norm on attention's input; empty if there is none."""
    attn_post_norm: str = ""
    """The norm on attention's output, before it joins the residual stream."""
    mlp_norm: str = "post_attention_layernorm"
    """The norm on the MLP's input; empty if there is none."""
    mlp_down: str = "mlp.down_proj"
    mlp_post_norm: str = ""
    rotary: bool = True

    def by_head(self, x: Any, kind: str, d_head: int) -> Any:
        """A view [..., head, d_head] of `q`, `k`, `v` or `z` in the last axis of its projection's tensor."""
        if kind == "z" or not self.fused:
            return x.unflatten(-1, (-1, d_head))
        if self.fused == "by_kind":
            return x.unflatten(-1, (3, -1, d_head)).select(-3, "qkv".index(kind))
        return x.unflatten(-1, (-1, 3, d_head)).select(-2, "qkv".index(kind))


_GEMMA = Family(
    name="Gemma 2",
    norm="rms_plus_one",
    attn_post_norm="post_attention_layernorm",
    mlp_norm="pre_feedforward_layernorm",
    mlp_post_norm="post_feedforward_layernorm",
)
_OLMO = replace(_GEMMA, name="OLMo 2", norm="rms", attn_norm="", mlp_norm="")

FAMILIES = {
    "qwen3": Family(name="Qwen3"),
    "qwen3_moe": Family(name="Qwen3 MoE"),
    "qwen2": Family(name="Qwen2"),
    "llama": Family(name="Llama"),
    "mistral": Family(name="Mistral"),
    "gemma2": _GEMMA,
    "gemma3_text": replace(_GEMMA, name="Gemma 3"),
    "gemma3": replace(_GEMMA, name="Gemma 3", trunk="model.language_model"),
    "olmo2": _OLMO,
    "olmo3": replace(_OLMO, name="OLMo 3"),
    "gpt2": Family(
        name="GPT-2",
        trunk="transformer",
        blocks="h",
        final_norm="ln_f",
        norm="layer",
        qkv=("attn.c_attn",) * 3,
        fused="by_kind",
        out="attn.c_proj",
        attn_norm="ln_1",
        mlp_norm="ln_2",
        mlp_down="mlp.c_proj",
        rotary=False,
    ),
    "gpt_neox": Family(
        name="GPT-NeoX",
        trunk="gpt_neox",
        final_norm="final_layer_norm",
        norm="layer",
        qkv=("attention.query_key_value",) * 3,
        fused="by_head",
        out="attention.dense",
        mlp_down="mlp.dense_4h_to_h",
    ),
}

_OBSTACLES = {
    "gptj": "its attention does not go through transformers' attention interface",
    "gpt_oss": "its attention has learned sinks, so a head's weights do not sum to one",
    "bloom": "it adds ALiBi biases inside its own attention code",
    "mamba": "it has no attention heads",
    "mamba2": "it has no attention heads",
    "qwen3_next": "most of its blocks use linear attention, which has no attention pattern",
    "deepseek_v3": "its latent attention has no separate query, key and value projections",
}


def family_of(config: Any, name: str) -> Family:
    """The row for a transformers configuration, or a refusal that gives the reason."""
    kind, text = config.model_type, config.get_text_config()
    if getattr(config, "quantization_config", None):
        raise InterpError(f"{name} is quantised, so its weights cannot be read. Load the unquantised model.")
    if getattr(config, "is_encoder_decoder", False):
        reason = "it is an encoder-decoder, not a causal language model"
    elif getattr(text, "use_bidirectional_attention", False):
        reason = "its attention is bidirectional, not causal"
    elif kind in FAMILIES:
        return FAMILIES[kind]
    else:
        reason = _OBSTACLES.get(kind, "interp has no map of that architecture's blocks and projections")
    supported = ", ".join(dict.fromkeys(family.name for family in FAMILIES.values()))
    raise InterpError(f"{name} (type {kind!r}) is not supported: {reason}. Use one of: {supported}.")


def describe(config: Any, name: str, commit: str, yarn: float | None = None) -> ModelInfo:
    """A model's shape, read from its configuration."""
    family, text = family_of(config, name), config.get_text_config()
    heads, d_model = text.num_attention_heads, text.hidden_size
    return ModelInfo(
        id=name,
        commit=commit,
        family=family.name,
        n_layers=text.num_hidden_layers,
        n_heads=heads,
        n_kv_heads=getattr(text, "num_key_value_heads", None) or heads,
        d_head=getattr(text, "head_dim", None) or d_model // heads,
        d_model=d_model,
        d_mlp=getattr(text, "intermediate_size", None) or getattr(text, "n_inner", None) or 4 * d_model,
        d_vocab=text.vocab_size,
        context=text.max_position_embeddings,
        yarn=yarn,
    )
