"""The model as TransformerLens and nnsight objects.

Both libraries rewrite the modules and the tokenizer that they are given, so each gets a twin.
"""

import copy
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interp.model.core import Model


def _tokenizer(model: "Model") -> Any:
    with model.tokenizer.lock:
        return copy.deepcopy(model.tokenizer.hf)


def to_transformer_lens(model: "Model") -> Any:
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    network = model.twin(widen=False)  # the bridge multiplies by the weights itself
    return build_bridge_from_module(
        network,
        type(network).__name__,
        hf_config=network.config,
        tokenizer=_tokenizer(model),
        model_name=model.info.id,
    )


def to_nnsight(model: "Model") -> Any:
    from nnsight import TransformersModel

    network = model.twin()
    # Left to itself, the pipeline inside would move a model on the CPU to the first GPU.
    where = {} if hasattr(network, "hf_device_map") else {"device": network.device}
    return TransformersModel(network, task="text-generation", tokenizer=_tokenizer(model), **where)
