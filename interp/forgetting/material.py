"""The pairs of prompts and their continuations, as token ids."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from interp import probes
from interp.analysis.windows import windows
from interp.errors import InterpError, did_you_mean
from interp.forgetting.settings import ForgettingSettings
from interp.inputs import Column, long_texts, read_rows
from interp.inputs.labels import case_notes
from interp.model import Framing, Model, Prompt, system_turn
from interp.wording import counted

PROMPT_TOKENS = 28
_COLUMNS = [
    Column("prompt_a"),
    Column("prompt_b"),
    *(Column(name, required=False) for name in ("kind", "system_a", "system_b")),
]


@dataclass(frozen=True)
class Pair:
    id: int
    kind: str
    a: list[int]
    b: list[int]
    framing: Framing


def _rows(settings: ForgettingSettings) -> list[Any]:
    rows: list[Any]
    if settings.prompt_a:
        rows = [settings.model_dump(include={column.name for column in _COLUMNS})]
    elif settings.pairs is None:
        rows = list(probes.rows("pairs"))
    else:
        rows = read_rows(settings.pairs, _COLUMNS, what="pairs")
    known = list(dict.fromkeys(row.get("kind") or "" for row in rows))
    for kind in settings.kinds:
        if kind not in known:
            raise InterpError(f"No pair is of the kind {kind!r}. {did_you_mean(kind, known)}")
    return [row for row in rows if not settings.kinds or row.get("kind") in settings.kinds]


def _prompt(model: Model, row: Any, side: str, chat: bool, bos: bool | None, limit: int | None) -> Prompt:
    text, system = row[f"prompt_{side}"], row.get(f"system_{side}")
    if limit is None:
        return model.prompt(text, chat=chat, bos=bos, system=system)
    return model.tokenizer.prompt(text, chat=chat, bos=bos, history=system_turn(system))  # it is cut to fit


def read_pairs(model: Model, settings: ForgettingSettings, notes: list[str]) -> list[Pair]:
    """Both prompts of a pair share their first token, or the attention sink itself would differ."""
    rows = _rows(settings)
    bundled = not settings.prompt_a and settings.pairs is None
    if len(rows) < (settings.n_pairs or 0) and not settings.prompt_a:
        notes.append(f"There is a total of {counted(len(rows), 'pair')}, not {settings.n_pairs}.")
    if settings.n_pairs or bundled:
        rows = rows[: settings.n_pairs or 4]
    has_system = any(row.get("system_a") or row.get("system_b") for row in rows)
    chat = (has_system and model.tokenizer.has_chat) if settings.chat is None else settings.chat
    limit = settings.prompt_tokens or (PROMPT_TOKENS if bundled and not chat else None)
    newline = model.tokenizer.continuation("a", "\n")[-1:]
    pairs, unequal = [], 0
    for number, row in enumerate(rows):
        prompts = [_prompt(model, row, side, chat, settings.bos, limit) for side in "ab"]
        a, b = (prompt.ids for prompt in prompts)
        framing = Framing.of_all(prompt.framing for prompt in prompts)
        if a[0] != b[0] or (bundled and not chat and not framing.start_token):
            a, b = newline + a, newline + b
        a, b = a[:limit], b[:limit]
        unequal += len(a) != len(b)
        if not model.family.rotary:
            longer = max(len(a), len(b))
            a, b = (ids[:1] + newline * (longer - len(ids)) + ids[1:] for ids in (a, b))
        if a == b:
            where = f"{row.where}: the" if hasattr(row, "where") else "The"
            cut = f" in their first {limit} tokens" if limit else ""
            raise InterpError(
                f"{where} two prompts are identical{cut}, so there is no difference to forget. Change one."
            )
        pairs.append(Pair(number, row.get("kind") or "", a, b, framing))
    notes += case_notes((pair.kind for pair in pairs), "kinds")
    if unequal:
        effect = (
            "The distance then includes a shift of the first token's relative position; "
            "prompt_tokens cuts both to one length."
            if model.family.rotary
            else "This model's positions are absolute, so the shorter prompt got newlines after its first token."
        )
        notes.append(f"In {unequal} of {counted(len(pairs), 'pair')} the prompts differ in length. {effect}")
    return pairs


def continuation_length(model: Model, settings: ForgettingSettings, pairs: list[Pair]) -> int:
    longest = max(len(ids) for pair in pairs for ids in (pair.a, pair.b))
    model.check_length(longest + 1)
    max_length = model.info.context - longest
    if (settings.length or 0) > max_length:
        raise InterpError(
            f"After a prompt of {longest} tokens, {model.info.id}'s context has room for {max_length:,} "
            "more. Lower length to that."
        )
    return settings.length or min(1024, max_length)


def read_continuations(
    model: Model, settings: ForgettingSettings, length: int, sets: int, notes: list[str]
) -> list[np.ndarray]:
    """`sets` arrays [continuation, t] of stretches that do not overlap. No text is looped to fill one."""
    wanted = sets * settings.continuations
    # Four times what is needed is read, so that the draw is not confined to a book's first pages.
    if settings.text is None:
        text = "\n\n".join(probes.passages())
    else:
        text = long_texts(settings.text, 24 * length * wanted, 1)[0]
    found = list(islice(windows(model.tokenizer, [text], length), 4 * wanted))
    stretches = np.array([ids for ids in found if len(ids) == length], np.int32)
    if not len(stretches):
        raise InterpError(
            f"The text has {sum(map(len, found)):,} tokens, and a continuation needs {length:,}. "
            "Texts are never looped: give a longer one, lower length, or use sample."
        )
    count = min(settings.continuations, len(stretches))
    if count < settings.continuations:
        notes.append(
            f"The text holds only {counted(count, 'continuation')} of {length:,} tokens, not {settings.continuations}."
        )
    if len(stretches) < (sets - 1) * count:
        notes.append(
            f"The text holds {counted(len(stretches), 'continuation')}, so pairs share some, and intervals "
            "understate how much the text matters."
        )
    order = np.random.default_rng(settings.seed).permutation(len(stretches))
    return list(stretches[np.resize(order, (sets, count))])  # the order repeats if it is too short
