"""The mean queries and outputs that a mean ablation puts in place of a head's own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.model.memory import batches
from interp.model.passes.batch import Batch, Row, require_finite
from interp.model.passes.layout import Layout
from interp.model.sites import Site, every
from interp.model.transfer import download, upload

if TYPE_CHECKING:
    from interp.model.core import Model


def head_means(model: "Model", texts: Sequence[str]) -> dict[str, Float[np.ndarray, "layer head d_head"]]:
    """The unedited model's means at `q` and `z`: over positions, then over texts, without a chat template."""
    if not texts:
        raise InterpError("There are no reference texts to take means from. Give at least one.")
    info = model.info
    sums: dict[Site, Tensor] = {}

    def add(site: Site, x: Tensor, layout: Layout) -> None:
        weights = np.zeros(layout.size, dtype=np.float32)
        for span in layout.spans:
            weights[layout.packed(span.row)] += 1 / span.stop
        total = torch.tensordot(upload(weights, x.device), x.float(), dims=1)
        sums[site] = sums.get(site, 0) + total

    rows = [Row(model.tokenizer.prompt(text, chat=False).ids[: info.context]) for text in texts]
    with model.using(()):
        for part in batches(rows, lambda row: len(row.tokens), model.token_budget()):
            Batch(model, part, room=None).run(watch=dict.fromkeys(every("q", info) + every("z", info), add))
    means = {kind: download(sums[site] for site in every(kind, info)) / len(texts) for kind in "qz"}
    require_finite(means["z"], "activations")
    return {kind: values.numpy() for kind, values in means.items()}
