"""Reading a table from a CSV, TSV, xlsx or Parquet file, or from a DataFrame."""

import csv
import hashlib
import io
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fannet.data.layout import HEAD, Record, clean_header, lay_out
from fannet.data.numbers import TEXT, Notation
from fannet.data.options import TableOptions
from fannet.data.table import MAX_BYTES, Table, check_size
from fannet.data.writing import FORMULA_START
from fannet.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

TableSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Table"

_SEPARATORS = "\t;|,"
"""A comma comes last, since it may be the decimal mark of a file that uses one of the others."""
_GUARDED = re.compile(b"'" + FORMULA_START.pattern.encode())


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
        table = _from_frame("the DataFrame", source, options)
        if not borrow:
            table = table.owning({})
    if options.decimal:
        return replace(table, notation=Notation("." if options.decimal == "point" else ",", True))
    return table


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
        table = _from_parquet(name, content, options)
    elif suffix == ".onnx":
        raise InputError(f"{name}: is a model, not a table. Name the model first, then the table.")
    else:
        table = _from_text(name, content, options)
    return replace(table, path=path, file_digest=hashlib.sha256(content).hexdigest())


def _from_text(name: str, content: bytes, options: TableOptions) -> Table:
    not_text = InputError(
        f'{name}: is not UTF-8 text. Save it as "CSV UTF-8" or as an .xlsx workbook, and try again.'
    )
    if b"\0" in content:
        raise not_text
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    try:
        head = list(islice(lines, HEAD))
        if head and (stated := re.fullmatch(r"sep=([^\"\r\n])\s*", head[0])):
            separator, head[0] = stated[1], ""
        else:
            separator = max(_SEPARATORS, key=lambda candidate: _even_rows(head, candidate))
        if (unread := content.count(b"\n") - len(head)) > 0:  # refuse before the long part
            check_size(name, unread, head[-1].count(separator))
        table = lay_out(name, _records(name, chain(head, lines), separator), "line", options)
    except UnicodeDecodeError:
        raise not_text from None
    if len(table.columns) == 1 and " " in table.columns[0][0]:
        raise InputError(f"{name}: has one column. Separate columns by commas, semicolons or tabs.")
    if _GUARDED.search(content):
        table = _unguarded(table)
    return table if separator == "," else replace(table, notation=Notation(None))


def _unguarded(table: Table) -> Table:
    """`table` without the apostrophes that keep a spreadsheet from running `'=1+1` or `'-ve`."""

    def bare(text: str) -> str:
        return text[1:] if text.startswith("'") and FORMULA_START.match(text, 1) else text

    for k, column in enumerate(table.columns):
        guarded = np.strings.startswith(column, "'")
        if guarded.any():
            table.untidied.setdefault(k, column.copy())
        column[guarded] = [bare(text) for text in column[guarded]]
    return replace(table, headers=tuple(map(bare, table.headers)))


def _even_rows(lines: list[str], separator: str) -> float:
    """How many of `lines` the separator cuts into the same number of cells."""
    widths = Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in lines)
    return max((n for cuts, n in widths.items() if cuts), default=0.5 * (separator == ","))


def _records(name: str, lines: Iterator[str], separator: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))  # a note may be of any length
    # Spaces before an opening quote are padding. Any others are part of the cell.
    padded = re.compile(f'(^|{re.escape(separator)}) *("(?:[^"]|"")*"?)')
    lines = (padded.sub(r"\1\2", line) if ' "' in line else line for line in lines)
    # The added blank line is a record of its own, unless a quote is still open at the end.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=separator)
    start = end = 0
    cells: list[str] = []
    for cells in reader:
        start, end = end + 1, reader.line_num
        if end > start and _joins_rows(cells, separator):
            raise InputError(
                f"{name}, line {start}: opens a quote that takes in the lines below it, which look "
                "like rows. Remove the quote. If they are one cell, put it on one line."
            )
        yield start, cells
    if cells:
        raise InputError(f"{name}, line {start}: opens a quote that is not closed.")


def _joins_rows(cells: list[str], separator: str) -> bool:
    """Whether a record's first line, and at least half of the others, are as wide as a row."""
    lines = [line for line in separator.join(cells).splitlines() if line.strip()]
    wide = [line.count(separator) >= len(cells) - 1 > 0 for line in lines]
    return len(wide) > 1 and wide[0] and 2 * sum(wide[1:]) >= len(wide) - 1


def _from_parquet(name: str, content: bytes, options: TableOptions) -> Table:
    import pandas as pd
    import pyarrow
    from pyarrow.parquet import read_metadata

    try:
        stored = read_metadata(io.BytesIO(content))
        check_size(name, stored.num_rows, stored.num_columns)
        frame = pd.read_parquet(pyarrow.BufferReader(content)).copy()
        pyarrow.default_memory_pool().release_unused()  # it would keep twice the table's size
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name}: is not a Parquet file, or is damaged or cut short.") from error
    return _from_frame(name, frame, options)


def _from_frame(name: str, frame: Any, options: TableOptions) -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A table must be a path or a DataFrame, not {type(frame).__name__}.")
    check_size(name, *frame.shape)
    if frame.empty:
        raise InputError(f"{name}: is empty.")
    if options.id is not None and options.id in frame.index.names and options.id not in frame:
        frame = frame.reset_index(options.id)
    columns, untidied = [], {}
    for k, (_, series) in enumerate(frame.items()):
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub":
            columns.append(series.to_numpy())
        elif series.dtype.kind == "f":
            columns.append(series.to_numpy(np.float64, na_value=np.nan))
        else:
            untidied[k] = series.to_numpy(object, copy=True)
            cells = np.where(series.isna(), "", untidied[k])
            columns.append(np.strings.strip(np.array([str(cell) for cell in cells], TEXT)))
    headers = tuple(map(clean_header, frame.columns))
    return Table(name, headers, tuple(columns), np.arange(len(frame)), untidied=untidied)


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
