"""peft's adapters: their files, their variants, and a base model with one on it."""

import re
import warnings
from pathlib import Path
from typing import Any

import torch

from interp.errors import InterpError
from interp.model.storage.hub import ADAPTER_CONFIG, explained, hub_file

_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_VARIANTS = (
    "use_dora",
    "modules_to_save",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
    "layer_replication",
    "alora_invocation_tokens",
    "arrow_config",
    "use_qalora",
    "use_bdlora",
)
_NOT_A_CHANGE_OF_WEIGHTS = ("layer_replication", "alora_invocation_tokens", "arrow_config")
_CHANGING_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


def adapter_folder(source: str, revision: str | None, *, weights: bool) -> Path:
    """Where its files are. Given a hub id, peft would ask the hub although they are cached."""
    if (folder := Path(source).expanduser()).is_dir():
        return folder
    folder = hub_file(source, [ADAPTER_CONFIG], revision).parent
    if weights:
        hub_file(source, _WEIGHTS, folder.name)
    return folder


def adapter_config(source: str, revision: str | None = None) -> Any:
    from peft import PeftConfig

    folder = adapter_folder(source, revision, weights=False)
    with explained(source, revision):
        return PeftConfig.from_pretrained(str(folder))


def variant(config: Any) -> str:
    """peft's name for what sets an adapter apart from a plain LoRA, if anything does."""
    if config.peft_type != "LORA":
        return config.peft_type.value
    if getattr(config, "ensure_weight_tying", False) and re.search(
        "embed|lm_head|wte", str(config.target_modules)
    ):
        return "ensure_weight_tying"
    return next((name for name in _VARIANTS if getattr(config, name, None)), "")


def stored_variant(config: Any) -> str:
    """As `variant`. A saved adapter is also no plain LoRA if it has changed weights of its base."""
    start, trained_bias = str(getattr(config, "init_lora_weights", "")), getattr(config, "bias", "none")
    if name := variant(config):
        return name
    if start.startswith(_CHANGING_THE_BASE):
        return f"init_lora_weights={start}"
    return "" if trained_bias == "none" else f"bias={trained_bias}"


def require_weights_only(config: Any, name: str) -> None:
    """Refuse an adapter that no merging could turn into weights."""
    if config.is_prompt_learning or config.is_adaption_prompt or variant(config) in _NOT_A_CHANGE_OF_WEIGHTS:
        fix = "Load its base model, or use an adapter that peft can merge."
        if variant(config) == "layer_replication":
            fix = "Save model.merge_and_unload() with config.num_hidden_layers set to match, and load that."
        raise InterpError(
            f"{name} is a peft adapter with {variant(config)}, which does more than change weights. {fix}"
        )


def with_adapter(network: Any, source: str, revision: str | None) -> Any:
    """`network` with the adapter on. A plain LoRA stays apart from the weights, and any other is merged."""
    from peft import PeftModel, load_peft_weights

    folder, config = str(adapter_folder(source, revision, weights=True)), adapter_config(source, revision)
    is_plain = not stored_variant(config)  # peft changes the configuration as it goes
    config.inference_mode, renamed = True, _renaming(network)
    if isinstance(getattr(config, "target_modules", None), set):
        config.target_modules = {re.sub(*renamed, name) for name in config.target_modules}
    with explained(source, revision), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        saved = load_peft_weights(folder, device="cpu")
        embeddings = [
            x for key, x in saved.items() if re.search(r"embed_tokens(\.base_layer)?\.weight$", key)
        ]
        if embeddings and len(embeddings[0]) != len(network.get_input_embeddings().weight):
            raise InterpError(
                f"{source} was trained with {len(embeddings[0]):,} tokens, unlike its base model. Resize the base "
                "with resize_token_embeddings, merge the adapter into it with peft, and load that."
            )
        needs_renaming = any(re.search(renamed[0], key) for key in saved)
        mapping: dict[str, Any] = {"key_mapping": dict([renamed])} if needs_renaming else {}
        tuned = PeftModel.from_pretrained(network, folder, config=config, torch_device="cpu", **mapping)
    if any("missing adapter keys" in str(warning.message) for warning in warned):
        raise InterpError(
            f"The adapter {source} lacks weights for some of the modules that it names, so it does not fit "
            f"{config.base_model_name_or_path}. Name its own base model in its {ADAPTER_CONFIG}."
        )
    if is_plain and not stored_variant(config):
        return tuned.get_base_model()
    if is_plain and getattr(network.config, "quantization_config", None):
        raise InterpError(f"peft applies {source} with {stored_variant(config)}. Load it without quantize.")
    with explained(source, revision):
        return _merged(tuned.eval(), source)


@torch.no_grad()
def _merged(tuned: Any, source: str) -> Any:
    tokens = torch.arange(2, 10, device=tuned.device)[None]
    before, seen = tuned(input_ids=tokens).logits.float(), set()
    for module in tuned.modules():  # an update of a tied embedding must not reach the unembedding too
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight.data_ptr() in seen and not weight.is_meta:
                setattr(module, name, torch.nn.Parameter(weight.clone(), requires_grad=False))
            seen.add(weight.data_ptr())
    tuned.config.tie_word_embeddings = tuned.config.get_text_config().tie_word_embeddings = False
    network = tuned.merge_and_unload()
    tolerance = 1e-2 if network.dtype == torch.float32 else 0.15
    if (network(tokens).logits - before).norm() > tolerance * before.norm():
        raise InterpError(f"Merging {source} into its base with peft gives another model. Use a plain LoRA.")
    return network


def _renaming(network: Any) -> tuple[str, str]:
    """From the other form of a multimodal model to this one's. Its text path is loaded alone where it can be."""
    if hasattr(network.base_model, "language_model"):
        return r"model\.layers\.(?<!language_model\.layers\.)", "model.language_model.layers."
    return r"model\.language_model\.layers\.", "model.layers."


def text_path(path: str) -> str:
    """A module's path, the same in a multimodal model and in its text path alone."""
    return re.sub(
        r"^(language_model\.model|model\.language_model)\.", "model.", path.removeprefix("base_model.model.")
    )
