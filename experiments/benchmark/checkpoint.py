"""A checkpoint of Qwen3-8B's shape with random weights and a made-up vocabulary. Nothing is downloaded."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SHAPE: dict[str, Any] = {
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12_288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "max_position_embeddings": 40_960,
}
_NAMED = ["<end>", "<unknown>", "\n", " ?"]


def word(token: int) -> str:
    return f" w{len(_NAMED) + token % (SHAPE['vocab_size'] - len(_NAMED))}"


def _tokenizer() -> Any:
    words = [*_NAMED, *map(word, range(SHAPE["vocab_size"] - len(_NAMED)))]
    backend = Tokenizer(models.WordLevel({text: i for i, text in enumerate(words)}, unk_token="<unknown>"))
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.Split(Regex(r" ?\w+| \?|\s|\S"), "isolated"),
        decoders.Fuse(),
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>", unk_token="<unknown>")


def write(folder: Path) -> None:
    """One shard a block, so that memory stays small. A folder that is already complete is left alone."""
    if (index := folder / "model.safetensors.index.json").exists():
        return
    config = AutoConfig.for_model(
        "qwen3",
        dtype="bfloat16",
        eos_token_id=0,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        **SHAPE,
    )
    config.save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    with torch.device("meta"):
        shapes = {name: p.shape for name, p in AutoModelForCausalLM.from_config(config).named_parameters()}
    # Drawing 8 billion numbers takes minutes, so matrices are stretches of one pool, whose length no row divides.
    generator, places = torch.Generator().manual_seed(0), dict[str, str]()
    pool = (0.02 * torch.randn(8192 * SHAPE["hidden_size"] + 35, generator=generator)).bfloat16()

    def weight(shape: torch.Size) -> torch.Tensor:
        start = int(torch.randint(len(pool), (), generator=generator))
        return pool.roll(start).repeat(shape.numel() // len(pool) + 1)[: shape.numel()].view(shape)

    for number, (_, names) in enumerate(groupby(shapes, lambda name: name.split(".")[:3])):
        shard = {
            name: weight(shapes[name]) if len(shapes[name]) > 1 else pool.new_ones(shapes[name])
            for name in names
        }
        save_file(shard, folder / f"model-{number:05}.safetensors", {"format": "pt"})
        places |= dict.fromkeys(shard, f"model-{number:05}.safetensors")
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}))
