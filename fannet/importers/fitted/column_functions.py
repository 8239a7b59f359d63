"""Graphs for functions of columns: logarithms, powers, products and splines."""

from collections.abc import Callable
from dataclasses import replace
from math import factorial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fannet.arrays import Floats
from fannet.data.scaler import on_arrays
from fannet.errors import InputError
from fannet.importers.fitted import private
from fannet.importers.fitted.exporter import Exporter, Values
from fannet.importers.writer import OnnxWriter, Tensor

# Graphs for the transformers that apply a function to columns, or multiply them.


_EPSILON = np.finfo(np.float64).eps


def _logarithm(writer: OnnxWriter, x: Tensor, base: float) -> Tensor:
    return writer.add("Div", writer.add("Log", x), np.log(base))


FUNCTIONS: dict[Any, Callable[[OnnxWriter, Tensor], Tensor]] = {
    np.log: lambda writer, x: writer.add("Log", x),
    np.log1p: lambda writer, x: writer.add("Log", writer.add("Add", x, 1.0)),
    np.log2: lambda writer, x: _logarithm(writer, x, 2),
    np.log10: lambda writer, x: _logarithm(writer, x, 10),
    np.sqrt: lambda writer, x: writer.add("Sqrt", x),
    np.exp: lambda writer, x: writer.add("Exp", x),
    np.expm1: lambda writer, x: writer.add("Sub", writer.add("Exp", x), 1.0),
    np.reciprocal: lambda writer, x: writer.add("Reciprocal", x),
    np.square: lambda writer, x: writer.add("Mul", x, x),
}
"""What a `FunctionTransformer` may apply."""


def write_function(graph: Exporter, step: Any, x: Values) -> Values:
    """A `FunctionTransformer`. It hands a DataFrame on as it is, unless it is told to validate."""
    x = x.as_array() if step.validate else x
    if step.func is None:
        return x
    if step.kw_args:
        raise InputError("FunctionTransformer is not supported with kw_args. Leave them out.")
    x = x.as_array() if x.polars else x
    dtypes = tuple(_result_type(step.func, dtype) for dtype in x.dtypes)
    _check_wrapped(step.func, {graph.wrapped[j] for j in x.table_columns if j in graph.wrapped})
    result = FUNCTIONS[step.func](graph, graph.cast(graph.numbers(x), graph.precision(x, *dtypes)))
    rounded = graph.rounded(_fails_as_one(graph, result, x.width), x.width, x.dtype)
    return Values(rounded.source, dtypes, x.sparse)


def _result_type(function: Any, dtype: np.dtype) -> np.dtype:
    result = function(np.ones(1, dtype)).dtype
    exact = function is np.square and result in (np.int64, np.uint64)
    if not (exact or result in (np.float32, np.float64)):
        raise InputError(
            f"numpy's {function.__name__} of a column of {dtype} gives {result}, which is not "
            "supported. Convert it with astype('float32'), for fannet and for your own calls."
        )
    return result


def _check_wrapped(function: Any, behind: set[np.dtype]) -> None:
    """Refuse the types `behind` pandas' own whole numbers, unless they compute as a float64."""
    for dtype in behind:
        if _result_type(function, dtype) == np.float32:
            raise InputError(
                f"numpy's {function.__name__} of pandas' nullable {dtype} is computed in float32, "
                "which is not supported. Convert it to float64, for fannet and for your own calls."
            )


def _fails_as_one(writer: OnnxWriter, x: Tensor, width: int) -> Tensor:
    """Tie each column to all the others by weights of zero, through which a NaN spreads.

    scikit-learn rejects a row with one bad cell, even in a column that a selector then drops.
    """
    return writer.add("MatMul", x, np.eye(width)) if width > 1 else x


def write_power(graph: Exporter, step: Any, x: Values) -> Values:
    """A `PowerTransformer`, in its own type: its results often differ only in their last digits."""
    exponents, numbers = step.lambdas_.astype(float), graph.cast(graph.numbers(x), x.arithmetic)
    scaler = private.power_scaler(step) if step.standardize else None
    # Results of 1e20 are common before they are standardised, so they are shrunk from the start.
    shrink = np.ones(x.width) if scaler is None else np.maximum(scaler.scale_, 1.0)
    if step.method == "box-cox":
        result = _box_cox(graph, numbers, exponents, shrink)
    else:
        mirrored = (2 - step.lambdas_).astype(float)  # SciPy rounds this in the fitted type.
        above, below = (
            _box_cox(graph, graph.add("Add", graph.add("Relu", side), 1.0), own, shrink)
            for side, own in ((numbers, exponents), (graph.add("Neg", numbers), mirrored))
        )
        result = graph.add("Sub", above, below)
    if scaler is not None:
        centred = graph.add("Sub", result, scaler.mean_ / shrink)
        result = graph.add("Div", centred, scaler.scale_ / shrink)
    result = graph.cast(result, graph.precision(x, x.arithmetic, step.lambdas_.dtype))
    if step.method == "box-cox":
        result = _fails_as_one(graph, result, x.width)
    return graph.rounded(result, x.width, x.arithmetic)


def _box_cox(writer: OnnxWriter, x: Tensor, exponents: Floats, shrink: Floats) -> Tensor:
    """`(x ** exponent - 1) / exponent / shrink`, with the logarithm for an exponent of zero."""
    logs, flat = writer.add("Log", x), np.abs(exponents) < _EPSILON
    scaled = writer.add("Sub", writer.add("Mul", logs, exponents), np.log(shrink))
    risen = writer.add("Sub", writer.add("Exp", scaled), 1 / shrink)
    powers = writer.add("Mul", risen, ~flat / np.where(flat, 1.0, exponents))
    if not flat.any():
        return powers
    return writer.add("Add", powers, writer.add("Mul", logs, flat / shrink))


def write_polynomial(graph: Exporter, step: Any, values: Values) -> Values:
    """`PolynomialFeatures`. Each term is a lower one times a column, one degree at a time."""
    x = graph.cast(graph.numbers(values), graph.precision(values, values.arithmetic))
    width = values.width
    terms = [tuple(np.repeat(range(width), powers).tolist()) for powers in step.powers_]
    places: dict[tuple[int, ...], int] = {(column,): column for column in range(width)}
    known = x
    for degree in range(2, max(map(len, terms)) + 1):
        new = sorted({term[:degree] for term in terms if len(term) >= degree})
        lower = graph.pick(known, [places[term[:-1]] for term in new])
        products = graph.add("Mul", lower, graph.pick(x, [term[-1] for term in new]))
        places |= {term: len(places) + place for place, term in enumerate(new)}
        known = graph.join([known, products])
    if () in terms:
        zero = graph.add("Mul", graph.pick(x, [0]), 0.0)
        places[()], known = len(places), graph.join([known, graph.add("Add", zero, 1.0)])
    result = graph.pick(known, [places[term] for term in terms])
    return replace(graph.rounded(result, len(terms), values.arithmetic), sparse=values.sparse)


# The graph of a `SplineTransformer`. It is continuous, so a network's steps can say it.


class _Stretches(NamedTuple):
    """Over each stretch, `t = clip((x[column] - start) / length, low, high)` runs from 0.

    weights [degree, stretches, outputs]: what each power of `t` adds to each output.
    """

    columns: list[int]
    starts: Floats
    lengths: Floats
    limits: tuple[float, float]
    weights: Floats


def _stretches(step: Any, side: int, degree: int) -> _Stretches:
    """Those between the knots for a `side` of 0; else those below them (-1) or above them (1)."""
    columns, starts, lengths, blocks = [], [], [], []
    for column, spline in enumerate(step.bsplines_):
        knots = np.unique(spline.t[step.degree : -step.degree])
        own, length = knots[:-1], np.diff(knots)
        if side:
            own, length = knots[[0 if side < 0 else -1]], np.array([np.ptp(knots) or 1.0])
        terms = [
            spline(own, nu=power, extrapolate=True) * length[:, None] ** power / factorial(power)
            for power in range(1, degree + 1)
        ]
        blocks.append(np.array(terms)[..., : None if step.include_bias else -1])
        columns += [column] * len(own)
        starts.append(own)
        lengths.append(length)
    weights = np.array([block_diag(*(block[k] for block in blocks)) for k in range(degree)])
    limits = {-1: (-np.inf, 0.0), 0: (0.0, 1.0), 1: (0.0, np.inf)}[side]
    return _Stretches(columns, np.concatenate(starts), np.concatenate(lengths), limits, weights)


def write_splines(graph: Exporter, step: Any, values: Values) -> Values:
    """Each output is its value at the first knot, plus what it gains over each stretch."""
    step = on_arrays(step)
    groups = [_stretches(step, 0, step.degree)]
    if beyond := {"constant": 0, "linear": 1, "continue": step.degree}[step.extrapolation]:
        groups += [_stretches(step, side, beyond) for side in (-1, 1)]
    first_knots = np.array([[spline.t[step.degree] for spline in step.bsplines_]])
    base = np.asarray(step.transform(first_knots))[0]
    _check(step, groups, base)
    x, terms = graph.wide(graph.numbers(values)), []
    for group in groups:
        t = graph.add("Sub", graph.pick(x, group.columns), group.starts)
        t = graph.add("Clip", graph.add("Div", t, group.lengths), *group.limits)
        terms += [t, *(graph.add("Pow", t, k + 1.0) for k in range(1, len(group.weights)))]
    weight = np.vstack([power for group in groups for power in group.weights])
    splines = graph.narrow(graph.affine(graph.join(terms), weight, base))
    return graph.rounded(splines, len(base), values.arithmetic)


def _check(step: Any, groups: list[_Stretches], base: Floats) -> None:
    """Repeated knots can make a spline jump. Compare on each stretch, and past both ends."""
    knots = np.array([spline.t[step.degree : -step.degree] for spline in step.bsplines_]).T
    span = np.ptp(knots, axis=0) + 1
    knots = np.vstack([knots[0] - span, knots, knots[-1] + span])
    shares = np.linspace(0, 1, step.degree + 3)
    points = np.vstack([knots, *(knots[:-1] + share * np.diff(knots, axis=0) for share in shares)])
    found = np.tile(base, (len(points), 1))
    for group in groups:
        t = np.clip((points[:, group.columns] - group.starts) / group.lengths, *group.limits)
        found += sum(t**power @ weights for power, weights in enumerate(group.weights, 1))
    if not np.allclose(found, step.transform(points), rtol=1e-10, atol=1e-10):
        raise InputError(
            "SplineTransformer is not supported with these parameters, since its splines jump. "
            "Use knots that all differ, and a degree of 2 or more."
        )
