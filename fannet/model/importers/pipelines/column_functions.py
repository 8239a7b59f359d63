"""Graphs for the transformers that bend or multiply columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fannet.model.importers.pipelines.writer import Writer

_ONE = np.float32(1)
_EPSILON = np.finfo(np.float64).eps


def _logarithm(writer: Writer, x: str, base: float) -> str:
    return writer.add("Div", writer.add("Log", x), np.float32(np.log(base)))


FUNCTIONS: dict[Any, Callable[[Writer, str], str]] = {
    np.log: lambda writer, x: writer.add("Log", x),
    np.log1p: lambda writer, x: writer.add("Log", writer.add("Add", x, _ONE)),
    np.log2: lambda writer, x: _logarithm(writer, x, 2),
    np.log10: lambda writer, x: _logarithm(writer, x, 10),
    np.sqrt: lambda writer, x: writer.add("Sqrt", x),
    np.exp: lambda writer, x: writer.add("Exp", x),
    np.expm1: lambda writer, x: writer.add("Sub", writer.add("Exp", x), _ONE),
    np.reciprocal: lambda writer, x: writer.add("Reciprocal", x),
    np.square: lambda writer, x: writer.add("Mul", x, x),
}
"""What a `FunctionTransformer` may apply."""


class ColumnFunction(BaseEstimator):
    """A step that applies one of `FUNCTIONS` to each of `width` columns."""

    def __init__(self, function: Any, width: int) -> None:
        self.function, self.width = function, width

    def get_feature_names_out(self) -> list[str]:
        return [f"x{column}" for column in range(self.width)]


def write_function(writer: Writer, step: ColumnFunction, x: str) -> str:
    return _fails_as_one(writer, FUNCTIONS[step.function](writer, x), step.width)


def _fails_as_one(writer: Writer, x: str, width: int) -> str:
    """Tie each column to all the others by weights of zero, through which a NaN spreads.

    scikit-learn rejects a row with one bad cell, even in a column that a selector then drops.
    """
    return writer.add("MatMul", x, np.eye(width, dtype=np.float32)) if width > 1 else x


def write_power(writer: Writer, step: Any, x: str) -> str:
    """A `PowerTransformer`, in float64: its results often differ only in their last digits."""
    exponents, x = step.lambdas_.astype(np.float64), writer.wide(x)
    # Results of 1e20 are common before they are standardised, so they are shrunk from the start.
    shrink = np.maximum(step._scaler.scale_, 1.0) if step.standardize else np.ones(len(exponents))
    if step.method == "box-cox":
        result = _box_cox(writer, x, exponents, shrink)
    else:
        above, below = (
            _box_cox(writer, writer.add("Add", writer.add("Relu", side), 1.0), own, shrink)
            for side, own in ((x, exponents), (writer.add("Neg", x), 2 - exponents))
        )
        result = writer.add("Sub", above, below)
    if step.standardize:
        centred = writer.add("Sub", result, step._scaler.mean_ / shrink)
        result = writer.add("Div", centred, step._scaler.scale_ / shrink)
    result = writer.narrow(result)
    return _fails_as_one(writer, result, len(exponents)) if step.method == "box-cox" else result


def _box_cox(writer: Writer, x: str, exponents: np.ndarray, shrink: np.ndarray) -> str:
    """`(x ** exponent - 1) / exponent / shrink`, with the logarithm for an exponent of zero."""
    logs, flat = writer.add("Log", x), np.abs(exponents) < _EPSILON
    scaled = writer.add("Sub", writer.add("Mul", logs, exponents), np.log(shrink))
    risen = writer.add("Sub", writer.add("Exp", scaled), 1 / shrink)
    powers = writer.add("Mul", risen, ~flat / np.where(flat, 1.0, exponents))
    if not flat.any():
        return powers
    return writer.add("Add", powers, writer.add("Mul", logs, flat / shrink))


def write_polynomial(writer: Writer, step: Any, x: str) -> str:
    """`PolynomialFeatures`. Each term is a lower one times a column, one degree at a time."""
    width = step.n_features_in_
    terms = [tuple(np.repeat(range(width), powers).tolist()) for powers in step.powers_]
    places: dict[tuple[int, ...], int] = {(column,): column for column in range(width)}
    known = x
    for degree in range(2, max(map(len, terms)) + 1):
        new = sorted({term[:degree] for term in terms if len(term) >= degree})
        lower = writer.pick(known, [places[term[:-1]] for term in new])
        products = writer.add("Mul", lower, writer.pick(x, [term[-1] for term in new]))
        places |= {term: len(places) + place for place, term in enumerate(new)}
        known = writer.join([known, products])
    if () in terms:
        zero = writer.add("Mul", writer.pick(x, [0]), np.float32(0))
        places[()], known = len(places), writer.join([known, writer.add("Add", zero, _ONE)])
    return writer.pick(known, [places[term] for term in terms])
