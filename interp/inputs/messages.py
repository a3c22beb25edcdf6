"""A file that holds one conversation."""

from typing import Any

from interp.inputs.jsontext import json_values
from interp.inputs.paths import PathLike, as_path
from interp.inputs.rows import read_rows
from interp.inputs.schema import Column
from interp.inputs.text import read_text

_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
_COLUMNS = [
    Column("role", aliases=("from",)),
    Column("content", required=False, aliases=("value", "text", "message")),
]


def read_messages(source: PathLike) -> Any:
    """The data in a JSON file, the lines of a JSON Lines file, or the turns of a table. JSON text is read itself."""
    if isinstance(source, str) and source.lstrip().startswith(("[", "{")):
        text, name = source, "the messages"
    elif (path := as_path(source)).suffix.lower() in _TABLES:
        return read_rows(path, _COLUMNS, what="turns")
    else:
        text, name = read_text(path), path.name
    values = [value for _, value in json_values(text, name, allow_nan=False)]
    return values[0] if len(values) == 1 else values
