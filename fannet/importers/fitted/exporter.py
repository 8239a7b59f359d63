"""Writes a fitted object as ONNX, each step by its kind.

scikit-learn keeps float32 values in float32, so one object is another function on a float32 table
than on a float64 one. So the exporter follows the type in which the object holds each column.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.impute import SimpleImputer

from fannet.data.scaler import arithmetic_of
from fannet.errors import InputError
from fannet.importers.fitted import private
from fannet.importers.writer import FLOAT32, FLOAT64, TEXT, OnnxWriter, Tensor
from fannet.model.columns import Dtypes

# What fannet knows of a kind of step, and the way through a fitted object's steps.


Role = Literal["container", "threshold", "encoder", "transformer", "classifier", "regressor"]
Method = Literal["predict_proba", "decision_function", "predict"]
"""The scores that are wanted of a classifier. Those of "predict" are votes, for a classifier that
has nothing else to decide by."""

ANY_OTHER = "*"
"""Among the `free` parameters of a step, it stands for all that are not `limited`."""

_USUAL = (
    "Use scalers, SimpleImputer, one-hot or ordinal encoders, PCA and feature selection before "
    "MLPClassifier, a linear classifier or trees."
)

_OLDEST_TESTED = {
    "xgboost": "2.1.4",
    "lightgbm": "4.5",
    "catboost": "1.2.8",
    "interpret": "0.7",
    "statsmodels": "0.14.2",
    "skops": "0.16",  # Some earlier releases let a crafted file run code.
}
"""These are no dependencies, so pip does not keep an older release out."""


@dataclass(frozen=True)
class StepKind:
    """How one class of fitted objects is written as a graph.

    write: `write(exporter, step, values)` gives a transformer's `Values` or a regressor's
        number [rows, 1], and `write(exporter, step, values, method)` a classifier's `Scores`.
    free: the parameters that may have any value, since they act only through what was fitted, or
        are written as they are.
    limited: for each other parameter, its allowed values, or a test of a value.
    advice: what to do about a limited parameter that has another value.
    parts: the fitted objects inside it. A container runs them one after the other.
    compares: whether it compares values with thresholds, so that their last bit counts.
    decides_by: for a classifier, the method whose scores give its label.
    """

    role: Role
    write: Callable[..., Any] | None
    free: str
    limited: Mapping[str, list[Any] | Callable[[Any], bool]] = field(default_factory=dict)
    advice: Mapping[str, str] = field(default_factory=dict)
    parts: Callable[[Any], Iterable[Any]] = lambda step: ()
    compares: Callable[[Any], bool] = lambda step: False
    decides_by: Callable[["StepTable", Any], Method] = lambda steps, step: "predict_proba"

    def check_tested(self, step: Any) -> None:
        """Refuse a version of its library, a parameter or a value that has not been tested."""
        refuse_old_release(package_of(step))
        name, free = type(step).__name__, self.free.split()
        for parameter, value in step.get_params(deep=False).items():
            if parameter in self.limited:
                if not _allows(self.limited[parameter], value):
                    other = f"Fit it with another value of {parameter}."
                    shown = getattr(value, "__name__", None) or repr(value)
                    raise InputError(
                        f"{name}({parameter}={shown}) is not supported. "
                        f"{self.advice.get(parameter, other)}"
                    )
            elif parameter not in free and ANY_OTHER not in free:
                raise InputError(
                    f"{name} has the parameter {parameter}, which fannet has not been tested with. "
                    "Upgrade fannet, or fit the model with an earlier release of its library."
                )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def refuse_old_release(package: str) -> None:
    if package not in _OLDEST_TESTED:
        return
    installed, oldest = sys.modules[package].__version__, _OLDEST_TESTED[package]
    if _release(installed) < _release(oldest):
        raise InputError(
            f"{package} {installed} is older than fannet has been tested with. "
            f"Upgrade it to {oldest} or later."
        )


def _allows(allowed: list[Any] | Callable[[Any], bool], value: Any) -> bool:
    if callable(allowed):
        return allowed(value)
    return isinstance(value, str | int | np.bool_ | None) and value in allowed


def package_of(step: Any) -> str:
    """An adapter counts as a part of the library that it stands for."""
    package = type(step).__module__.partition(".")[0]
    return str(getattr(step, "library", package)) if package == "fannet" else package


class StepTable:
    """A table of steps by package and class, so that no library need be imported to make it.

    A subclass, which may predict in its own way, is not found.
    """

    def __init__(self, table: Mapping[str, Mapping[str, StepKind]]) -> None:
        self._table = table

    def entry(self, step: Any, *roles: Role) -> StepKind:
        """The entry of `step`. It is refused if there is none, or none with one of the `roles`."""
        name = type(step).__name__
        found = self._table.get(package_of(step), {}).get(name)
        if found is None:
            raise InputError(f"the step {name} is not supported. {_USUAL}")
        if roles and found.role not in roles:
            raise InputError(f"the step {name} is not supported in this place. {_USUAL}")
        return found

    def walk(self, part: Any) -> Iterator[tuple[Any, StepKind]]:
        """`part` and all that is inside it, each before its own parts."""
        if not _is_placeholder(part):
            entry = self.entry(part)
            yield part, entry
            for inner in entry.parts(part):
                yield from self.walk(inner)

    def flatten(self, part: Any) -> list[Any]:
        """The steps that act when `part` predicts or transforms, out of their containers."""
        if _is_placeholder(part):
            return []
        entry = self.entry(part)
        if entry.role != "container":
            return [part]
        return [step for inner in entry.parts(part) for step in self.flatten(inner)]

    def deciding_method(self, estimator: Any) -> Method:
        """The method whose scores give the label that `predict` does."""
        final = self.flatten(estimator)[-1]
        return self.entry(final, "classifier").decides_by(self, final)


def _is_placeholder(part: Any) -> bool:
    """None, "passthrough" and "drop" stand where a step could."""
    return part is None or isinstance(part, str)


def first_method(estimator: Any, *methods: Method) -> Method:
    """The first of these that `estimator` has, or else the last."""
    return next((method for method in methods if hasattr(estimator, method)), methods[-1])


# Writes a fitted object as a graph, each step by its entry in the table of steps.


@dataclass(frozen=True)
class Values:
    """What a step reads or gives.

    source: a computed tensor, or the table's own columns, which an encoder can still read as text.
    dtypes: the type in which the fitted object holds each column.
    sparse: whether it holds them in a sparse matrix.
    imputer: one that has not been written yet, since the encoder after it reads text.
    polars: whether it holds them in a polars DataFrame.
    carried: for each column of a computed `source`, the table's column that it still is, if any.
    """

    source: Tensor | tuple[int, ...]
    dtypes: tuple[np.dtype, ...]
    sparse: bool = False
    imputer: Any = None
    polars: bool = False
    carried: tuple[int | None, ...] = ()

    @staticmethod
    def of(x: Tensor, width: int, dtype: np.dtype, sparse: bool = False) -> "Values":
        return Values(x, (dtype,) * width, sparse)

    @property
    def width(self) -> int:
        return len(self.dtypes)

    @property
    def dtype(self) -> np.dtype:
        """The type of one array of them all."""
        return np.result_type(*set(self.dtypes))

    @property
    def arithmetic(self) -> np.dtype:
        """The type in which a transformer computes with them. It sees none of polars' types."""
        return FLOAT64 if self.polars else arithmetic_of(self.dtypes)

    @property
    def table_columns(self) -> tuple[int | None, ...]:
        """For each column, the table's column that it is; None if it is computed."""
        if isinstance(self.source, Tensor):
            return self.carried or (None,) * self.width
        return self.source

    def as_array(self) -> "Values":
        return replace(self, dtypes=(self.dtype,) * self.width, polars=False)


class Scores(NamedTuple):
    """A classifier's float32 scores [rows, classes].

    shown: those of the method that was asked for. Of two raw scores, the first is minus the second.
    deciding: those whose highest is the label, if they are others.
    plain: whether the reader sees by itself that the second of two follows from the first.
    coarse: whether the object's probabilities round by more than those shown, so that only its
        label is proven. All of a row's are off by one factor.
    """

    shown: Tensor
    deciding: Tensor | None = None
    plain: bool = False
    coarse: bool = False


class Exporter(OnnxWriter):
    """real: the type of the graph's numeric inputs. It is float64 if any step compares values with
        thresholds, since a threshold is often a training value itself.
    categories: for each encoded column, the value that each category's text stands for.
    types: the pandas type that the object needs an encoded column to have, if it needs one.
    given: the user's own columns, as far as they are known.
    complete_rows_only: whether a step is written only as it acts on rows with no missing cell.
    numeric: the columns that are read as numbers.
    narrowed: the columns that reach the object as float32, once noise has made them fractions.
    widened, wrapped: as `Dtypes` has them.
    """

    def __init__(
        self, steps: StepTable, dtypes: Dtypes, compares: bool, given: dict[int, Any]
    ) -> None:
        super().__init__()
        self.steps = steps
        self.real = FLOAT64 if compares else FLOAT32
        self.table = Values(tuple(range(len(dtypes.columns))), dtypes.columns, polars=dtypes.polars)
        self.categories: dict[int, dict[str, Any]] = {}
        self.types: dict[int, Any] = {}
        self.given = given
        self.complete_rows_only = False
        self.numeric: set[int] = set()
        self.narrowed = set(dtypes.narrowed)
        self.widened, self.wrapped = dtypes.widened, dict(dtypes.wrapped)
        self.has_sparse_bins = False
        self._read: dict[tuple[tuple[int, ...], np.dtype], Tensor] = {}

    def transformed(self, transformers: list[Any], x: Values) -> Values:
        """`x` after the `transformers`, which are out of their containers."""
        for step, following in zip_longest(transformers, transformers[1:]):
            write = self.steps.entry(step, "transformer", "encoder").write
            assert write
            before_encoder = following is not None and self.steps.entry(following).role == "encoder"
            if before_encoder and isinstance(step, SimpleImputer):
                x = replace(x, imputer=step)
            else:
                x = write(self, step, x)
            if (output := private.output_of(step)) != "default" and x.polars != (
                output == "polars"
            ):
                x = replace(x, polars=not x.polars)
        return x

    def scores(self, estimator: Any, x: Values, method: Method) -> Scores:
        """Those of any classifier, a whole pipeline included."""
        *transformers, final = self.steps.flatten(estimator)
        write = self.steps.entry(final, "classifier").write
        assert write
        if not hasattr(final, method):
            raise InputError(f"{type(final).__name__} has no {method}.")
        return write(self, final, self.transformed(transformers, x), method)

    def regression(self, regressor: Any, x: Values) -> Scores:
        """Its number, as the raw score of the second of two classes."""
        write = self.steps.entry(regressor, "regressor").write
        assert write
        return Scores(self.both(write(self, regressor, x), "decision_function"))

    def numbers(self, x: Values) -> Tensor:
        """`x` as one tensor of the graph's `real` type."""
        if x.dtype == FLOAT32:
            self.narrowed.update(j for j in x.table_columns if j is not None)
        if isinstance(x.source, Tensor):
            return self.cast(x.source, self.real)
        self.numeric.update(x.source)
        return self._columns(x.source, self.real)

    def text(self, column: int) -> Tensor:
        """A column of the table as text [rows, 1], which is empty where the cell is missing."""
        return self._columns((column,), TEXT)

    def picked(self, x: Values, places: list[int]) -> Values:
        """Some columns of `x`, each in the type that it has."""
        dtypes = tuple(x.dtypes[place] for place in places)
        if isinstance(x.source, Tensor):
            columns = x.table_columns
            carried = tuple(columns[place] for place in places)
            return replace(x, source=self.pick(x.source, places), dtypes=dtypes, carried=carried)
        return replace(x, source=tuple(x.source[place] for place in places), dtypes=dtypes)

    def types_behind(self, x: Values) -> tuple[np.dtype, ...]:
        """The types of `x`, with the one behind each column of pandas' own whole numbers."""
        pairs = zip(x.table_columns, x.dtypes, strict=True)
        return tuple(own if j is None else self.wrapped.get(j, own) for j, own in pairs)

    def precision(self, x: Values, *others: Any) -> np.dtype:
        """The type in which to write a step whose last bits the graph cannot repeat.

        It is float64 only before thresholds, and if the object meets no float32: neither in `x`,
        nor among these `others`, which are the types of its constants or its results.
        """
        return FLOAT32 if self.widened or FLOAT32 in (*x.dtypes, *others) else self.real

    def rounded(self, x: Tensor, width: int, dtype: np.dtype) -> Values:
        """The result of such a step, in its `precision`. The object holds it as a `dtype`."""
        return Values.of(self.inexact(x) if self.real == FLOAT64 else x, width, dtype)

    def both(self, second: Tensor, method: Method) -> Tensor:
        """The scores of two classes, from that of the second."""
        if method == "decision_function":
            return self.join([self.add("Neg", second), second])
        return self.join([self.add("Sub", 1.0, second), second])

    def write_inputs(self, text: set[int], apart: bool) -> dict[Tensor, int]:
        """Put first the nodes that lead from the graph's inputs to the columns that steps read.

        The inputs, with their widths, are one matrix; or one for each column if they are to stand
        `apart`, or if only some are `text`.
        """
        if clashes := self.numeric & self.categories.keys():
            raise InputError(
                f"one step encodes column {min(clashes) + 1} as a category, and another reads it "
                "as a number. Give the model two copies of it."
            )
        steps, self.nodes = self.nodes, []
        width = self.table.width
        apart = apart or 0 < len(text) < width
        columns = [Tensor(f"column{j}", TEXT if j in text else self.real) for j in range(width)]
        matrix = Tensor("input", TEXT if text else self.real)
        for (places, _), name in self._read.items():
            if apart:
                x = self.join([columns[j] for j in places])
            else:
                x = matrix if places == self.table.source else self.pick(matrix, places)
            self.add("Identity", self.as_held(x, [j in self.narrowed for j in places]), named=name)
        self.nodes += steps
        return dict.fromkeys(columns, 1) if apart else {matrix: width}

    def _columns(self, places: tuple[int, ...], dtype: np.dtype) -> Tensor:
        if (places, dtype) not in self._read:
            self._read[places, dtype] = self.new_tensor(dtype)
        return self._read[places, dtype]
