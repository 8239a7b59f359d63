"""Feeds cells to the user's own fitted object, to compare its answers with fannet's."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fannet.arrays import Floats, Ints
from fannet.errors import InputError
from fannet.network import preprocessing
from fannet.network.classifier import Classifier
from fannet.network.reading.lookups import as_text


@dataclass(frozen=True, eq=False)
class OwnPredictions:
    """The class positions that the estimator itself gives to cells.

    values: for each categorical column, the estimator's own value for each category, and last an
        unknown one.
    cut: a response method and a threshold for it, which replace `predict`.
    """

    estimator: Any
    classes: list[Any]
    values: dict[int, list[Any]]
    cut: tuple[str, float] | None

    def __call__(self, cells: Floats) -> Ints:
        table = pd.DataFrame(cells)
        for column, values in self.values.items():
            index = np.nan_to_num(cells[:, column], nan=len(values) + 1).astype(np.int64)
            options = np.array([*values[:-1], None, None, np.nan, values[-1]], dtype=object)
            table[column] = pd.Series(options[index], dtype=object)
        names = getattr(self.estimator, "feature_names_in_", None)
        rows = table.to_numpy() if names is None else table.set_axis(names, axis=1)
        try:
            with warnings.catch_warnings(action="ignore"):
                answers = getattr(self.estimator, self.cut[0] if self.cut else "predict")(rows)
        except (ValueError, TypeError) as error:
            name = type(self.estimator).__name__
            raise InputError(f"{name}: its own predict fails on these rows: {error}") from error
        if self.cut:
            return (answers.reshape(len(cells), -1)[:, -1] > self.cut[1]).astype(np.int64)
        return pd.Index(self.classes).get_indexer(answers).astype(np.int64)


def adopt(
    classifier: Classifier, own: OwnPredictions, originals: dict[int, dict[str, Any]]
) -> Classifier:
    """The export as read, with the estimator's names, and its predictions to compare with."""
    names = getattr(own.estimator, "feature_names_in_", [None] * len(classifier.columns))
    columns = tuple(replace(c, name=n) for c, n in zip(classifier.columns, names, strict=True))
    values = {}
    for place, column in enumerate(columns):
        if column.kind == "category":
            known = [originals.get(place, {}).get(text, text) for text in column.categories]
            values[place] = [*known, preprocessing.unknown_value(known)]
    classes = tuple(map(as_text, own.classes))
    return replace(
        classifier,
        columns=columns,
        classes=classes,
        named_classes=classes != tuple(map(str, range(len(classes)))),
        original=replace(own, values=values),
    )
