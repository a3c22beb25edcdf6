"""A model's untrained twin: the same architecture and tokenizer with transformers' default initialisation."""

import copy
import threading
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers import AutoModelForCausalLM

from interp.model import memory
from interp.model.core import Model
from interp.model.loading.identity import StoredIdentity
from interp.model.spec import ModelSpec

_SEEDING = threading.Lock()
_HELD: "WeakKeyDictionary[Model, tuple[int, Model]]" = WeakKeyDictionary()


def initialised(config: Any, seed: int, dtype: torch.dtype = torch.float32) -> Any:
    """Random weights, drawn on the CPU so that a seed means the same on every device."""
    with _SEEDING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=dtype)


def untrained(model: Model, seed: int) -> Model:
    """The twin, which is kept until `release_untrained` or the model's end."""
    if model not in _HELD or _HELD[model][0] != seed:
        config, placement, parameters = model.config, model.placement, model.parameters

        def weights() -> Any:
            memory.check_fit(ModelSpec(source="The untrained twin"), parameters, placement)
            return initialised(config, seed, memory.DTYPES[placement.dtype]).to(placement.device)

        info = replace(model.info, commit=f"untrained, seed {seed}")
        twin = Model(
            info=info,
            config=config,
            family=model.family,
            tokenizer=model.tokenizer,
            placement=placement,
            parameters=parameters,
            weights=weights,
            spec=None,
            identity=StoredIdentity({}),
        )
        _HELD[model] = (seed, twin)
    return _HELD[model][1]


def release_untrained(model: Model) -> None:
    _HELD.pop(model, None)
