"""The entry points for tables and corpora, which pick a reader by a source's content."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.errors import InterpError
from interp.inputs.delimited import delimited_rows, has_header
from interp.inputs.frames import frame_rows, parquet_rows
from interp.inputs.records import document_rows, json_rows
from interp.inputs.schema import Column, Row
from interp.inputs.text import PathLike, as_path, check_size, decode, read_bytes, read_text, reading
from interp.inputs.workbook import workbook_rows

if TYPE_CHECKING:
    import pandas as pd

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_BINARY_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".parquet", ".pq")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *_JSON_SUFFIXES, *_BINARY_SUFFIXES)
_CODE_FENCE = re.compile(r"```\w*(?=\n)")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$')


def read_rows(
    source: "PathLike | pd.DataFrame | Iterable[Mapping[str, Any]]",
    columns: Sequence[Column],
    *,
    what: str = "rows",
) -> list[Row]:
    """The `columns` of a CSV, TSV, xlsx, JSON, JSON Lines or Parquet file, a DataFrame or mappings.

    `what` names the rows in messages, as in "trials". Anything broken or ambiguous is an `InterpError`.
    """
    name = f"the given {what}"
    # A DataFrame can exist only once pandas is imported, so other sources never pay for that import.
    pandas = sys.modules.get("pandas")
    if isinstance(source, str | os.PathLike):
        path = as_path(source)
        name, rows = path.name, _file_rows(read_bytes(path), path, columns)
    elif pandas and isinstance(source, pandas.DataFrame):
        rows = frame_rows(source, name, columns)
    else:
        rows = document_rows(source, name, columns)
    if not rows:
        needed = ", ".join(column.name for column in columns if column.required) or columns[0].name
        raise InterpError(f"{name}: there are no {what}; add at least one row with {needed}.")
    return rows


def read_texts(path: PathLike) -> list[str]:
    """A corpus: one text file, the .txt and .md files of a folder in order, or a table's `text` column."""
    source = as_path(path)
    with reading(source):
        if source.is_dir():
            return _folder_texts(source)
    if source.suffix.lower() in _TABLE_SUFFIXES:
        # Public corpora keep blank lines as empty rows, which are no texts but no errors either.
        rows = read_rows(source, [Column("text", required=False)], what="texts")
        if texts := [row["text"] for row in rows if row["text"] and row["text"].strip()]:
            return texts
        raise InterpError(f"{source.name}, column 'text': every value is empty; fill in at least one.")
    return [read_text(source)]


def _folder_texts(folder: Path) -> list[str]:
    files = [
        file
        for file in sorted(folder.iterdir(), key=lambda file: file.name)
        if file.suffix.lower() in (".txt", ".md") and not file.name.startswith(".") and not file.is_dir()
    ]
    if not files:
        raise InterpError(f"{folder} holds no .txt or .md files; add some, or name a file.")
    check_size(sum(file.stat().st_size for file in files if file.exists()), str(folder))
    return [read_text(file) for file in files]


def _file_rows(data: bytes, path: Path, columns: Sequence[Column]) -> list[Row]:
    name, suffix = path.name, path.suffix.lower()
    if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or b"\0" in data[:1024]):
        return parquet_rows(data, name, columns)
    if data.startswith(b"PK\x03\x04"):
        return workbook_rows(data, name, columns)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InterpError(f"{name} is an old or password-protected workbook; save it as plain xlsx or CSV.")
    damaged = InterpError(f"{name} is damaged or is not a {suffix} file; export it again, or as CSV.")
    try:
        text = decode(data, name)
    except InterpError:
        if data and suffix in _BINARY_SUFFIXES:
            raise damaged from None
        raise
    if text.startswith("version https://git-lfs"):
        raise InterpError(f"{name} is a Git LFS pointer, not the data; run 'git lfs pull'.")
    if (fence := _CODE_FENCE.match(text)) and text.rstrip().endswith("\n```"):
        # The fence's line break stays, so that line numbers do.
        text = text[fence.end() :].rstrip().removesuffix("```")
    if _JSON_START.match(text) or (suffix in _JSON_SUFFIXES and not _is_csv(text, name, columns)):
        return json_rows(text, name, columns)
    if suffix in _BINARY_SUFFIXES and not _is_csv(text, name, columns):
        raise damaged
    return delimited_rows(text, name, columns)


def _is_csv(text: str, name: str, columns: Sequence[Column]) -> bool:
    return not text.lstrip().startswith(("[", "{")) and has_header(text, name, columns)
