"""Which column holds the labels, which names the rows, and which could be a model's inputs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fannet.arrays import Ints
from fannet.data.names import as_argument
from fannet.data.options import GivenLabels, TableOptions
from fannet.data.table import Table
from fannet.errors import InputError

_IDENTIFIER = re.compile(
    r"(.*[\W_])?id|id[\W_].*|index|idx|mrn|row|#|no\.?"
    r"|(patient|subject|sample|record|case|row)[\W_]*(id|no\.?|nr|num|number|code)?",
    re.IGNORECASE,
)


class Roles(NamedTuple):
    """Columns by position. `inputs` is what `--inputs` named; `rest` has no other role."""

    label: int | None
    id: int | None
    inputs: list[int] | None
    rest: list[int]


def assign_roles(table: Table, options: TableOptions, *, labelled: bool = True) -> Roles:
    identifier = None if options.id is None else table.find(options.id, "--id")
    ignored = {table.find(name, "--ignore") for name in options.ignore or ()}
    inputs = [table.find(name, "--inputs") for name in options.inputs or ()]
    rest = [k for k in range(len(table.columns)) if k != identifier and k not in ignored]
    if not labelled:
        label = None
    elif isinstance(options.label, GivenLabels):
        label = len(table.columns) - 1
    elif options.label is not None:
        label = table.find(options.label, "--label")
    elif (named := table.lookup("label")) is not None and named in rest:
        label = named
    elif rest:
        label = rest[-1]
    else:
        raise InputError(f"{table.name}: --ignore and --id leave no column.")
    for k, column in enumerate(inputs):
        name = table.names[column]
        if column == label:
            raise InputError(
                f"{table.name}: {name!r} is both the label and one of --inputs. "
                "Name the column of true classes with --label."
            )
        if column in ignored or column in inputs[:k]:
            raise InputError(f"{table.name}: --inputs and --ignore name {name!r} more than once.")
    return Roles(label, identifier, inputs or None, [k for k in rest if k != label])


def looks_like_identifier(table: Table, column: int) -> bool:
    return bool(_IDENTIFIER.fullmatch(table.headers[column]))


def counts_rows(table: Table, column: int) -> bool:
    """Whether a column just numbers the rows, from any start."""
    first = table.texts(column, slice(1))[0]
    if len(table) < 5 or not first.isdecimal():
        return False
    start = int(first)
    # Writing numbers as text is slow, and the first few rule out nearly every column.
    return all(
        text == str(start + k)
        for rows in (slice(5), slice(None))
        for k, text in enumerate(table.texts(column, rows))
    )


def without_row_names(table: Table, columns: Sequence[int]) -> list[int]:
    """`columns`, less those that a header leaves unnamed: a saved index, or an empty margin."""
    if not any(table.headers):
        return list(columns)
    first_named = next(k for k, header in enumerate(table.headers) if header)
    return [
        k for k in columns if table.headers[k] or (k > first_named and (table.texts(k) != "").any())
    ]


def refuse_identifiers(table: Table, suspects: Sequence[int]) -> None:
    """Stop before a column that names rows is taken for a measurement."""
    if suspects:
        name = table.names[suspects[0]]
        raise InputError(
            f"{table.name}: column {name!r} looks like an identifier, but would be read as an "
            f"input. Add --id {as_argument([name])}, or list the inputs with --inputs."
        )


def row_names(table: Table, roles: Roles) -> tuple[list[str] | None, Ints]:
    """Each row's id, if there is such a column, and a number that one patient's rows share."""
    if roles.id is None:
        return None, np.arange(len(table))
    ids, patients = table.distinct(roles.id)
    if "" in ids:  # rows with no id are nobody's repeats
        blank = patients == ids.index("")
        patients = np.where(blank, len(ids) + np.arange(len(table)), patients)
        patients = np.unique(patients, return_inverse=True)[1]
    return table.texts(roles.id).tolist(), patients
