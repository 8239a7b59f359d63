"""Dividing a table's rows into named groups: by class, by a column, by cut points, or crossed."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fannet.arrays import Flags, Ints
from fannet.data.names import as_argument
from fannet.data.options import Names
from fannet.data.roles import classes_in, label_key
from fannet.data.table import Table, is_number
from fannet.errors import InputError

BLANK = "(blank)"
MAX_GROUPS = 100
MAX_UNCUT_NUMBERS = 12

_CROSSING = re.compile(r"[+*×,]")
_BELOW = re.compile(r"(<=?|≤|under|below|less than|up to)\s*(?=\d)")
_ABOVE = re.compile(r"(>=?|≥|over|above|more than)\s*(?=\d)")


class Term(NamedTuple):
    """A column of the table, and the points at which to cut it, if any."""

    column: int
    cuts: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Grouping:
    """Row `r` belongs to the group `names[codes[r]]`. The classes are a grouping too.

    terms: the columns that it was made from.
    """

    title: str
    names: Names
    codes: Ints
    terms: tuple[Term, ...] = ()

    @classmethod
    def whole(cls, rows: int) -> "Grouping":
        """Every row in one group."""
        return cls("all rows", ("all rows",), np.zeros(rows, np.int64))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self))

    def among(self, rows: Flags | Ints) -> "Grouping":
        return Grouping(self.title, self.names, self.codes[rows], self.terms)


def group_rows(table: Table, text: str) -> Grouping:
    """The groups that `sex`, `age:50,65` or `sex+age:50` asks for. Empty ones are left out."""
    terms = read_terms(table, text)
    parts = [_by_cuts(table, term) if term.cuts else _by_value(table, term) for term in terms]
    found, codes = np.unique(
        np.column_stack([part.codes for part in parts]), axis=0, return_inverse=True
    )
    if len(found) > MAX_GROUPS:
        raise InputError(
            f"--group {text} makes {len(found):,} groups, and at most {MAX_GROUPS} can be "
            "compared. Use fewer columns or cut points."
        )

    def name(own: Sequence[int]) -> str:
        if len(parts) == 1:
            return parts[0].names[own[0]]
        return ", ".join(
            f"{part.title} {part.names[k]}" for part, k in zip(parts, own, strict=True)
        )

    title = " × ".join(part.title for part in parts)
    return Grouping(title, tuple(map(name, found.tolist())), codes.ravel(), terms)


def read_terms(table: Table, text: str) -> tuple[Term, ...]:
    """The columns and cuts in a `--group`. A sign that is part of a column's name stays so."""
    terms = _crossed(table, text)
    if terms is None:
        for part in re.split(r"[+*×]", text):
            name, colon, cuts = part.rpartition(":")
            table.find((name if colon else part).strip(), "--group")
            if colon and not _cut_points(cuts):
                break
        raise InputError(f"--group {text}: cut points are numbers with commas, as in age:50,65.")
    for term in terms:
        if any(low >= high for low, high in pairwise(term.cuts)):
            raise InputError(f"--group {text}: give the cut points in rising order, each once.")
    if len({term.column for term in terms}) < len(terms):
        raise InputError(f"--group {text}: crosses a column with itself.")
    return terms


def _crossed(table: Table, text: str) -> tuple[Term, ...] | None:
    if (whole := _term(table, text)) is not None:
        return (whole,)
    for sign in reversed(list(_CROSSING.finditer(text))):
        first = _term(table, text[: sign.start()])
        if first is not None and (rest := _crossed(table, text[sign.end() :])):
            return (first, *rest)
    return None


def _term(table: Table, text: str) -> Term | None:
    text = text.strip()
    name, _, tail = text.rpartition(":")
    cuts = _cut_points(tail) if name and text not in table.names else ()
    name = name.strip() if cuts else text
    if not (name.isdecimal() or table.index.matches(name)):
        return None
    return Term(table.find(name, "--group"), cuts)


def _cut_points(text: str) -> tuple[float, ...]:
    try:
        cuts = tuple(map(float, text.split(",")))
    except ValueError:
        return ()
    return cuts if all(map(math.isfinite, cuts)) else ()


def _by_cuts(table: Table, term: Term) -> Grouping:
    """A value on a cut point belongs to the band above it."""
    values = table.numbers([term.column])[:, 0]
    stored = table.columns[term.column].dtype
    # A float32 0.7 lies below the float64 one, yet the user means them to be equal.
    points = np.array(term.cuts, stored if stored.kind == "f" else np.float64)
    cuts = [f"{cut:.15g}" for cut in term.cuts]
    between = (f"{low} to under {high}" for low, high in pairwise(cuts))
    names = (f"under {cuts[0]}", *between, f"{cuts[-1]} and over", BLANK)
    codes = np.where(np.isnan(values), len(names) - 1, np.searchsorted(points, values, "right"))
    return Grouping(table.names[term.column], names, codes)


def _by_value(table: Table, term: Term) -> Grouping:
    """Spellings of one value, such as `F` and `f`, or `1` and `1.0`, are one group."""
    title, values = table.names[term.column], classes_in(table, term.column)
    if len(values) > MAX_UNCUT_NUMBERS and all(map(is_number, values)):
        cuts = np.nanquantile(table.numbers([term.column]), [1 / 3, 2 / 3])
        example = ",".join(dict.fromkeys(f"{float(f'{cut:.2g}'):g}" for cut in cuts))
        raise InputError(
            f"{table.name}: {title!r} holds {len(values):,} different numbers, too many to be "
            f"groups. Give cut points, as in --group {as_argument([title])}:{example}"
        )
    if len(values) > min(MAX_GROUPS, max(MAX_UNCUT_NUMBERS, len(table) // 2)):
        raise InputError(
            f"{table.name}: {title!r} holds {len(values):,} different values in {len(table):,} "
            "rows, too many to be groups. Merge them into fewer, in a column of their own."
        )
    ordered = values if all(map(is_number, values)) else sorted(values, key=_band_order)
    names = tuple(dict.fromkeys([*ordered, BLANK]))
    position = {label_key(name): k for k, name in enumerate(names)}
    texts, codes = table.distinct(term.column)
    own = [position.get(label_key(text), names.index(BLANK)) for text in texts]
    return Grouping(title, names, np.array(own, np.int64)[codes])


def _band_order(name: str) -> tuple[list[str | float], bool]:
    """Sorts names by the numbers in them: `<5`, `5-9`, `10-64`, `over 64`."""
    bare, below = _BELOW.subn("", name.casefold())
    parts = re.split(r"(\d+(?:\.\d+)?)", _ABOVE.sub("", bare).lstrip("(["))
    return [float(part) if k % 2 else part for k, part in enumerate(parts[:2])], not below


def group_columns(groupings: Iterable[Grouping]) -> dict[str, NDArray[np.object_]]:
    """For a table of rows: a column for each grouping, with the name of each row's group."""
    columns = {}
    for grouping in groupings:
        name = f"group.{grouping.title}"
        while name in columns:  # one column, cut in several ways
            name += "'"
        columns[name] = np.array(grouping.names, object)[grouping.codes]
    return columns
