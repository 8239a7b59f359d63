"""Parquet files, in and out."""

import io
import json
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from arro3.core import Array, ChunkedArray, DataType, Table
from arro3.io import read_parquet, write_parquet

from fannet.data.table import check_size
from fannet.errors import InputError

_MAGIC = b"PAR1"
_SHORT = ("Int8", "Int16", "Int32", "UInt8", "UInt16", "UInt32")
_NULLABLE = {name: own for own in _SHORT for name in (own, f"{own.lower()}[pyarrow]")}
_NULLABLE |= {"Float32": "Float32", "float[pyarrow]": "Float32"}


def parquet_frame(name: str, content: bytes) -> tuple[pd.DataFrame, dict[str, np.dtype]]:
    """The file as pandas would read it, with the columns that pandas saved as its index.

    Also the type of each column of short integers with a null, which polars would keep.
    """
    damaged = InputError(f"{name}: is not a Parquet file, or is damaged or cut short.")
    if not (content.startswith(_MAGIC) and content.endswith(_MAGIC)):
        raise damaged
    try:
        reader, batches, rows = read_parquet(io.BytesIO(content)), [], 0
        schema = reader.schema
        for batch in reader:
            batches.append(batch)
            check_size(name, rows := rows + batch.num_rows, batch.num_columns)
        columns = Table.from_batches(batches, schema=schema).columns
        frame = pd.DataFrame(dict(enumerate(map(_cells, columns))), copy=False)
        frame.columns = pd.Index(schema.names)
        saved = json.loads(schema.metadata_str.get("pandas", "{}"))
        frame = _indexed(frame.astype(_nullable_types(frame, saved)), saved)
    except (InputError, KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # some damage comes as a Rust panic, which is no Exception
        raise damaged from error
    wrapped = {
        header: np.dtype(kind)
        for header, column in zip(schema.names, columns, strict=True)
        for kind in map(str.lower, _SHORT)
        if column.null_count and column.type == getattr(DataType, kind)()
    }
    return frame, wrapped


def _nullable_types(frame: pd.DataFrame, saved: dict[str, Any]) -> dict[str, str]:
    """The columns that pandas `saved` in a short type of its own, in which it may then compute."""
    named = ((own.get("field_name"), own.get("numpy_type")) for own in saved.get("columns", []))
    return {name: _NULLABLE[kind] for name, kind in named if kind in _NULLABLE and name in frame}


def _indexed(frame: pd.DataFrame, saved: dict[str, Any]) -> pd.DataFrame:
    """`frame` with the index that pandas `saved`: in columns, or as the ends of a range."""
    levels = saved.get("index_columns", [])
    if stored := [level for level in levels if isinstance(level, str) and level in frame]:
        return frame.set_index(stored)
    for level in levels:
        if isinstance(level, dict) and level["kind"] == "range":
            index = pd.RangeIndex(level["start"], level["stop"], level["step"], name=level["name"])
            if len(index) == len(frame):  # else another program has added or dropped rows
                return frame.set_axis(index)
    return frame


def _cells(column: ChunkedArray) -> Any:
    numeric = DataType.is_floating(column.type) or DataType.is_integer(column.type)
    if numeric and len(column) and not column.null_count:
        return column.to_numpy()
    # A float32 keeps its type, so that 0.7 is not read as 0.699999988.
    return pd.Series(
        column.to_pylist(), dtype=np.float32 if DataType.is_float32(column.type) else None
    )


def save_parquet(path: Path, headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A blank cell must be None. A column that holds anything but numbers is saved as text."""
    columns = list(zip(*rows, strict=True)) or [()] * len(headers)
    write_parquet(
        Table.from_arrays(list(map(_array, columns)), names=list(headers)),
        path,
        compression="snappy",
    )


def _array(cells: Sequence[Any]) -> Array:
    present = [cell for cell in cells if cell is not None]
    kinds = [
        (bool | np.bool_, bool, DataType.bool()),
        (Integral, int, DataType.int64()),
        (np.float32, float, DataType.float32()),
        (Real, float, DataType.float64()),
        (object, str, DataType.string()),
    ]
    convert, stored = next(
        (convert, stored)
        for kind, convert, stored in kinds
        if all(isinstance(cell, kind) for cell in present)
    )
    return Array([None if cell is None else convert(cell) for cell in cells], stored)
