"""How the cells of a table's row become a point, which is what a scorer reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.data.table import Table

OwnCells = dict[int, Any]
"""For some columns, the table's cells [rows] as the user's model is given them: an array of
categories, or the pandas array of a column that is to reach a fitted object untouched."""


class Dtypes(NamedTuple):
    """columns: the numpy or pandas type of each of a model's columns in the user's table.
    polars: whether that is a polars DataFrame, which most transformers read as float64.
    widened: the columns that are read as float64 but stored as float32, as pandas' `Float32` is.
    wrapped: each column of pandas' own whole numbers, with the numpy type behind it. scikit-learn
        reads those as float64, but a numpy function computes in that type.
    """

    columns: tuple[Any, ...] = ()
    polars: bool = False
    widened: frozenset[int] = frozenset()
    wrapped: tuple[tuple[int, np.dtype], ...] = ()

    @classmethod
    def of(cls, table: Table, places: Sequence[int | None]) -> "Dtypes":
        """Those of the table's columns at `places`."""
        widened = frozenset(j for j, place in enumerate(places) if place in table.widened)
        wrapped = tuple((j, table.wrapped[k]) for j, k in enumerate(places) if k in table.wrapped)
        return cls(table.dtypes(places), table.container == "polars", widened, wrapped)

    @property
    def narrowed(self) -> tuple[int, ...]:
        """The columns that round a noisy value to float32."""
        stored = enumerate(self.columns)
        return tuple(j for j, own in stored if own == np.float32 or j in self.widened)


class Indicator(NamedTuple):
    """A coordinate that is 1 where `column` holds `category` (None: is missing), and else 0."""

    column: int
    category: int | None


def as_text(value: Any) -> str:
    """A label or a category as a table would hold it: whole numbers have no decimal point."""
    if isinstance(value, float):
        single = np.float32(value)
        return str(int(value)) if value.is_integer() else str(single if single == value else value)
    return str(value)


def only_count(classes: tuple[str, ...]) -> bool:
    """Whether classes are just called 0, 1, 2 and so on."""
    return classes == tuple(map(str, range(len(classes))))


def rows_of(own: OwnCells, rows: Ints | slice) -> OwnCells:
    return {column: cells[rows] for column, cells in own.items()}


def without_blanks(cells: Floats) -> Floats:
    """`cells` [rows, columns], with each blank replaced by its column's first value."""
    blank = np.isnan(cells)
    firsts = cells[blank.argmin(axis=0), np.arange(cells.shape[1])]
    return np.where(blank, np.nan_to_num(firsts), cells)


def plain_dtypes(dtypes: Dtypes) -> Dtypes:
    """As numpy types. scikit-learn reads pandas' own as float64."""
    plain = tuple(
        own if isinstance(own, np.dtype) and own.kind in "biuf" else np.dtype(float)
        for own in dtypes.columns
    )
    return dtypes._replace(columns=plain)


def narrow_dtypes(dtypes: Dtypes) -> Dtypes | None:
    """As numpy types, if any rounds a value, or makes scikit-learn compute in under float64."""
    plain = plain_dtypes(dtypes)
    numbers = [own for own in plain.columns if own.kind != "b"]
    narrow = any(np.result_type(own, np.float32) == np.float32 for own in numbers)
    return plain if narrow or dtypes.widened or dtypes.wrapped else None


def encode(cells: Floats, indicators: tuple[Indicator, ...]) -> Floats:
    """Cells [rows, columns] as points: their values, 0 if missing, and then the indicators."""
    cells = np.asarray(cells, dtype=np.float64)
    missing = np.isnan(cells)
    flags = [
        missing[:, column] if category is None else cells[:, column] == category
        for column, category in indicators
    ]
    return np.column_stack([np.where(missing, 0.0, cells), *flags])


def decode(points: Floats, indicators: tuple[Indicator, ...]) -> Floats:
    """The cells that `encode` made `points` [..., inputs] from. They may be `points` itself."""
    if not indicators:
        return np.asarray(points, dtype=np.float64)
    width = points.shape[-1] - len(indicators)
    cells = np.array(points[..., :width], dtype=np.float64)
    is_set = points[..., width:] > 0.5
    for place in np.flatnonzero(is_set.any(axis=tuple(range(points.ndim - 1)))).tolist():
        column, category = indicators[place]
        if category is None:
            cells[..., column] = np.where(is_set[..., place], np.nan, cells[..., column])
    return cells
