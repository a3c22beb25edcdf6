"""Corpora of any size: files, folders, lists of texts and `datasets` sources, read as they are needed."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from interp.errors import InterpError
from interp.inputs.digests import digest, file_digest
from interp.inputs.rows import read_texts

PREFIX = "hf:"


def open_dataset(name: str, config: str | None, split: str) -> Iterator[Mapping[str, Any]]:
    """The rows of a data set on the hub or in a folder, streamed."""
    import datasets

    try:
        if Path(name, "dataset_dict.json").is_file() or Path(name, "state.json").is_file():
            saved = datasets.load_from_disk(name)
            yield from saved[split] if isinstance(saved, dict) else saved
        else:
            yield from datasets.load_dataset(name, config, split=split, streaming=True)
    except Exception as error:  # the hub's, fsspec's, pyarrow's and datasets' own
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise InterpError(
            f"Cannot read the data set {name} ({reason}). Check its name, configuration and split, and the "
            "network, or download it and give the local file."
        ) from error


def dataset_digest(source: str) -> str:
    """For `hf:DATASET…`, a hash of a folder's content or of the hub's commit; empty if the hub gives none."""
    from huggingface_hub import dataset_info

    name, _, part = source.removeprefix(PREFIX).partition(":")
    if Path(name).exists():
        return digest([file_digest(name), part])
    try:
        return digest([name, dataset_info(name).sha, part])
    except Exception:  # the hub's and the network's
        return ""


def _text(row: Any, column: str, name: str) -> str:
    if isinstance(row, Mapping):
        if column not in row:
            raise InterpError(
                f"{name} has no column {column!r}, only {', '.join(map(str, row))}. Name one as "
                "hf:DATASET:CONFIG:SPLIT:COLUMN, or give the texts themselves."
            )
        row = row[column]
    if row is None or (isinstance(row, float) and math.isnan(row)):  # how tables store a missing text
        return ""
    if not isinstance(row, str):
        raise InterpError(f"{name} holds {type(row).__name__} values. Give texts.")
    return row


def iter_texts(source: Any) -> Iterator[str]:
    """The texts of a file, a folder, `hf:DATASET[:CONFIG[:SPLIT[:COLUMN]]]`, or an iterable. Blank ones are skipped."""
    column, name = "text", source if isinstance(source, str) else "The corpus"
    rows: Iterable[Any]
    if isinstance(source, str) and source.startswith(PREFIX):
        dataset, config, split, named = [*source.removeprefix(PREFIX).split(":"), "", "", ""][:4]
        rows, column = open_dataset(dataset, config or None, split or "train"), named or column
    elif isinstance(source, str | os.PathLike):
        rows = read_texts(source)
    elif hasattr(source, "columns"):
        rows = source.to_dict("records")
    elif isinstance(source, Iterable):
        rows = source
    else:
        raise InterpError(
            f"A corpus is a file, a folder, a data set or a list of texts, not a {type(source).__name__}."
        )
    texts = (text for row in rows if (text := _text(row, column, name)).strip())
    if (first := next(texts, None)) is None:
        raise InterpError(f"{name} holds no text. Give a corpus that is not empty.")
    return chain([first], texts)


def long_texts(source: Any, characters: int, count: int) -> list[str]:
    """Up to `count` texts of at least `characters`, joined from short ones. Too short a corpus gives one."""
    found: list[str] = []
    parts: list[str] = []
    size = 0
    for text in iter_texts(source):
        parts.append(text.strip())
        size += len(parts[-1])
        if size >= characters:
            found.append("\n\n".join(parts))
            parts, size = [], 0
            if len(found) == count:
                break
    return found or ["\n\n".join(parts)]
