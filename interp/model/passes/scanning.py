"""Trying many edits on one prompt, each alone."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from jaxtyping import Float
from torch import Tensor

from interp.model.edits.base import Edit
from interp.model.memory import batches
from interp.model.passes.batch import Batch


def each_alone(
    base: Batch, edits: Iterable[Edit], positions: Sequence[int]
) -> Iterator[Float[Tensor, "edit position d_model"]]:
    """The last block's output at `positions` of `base`'s one row under each edit, a batch of edits at a time.

    Neighbouring edits of one block run together, from that block on if `base` has saved it.
    """
    length, budget = len(base.tokens[0]), base.model.token_budget()
    for _, of_one_block in groupby(edits, lambda edit: edit.first_block):
        for part in batches(list(of_one_block), lambda _: length, budget):
            fork = base.fork([(0, (edit,)) for edit in part])
            yield fork.run(dict.fromkeys(range(len(part)), positions)).resid.unflatten(0, (len(part), -1))
