"""Reading a table from a text, ARFF, xlsx or Parquet file, or from a DataFrame or an array."""

import csv
import hashlib
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice, starmap, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fannet.data.layout import HEAD, Record, clean_header, lay_out
from fannet.data.numbers import TEXT, Notation
from fannet.data.options import GivenLabels, TableOptions
from fannet.data.table import MAX_BYTES, Table, check_size
from fannet.data.writing import FORMULA_START
from fannet.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

TableSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Table"

_SEPARATORS = "\t;|,"
"""A comma comes last, since it may be the decimal mark of a file that uses one of the others."""
_ARFF_NAME = re.compile(r"""@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""", re.IGNORECASE)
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
        table = _from_memory(source, options)
        if not borrow:
            table = table.owning({})
    if isinstance(options.label, GivenLabels):
        table = _with_labels(table, source, options.label)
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
        from fannet.data.parquet import parquet_frame

        table = _from_frame(name, parquet_frame(name, content), options)
    elif suffix == ".arff":
        table = _from_text(name, content, options, _from_arff)
    elif suffix == ".onnx":
        raise InputError(f"{name}: is a model, not a table. Name the model first, then the table.")
    else:
        table = _from_text(name, content, options, _from_separated)
    return replace(table, path=path, file_digest=hashlib.sha256(content).hexdigest())


def _from_text(
    name: str,
    content: bytes,
    options: TableOptions,
    read: Callable[[str, Iterator[str], int, TableOptions], Table],
) -> Table:
    """`read` is given the name, the lines, and how many there are."""
    not_text = InputError(
        f'{name}: is not UTF-8 text. Save it as "CSV UTF-8" or as an .xlsx workbook, and try again.'
    )
    if b"\0" in content:
        raise not_text
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    try:
        table = read(name, lines, content.count(b"\n"), options)
    except UnicodeDecodeError:
        raise not_text from None
    return _unguarded(table) if _GUARDED.search(content) else table


def _from_separated(name: str, lines: Iterator[str], count: int, options: TableOptions) -> Table:
    head = list(islice(lines, HEAD))
    if any(line.lower().startswith("@attribute") for line in head):
        raise InputError(f"{name}: looks like an ARFF file. Give it the suffix .arff.")
    if head and (stated := re.fullmatch(r"sep=([^\"\r\n])\s*", head[0])):
        separator, head[0] = stated[1], ""
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _even_rows(head, candidate))
    filled = [line.split() for line in head if line.strip()]
    spaced = len(filled) > 1 and len(filled[-1]) > 1 and not any(separator in line for line in head)
    if count > len(head) > 0:  # refuse before the long part
        check_size(
            name, count - len(head), len(filled[-1]) if spaced else head[-1].count(separator)
        )
    if spaced:
        bare = (line.strip() for line in chain(head, lines))
        records = csv.reader(bare, delimiter=" ", skipinitialspace=True)
        return lay_out(name, enumerate(records, 1), "line", options)
    table = lay_out(name, _records(name, chain(head, lines), separator), "line", options)
    if len(table.columns) == 1 and " " in table.columns[0][0]:
        raise InputError(f"{name}: has one column. Separate columns by commas, semicolons or tabs.")
    return table if separator == "," else replace(table, notation=Notation(None))


def _from_arff(name: str, lines: Iterator[str], count: int, options: TableOptions) -> Table:
    """Weka's format: a line for each column, then `@data`, and then rows as in a CSV file."""
    numbered = ((number, line.strip()) for number, line in enumerate(lines, 1))
    kept = ((number, line) for number, line in numbered if not line.startswith("%"))
    header = takewhile(lambda entry: entry[1].lower() != "@data", kept)
    names = [found[found.lastindex or 0] for _, line in header if (found := _ARFF_NAME.match(line))]
    if not names:
        raise InputError(f"{name}: is not an ARFF file, since it has no @attribute line.")
    check_size(name, count - len(names), len(names))

    def cells(number: int, line: str) -> Record:
        if line.startswith("{"):
            raise InputError(f"{name}, line {number}: is sparse ARFF. Save it as dense, or as CSV.")
        quote = "'" if re.search(r"(^|,)\s*'", line) else '"'
        read = csv.reader([line], quotechar=quote, escapechar="\\", skipinitialspace=True)
        return number, ["" if cell.strip() == "?" else cell.strip() for cell in next(read, [])]

    records = chain([(1, names)], starmap(cells, kept))
    return lay_out(name, records, "line", replace(options, no_header=False))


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
        return replace(table, headers=("",) * source.shape[1])
    if (frame := pandas_frame(source)) is None:
        raise InputError(
            "A table must be a path or a DataFrame, of pandas or polars, or an array with two "
            f"axes, not {type(source).__name__}."
        )
    return _from_frame("the DataFrame", frame, options)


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
