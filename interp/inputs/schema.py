"""What a caller asks of a table, what it gets back, and how headers are matched to columns."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Literal

from interp.errors import InterpError


class MissingColumnError(InterpError):
    """The table may be sound, and of another kind than was asked for."""


@dataclass(frozen=True)
class Column:
    """One column that a caller wants from a table."""

    name: str
    """The key in each `Row`, and the header to look for."""
    kind: Literal["text", "texts", "text or data", "integer", "number", "boolean", "any"] = "text"
    """What the cells become. "texts" is a list, also for a single text. "any" passes lists and dicts through,
    also where a cell spells them out. "text or data" does so only in a format that has them.
    """
    required: bool = True
    """Whether every row must have a value. Otherwise an absent or empty value is None."""
    aliases: tuple[str, ...] = ()
    """Other headers that count when none matches `name`."""


class Row(dict[str, Any]):
    """Values by column name. `where` is their place in the user's file, such as "trials.csv, row 4"."""

    def __init__(self, values: Mapping[str, Any] | None = None, where: str = "") -> None:
        super().__init__(values or {})
        self.where = where


def quote(value: Any) -> str:
    """A value as a message shows it: shortened, since a cell can hold a whole prompt."""
    if isinstance(value, str):
        return repr(value if len(value) <= 40 else value[:37] + "...")
    return f"a {type(value).__name__}" if isinstance(value, list | dict) else str(value)[:40]


def header_key(header: Any) -> str:
    """The same key for "Lead In", "lead-in" and "leadIn". Units stay: "score (%)" is not "score"."""
    return _fold(header[:200]) if isinstance(header, str) else ""


@lru_cache(maxsize=1024)
def _fold(header: str) -> str:
    folded = unicodedata.normalize("NFKC", header).casefold()
    return re.sub(r"[\s_.\-\u2010-\u2015\u200b\ufeff]", "", folded).lstrip("#").rstrip(":*")


def candidates(headers: Sequence[Any], columns: Sequence[Column]) -> dict[str, list[int]]:
    """For each column that is present, the positions of the headers that could be it."""
    keys = [header_key(header) for header in headers]
    names = {header_key(column.name) for column in columns}
    found = {}
    for column in columns:
        for wanted in ({header_key(column.name)}, set(map(header_key, column.aliases)) - names):
            if positions := [i for i, key in enumerate(keys) if key and key in wanted]:
                found[column.name] = positions
                break
    return found


def fits(headers: Sequence[Any], columns: Sequence[Column]) -> bool:
    """Whether `headers` could head the wanted table."""
    found = candidates(headers, columns)
    return bool(found) and all(column.name in found for column in columns if column.required)


def locate(headers: Sequence[Any], columns: Sequence[Column], where: str) -> dict[str, int]:
    """The position of each column that is present. Refuses duplicates and missing required columns."""
    found = candidates(headers, columns)
    for name, positions in found.items():
        if len(positions) > 1:
            first, second = (f"{quote(headers[i])} (column {i + 1})" for i in positions[:2])
            raise InterpError(f"{where}: {first} and {second} both name {name!r}; rename or remove one.")
    located = {name: positions[0] for name, positions in found.items()}
    if not fits(headers, columns):
        # Where no column is required, any one of them is.
        missing = next(
            (column for column in columns if column.required and column.name not in found), columns[0]
        )
        raise MissingColumnError(
            f"{where}: there is no column {missing.name!r}{_hint(missing, headers, located)}"
        )
    return located


def _hint(column: Column, headers: Sequence[Any], located: dict[str, int]) -> str:
    spare = {header_key(header): header for i, header in enumerate(headers) if i not in located.values()}
    for name in (column.name, *column.aliases):
        if nearest := get_close_matches(header_key(name), spare, n=1, cutoff=0.6):
            return f"; if {quote(spare[nearest[0]])} is that column, rename it to {column.name!r}."
    named = [quote(header) for header in headers if header not in (None, "")]
    listed = ", ".join(named[:12]) + (", ..." if len(named) > 12 else "")
    return f"{' among ' + listed if named else ''}; add it, or give that name to the column that holds it."
