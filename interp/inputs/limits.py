"""The sizes beyond which input is refused. Everything is read into memory, so these bound its use."""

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
