"""Run the prompts with only some edges. Every other edge carries what its sender wrote on the other prompt.

    in_v = x − Σ_{u → v is cut} (out_u − out_u(other))

x and out_u are those of this very run, so what a cut changes passes on through the edges that are kept.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp.analysis.sets.items import Item, in_parts
from interp.analysis.sets.metric import metric
from interp.circuits.edges.graph import Graph, Inputs
from interp.circuits.edges.senders import EMBEDDING, Differences, Written, tokens_at_once, written
from interp.circuits.wiring import Rewiring, input_site
from interp.model import Batch, Model, Row, Seen, Site, Watch, upload
from interp.runs.output import Output
from interp.runs.progress import pulse


class Kept(NamedTuple):
    selection: str
    """top or random."""
    edges: int
    draw: int
    bits: np.ndarray
    """Whether each edge is kept, as `np.packbits` gives it."""


def _run(
    model: Model, graph: Graph, batch: Batch, cut: Float[Tensor, " edge"], other: Written
) -> Float[Tensor, "row d_model"]:
    """What the logits read at the batch's last tokens. `other` covers the tokens that are pending."""
    delta = Differences(model, graph, len(other[EMBEDDING]))
    by_site = {input_site(inputs.layer, inputs.kind): inputs for inputs in graph.inputs[:-1]}

    def shift(inputs: Inputs) -> Float[Tensor, "token receiver d_model"]:
        lost = inputs.of(cut) @ delta.first(inputs.n_senders)
        return -lost.unflatten(1, delta.values.shape[1:]).transpose(0, 1)

    wiring = Rewiring(model, [(site, None) for site in by_site], lambda site: shift(by_site[site]))

    def see(site: Site, x: Seen) -> None:
        delta.fill(site, x.whole, other[site])
        if site in wiring.watch:  # the embedding is also the stream that the first block reads
            wiring.watch[site](site, x)

    watch: dict[Site, Watch] = wiring.watch | dict.fromkeys(other, see)
    resid = batch.run(watch=watch, change=wiring.change).resid
    last_tokens = np.cumsum([len(tokens) for tokens in batch.tokens]) - 1 if len(resid) > 1 else [-1]
    return resid + shift(graph.inputs[-1])[last_tokens, 0].to(resid)


def _in_pieces(model: Model, graph: Graph, item: Item, cut: Tensor, other: Written, size: int) -> Tensor:
    """One long row, `size` tokens at a time."""
    length = len(item.ids)
    batch = Batch(model, [Row(item.ids[:size], prompt_length=length)], max_new_tokens=length - size)
    for start in range(0, length, size):
        batch.append(0, item.ids[len(batch.tokens[0]) : start + size])
        resid = _run(model, graph, batch, cut, {site: x[start : start + size] for site, x in other.items()})
    return resid


@torch.no_grad()
def measure(graph: Graph, tried: Sequence[Kept], model: Model, items: Sequence[Item]) -> Output:
    """The table `kept`: each row's metric under each set of edges."""
    longest = max(item.longest for item in items)
    found: list[tuple[str, int, int, int, float]] = []
    backward_tokens = max(longest, min(model.pass_tokens(backward=True), longest * len(items)))
    size = tokens_at_once(model, graph, 2 * backward_tokens)  # no backward pass is held meanwhile
    may_split = not any(edit.needs_whole_rows for edit in model.edits)
    for part in in_parts(items, size):
        other = written(model, part, other=True)
        for kept in tried:
            pulse(len(found) / (len(items) * len(tried)))
            is_cut = 1 - np.unpackbits(kept.bits, count=graph.n_edges)
            cut = upload(is_cut, model.anatomy.input_device).float()
            if may_split and part[0].longest > size:
                resid = _in_pieces(model, graph, part[0], cut, other, size)
            else:
                resid = _run(
                    model, graph, Batch(model, [Row(item.ids) for item in part], cache=False), cut, other
                )
            found += [
                (kept.selection, kept.edges, kept.draw, item.number, m)
                for item, m in zip(part, metric(model, resid, part).tolist(), strict=True)
            ]
    return Output({"kept": pd.DataFrame(found, columns=["selection", "edges", "draw", "row", "metric"])})
