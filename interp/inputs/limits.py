"""The sizes beyond which input is refused. Everything is read into memory, so these bound its use."""

from interp.errors import InterpError

MB = 2**20

MAX_FILE_BYTES = 512 * MB
"""One file, or all the texts of a corpus folder."""

MAX_UNPACKED_BYTES = 1024 * MB
"""The contents of an xlsx or Parquet file, once decompressed."""

MAX_ROWS = 5_000_000
"""Rows in one table."""

MAX_JSON_DEPTH = 100
"""Lists and objects inside one another."""

MAX_TITLE_ROWS = 50
"""Non-empty rows above the header."""


def check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise InterpError(f"{name} is over the limit of {MAX_FILE_BYTES // MB} MB; split it.")


def check_unpacked(size: int, name: str) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InterpError(f"{name} unpacks to over the limit of {MAX_UNPACKED_BYTES // MB} MB; split it.")


def check_rows(count: int, where: str) -> None:
    if count > MAX_ROWS:
        raise InterpError(f"{where}: the table is over the limit of {MAX_ROWS:,} rows; split it.")
