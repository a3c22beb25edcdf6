"""Tables and arrays, and the atomic files that hold them."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

_TABLE = "table:"


@dataclass
class Output:
    """What a unit computes. Outputs join by appending table rows and arrays' first axes."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def join(cls, outputs: Iterable["Output"]) -> "Output":
        tables: dict[str, list[pd.DataFrame]] = {}
        arrays: dict[str, list[np.ndarray]] = {}
        for output in outputs:
            for name, table in output.tables.items():
                tables.setdefault(name, []).append(table)
            for name, array in output.arrays.items():
                arrays.setdefault(name, []).append(array)
        return cls(
            {name: pd.concat(parts, ignore_index=True).infer_objects() for name, parts in tables.items()},
            {name: parts[0] if len(parts) == 1 else np.concatenate(parts) for name, parts in arrays.items()},
        )

    def __bool__(self) -> bool:
        return bool(self.tables or self.arrays)

    def to_bytes(self) -> bytes:
        """One safetensors file, with each table inside as Parquet bytes, so that it is stored whole or not at all."""
        tables = {
            _TABLE + name: np.frombuffer(parquet(table), np.uint8) for name, table in self.tables.items()
        }
        return safetensors.numpy.save(
            {name: np.asarray(a, order="C") for name, a in self.arrays.items()} | tables
        )

    @classmethod
    def read(cls, path: Path) -> "Output":
        arrays = safetensors.numpy.load_file(path)
        names = [name for name in arrays if name.startswith(_TABLE)]
        return cls(
            {n.removeprefix(_TABLE): pd.read_parquet(io.BytesIO(arrays.pop(n).tobytes())) for n in names},
            arrays,
        )


def parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False)


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash or a full disk, `path` is as it was or holds all of `data`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # in someone else's folder it could be a link
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
