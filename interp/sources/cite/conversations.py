"""A user's file of conversations."""

from dataclasses import dataclass, field
from typing import Any

from interp.analysis.prompts import MESSAGES, prompt_in
from interp.errors import InterpError
from interp.inputs import Column, Row, read_rows
from interp.model import Given
from interp.sources.settings import passages_text

_COLUMNS = [
    Column("prompt", "text or data", required=False),
    MESSAGES,
    Column("reply", required=False, aliases=("response", "completion")),
    Column("sources", "any", required=False),
    Column("id", required=False),
    Column("system", required=False),
    Column("tools", "any", required=False),
]


@dataclass(frozen=True)
class Item:
    """A row as it was given. Its unit tokenises it again, so that a plan of many rows stays small."""

    row: int
    id: str
    prompt: Given
    reply: str | None
    sources: str | None
    where: str = field(default="", compare=False)


def _item(number: int, row: Row) -> Item:
    turns, where = row[MESSAGES.name], row.where
    if row["prompt"] is not None and row["system"]:
        turns, row = [{"role": "user", "content": row["prompt"]}], Row(row | {"prompt": None})
    if isinstance(turns, list) and (row["system"] or row["tools"]):
        turns = {"messages": turns, "system": row["system"], "tools": row["tools"]}
    given = prompt_in(row | {MESSAGES.name: turns}, "prompt", MESSAGES.name)
    sources = passages_text(row["sources"] or None)
    return Item(number, row["id"] or str(number), given, row["reply"], sources and str(sources), where)


def read_conversations(source: Any) -> list[Item]:
    items = []
    for number, row in enumerate(read_rows(source, _COLUMNS, what="conversations"), 1):
        try:
            items.append(_item(number, row))
        except InterpError as error:
            raise InterpError(f"{row.where}: {error}") from None
    return items
