"""Calls the user's own fitted object, in the types that the user's own table has."""

import threading
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from fannet.arrays import Flags, Floats, Ints
from fannet.data.scaler import Scaler
from fannet.errors import InputError
from fannet.model.columns import Dtypes, OwnCells
from fannet.model.decision import Bands, Readout


class _Silence:
    """Ignores warnings while any thread is inside.

    `catch_warnings` alone would leave them off for good, if two threads' uses of it overlapped.
    They are also recorded, and so never shown, since scikit-learn's threads clear the filters.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._restore.enter_context(warnings.catch_warnings(record=True))
                warnings.resetwarnings()  # scikit-learn sets every filter anew for each tree
                warnings.simplefilter("ignore")
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restore.close()


SILENCE = _Silence()

Settings = Callable[[], AbstractContextManager[Any]]


def settings_of(estimator: Any) -> Settings:
    """scikit-learn's configuration as it is now. A thread of fannet's would have the default."""
    if not hasattr(estimator, "get_params"):
        return nullcontext
    from sklearn import config_context, get_config

    return partial(config_context, **get_config())


@dataclass(frozen=True, eq=False)
class Caller:
    """names: the columns of the DataFrame that the object is given; None if it takes an array.
    values: for each categorical column, the object's own value for each category, then for a
        missing cell, and last an unknown one.
    types: the pandas type of each categorical column that must have a certain one.
    dtypes: the type of each numeric column of the user's table, if any is narrower than float64.
    narrowed: the columns whose fractions are given as float32.
    scaler: what the user applies before the call.
    settings: the context in which it is called.
    """

    estimator: Any
    names: tuple[str, ...] | None
    values: Mapping[int, list[Any]] = field(default_factory=dict)
    types: Mapping[int, Any] = field(default_factory=dict)
    dtypes: Dtypes | None = None
    narrowed: Collection[int] = ()
    scaler: Scaler | None = None
    settings: Settings = nullcontext

    def __call__(self, method: str, cells: Floats, own: OwnCells | None = None) -> NDArray[Any]:
        """The result [rows, entries] for `cells` [rows, columns], but with the columns in `own`."""
        try:
            with SILENCE, self.settings():
                rows = self._rows(cells, own or {})
                answers = getattr(self.estimator, method)(self._in_container(rows))
            return np.asarray(answers).reshape(len(cells), -1)
        except Exception as error:  # The object is the user's own, and may raise anything.
            name = type(self.estimator).__name__
            raise InputError(f"{name}: its own {method} fails on these rows: {error}") from error

    def _in_container(self, rows: Any) -> Any:
        """Only scikit-learn computes otherwise on polars. pandas' categories need pandas."""
        if not (self.dtypes and self.dtypes.polars):
            return rows
        categorical = any(isinstance(kind, pd.CategoricalDtype) for kind in self.types.values())
        if categorical or not type(self.estimator).__module__.startswith(("sklearn", "imblearn")):
            return rows
        return _as_polars(pd.DataFrame(rows))

    def _rows(self, cells: Floats, own: OwnCells) -> Any:
        """`cells` as the object takes them. They are a copy, since it may work in place."""
        columns: dict[int, Any] = {}
        if self.scaler:
            numbers = self.scaler.apply(cells)
        else:
            numbers, columns = self._numbers(cells)
            columns |= {j: self._categories(j, cells, own) for j in self.values}
            columns |= {j: _untouched(v) for j, v in own.items() if isinstance(v, ExtensionArray)}
        if not columns:
            rows = numbers.copy()
            return (
                rows if self.names is None else pd.DataFrame(rows, columns=self.names, copy=False)
            )
        table = pd.DataFrame({j: columns.get(j, numbers[:, j]) for j in range(cells.shape[1])})
        if self.names is not None:
            return table.set_axis(list(self.names), axis="columns")
        # An array has one type for all its columns.
        typed = (
            self.types or self.dtypes or any(isinstance(v, ExtensionArray) for v in own.values())
        )
        return table if typed else table.to_numpy()

    def _numbers(self, cells: Floats) -> tuple[NDArray[Any], dict[int, Any]]:
        """The cells, and the columns that have another type than those.

        Whole numbers keep the type of their column for as long as they fit it.
        """
        if self.dtypes is None:
            return cells, {}
        if all(dtype == np.float32 for dtype in self.dtypes.columns):
            return cells.astype(np.float32), {}
        columns = {}
        for j, dtype in enumerate(self.dtypes.columns):
            if dtype.kind in "biu" and ((whole := cells[:, j].astype(dtype)) == cells[:, j]).all():
                columns[j] = whole
            elif j in self.dtypes.widened:
                columns[j] = cells[:, j].astype(np.float32).astype(np.float64)
            elif j in self.narrowed:
                columns[j] = cells[:, j].astype(np.float32)
        return cells, columns

    def _categories(self, column: int, cells: Floats, own: OwnCells) -> Any:
        given = own.get(column)
        if isinstance(given, ExtensionArray):
            return given
        if given is None:
            index = np.nan_to_num(cells[:, column], nan=-2).astype(np.int64)
            given = np.array(self.values[column], dtype=object)[index]
        kind = self.types.get(column)
        if isinstance(kind, pd.CategoricalDtype):
            return _as_categorical(pd.Index(given), kind, np.isnan(cells[:, column]))
        series = pd.Series(given, dtype=given.dtype)
        return series if kind is None else series.astype(kind)


def _as_categorical(labels: pd.Index, kind: pd.CategoricalDtype, missing: Flags) -> pd.Categorical:
    """An unknown label becomes a further category, since an encoder tells it from a blank."""
    unknown = labels[~labels.isin(kind.categories) & ~missing]
    categories = kind.categories.append(unknown.unique()) if len(unknown) else kind.categories
    return pd.Categorical.from_codes(categories.get_indexer(labels), categories, bool(kind.ordered))


def _as_polars(table: pd.DataFrame) -> Any:
    """polars' own `from_pandas` needs pyarrow."""
    import polars as pl

    def values(column: "pd.Series[Any]") -> Any:
        if pd.api.types.is_numeric_dtype(column):
            return column.to_numpy()
        return [None if blank else cell for cell, blank in zip(column, column.isna(), strict=True)]

    return pl.DataFrame({str(name): values(column) for name, column in table.items()})


def _untouched(column: ExtensionArray) -> "pd.Series[Any]":
    """A column of the user's own DataFrame, with no type inferred anew."""
    return pd.Series(column, dtype=column.dtype)


# The answers of the user's own fitted object, to compare with fannet's.


@dataclass(frozen=True, eq=False)
class OwnPredictions:
    """The labels and scores that the estimator itself gives to cells.

    cut: a response method and a threshold for it, which replace `predict`.
    bands: those of that method's score, which replace the threshold.
    sample: the columns, with no row, of the DataFrame that the estimator was read with.
    coarse: whether all of a row's probabilities may be off by one factor. Its label is not.
    regressor: whether its `predict` gives the score itself.
    second_wins_tie: whether a score exactly at its own threshold gets the second class.
    """

    call: Caller
    classes: list[Any]
    cut: tuple[str, float] | None = None
    sample: Any = field(default=None, repr=False)
    coarse: bool = False
    regressor: bool = False
    bands: Bands | None = None
    second_wins_tie: bool = False

    @property
    def estimator(self) -> Any:
        return self.call.estimator

    def labels(self, cells: Floats, own: OwnCells) -> Ints:
        """The class positions of `cells` [rows, columns], with the columns in `own` instead."""
        if self.cut:
            scores = self.call(self.cut[0], cells, own)[:, -1]
            return self.bands.of(scores) if self.bands else (scores > self.cut[1]).astype(np.int64)
        answers = self.call("predict", cells, own)[:, 0]
        return pd.Index(self.classes).get_indexer(answers).astype(np.int64)

    def scores(self, cells: Floats, own: OwnCells, like: Readout) -> tuple[Readout, Floats]:
        """The estimator's counterpart of an output of its export, and what that holds."""
        raw = not like.probabilities and hasattr(self.estimator, "decision_function")
        method = "decision_function" if raw else "predict_proba"
        if self.regressor:
            method = "predict"
        scores = self.call(method, cells, own).astype(np.float64)
        if self.coarse:
            scores /= scores.sum(axis=1, keepdims=True)
        if scores.shape[1] == 1 or like.positions == (1,):  # That of the second of two classes.
            return Readout(method, like.form, (1,)), scores[:, -1:]
        return Readout(method, like.form, tuple(range(scores.shape[1]))), scores

    def require_fine(self, place: str) -> None:
        """Refuse a proof that cuts probabilities which are `coarse`."""
        if self.coarse:
            raise coarse_probabilities(place)

    def with_threshold(self, value: float) -> "OwnPredictions":
        self.require_fine("under a threshold")
        probable = hasattr(self.estimator, "predict_proba")
        method = "predict_proba" if probable else "decision_function"
        cut = ("predict" if self.regressor else method, value)
        return replace(self, cut=cut, second_wins_tie=False)

    def with_blanks(self, cells: Floats, own: OwnCells) -> "OwnPredictions":
        """The same, but a missing category is spelled as this table first spells it."""
        values = dict(self.call.values)
        for column, written in own.items():
            if len(blanks := written[np.isnan(cells[:, column])]):
                *known, _, unknown = values[column]
                values[column] = [*known, blanks[0], unknown]
        return replace(self, call=replace(self.call, values=values))


def coarse_probabilities(place: str) -> InputError:
    return InputError(
        f"GaussianNB rounds its probabilities too coarsely in float32 for a proof {place}. "
        "Convert the columns with astype('float64'), for fannet and for your own calls."
    )
