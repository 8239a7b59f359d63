"""A table of numbers and labels, read with no model to match it to: training data, say."""

from dataclasses import dataclass

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.data.labels import classes_in, match_labels
from fannet.data.names import as_argument
from fannet.data.options import Names, TableOptions
from fannet.data.reading import TableSource, read_table
from fannet.data.roles import (
    assign_roles,
    looks_like_identifier,
    refuse_identifiers,
    row_names,
    without_row_names,
)
from fannet.data.table import Table
from fannet.errors import InputError


@dataclass(frozen=True, eq=False)
class Labelled:
    """cells [rows, features]: the `columns` of `table` called `names`; NaN where one is missing.
    labels [rows]: positions in `classes`.
    ids, patients: as `roles.row_names` gives them.
    """

    table: Table
    columns: tuple[int, ...]
    names: Names
    cells: Floats
    label_column: int
    classes: Names
    labels: Ints
    ids: list[str] | None
    patients: Ints


def read_labelled(
    source: TableSource,
    options: TableOptions | None = None,
    *,
    classes: Names | None = None,
    allow_missing: bool = False,
) -> Labelled:
    """Take `--inputs`, or else every column with no other role, as the features."""
    options = options or TableOptions()
    table = read_table(source, options)
    roles = assign_roles(table, options)
    assert roles.label is not None
    columns = roles.inputs or without_row_names(table, roles.rest)
    if not columns:
        raise InputError(f"{table.name}: has no column besides the label.")
    if roles.inputs is None:
        refuse_identifiers(table, [k for k in columns if looks_like_identifier(table, k)])
        if words := [table.names[k] for k in columns if not table.holds_numbers(k)]:
            raise InputError(
                f"{table.name}: column {words[0]!r} holds no numbers. Code it as numbers, or "
                f"leave it out with --ignore {as_argument(words)}"
            )
    cells = table.numbers(columns)
    if not allow_missing and np.isnan(cells).any():
        row, k = np.argwhere(np.isnan(cells))[0]
        raise table.fault(row, columns[k], "the value is missing. Fill it in, or delete the row.")
    classes = classes or classes_in(table, roles.label)
    labels = match_labels(table, roles.label, classes)
    names = tuple(table.names[k] for k in columns)
    return Labelled(
        table, tuple(columns), names, cells, roles.label, classes, labels, *row_names(table, roles)
    )
