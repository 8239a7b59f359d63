"""Reading a table from a text, ARFF, xlsx or Parquet file, or from a DataFrame or an array."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fannet.data.names import counted, listed
from fannet.data.options import GivenLabels, TableOptions
from fannet.data.table import MAX_BYTES, TEXT, Notation, Table, check_size
from fannet.data.text_files import clean_header, read_text
from fannet.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

TableSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Table"


def read_table(
    source: TableSource,
    options: TableOptions | None = None,
    *,
    percent_signs: bool = False,
    borrow: bool = False,
) -> Table:
    """Read `source`, or raise `InputError` with the place and the cause.

    With `percent_signs`, a workbook's cell that is shown as 5% reads "5%" rather than 0.05.
    With `borrow`, a DataFrame's numbers are not copied until `Table.owning` is called.
    """
    options = options or TableOptions()
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        table = _from_file(Path(source).expanduser(), options, percent_signs)
    else:
        table = _from_memory(source, options)
        if not borrow:
            table = table.owning({})
    if isinstance(options.label, GivenLabels):
        table = _with_labels(table, source, options.label)
    if options.decimal:
        table = replace(table, notation=Notation("." if options.decimal == "point" else ",", True))
    if options.censored:
        table = replace(table, notation=table.notation._replace(censored=options.censored))
    # No model can be called on a DataFrame that holds `<10`.
    return replace(table, frame=None) if table.censored else table


def censored_notes(table: Table, columns: Iterable[int]) -> list[str]:
    """What `--censored` did to the `columns` that are read as numbers."""
    counts = {table.names[k]: table.censored[k] for k in columns if k in table.censored}
    if not counts:
        return []
    rule = (
        "half of a lower limit, or as an upper one"
        if table.notation.censored == "half"
        else "that limit"
    )
    return [
        f"{counted(sum(counts.values()), 'result')} beyond a detection limit: "
        f"{listed(f'{count:,} of {name!r}' for name, count in counts.items())}. Each is read as "
        f"{rule}. The true value may lie farther from that than the errors allow."
    ]


def _from_file(path: Path, options: TableOptions, percent_signs: bool) -> Table:
    name, suffix = str(path), path.suffix.lower()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{name}: is larger than the {MAX_BYTES >> 30} GB that a table may be."
            )
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}.") from error
    if suffix in (".xlsx", ".xlsm"):
        from fannet.data.workbook import read_workbook

        table = read_workbook(name, content, options, percent_signs)
    elif suffix in (".parquet", ".pq"):
        from fannet.data.parquet import parquet_frame

        frame, short = parquet_frame(name, content)
        table = _from_frame(name, frame, options)
        wrapped = {k: short[own] for k, own in enumerate(table.frame) if own in short}
        table = replace(table, frame=None, wrapped=table.wrapped | wrapped)
    elif suffix == ".onnx":
        raise InputError(f"{name}: is a model, not a table. Name the model first, then the table.")
    else:
        table = read_text(name, content, options, arff=suffix == ".arff")
    return replace(table, path=path, file_digest=hashlib.sha256(content).hexdigest())


def pandas_frame(source: Any) -> "pd.DataFrame | None":
    """`source` as a pandas DataFrame, if it is one of pandas or polars."""
    if not hasattr(source, "dtypes"):
        return None
    import pandas as pd

    if hasattr(source, "get_columns"):  # polars' own `to_pandas` needs pyarrow
        return pd.DataFrame({column.name: column.to_numpy() for column in source.get_columns()})
    return source if isinstance(source, pd.DataFrame) else None


def _from_memory(source: Any, options: TableOptions) -> Table:
    import pandas as pd

    if isinstance(source, np.ndarray) and source.ndim == 2:
        table = _from_frame("the array", pd.DataFrame(source).infer_objects(), options)
        return replace(table, headers=("",) * source.shape[1], container="array")
    if (frame := pandas_frame(source)) is None:
        raise InputError(
            "A table must be a path or a DataFrame, of pandas or polars, or an array with two "
            f"axes, not {type(source).__name__}."
        )
    table = _from_frame("the DataFrame", frame, options)
    if frame is source:
        return replace(table, container="pandas")
    # A null makes floats of polars' integers, but not in the rows that have none.
    with_nulls = ((k, own) for k, own in enumerate(source.get_columns()) if own.null_count())
    wrapped = {k: own[:0].to_numpy().dtype for k, own in with_nulls if own.dtype.is_integer()}
    return replace(table, container="polars", wrapped=wrapped)


def _with_labels(table: Table, source: Any, label: GivenLabels) -> Table:
    """`table` with the labels that were given apart from it, as a last column."""
    import pandas as pd

    values = np.asarray(label.values)
    if values.shape not in ((len(table),), (len(table), 1)):
        raise InputError(
            f"{table.name}: has {len(table):,} rows, but label has the shape {values.shape}."
        )
    indexed = all(isinstance(part, pd.Series | pd.DataFrame) for part in (source, label.values))
    if indexed and not source.index.equals(label.values.index):
        raise InputError(
            f"{table.name}: its index is not that of label, so it is unclear which row has which "
            "label. To match them by position, give label=y.to_numpy()."
        )
    if table.lookup(label) is not None:
        raise InputError(f"{table.name}: has a column 'label' too. Drop it, or give label='label'.")
    added = _from_frame("label", pd.DataFrame(values).infer_objects(), TableOptions())
    return replace(
        table,
        headers=(*table.headers, str(label) if any(table.headers) else ""),
        columns=(*table.columns, added.columns[0].copy()),
        file_digest=None,
    )


def _from_frame(name: str, frame: "pd.DataFrame", options: TableOptions) -> Table:
    check_size(name, *frame.shape)
    if frame.empty:
        raise InputError(f"{name}: is empty.")
    if options.id is not None and options.id in frame.index.names and options.id not in frame:
        frame = frame.reset_index(options.id)
    columns, untidied, widened, wrapped = [], {}, set(), {}
    for k, (header, series) in enumerate(frame.items()):
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub":
            columns.append(series.to_numpy(series.dtype.newbyteorder("=")))
        elif series.dtype.kind == "f":
            columns.append(series.to_numpy(np.float64, na_value=np.nan))
            if getattr(series.dtype, "numpy_dtype", None) == np.float32:
                widened.add(k)
            elif _stored_type(series.dtype).itemsize < 8:
                raise InputError(
                    f"{name}: the column {header!r} is of the type {series.dtype}, whose rounding "
                    "is not supported. Convert it to float64, for fannet and for your own calls."
                )
        else:
            if (stored := _stored_type(series.dtype)).kind in "iub":
                wrapped[k] = stored
            untidied[k] = series.to_numpy(object, copy=True)
            cells = np.where(series.isna(), "", untidied[k])
            columns.append(np.strings.strip(np.array([str(cell) for cell in cells], TEXT)))
    headers = tuple(map(clean_header, frame.columns))
    rows = np.arange(len(frame))
    return Table(
        name,
        headers,
        tuple(columns),
        rows,
        untidied=untidied,
        frame=frame,
        widened=frozenset(widened),
        wrapped=wrapped,
    )


def _stored_type(dtype: Any) -> np.dtype:
    """The numpy type behind one of pandas' own: nullable, pyarrow, sparse or categorical.

    It is float64 for any other.
    """
    if isinstance(behind := getattr(getattr(dtype, "categories", None), "dtype", None), np.dtype):
        return behind
    return np.dtype(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", np.float64)))


def as_frame(table: Table) -> "pd.DataFrame":
    """`table` with each column as numbers if it can be read so, and else as text."""
    import pandas as pd

    def column(k: int) -> Any:
        try:
            return table.numbers([k])[:, 0]
        except InputError:
            return [text or np.nan for text in table.texts(k).tolist()]

    frame = pd.DataFrame({k: column(k) for k in range(len(table.columns))})
    return frame.set_axis(list(table.names), axis="columns")
