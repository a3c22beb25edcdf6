"""A table of prompts, read and tokenised."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from interp import probes
from interp.analysis.alignment import mismatch
from interp.analysis.prompts import MESSAGES, prompt_in, scored_tokens, thought_notes
from interp.analysis.ranking import HEAD_SCORES
from interp.analysis.study import Plan
from interp.errors import InterpError
from interp.inputs import Column, Row, digest, read_rows
from interp.inputs.labels import case_notes
from interp.model import Framing, Model, ModelInfo, Prompt, batches, prompt_text
from interp.runs.job import Stage
from interp.runs.output import Output
from interp.runs.record import Record
from interp.wording import counted

BUNDLED = "ioi"
_PARTICULARS = re.compile(r"""(?<!\w)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+""")
_JSON_LIST = re.compile(r"\[(\s*\d+\s*,)*\s*\d+\s*\]|\[\s*\{.*\}\s*\]", re.DOTALL)
Pairs = Literal["unused", "equal", "aligned"]
"""What an instrument needs of the other prompts: nothing, as many tokens as the prompts have, or any number."""

_ONE_SIDE = [
    Column("prompt", "text or data", required=False, aliases=("clean", "clean_prompt")),
    MESSAGES,
    Column("target", aliases=("answer", "correct")),
    Column("versus", required=False, aliases=("incorrect", "wrong")),
    Column("group", required=False),
]
_OTHER_SIDE = [
    Column("other_prompt", "text or data", required=False, aliases=("corrupted", "corrupted_prompt")),
    Column("other_messages", "any", required=False),
]


@dataclass(frozen=True)
class Item:
    """One row. Its prompts end with the tokens that its two answers share, which are teacher-forced."""

    number: int
    ids: list[int]
    other_ids: list[int]
    """Empty where no other prompt is used."""
    target: int
    versus: int | None
    group: str = ""
    shown: Mapping[str, str] = field(default_factory=dict)
    """Its prompts and answers in words."""
    forced: int = 0
    """How many of its tokens are the answers'."""
    framing: Framing = field(default_factory=Framing)

    @property
    def id(self) -> str:
        return f"row {self.number}"

    @property
    def longest(self) -> int:
        return max(len(self.ids), len(self.other_ids))


@dataclass(frozen=True)
class PromptSet:
    items: list[Item]
    name: str
    notes: list[str]
    framing: Framing

    def plan(self, stages: list[Stage], *, ranks_heads: bool = True, **facts: Any) -> Plan:
        content = [[i.ids, i.other_ids, i.target, i.versus, i.group] for i in self.items]
        about = {"source": self.name, "n": len(self.items), "has_versus": self.items[0].versus is not None}
        inputs, stand_in = {"prompts": digest(content)}, _unscored if ranks_heads else None
        return Plan(stages, inputs, about | facts, self.notes, self.framing, stand_in=stand_in)


def _unscored(record: Record) -> Output:
    scores = ModelInfo(**record.model).blank()
    return Output({"rows": pd.DataFrame({"group": [""]})}, {HEAD_SCORES: scores})


def in_parts(items: Sequence[Item], tokens: int) -> list[list[Item]]:
    """Neighbouring rows of about that many tokens together."""
    return list(batches(items, lambda item: item.longest, tokens))


def _prompt(model: Model, row: Row, side: str, options: Mapping[str, Any]) -> tuple[Prompt, str]:
    """The prompt of one `side`, which is "" or "other_", and its text."""
    given = prompt_in(row, f"{side}prompt", f"{side}messages")
    return model.prompt(given, **options), prompt_text(given)


def _check_pair(model: Model, ids: list[int], other_ids: list[int], pairs: Pairs, remedy: str) -> None:
    if ids == other_ids:
        raise InterpError("its two prompts are the same, so nothing can be patched. Change a word in one.")
    if len(ids) != len(other_ids) and pairs == "equal":
        raise InterpError(f"{mismatch(model.tokenizer, ids, other_ids)} So they do not line up. {remedy}")


def _item(
    model: Model, number: int, row: Row, pairs: Pairs, remedy: str, options: Mapping[str, Any]
) -> tuple[Item, list[Framing], list[str]]:
    """With the framing of its prompts, and its notes."""
    tokenizer, (prompt, text) = model.tokenizer, _prompt(model, row, "", options)
    notes, shown = thought_notes(prompt), {"prompt": text}
    if _JSON_LIST.fullmatch(text):
        notes.append(
            "The prompt is read as text, though it looks like JSON. Token ids and turns go under messages."
        )
    model.check_text(row["target"], "The target")
    forced, token, versus = scored_tokens(tokenizer, prompt, row["target"], row["versus"], notes)
    prompts, other_ids = [prompt], []
    if pairs != "unused":
        other, shown["other_prompt"] = _prompt(model, row, "other_", options)
        _check_pair(model, prompt.ids, other.ids, pairs, remedy)
        prompts, other_ids = [prompt, other], other.ids + forced
        if len(prompt.ids) != len(other.ids):
            notes.append("The two prompts differ in length. Only their common start and end are lined up.")
    shown |= {"target": row["target"], "versus": row["versus"] or ""}
    group = (row["group"] or "").strip() or text  # copies of one prompt are not independent
    item = Item(
        number, prompt.ids + forced, other_ids, token, versus, group, shown, len(forced), prompt.framing
    )
    model.check_length(item.longest, "The prompt with its answer")
    return item, [one.framing for one in prompts], notes


def _gathered(notes: Sequence[tuple[str, str]], total: int) -> list[str]:
    """Each kind of note once, with how many rows have it. Notes of one kind differ in what they quote."""
    kinds: dict[str, dict[str, str]] = {}
    for where, note in notes:
        kinds.setdefault(_PARTICULARS.sub("", note), {}).setdefault(where, note)
    return [
        f"In {len(found)} of {counted(total, 'row')}, such as {where}: {note}"
        for found in kinds.values()
        for where, note in list(found.items())[:1]
    ]


def read_set(
    model: Model,
    source: Any,
    options: Mapping[str, Any],
    pairs: Pairs = "unused",
    remedy: str = "Reword one of them.",
) -> PromptSet:
    """The rows of a file or a table. `options` are those of `Model.prompt`, and `remedy` is for unequal lengths."""
    name = Path(source).name if isinstance(source, str) else "the given table"
    if isinstance(source, str) and source == BUNDLED and not os.path.isfile(source):  # noqa: PTH113
        source, name = probes.rows(BUNDLED), "the bundled IOI prompts"
        options = {**options, "chat": bool(options.get("chat"))}  # they are sentences to finish
    rows = read_rows(source, _ONE_SIDE + _OTHER_SIDE * (pairs != "unused"), what="prompts")
    items, framings, notes = [], [], []
    for number, row in enumerate(rows):
        try:
            if (row["versus"] is None) != (rows[0]["versus"] is None):
                raise InterpError("only some rows have a 'versus'. Fill it in everywhere, or nowhere.")
            item, framed, own = _item(model, number, row, pairs, remedy, options)
        except InterpError as error:
            raise InterpError(f"{row.where}: {error}") from None
        items.append(item)
        framings += framed
        notes += [(row.where, note) for note in own]
    groups = case_notes((row["group"].strip() for row in rows if row["group"]), "groups")
    if len({item.group for item in items}) == 1:
        groups.append("All rows are of one group, so there is nothing to resample and no interval.")
    # Turns are a single prompt's, even if the table has one row.
    return PromptSet(items, name, _gathered(notes, len(rows)) + groups, Framing.of_all(framings * 2))
