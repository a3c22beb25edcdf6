"""`load`: from a hub id, a folder or a transformers model to a `Model`."""

import hashlib
import os
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from interp.errors import InterpError, advice
from interp.model import memory
from interp.model.core import Model
from interp.model.families.describing import describe, family_of, skeleton
from interp.model.families.positions import extend_context
from interp.model.families.table import Family
from interp.model.spec import ModelInfo, ModelSpec, Placement
from interp.model.storage import quantised, tuned
from interp.model.storage.hub import (
    base_of,
    explained,
    has_cached_tokenizer,
    has_file,
    locate,
    stored_fingerprints,
)
from interp.model.storage.parameters import active_loras
from interp.model.text.tokens import Tokenizer
from interp.model.weights.altered import follow_alterations, unwrapped
from interp.model.weights.identity import MemoryIdentity, StoredIdentity
from interp.model.weights.twin import has_own_hooks, twin

FLAGSHIP = "Qwen/Qwen3-8B"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FLAGSHIP_BYTES = 20 * memory.GIB


def default_model(device: str = "auto") -> str:
    """Qwen3-8B where an accelerator has room for it, else SmolLM2-135M-Instruct."""
    chosen = memory.choose_device(device)
    return FLAGSHIP if chosen.type != "cpu" and memory.free_bytes(chosen) >= _FLAGSHIP_BYTES else SMALL


def load(
    model: Any = None,
    tokenizer: Any = None,
    *,
    revision: str | None = None,
    device: str | torch.device = "auto",
    dtype: str | torch.dtype = "auto",
    compute_dtype: str | torch.dtype = "auto",
    quantize: str | None = None,
    device_map: str | dict[str, int | str] | None = None,
    yarn: float | None = None,
    trust_remote_code: bool = False,
) -> Model:
    """Load a model, and check on a few tokens that interp reads it correctly.

    Args:
        model: A hub id or a folder, of a model or of a peft adapter; or a transformers or peft model, which is left
            as it is. The default is Qwen3-8B where an accelerator has room for it, else SmolLM2-135M-Instruct.
        tokenizer: A loaded model's tokenizer, or another one than a hub id's or folder's own.
        revision: A branch, tag or commit on the hub.
        device: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        dtype: How the weights are stored. `auto` is the checkpoint's dtype, or on a CPU float32 if it fits.
        compute_dtype: `float32` computes in float32 on half-precision weights, as a CPU does by default. There
            `bfloat16` rounds the products with the weights, which is faster with bfloat16 instructions.
        quantize: `int8` or `nf4` stores the blocks' matrices in 8 or 4 bits, with bitsandbytes.
        device_map: Spread the model over devices, as in transformers.
        yarn: Extend the context by this factor with YaRN; 4 gives Qwen3 131,072 tokens.
        trust_remote_code: Allow the repository's own code to run.
    """
    if model is None:
        model = default_model(str(device))
    named = isinstance(model, str | os.PathLike)
    spec = ModelSpec(
        source=os.fspath(model) if named else "",
        revision=revision,
        device=str(device),
        dtype=memory.dtype_name(dtype),
        compute_dtype=memory.dtype_name(compute_dtype),
        quantize=quantize,
        device_map=device_map,
        yarn=yarn,
        trust_remote_code=trust_remote_code,
    )
    result = open_model(spec, tokenizer) if named else _adopt(model, tokenizer, spec)
    _ = result.anatomy
    return result


@dataclass(frozen=True)
class Outline:
    """What is known of a model from its small files. Reading it builds no network."""

    info: ModelInfo
    config: Any
    family: Family
    tokenizer: Tokenizer
    pinned: ModelSpec
    """It names one commit, from which every file comes, whatever happens to the branch meanwhile."""
    base: ModelSpec
    """Likewise, where the configuration and most weights come from: `pinned`, unless that is an adapter."""


def _pinned(spec: ModelSpec, name: str, commit: str) -> ModelSpec:
    return replace(spec, source=name, revision=None if os.path.isdir(name) else commit)  # noqa: PTH112


def _from(pinned: ModelSpec, reader: Any, **options: Any) -> Any:
    return reader.from_pretrained(
        pinned.source, revision=pinned.revision, trust_remote_code=pinned.trust_remote_code, **options
    )


def outline(spec: ModelSpec, tokenizer: Any = None) -> Outline:
    name, commit = locate(spec.source, spec.revision)
    pinned = base = with_tokenizer = _pinned(spec, name, commit)
    is_plain_lora = False
    if under := base_of(name, commit):
        base, adapter = _pinned(spec, *under), tuned.adapter_config(name, pinned.revision)
        tuned.require_weights_only(adapter, spec.source)
        is_plain_lora = not tuned.stored_variant(adapter)
        with_tokenizer = pinned if has_file(name, commit, "tokenizer_config.json") else base
    with explained(base.source if under else spec.source, spec.revision):
        config = _from(base, AutoConfig)
        family = family_of(config, name, lambda: skeleton(config, spec.trust_remote_code))
        quantize = quantised.chosen_quantisation(spec.quantize, config, spec.source)
        if spec.yarn is not None:
            extend_context(config.get_text_config(), family, spec.yarn)
        is_cached = has_cached_tokenizer(with_tokenizer.source, with_tokenizer.revision)
        hf_tokenizer = tokenizer
        if tokenizer is None:
            hf_tokenizer = _from(with_tokenizer, AutoTokenizer, config=config, local_files_only=is_cached)
        generation = config.get_text_config()
        if has_file(base.source, base.revision, "generation_config.json"):
            generation = GenerationConfig.from_pretrained(base.source, revision=base.revision or "main")
    if under and quantize and not is_plain_lora:
        raise InterpError(
            f"{spec.source} has {tuned.stored_variant(adapter)}, so it must be merged, which quantised weights would "
            "round away. Merge it into the unquantised base with peft, save that, and load it with quantize."
        )
    own_tokenizer = _tokenizer(hf_tokenizer, name, generation, config)
    own_tokenizer.template.date = spec.date or own_tokenizer.template.date
    info = replace(
        describe(config, family, name, commit, spec.yarn), base=base.source if is_plain_lora else None
    )
    return Outline(info, config, family, own_tokenizer, pinned, base)


def _read_weights(known: Outline, placement: Placement) -> Any:
    base, config = known.base, known.config
    options = quantised.loading_options(placement.quantize, config, memory.DTYPES[placement.compute_dtype])
    is_plain_cpu = placement.device == "cpu" and not placement.quantize
    with explained(base.source, base.revision):
        network, report = _from(
            base,
            AutoModelForCausalLM,
            config=config,
            dtype=memory.DTYPES[placement.dtype],
            device_map=base.device_map or (None if is_plain_cpu else placement.device),
            output_loading_info=True,
            **options,
        )
    if missing := sorted(report["missing_keys"]):
        raise InterpError(
            f"{base.source} lacks {len(missing)} weights, such as {missing[0]}, which would be left "
            "random. Give a complete checkpoint of a causal language model."
        )
    if base != known.pinned:
        return tuned.with_adapter(network, known.pinned.source, known.pinned.revision)
    return network


def open_model(spec: ModelSpec, tokenizer: Any = None) -> Model:
    """A model whose weights are neither downloaded nor read until something runs."""
    known = outline(spec, tokenizer)
    name, commit, config = known.info.id, known.info.commit, known.config
    with explained(spec.source, spec.revision):
        size = memory.Size.of(skeleton(config, spec.trust_remote_code))
    placement = memory.choose_placement(spec, config, size)
    stored = stored_fingerprints(name, commit)

    def weights() -> Any:
        memory.check_fit(spec, size, placement, can_quantise=not quantised.own_quantisation(config, name))
        if stored_fingerprints(name, commit) != stored:
            raise InterpError(
                f"{spec.source} has been saved again since this run began. Start the run again."
            )
        return _read_weights(known, placement)

    return Model(
        info=known.info,
        config=config,
        family=known.family,
        tokenizer=known.tokenizer,
        placement=placement,
        size=size,
        weights=weights,
        spec=known.pinned if tokenizer is None else None,
        identity=StoredIdentity(stored),
        chosen=spec.chosen,
    )


def _tokenizer(hf: Any, name: str, generation: Any, config: Any) -> Tokenizer:
    # For a folder without tokenizer files, transformers makes one that knows only its special tokens.
    if not getattr(hf, "is_fast", False) or len(hf) <= len(hf.all_special_ids):
        raise InterpError(
            f"{name} has no usable tokenizer. Save its tokenizer.json beside it"
            + advice(", or pass a fast tokenizer: interp.load(model, tokenizer).", in_app=".")
        )
    eos: Any = getattr(generation, "eos_token_id", None)
    start, size = getattr(generation, "bos_token_id", None), config.get_text_config().vocab_size
    return Tokenizer(hf, name, eos if isinstance(eos, list) else [eos], start, size)


def _adopt(network: Any, tokenizer: Any, spec: ModelSpec) -> Model:
    """Wrap a model that is already in memory."""
    network = unwrapped(network)
    for adapter in getattr(network, "peft_config", {}).values():
        tuned.require_weights_only(adapter, "This model")
        if variant := tuned.variant(adapter):
            raise InterpError(
                f"This peft model is not a plain LoRA: it has {variant}. Pass model.merge_and_unload() instead, or "
                "save the adapter and load its folder."
            )
    if hasattr(network, "get_base_model"):
        network = unwrapped(network.get_base_model())
    if not isinstance(network, torch.nn.Module) or not hasattr(network, "config"):
        raise InterpError(
            f"Cannot load a {type(network).__name__}. Pass a hub id, a folder or a transformers model."
        )
    if spec.revision or spec.device_map or spec.yarn:
        raise InterpError("revision, device_map and yarn apply while loading. Pass the model's name instead.")
    hf: Any = network
    fingerprint = _fingerprint(hf)
    name = hf.name_or_path or f"{hf.config.model_type}-{fingerprint[:8]}"
    family, quantize = family_of(hf.config, name, lambda: hf), quantised.own_quantisation(hf.config, name)
    if spec.quantize not in (None, quantize) or (quantize and spec.device not in ("auto", str(hf.device))):
        raise InterpError(
            "Quantised weights are made and placed while loading. Pass the model's name instead."
        )
    if tokenizer is None:
        if not hf.name_or_path:
            raise InterpError(
                "This model has no name to find a tokenizer by. Call interp.load(model, tokenizer)."
            )
        with explained(name):
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=spec.trust_remote_code)
    if has_own_hooks(hf):
        warnings.warn(
            "This model has forward hooks. They stay on it, but interp's passes do not run them; "
            "use interp.hook(site, fn) for that.",
            stacklevel=3,
        )
    plain = twin(hf)
    follow_alterations(plain, family, name)
    if spec.device != "auto" and not quantize:
        plain.to(memory.choose_device(spec.device))
    devices = [p.device for p in plain.parameters() if not p.is_meta] or [torch.device("cpu")]
    if spec.dtype == "auto" and plain.dtype not in memory.DTYPES.values():
        raise InterpError(
            f"{name}'s weights are {plain.dtype}, which is not supported. Pass dtype='float32'."
        )
    usual = "bfloat16" if spec.compute_dtype == "bfloat16" else plain.dtype
    storage = memory.dtype_name(usual if spec.dtype == "auto" else spec.dtype)
    compute = memory.compute_dtype_for(devices[0], storage, spec.compute_dtype, quantize)
    has_lora = any(map(active_loras, plain.modules()))
    return Model(
        info=replace(describe(plain.config, family, name, fingerprint), base=name if has_lora else None),
        config=plain.config,
        family=family,
        tokenizer=_tokenizer(tokenizer, name, getattr(hf, "generation_config", None), plain.config),
        placement=Placement(device=str(devices[0]), dtype=storage, compute_dtype=compute, quantize=quantize),
        size=memory.Size.of(hf),
        weights=lambda: plain,
        spec=None,
        identity=MemoryIdentity(hf, plain),
    )


def _fingerprint(network: Any) -> str:
    digest = hashlib.sha256()
    for p in (p for p in network.parameters() if not p.is_meta):
        digest.update(p.detach().flatten()[:: max(1, p.numel() // 64)].float().cpu().numpy().tobytes())
    return digest.hexdigest()[:40]
