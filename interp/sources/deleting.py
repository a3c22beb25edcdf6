"""Deleting passages, and measuring the reply's log-probability on what is left."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from interp.model import Batch, Edit, Model, Row, batches, reply_texts, token_logprobs
from interp.runs.progress import pulse
from interp.sources.text.exchange import Exchange
from interp.sources.text.passage import Passage, kept_without


def _only(text: str, kept: np.ndarray) -> str:
    return "".join(character for character, stays in zip(text, kept.tolist(), strict=True) if stays)


def prompt_without(exchange: Exchange, passages: Iterable[Passage]) -> str:
    text = exchange.prompt.text
    return _only(text, kept_without(text, (passage for passage in passages if passage.start < len(text))))


@dataclass(frozen=True)
class Variant:
    """An exchange up to its explained steps, changed in some way. It runs under its own `edits` alone."""

    prompt: list[int]
    earlier: list[int]
    """The reply's tokens before the explained ones."""
    edits: tuple[Edit, ...]

    def row(self, more: Sequence[int] = ()) -> Row:
        return Row([*self.prompt, *self.earlier, *more], self.edits, len(self.prompt))

    def under(self, edit: Edit) -> "Variant":
        return replace(self, edits=(*self.edits, edit))


def intact(model: Model, exchange: Exchange) -> Variant:
    edits = Batch(model, [exchange.row()], max_new_tokens=exchange.asked.max_new_tokens).edits_of(0)
    return Variant(exchange.prompt.ids, exchange.reply_ids[: exchange.steps.start], tuple(edits))


def _new_places(exchange: Exchange, kept: np.ndarray, offsets: Sequence[tuple[int, int]]) -> dict[int, int]:
    """By old position, the new one of each token of the prompt whose last character stays."""
    shifted, ends = np.cumsum(kept), np.array([stop for _, stop in offsets])
    places = {}
    for position, (_, stop) in enumerate(exchange.prompt.offsets):
        if not stop or kept[stop - 1]:
            places[position] = int(np.searchsorted(ends, shifted[stop - 1])) if stop else position
    growth = len(offsets) - exchange.reply_start
    return places | {
        position: position + growth for position in range(exchange.reply_start, len(exchange.offsets))
    }


def without(model: Model, exchange: Exchange, whole: Variant, passages: Sequence[Passage]) -> Variant:
    """The text is tokenised again. A knockout or an eviction in force follows its tokens."""
    tokenizer, prompt, variant = model.tokenizer, exchange.prompt, whole
    if in_prompt := [passage for passage in passages if passage.start < len(prompt.text)]:
        kept = kept_without(prompt.text, in_prompt)
        ids, offsets = tokenizer.offsets(_only(prompt.text, kept))
        added = prompt.ids[:1] if prompt.offsets[0] == (0, 0) else []  # a start token that the text lacks
        ids, offsets = added + ids, [(0, 0)] * len(added) + offsets
        if not ids:  # a reply's first token must be predicted from something
            ids = tokenizer.encode("\n") if tokenizer.start is None else [tokenizer.start]
            offsets = [(0, 0)] * len(ids)
        places = _new_places(exchange, kept, offsets) if whole.edits else {}
        variant = Variant(ids, whole.earlier, tuple(filter(None, (e.moved(places) for e in whole.edits))))
    if in_reply := [passage for passage in passages if passage.start >= len(prompt.text)]:
        earlier = "".join(exchange.reply_pieces[: exchange.steps.start])
        left = _only(earlier, kept_without(prompt.text + earlier, in_reply)[len(prompt.text) :])
        variant = replace(variant, earlier=tokenizer.continuation(prompt.text, left) if left else [])
    return variant


def edit_notes(model: Model) -> list[str]:
    is_fixed = any(edit.sites and max(edit.positions or [-1]) >= 0 for edit in model.edits)
    note = "An edit names positions from the prompt's start. After a deletion, other tokens stand there."
    return [note] if is_fixed else []


def afresh(exchange: Exchange, variant: Variant, passages: Sequence[Passage]) -> Variant:
    """What a new reply starts from once `passages` are gone: the prompt, unless one of them is in the reply."""
    is_in_reply = any(passage.start >= len(exchange.prompt.text) for passage in passages)
    return variant if is_in_reply else replace(variant, earlier=[])


@torch.no_grad()
def logprobs_of(model: Model, exchange: Exchange, variants: Sequence[Variant]) -> np.ndarray:
    """[variant, step]: each explained token's log-probability. What variants begin with alike is computed once."""
    target = exchange.reply_ids[exchange.steps.start : exchange.steps.stop]
    rows, found = [variant.row(target[:-1]) for variant in variants], list[torch.Tensor]()
    for part in batches(rows, lambda row: len(row.tokens), model.token_budget()):
        pulse(0.5 + 0.4 * len(found) / len(rows))
        with model.using(()):
            batch = Batch(model, part, max_new_tokens=1)
        read = {i: range(len(row.tokens) - len(target), len(row.tokens)) for i, row in enumerate(part)}
        found += token_logprobs(batch, batch.run(read).resid, target * len(part)).cpu().split(len(target))
    return torch.stack(found).numpy()


@torch.no_grad()
def replies_of(model: Model, exchange: Exchange, variants: Sequence[Variant]) -> list[str]:
    """The greedy reply to each, with the tokens that a variant has of it already."""
    with model.using(()):
        batch = Batch(
            model, [variant.row() for variant in variants], max_new_tokens=exchange.asked.max_new_tokens
        )
    rest = reply_texts(batch, model.tokenizer, progress=lambda share: pulse(0.9 + share / 10))
    return [model.tokenizer.after(v.prompt, v.earlier) + text for v, text in zip(variants, rest, strict=True)]
