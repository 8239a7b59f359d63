"""Feeds cells to the user's own fitted object, to compare its answers with fannet's."""

import threading
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fannet.arrays import Floats, Ints
from fannet.errors import InputError
from fannet.model.columns import OwnCells
from fannet.model.decision import Readout
from fannet.model.importers.graph.lookups import as_text
from fannet.model.importers.pipelines import preprocessing
from fannet.model.model import Model


class _Silence:
    """Ignores warnings while any thread is inside.

    `catch_warnings` alone would leave them off for good, if two threads' uses of it overlapped.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._restore.enter_context(warnings.catch_warnings(action="ignore"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restore.close()


SILENCE = _Silence()


@dataclass(frozen=True, eq=False)
class OwnPredictions:
    """The labels and scores that the estimator itself gives to cells.

    values: for each categorical column, the estimator's own value for each category, then for a
        missing cell, and last an unknown one.
    cut: a response method and a threshold for it, which replace `predict`.
    types: the pandas type of each categorical column that must have a certain one.
    """

    estimator: Any
    classes: list[Any]
    values: dict[int, list[Any]]
    cut: tuple[str, float] | None
    types: dict[int, Any] = field(default_factory=dict)

    def labels(self, cells: Floats, own: OwnCells) -> Ints:
        """The class positions of `cells` [rows, columns], with the categories in `own` instead."""
        if self.cut:
            return (self._call(self.cut[0], cells, own)[:, -1] > self.cut[1]).astype(np.int64)
        answers = self._call("predict", cells, own)[:, 0]
        return pd.Index(self.classes).get_indexer(answers).astype(np.int64)

    def scores(self, cells: Floats, own: OwnCells, like: Readout) -> tuple[Readout, Floats]:
        """The estimator's counterpart of an output of its export, and what that holds."""
        raw = not like.probabilities and hasattr(self.estimator, "decision_function")
        method = "decision_function" if raw else "predict_proba"
        scores = self._call(method, cells, own).astype(np.float64)
        if scores.shape[1] == 1 or like.positions == (1,):  # That of the second of two classes.
            return Readout(method, like.form, (1,)), scores[:, -1:]
        return Readout(method, like.form, tuple(range(scores.shape[1]))), scores

    def with_threshold(self, value: float) -> "OwnPredictions":
        probable = hasattr(self.estimator, "predict_proba")
        return replace(self, cut=("predict_proba" if probable else "decision_function", value))

    def with_blanks(self, cells: Floats, own: OwnCells) -> "OwnPredictions":
        """The same, but a missing category is spelled as this table first spells it."""
        values = dict(self.values)
        for column, written in own.items():
            if len(blanks := written[np.isnan(cells[:, column])]):
                *known, _, unknown = values[column]
                values[column] = [*known, blanks[0], unknown]
        return replace(self, values=values)

    def _call(self, method: str, cells: Floats, own: OwnCells) -> Any:
        """The result [rows, entries] of one of the estimator's methods."""
        rows = self._rows(cells, own)
        try:
            with SILENCE:
                answers = getattr(self.estimator, method)(rows)
        except (ValueError, TypeError) as error:
            name = type(self.estimator).__name__
            raise InputError(f"{name}: its own {method} fails on these rows: {error}") from error
        return np.asarray(answers).reshape(len(cells), -1)

    def _rows(self, cells: Floats, own: OwnCells) -> Any:
        """`cells` as the estimator takes them. They are a copy, since it may work in place."""
        names = getattr(self.estimator, "feature_names_in_", None)
        if names is None and not self.values:
            return cells.copy()
        table = pd.DataFrame(cells.copy(), copy=False)
        for column, values in self.values.items():
            if column in own:
                given = own[column]
            else:
                index = np.nan_to_num(cells[:, column], nan=-2).astype(np.int64)
                given = np.array(values, dtype=object)[index]
            table[column] = pd.Series(given, dtype=given.dtype)
            if isinstance(kind := self.types.get(column), pd.CategoricalDtype):
                table[column] = pd.Categorical.from_codes(
                    kind.categories.get_indexer(pd.Index(given)), dtype=kind
                )
            elif kind:
                table[column] = table[column].astype(kind)
        if names is None:
            return table if self.types else table.to_numpy()
        table.columns = pd.Index(names)
        return table


def adopt(
    model: Model, own: OwnPredictions, originals: dict[int, dict[str, Any]], names: Any = None
) -> Model:
    """The export as read, with the estimator's names, and its predictions to compare with."""
    if names is None:
        names = getattr(own.estimator, "feature_names_in_", [None] * len(model.columns))
    columns = [replace(c, name=n) for c, n in zip(model.columns, names, strict=True)]
    if own.cut:  # Whatever the export took, a user's threshold is on a probability if there is one.
        own = own.with_threshold(own.cut[1])
    values, types = {}, dict(own.types)
    for place, column in enumerate(columns):
        if column.kind == "category":
            spelled = originals.get(place, {})
            known = list(map(spelled.get, column.categories, column.values))
            if column.fed_as != "text":  # Trees test these codes themselves.
                types[place] = np.float64
            other = column.other_code
            unknown = preprocessing.unknown_value(known) if other is None else other
            values[place] = [*known, spelled.get("", np.nan), unknown]
            columns[place] = replace(column, values=tuple(known), fed_as="objects")
    classes = tuple(map(as_text, own.classes))
    return replace(
        model,
        columns=tuple(columns),
        classes=classes,
        named_classes=classes != tuple(map(str, range(len(classes)))),
        original=replace(own, values=values, types=types),
    )
