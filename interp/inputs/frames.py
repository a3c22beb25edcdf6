"""Tables that come with typed columns: Parquet files and pandas DataFrames."""

import io
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from interp.errors import InterpError
from interp.inputs import limits
from interp.inputs.cells import typed_rows
from interp.inputs.counting import check_rows
from interp.inputs.schema import Column, Row, locate

if TYPE_CHECKING:
    import pandas as pd


def frame_rows(frame: "pd.DataFrame", name: str, columns: Sequence[Column]) -> list[Row]:
    if len(frame) == 0:
        return []
    check_rows(len(frame), name)
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if levels:
        frame = frame.reset_index(level=levels, allow_duplicates=True)
    positions = locate(list(frame.columns), columns, name)
    wanted = frame.iloc[:, list(positions.values())]
    cells = zip(wanted.astype(object).to_numpy(), wanted.isna().to_numpy(), strict=True)
    rows = (
        Row(
            {key: v for key, v, gap in zip(positions, values, gaps, strict=True) if not gap},
            f"{name}, row {n}",
        )
        for n, ((values, gaps), empty) in enumerate(zip(cells, frame.isna().all(axis=1), strict=True), 1)
        if not empty
    )
    return typed_rows(rows, columns)


def parquet_rows(data: bytes, name: str, columns: Sequence[Column]) -> list[Row]:
    return typed_rows(_parquet_records(data, name, columns), columns)


def _parquet_records(data: bytes, name: str, columns: Sequence[Column]) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    too_large = InterpError(
        f"{name} is over the limit of {limits.MAX_ROWS:,} rows or "
        f"{limits.MAX_UNPACKED_BYTES // limits.MB} MB unpacked; split it."
    )
    try:
        file = pq.ParquetFile(io.BytesIO(data))
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        declared = sum(group.total_byte_size for group in groups)
        if file.metadata.num_rows > limits.MAX_ROWS or declared > limits.MAX_UNPACKED_BYTES:
            raise too_large
        headers = file.schema_arrow.names
        fields = {key: headers[i] for key, i in locate(headers, columns, name).items()}
        number = size = 0
        # The declared size counts a repeated value once, so small batches are measured as they expand.
        for batch in file.iter_batches(batch_size=256, columns=list(set(fields.values())), use_threads=False):
            if (size := size + batch.nbytes) > limits.MAX_UNPACKED_BYTES:
                raise too_large
            for record in batch.to_pylist():
                number += 1
                yield Row({key: record[field] for key, field in fields.items()}, f"{name}, row {number}")
    except InterpError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError, LookupError) as error:
        raise InterpError(
            f"{name} is a damaged or incomplete Parquet file; copy or export it again."
        ) from error
