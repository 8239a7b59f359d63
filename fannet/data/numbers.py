"""Numbers as spreadsheets write them. A cell that could mean two numbers is never guessed."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fannet.arrays import Floats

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


class Notation(NamedTuple):
    """The decimal `mark`, if it is known. If the user `stated` it, the other groups thousands."""

    mark: str | None
    stated: bool = False


def is_number(text: str) -> bool:
    text = text.translate(_LOOK_ALIKES)
    return any(pattern.fullmatch(text) for pattern in _WITH_DECIMAL.values())


def is_word(text: str) -> bool:
    """Whether a cell is neither a number nor missing."""
    return text.lower() not in MISSING and not is_number(text)


def find_notation(columns: Sequence[Texts], usual: str | None) -> Notation:
    """The one decimal mark that some cell shows beyond doubt; `usual` if no cell shows any."""
    shown: list[str] = []
    for column in columns:
        cells = column.tolist()
        shown += [mark for mark in _OTHER if mark not in shown and _shows(cells, mark)]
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
