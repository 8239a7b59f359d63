"""The `when` of an error sheet, such as `sex=F and age>=65`. It is parsed, and never evaluated."""

import math
import operator
import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags
from fannet.data.names import plain
from fannet.data.table import Table
from fannet.errors import InputError

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SPELLINGS = {"==": "=", "≤": "<=", "≥": ">=", "≠": "!=", "<>": "!="}
_QUOTED = r""""[^"]*"|'[^']*'"""
_COMPARISON = re.compile(
    rf"\s*({_QUOTED}|[^<>=!≤≥≠]+?)\s*(<=|>=|!=|==|<>|[<>=≤≥≠])\s*({_QUOTED}|[^<>=!≤≥≠]*?)"
    r"\s*(?:\Z|\sand\s(?=.*[<>=≤≥≠]))",
    re.IGNORECASE,
)
_TRUTHS = {"true": 1.0, "false": 0.0}


class Comparison(NamedTuple):
    """`sign` is `=`, `!=`, or one of `_ORDERS`. An empty `value` stands for a blank cell."""

    column: str
    sign: str
    value: str

    def holds(self, table: Table) -> Flags:
        """[rows]. A blank cell is equal to no value, and neither above nor below one."""
        column = table.find(self.column, "the noise file's 'when'")
        number = _number(self.value)
        if table.columns[column].dtype == np.float32:  # whose 0.7 is below float64's
            number = float(np.float32(number))
        if self.sign in _ORDERS:
            return _ORDERS[self.sign](table.numbers([column])[:, 0], number)
        texts, codes = table.distinct(column)
        equal = np.array([self.names(text) for text in texts])[codes]
        if not math.isnan(number):
            with suppress(InputError):  # a column of numbers may write 2 as 2,0
                equal |= table.numbers([column])[:, 0] == number
        return equal if self.sign == "=" else ~equal

    def names(self, text: str) -> bool:
        """Whether `text` is the value, in any letter case, or as the same number."""
        return plain(text) == plain(self.value) or _number(text) == _number(self.value)


@lru_cache(maxsize=1024)
def parse_condition(text: str) -> tuple[Comparison, ...]:
    """The comparisons that must all hold. Raises `ValueError`, with the cause."""
    comparisons, place = [], 0
    while place < len(text):
        if not (found := _COMPARISON.match(text, place)):
            raise ValueError(
                f"{text!r} is not a condition such as sex=F, age>=65, or two joined by 'and'."
            )
        column, value = (_unquoted(found[part]) for part in (1, 3))
        sign = _SPELLINGS.get(found[2], found[2])
        if sign in _ORDERS and math.isnan(_number(value)):
            raise ValueError(f"{sign} compares with a number, such as 65 or 1.5, not {value!r}.")
        comparisons.append(Comparison(column, sign, value))
        place = found.end()
    return tuple(comparisons)


def rows_where(table: Table, condition: str) -> Flags:
    """[rows]: where `condition` holds. An empty one holds everywhere."""
    rows = np.ones(len(table), bool)
    for comparison in parse_condition(condition):
        rows &= comparison.holds(table)
    return rows


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _number(text: str) -> float:
    """NaN if `text` is no number. True and False are 1 and 0."""
    try:
        return float(text)
    except ValueError:
        return _TRUTHS.get(text.lower(), math.nan)
