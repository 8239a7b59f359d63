"""Matching the labels of a table to classes."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from fannet.arrays import Ints
from fannet.data.names import as_argument, plain, quoted
from fannet.data.numbers import MISSING
from fannet.data.table import Table

_NO_LABEL = MISSING - {"none"}  # a usual name for a class, as in none, mild, severe
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d{1,3})?")


def label_key(text: str) -> str | Decimal:
    """One value for `1`, `1.0` and `True`, and for `Benign` and `benign`."""
    text = plain(text).replace("\u2212", "-")
    text = {"true": "1", "false": "0"}.get(text, text)
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text


def positions_among(texts: Sequence[str], choices: Sequence[str]) -> Ints:
    """Each text's position in `choices`, or -1. A loose match counts only if it is the only one."""
    exact = {choice: position for position, choice in enumerate(choices)}
    loose: dict[str | Decimal, int] = {}
    for position, key in enumerate(map(label_key, choices)):
        loose[key] = -1 if key in loose else position
    found = [exact[text] if text in exact else loose.get(label_key(text), -1) for text in texts]
    return np.array(found, np.int64)


def classes_in(table: Table, column: int) -> tuple[str, ...]:
    """The classes that a column holds, each as first spelt: numbers in order, then names."""
    spellings: dict[str | Decimal, str] = {}
    for text in table.distinct(column)[0]:
        if text.lower() not in _NO_LABEL:
            spellings.setdefault(label_key(text), text)
    order = sorted(spellings, key=lambda key: (isinstance(key, str), key))
    return tuple(spellings[key] for key in order)


def match_labels(
    table: Table, column: int, classes: Sequence[str], predicted: Ints | None = None
) -> Ints:
    """Each row's position in `classes`. The model's `predicted` classes improve the error."""
    texts, codes = table.distinct(column)
    labels = positions_among(texts, classes)[codes]
    if (labels < 0).any():
        row = int(labels.argmin())
        text = texts[codes[row]]
        if text.lower() in _NO_LABEL:
            cause = "the label is missing. Fill it in, or delete the row."
        else:
            cause = (
                f"the model never gives the label {quoted([text])}; its classes are "
                f"{quoted(classes, 12)}. {_advice(table, column, classes, predicted)}"
            )
        raise table.fault(row, column, cause)
    return labels


def _advice(table: Table, column: int, classes: Sequence[str], predicted: Ints | None) -> str:
    own = classes_in(table, column)
    if len(own) > len(classes) or predicted is None:
        return "Correct the cell, or name the column of true classes with --label."
    if len(own) < len(classes):
        return f"Name all {len(classes)} classes, in the order of the model's, with --classes."
    from scipy.optimize import linear_sum_assignment

    texts, codes = table.distinct(column)
    labels = positions_among(texts, own)[codes]
    agreement = np.zeros((len(own), len(own)), np.int64)
    np.add.at(agreement, (predicted[labels >= 0], labels[labels >= 0]), 1)
    outputs, best = linear_sum_assignment(agreement, maximize=True)
    return (
        "Name the classes in the order that the model was trained with. This order fits "
        f"{agreement[outputs, best].sum():,} of {len(table):,} rows: "
        f"--classes {as_argument(own[k] for k in best)}"
    )
