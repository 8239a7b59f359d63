"""The noise file: each feature's own size of error, and its physical limits."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fannet.data.names import quoted
from fannet.data.numbers import TEXT
from fannet.data.options import TableOptions, did_you_mean
from fannet.data.reading import TableSource, read_table
from fannet.data.table import Table
from fannet.data.writing import write_table
from fannet.errors import InputError

_HEADERS = {
    "feature": ("feature", "column", "name", "measurement"),
    "noise": ("noise", "error", "size"),
    "min": ("min", "minimum", "lower", "low"),
    "max": ("max", "maximum", "upper", "high"),
}
_FREE_TEXT = ("unit", "units", "source", "sources", "note", "notes")
"""Columns for the reader, which say nothing about the noise."""
_EITHER_WAY = re.compile(r"\A(±|\+\s*/?\s*[-\u2212\u2013])")
_SIGNS = tuple("+-\u2212\u2013＋－")


class NoiseSize(NamedTuple):
    """At level 100 a feature moves by `size`: in its own units, or as a `percent` of its value."""

    size: float
    percent: bool = False
    minimum: float = -math.inf
    maximum: float = math.inf


class NoiseFile(NamedTuple):
    """The `sizes` of features, under their names as the file spells them, in its order."""

    table: Table
    sizes: dict[str, NoiseSize]


def read_noise_file(source: TableSource, decimal: str | None = None) -> NoiseFile:
    table = read_table(source, TableOptions(decimal=decimal), percent_signs=True)
    found = _find_columns(table)
    feature, noise = found["feature"], found["noise"]
    texts = [_EITHER_WAY.sub("", text.strip()).strip() for text in table.texts(noise).tolist()]
    for row, text in enumerate(texts):
        if text.startswith(_SIGNS):
            raise table.fault(
                row,
                noise,
                f"{text!r} has a sign, but noise moves a value both ways. If that is what you "
                "mean, give a size such as 0.3 or ±5%.",
            )
    bare = np.array([text.removesuffix("%").strip() for text in texts], TEXT)
    columns = (*table.columns[:noise], bare, *table.columns[noise + 1 :])
    given = {role: k for role, k in found.items() if role != "feature"}
    values = dict(
        zip(
            given,
            replace(table, columns=columns).numbers([*given.values()]).T.tolist(),
            strict=True,
        )
    )

    sizes = {}
    for row, name in enumerate(table.texts(feature).tolist()):
        limits = {
            f"{role}imum": values[role][row]
            for role in ("min", "max")
            if role in values and not math.isnan(values[role][row])
        }
        size = NoiseSize(values["noise"][row], texts[row].endswith("%"), **limits)
        if not name or name in sizes:
            raise table.fault(row, feature, "each row must name a feature of its own.")
        if not size.size >= 0:
            raise table.fault(row, noise, "give a size such as 0.3 or 5%, or 0 to hold it fixed.")
        if size.minimum > size.maximum:
            raise table.fault(row, given["min"], "the lower limit is above the upper one.")
        sizes[name] = size
    return NoiseFile(table, sizes)


def _find_columns(table: Table) -> dict[str, int]:
    """The column of each role that the file has. Any other must be free text."""
    found = {}
    for role, spellings in _HEADERS.items():
        columns = sorted({k for k in map(table.lookup, spellings) if k is not None})
        if len(columns) > 1:
            names = quoted(table.names[k] for k in columns)
            raise InputError(f"{table.name}: columns {names} each mean {role!r}. Keep one.")
        if columns:
            found[role] = columns[0]
    if "feature" not in found or "noise" not in found:
        raise InputError(
            f"{table.name}: a noise file needs the columns 'feature' and 'noise', and may have "
            f"'min' and 'max'. This one has {quoted(table.names)}."
        )
    known = {*found.values(), *(k for name in _FREE_TEXT for k in table.index.matches(name))}
    unknown = [
        name for k, name in enumerate(table.names) if k not in known and _is_stated(table, k)
    ]
    if unknown:
        raise InputError(
            f"{table.name}: fannet cannot use {quoted(unknown)}, and a result that left it out "
            "could mislead. A noise file's columns are 'feature', 'noise', 'min' and 'max', with "
            "'unit', 'source' and 'note' for free text."
            + did_you_mean(unknown[0].lower(), [*_HEADERS, *_FREE_TEXT])
        )
    return found


def _is_stated(table: Table, column: int) -> bool:
    """Whether a column says anything. An unnamed one may be blank, or hold row numbers."""
    if table.headers[column]:
        return True
    cells = table.texts(column).tolist()
    return any(cells) and not (column == 0 and all(map(str.isdecimal, cells)))


def write_noise_file(path: Path, sizes: Mapping[str, NoiseSize], inputs: Iterable[Path]) -> None:
    rows = [
        (
            name,
            f"{size.size!r}%" if size.percent else repr(size.size),
            *(limit if math.isfinite(limit) else None for limit in (size.minimum, size.maximum)),
        )
        for name, size in sizes.items()
    ]
    write_table(path, list(_HEADERS), rows, inputs)
