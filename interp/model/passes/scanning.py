"""Trying many edits, each alone."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from jaxtyping import Float
from torch import Tensor

from interp.model.edits.base import Edit
from interp.model.memory import batches
from interp.model.passes.batch import Batch


def each_alone(
    base: Batch, edits: Iterable[tuple[int, Edit]], positions: Sequence[int], budget: int | None = None
) -> Iterator[Float[Tensor, "edit position d_model"]]:
    """The last block's output under each (row of `base`, edit), a batch of up to `budget` tokens at a time.

    Negative `positions` count from each row's end. Neighbouring edits of one block run together, from that block
    on if `base` has saved it.
    """
    lengths, budget = list(map(len, base.tokens)), budget or base.model.token_budget()
    for _, of_one_block in groupby(edits, lambda tried: tried[1].first_block):
        for part in batches(list(of_one_block), lambda tried: lengths[tried[0]], budget):
            fork = base.fork([(row, (edit,)) for row, edit in part])
            read = {i: [p % lengths[row] for p in positions] for i, (row, _) in enumerate(part)}
            yield fork.run(read).resid.unflatten(0, (len(part), -1))
