"""A table as it was read, and its numbers as spreadsheets write them."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fannet.arrays import Floats, Ints, Selection
from fannet.data.names import NameIndex, listed, quoted
from fannet.data.options import did_you_mean
from fannet.errors import InputError
from fannet.threads import for_rows

# Numbers as spreadsheets write them. A cell that could mean two numbers is never guessed.


Texts = NDArray[Any]
"""An array of `TEXT`."""
TEXT = np.dtypes.StringDType()

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?"})
"""Spellings of a missing cell, in lower case."""

_OTHER = {".": ",", ",": "."}
_WITH_DECIMAL = {
    mark: re.compile(
        rf"[+-]?(?=\D?\d)(\d*|[1-9]\d{{0,2}}([{other} '’]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, other in _OTHER.items()
}
_LOOK_ALIKES = str.maketrans("\u2212\u00a0\u202f\u2009．－", "-   .-")
TWO_READINGS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
"""1,234 and 1.234, whose mark may set off either decimals or thousands."""
_BEYOND = re.compile(r"([<≤＜]|[>≥＞])=?\s*(.+)")


class Notation(NamedTuple):
    """The decimal `mark`, if it is known. If the user `stated` it, the other groups thousands.

    censored: how `--censored` reads a result such as `<10`, if it is given.
    """

    mark: str | None
    stated: bool = False
    censored: str | None = None


def is_number(text: str) -> bool:
    text = text.translate(_LOOK_ALIKES)
    return any(pattern.fullmatch(text) for pattern in _WITH_DECIMAL.values())


def detection_limit(text: str) -> str | None:
    """The number in a result such as `<10` or `>600`."""
    found = _BEYOND.fullmatch(text)
    return found[2] if found and is_number(found[2]) else None


def is_word(text: str) -> bool:
    """Whether a cell is neither a number nor missing."""
    return text.lower() not in MISSING and not is_number(text)


def find_notation(
    columns: Sequence[Texts], usual: str | None, plain: Sequence[Texts] = ()
) -> Notation:
    """The one decimal mark that some cell shows beyond doubt; `usual` if no cell shows any.

    `plain` are further columns, which are known to hold no comma.
    """
    shown: list[str] = []
    for column in columns:
        cells = column.tolist()
        shown += [mark for mark in _OTHER if mark not in shown and _shows(cells, mark)]
    if "." not in shown and any(_shows(column.tolist(), ".") for column in plain):
        shown.append(".")
    return Notation(usual if not shown else shown[0] if len(shown) == 1 else None)


def _shows(cells: list[str], mark: str) -> bool:
    own, other = _WITH_DECIMAL[mark], _WITH_DECIMAL[_OTHER[mark]]
    return mark in "".join(cells) and any(
        mark in cell and own.fullmatch(cell) and not other.fullmatch(cell) for cell in cells
    )


def read_number(text: str, notation: Notation) -> float:
    """The value of one cell, NaN if it is missing. `ValueError` says what is wrong with it."""
    if text.lower() in MISSING:
        return math.nan
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    if limit := detection_limit(text):
        return _read_censored(read_number(limit, notation), text[0] in "<≤＜", notation.censored)
    text = text.translate(_LOOK_ALIKES)
    marks = [mark for mark, pattern in _WITH_DECIMAL.items() if pattern.fullmatch(text)]
    if doubtful := TWO_READINGS.fullmatch(text):
        sign = doubtful[1]
        if notation.mark is None or not (notation.stated or notation.mark == sign):
            as_decimal, as_thousands = ("point", "comma") if sign == "." else ("comma", "point")
            raise ValueError(
                f"could be {float(text.replace(',', '.')):g} (add --decimal {as_decimal}) or "
                f"{text.replace(sign, '')} (add --decimal {as_thousands})"
            )
        marks = [notation.mark]
    if not marks:
        raise ValueError("is not a number")
    return float(re.sub(f"[{_OTHER[marks[0]]} '’]", "", text).replace(",", "."))


def _read_censored(limit: float, below: bool, rule: str | None) -> float:
    if rule is None:
        raise ValueError(
            "is not a number. To read a result beyond a detection limit as that limit, add "
            "--censored limit. To read one below it as half of it, add --censored half"
        )
    if rule == "limit" or not below:
        return limit
    if limit <= 0:
        raise ValueError(
            "has a limit that is not above 0, so half of it will not do. Give --censored limit"
        )
    return limit / 2


class BadCell(Exception):
    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


def read_column(column: Texts, notation: Notation) -> Floats:
    """The values of a column. Plain numbers are converted at once, and others cell by cell."""
    cells = column.tolist()
    joined = "".join(cells)
    # `float` would take 1_0 for ten, and any point for a decimal one.
    if "_" not in joined and (notation.mark == "." or "." not in joined):
        texts = [cell.replace(",", ".") for cell in cells] if notation.mark == "," else cells
        with suppress(ValueError):
            return np.array([float(text) if text else math.nan for text in texts])
    values = {}
    for cell in dict.fromkeys(cells):
        try:
            values[cell] = read_number(cell, notation)
        except ValueError as error:
            raise BadCell(cells.index(cell), str(error)) from None
    return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))


# A table as it was read: named columns, and the place in the file that each row came from.


MAX_BYTES = 2**30
MAX_ROWS = 2_000_000
MAX_CELLS = 50_000_000


def check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{name}: is too large. A table may have {MAX_ROWS:,} rows and {MAX_CELLS:,} cells; "
            "split it, or drop the columns that the model does not read."
        )


class Parsed(NamedTuple):
    """The `values` of `texts` whose every cell is missing, or a number as programs write them."""

    texts: Texts
    values: Floats


@dataclass(frozen=True, eq=False)
class Table:
    """At least one row of cells. Columns are referred to by position.

    name: what messages call it.
    headers: each column's name; "" where it has none.
    columns: each either stripped text, or numbers if the source stores them as such.
    lines [rows]: where each row is in the source, which calls that a `line_word`.
    notation: the decimal mark that the user stated, or else the usual one for this source.
    notes: what the reader decided and the user should know.
    untidied: by column, the cells before they were tidied into `columns`; see `written`.
    parsed: by column, what the reader has converted already. It is void once that is replaced.
    origin [rows]: if some rows were left out, the number from 0 that each had before.
    frame: the user's own DataFrame, if that is the source, with all its rows.
    widened: the columns that the frame stores as float32, and that are float64 here.
    wrapped: by column, the numpy type behind one of pandas' own whole numbers, such as `Int16`.
    container: what the user holds it in, if not in a file. A model may read each in its own way.
    """

    name: str
    headers: tuple[str, ...]
    columns: tuple[NDArray[Any], ...]
    lines: Ints
    line_word: str = "row"
    notation: Notation = Notation(".")  # noqa: RUF009
    notes: tuple[str, ...] = ()
    path: Path | None = None
    file_digest: str | None = None
    untidied: dict[int, NDArray[Any]] = field(default_factory=dict)
    parsed: dict[int, Parsed] = field(default_factory=dict, repr=False)
    origin: Ints | None = None
    frame: Any = field(default=None, repr=False)
    widened: frozenset[int] = frozenset()
    wrapped: dict[int, np.dtype] = field(default_factory=dict)
    container: Literal["pandas", "polars", "array"] | None = None

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The headers, with `column3` for a third column that has none."""
        return tuple(header or f"column{k}" for k, header in enumerate(self.headers, 1))

    @cached_property
    def index(self) -> NameIndex:
        return NameIndex(self.names)

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the file, or of a DataFrame's names and cells."""
        if self.file_digest:
            return self.file_digest
        digest = hashlib.sha256(repr(self.headers).encode())
        for column in self.columns:
            digest.update(repr(column.tolist()).encode())
        return digest.hexdigest()

    @cached_property
    def quick_digest(self) -> str:
        """As `digest`, but a DataFrame's real numbers count by their bits, not as text.

        That is many times faster. Files of format 1 hold `digest`.
        """
        if self.file_digest:
            return self.file_digest
        kinds = [column.dtype.kind == "f" for column in self.columns]
        digest = hashlib.sha256(repr((self.headers, len(self), kinds)).encode())
        for column, real in zip(self.columns, kinds, strict=True):
            if real:
                values = np.array(column, "<f8")
                values[np.isnan(values)] = np.nan  # there are many bit patterns for NaN
                digest.update(values.data)
            else:
                digest.update(repr(column.tolist()).encode())
        return digest.hexdigest()

    @property
    def row_numbers(self) -> Ints:
        """What output calls each row: its place among the user's rows, from 0."""
        return np.arange(len(self)) if self.origin is None else self.origin

    def take(self, rows: Selection) -> "Table":
        return replace(
            self,
            columns=tuple(cells[rows] for cells in self.columns),
            lines=self.lines[rows],
            untidied={column: cells[rows] for column, cells in self.untidied.items()},
            parsed={},
            origin=self.row_numbers[rows],
        )

    def lookup(self, name: str) -> int | None:
        """The column called `name`, if there is one."""
        found = self.index.matches(name)
        if len(found) > 1:
            raise InputError(
                f"{self.name}: {name!r} could be any of columns {listed(k + 1 for k in found)}. "
                "Give each column a name of its own."
            )
        return found[0] if found else None

    def find(self, name: str, asked_by: str) -> int:
        """The column that the option `asked_by` names, or numbers from 1."""
        found = self.lookup(name)
        if found is not None:
            return found
        numbered = name.isdecimal() and not any(header.isdecimal() for header in self.headers)
        if numbered and 1 <= int(name) <= len(self.columns):
            return int(name) - 1
        hint = did_you_mean(name, self.names) or f" Its columns are {quoted(self.names, 20)}."
        raise InputError(f"{self.name}: has no column {name!r}, which {asked_by} names.{hint}")

    def fault(self, row: int, column: int, cause: str) -> InputError:
        """The error for one cell."""
        place = f"{self.line_word} {self.lines[row]}, column {self.names[column]!r}"
        return InputError(f"{self.name}, {place}: {cause}")

    def written(self, column: int) -> NDArray[Any]:
        """A column exactly as its source has it: a file's `TEXT`, or a DataFrame's own values."""
        return self.untidied.get(column, self.columns[column])

    def dtypes(self, columns: Sequence[int | None]) -> tuple[np.dtype, ...]:
        """The type in which each of `columns` is stored. Text is read as float64."""
        stored = [None if k is None else self.columns[k].dtype for k in columns]
        return tuple(np.dtype(float) if own is None or own.kind == "T" else own for own in stored)

    def texts(self, column: int, rows: Selection = slice(None)) -> Texts:
        """A column as text. A stored number that is missing is "", and a whole one has no point."""
        cells = self.columns[column][rows]
        if cells.dtype.kind == "T":
            return cells
        texts = cells.astype(TEXT)
        if cells.dtype.kind == "f":
            whole = (cells == np.trunc(cells)) & (np.abs(cells) < 2**53)
            texts[whole] = cells[whole].astype(np.int64).astype(TEXT)
            texts[np.isnan(cells)] = ""
        return texts

    def distinct(self, column: int) -> tuple[list[str], Ints]:
        """A column's texts in order of first appearance, and each row's position among them."""
        cells = self.columns[column]
        if cells.dtype.kind == "T":
            seen: dict[str, int] = {}
            codes = [seen.setdefault(text, len(seen)) for text in cells.tolist()]
            return list(seen), np.array(codes, np.int64)
        values = np.unique(cells)  # asking it for the rest takes a far slower sort
        by_value, first = np.searchsorted(values, cells), np.full(len(values), len(cells))
        np.minimum.at(first, by_value, np.arange(len(cells)))
        order = np.argsort(first)
        return self.texts(column, first[order]).tolist(), np.argsort(order)[by_value]

    def holds_numbers(self, column: int) -> bool:
        """Whether any cell of a column is a number, or True or False."""
        cells = self.columns[column]
        if cells.dtype.kind != "T" or column in self.censored:
            return True
        return any(is_number(cell) or cell.lower() in ("true", "false") for cell in cells)

    @cached_property
    def censored(self) -> dict[int, int]:
        """With `--censored`: how many results are beyond a limit, in each column of numbers."""
        found = {}
        for column, cells in enumerate(self.columns if self.notation.censored else ()):
            texts = Counter(cells.tolist() if cells.dtype.kind == "T" else ())
            words = [text for text in texts if is_word(text)]
            if words and all(map(detection_limit, words)):
                found[column] = sum(texts[word] for word in words)
        return found

    def _notation_of(self, columns: Sequence[int]) -> Notation:
        if self.notation.stated:
            return self.notation
        texts = [k for k in columns if self.columns[k].dtype.kind == "T"]
        plain = [self.columns[k] for k in texts if self._is_parsed(k)]
        others = [self.columns[k] for k in texts if not self._is_parsed(k)]
        if self.notation.censored:  # whose limits may show the decimal mark too
            others = [np.strings.lstrip(cells, "<≤＜>≥＞= ") for cells in others]
        return self.notation._replace(mark=find_notation(others, self.notation.mark, plain).mark)

    def _is_parsed(self, column: int) -> bool:
        return column in self.parsed and self.parsed[column].texts is self.columns[column]

    def numbers(self, columns: Sequence[int], jobs: int = 1) -> Floats:
        """The values [rows, len(columns)], finite or NaN for a missing cell."""
        chosen = [self.columns[column] for column in columns]
        notation = self._notation_of(columns)
        values, stored = np.empty((len(self), len(columns))), list(chosen)
        for k, cells in enumerate(chosen):
            if cells.dtype.kind != "T":
                continue
            if notation.mark == "." and self._is_parsed(columns[k]):
                stored[k] = self.parsed[columns[k]].values
                continue
            try:
                values[:, k] = read_column(cells, notation)
            except BadCell as bad:
                cause = f"{quoted([cells[bad.row]])} {bad.cause}.{self._advice(bad.row, columns)}"
                raise self.fault(bad.row, columns[k], cause) from None
            stored[k] = values[:, k]

        def copy(part: slice) -> bool:
            """Turn the columns into rows, within the cache. Says whether any cell is infinite."""
            values[part] = np.array([cells[part] for cells in stored], np.float64).T
            return bool(np.isinf(values[part]).any())

        if columns and any(for_rows(copy, *values.shape, jobs)):
            row, k = np.argwhere(np.isinf(values))[0]
            raise self.fault(row, columns[k], f"{str(chosen[k][row])!r} is not a finite number.")
        return values

    def owning(self, read: dict[int, Floats]) -> "Table":
        """The same table, which a change to its source can no longer reach.

        Stored numbers are copied, but a float64 column that has been `read` becomes that array.
        """

        def owned(column: int, cells: NDArray[Any]) -> NDArray[Any]:
            if cells.dtype == np.float64 and column in read:
                return read[column]
            return cells if cells.dtype.kind == "T" else cells.copy()

        return replace(self, columns=tuple(map(owned, count(), self.columns)), parsed={})

    def _advice(self, row: int, columns: Sequence[int]) -> str:
        first = (str(self.columns[column][0]) for column in columns)
        if row or any(is_number(cell) or detection_limit(cell) for cell in first):
            return ""
        if not any(self.headers):
            return f" If that {self.line_word} names the columns, leave out --no-header."
        return f" If that {self.line_word} holds units or a second header, delete it."
