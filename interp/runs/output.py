"""Tables and arrays, and the atomic files that hold them."""

import ctypes
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

from interp.hashing import fingerprint

_TABLE = "table:"
_LARGE_BYTES = 2**20


def _return_freed_memory() -> None:
    """glibc keeps the pages of freed arrays wherever a small object lies beyond them, and seldom reuses them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class _Growing:
    """Arrays appended along their first axis. Unlike concatenating, that never holds the content twice."""

    def __init__(self, first: np.ndarray) -> None:
        self._first, self._buffer, self._length = first, bytearray(), 0

    @property
    def array(self) -> np.ndarray:
        if not self._length:
            return self._first
        return np.frombuffer(self._buffer, self._first.dtype).reshape(self._length, *self._first.shape[1:])

    def append(self, part: np.ndarray) -> None:
        if (part.dtype, part.shape[1:]) != (self._first.dtype, self._first.shape[1:]):
            self._first, self._buffer, self._length = np.concatenate([self.array, part]), bytearray(), 0
            return
        for array in (part,) if self._length else (self._first, part):
            self._buffer += np.ascontiguousarray(array).data
            self._length += len(array)
        self._first = self._first[:0].copy()


@dataclass
class Output:
    """What a unit computes. Outputs join by appending table rows and arrays' first axes."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    key: str = field(default="", compare=False)
    """Of a stored unit: a hash of all that it was computed from."""

    @classmethod
    def join(cls, outputs: Iterable["Output"]) -> "Output":
        tables: dict[str, list[pd.DataFrame]] = {}
        arrays: dict[str, _Growing] = {}
        for output in outputs:
            for name, table in output.tables.items():
                tables.setdefault(name, []).append(table)
            for name, array in output.arrays.items():
                if name in arrays:
                    arrays[name].append(array)
                else:
                    arrays[name] = _Growing(array)
            if sum(array.nbytes for array in output.arrays.values()) > _LARGE_BYTES:
                _return_freed_memory()
        return cls(
            {name: pd.concat(parts, ignore_index=True).infer_objects() for name, parts in tables.items()},
            {name: grown.array for name, grown in arrays.items()},
        )

    def __bool__(self) -> bool:
        return bool(self.tables or self.arrays)

    def write(self, path: Path) -> None:
        """One safetensors file with a checksum. Each table is inside as Parquet bytes, so that all is stored
        or nothing.
        """
        arrays = self.arrays | {
            _TABLE + name: np.frombuffer(parquet(table), np.uint8) for name, table in self.tables.items()
        }
        write_arrays(path, arrays, {"key": self.key, "checksum": _checksum(self.key, arrays)})

    @classmethod
    def read(cls, path: Path, *, checked: bool = True) -> "Output | None":
        """None if the file is missing or damaged. Files of run format 1 have no checksum to be `checked`."""
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
            arrays, key = read_arrays(path), metadata.get("key", "")
            if checked and metadata["checksum"] != _checksum(key, arrays):
                return None
            tables = {
                name.removeprefix(_TABLE): pd.read_parquet(io.BytesIO(arrays.pop(name).tobytes()))
                for name in list(arrays)
                if name.startswith(_TABLE)
            }
        except Exception:  # safetensors and pyarrow each have their own errors
            return None
        return cls(tables, arrays, key)


def _checksum(key: str, arrays: dict[str, np.ndarray]) -> str:
    return fingerprint([key, {name: np.asarray(arrays[name]) for name in sorted(arrays)}])


def parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """An empty file to fill. After a crash or a full disk, `path` is as it was or holds all of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # in someone else's folder it could be a link
        partial.touch(exist_ok=False)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with _replacing(path) as partial:
        partial.write_bytes(data)


def write_arrays(path: Path, arrays: dict[str, np.ndarray], metadata: dict[str, str] | None = None) -> None:
    """Atomically, and straight from the arrays' own memory."""
    with _replacing(path) as partial:
        usual_mode = partial.stat().st_mode
        try:
            contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
            safetensors.numpy.save_file(contiguous, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        partial.chmod(usual_mode)  # safetensors makes a file that only its owner can read


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    return safetensors.numpy.load_file(path, backend="pread")
