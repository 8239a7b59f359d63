"""Graphs for what compares values with thresholds: bins, quantiles, trees and votes.

A threshold is often a training value itself, so all of these read float64. What is constant
between thresholds is written as trees, and a table of lines as `graph.piecewise` reads it.
"""

import copy
from collections.abc import Callable
from itertools import combinations
from statistics import NormalDist
from typing import Any

import numpy as np
from onnx import TensorProto

from fannet.arrays import Floats
from fannet.errors import InputError
from fannet.model.importers.graph.piecewise import STANDS_WITHIN
from fannet.model.importers.pipelines.trees.grown import Tree, TreeClassifier
from fannet.model.importers.pipelines.trees.writing import store_trees
from fannet.model.importers.pipelines.writer import Writer

MOST_VOTED_CLASSES = 12
"""The tree that finds the highest of `n` scores has `2 ** (n - 1)` leaves."""

_EDGE = 1e-7  # scikit-learn's BOUNDS_THRESHOLD, within which a normal quantile is the extreme one.
_NORMAL_STEP = 0.005
_NORMAL_ERROR = 2e-5  # Chords of that step stray by at most `|z| * step ** 2 / 8`, and `|z| < 5.2`.
_ISOTONIC_ERROR = 2.0**-20  # It interpolates in float32 if it was fitted on such scores.

Nested = Floats | tuple[int, float, "Nested", "Nested"]
"""A leaf's values; or a feature, a threshold, the tree for values up to it, and that for others."""


def write_sums(writer: Writer, model: TreeClassifier, x: str, factor: float = 1.0) -> str:
    """The float32 sums of the trees' leaves, times `factor`, for a float64 `x`."""
    features = writer.narrow(x) if model.in_float32 else x
    sums = writer.add(
        "TreeEnsembleRegressor", features, domain="ai.onnx.ml", n_targets=len(model.base)
    )
    store_trees(writer.nodes[-1], model, factor)
    return sums


def _tree(nested: Nested, output: int = 0) -> Tree:
    parts, rows = [nested], []
    for part in parts:
        if isinstance(part, tuple):
            rows.append((part[0], part[1], len(parts), len(parts) + 1))
            parts += part[2:]
        else:
            rows.append((0, 0.0, -1, -1))
    feature, threshold, left, right = map(np.array, zip(*rows, strict=True))
    blank = np.zeros_like(parts[-1])
    return Tree(
        feature=feature,
        threshold=threshold,
        left=left,
        right=right,
        missing_left=np.zeros(len(rows), bool),
        values=np.array([blank if isinstance(part, tuple) else part for part in parts], float),
        output=output,
    )


def _write_trees(writer: Writer, x: str, width: int, trees: list[Tree]) -> str:
    outputs = max(tree.output + tree.values.shape[1] for tree in trees)
    model = TreeClassifier(
        trees=trees, base=np.zeros(outputs), link="shares", takes_missing=False, width=width
    )
    return write_sums(writer, model, x)


def _bins(feature: int, tops: Floats, values: Floats) -> Nested:
    """Row `k` of `values` is for what is above `tops[k - 1]`, up to `tops[k]`."""
    if not len(tops):
        return values[0]
    half = len(tops) // 2
    below = _bins(feature, tops[:half], values[: half + 1])
    return feature, float(tops[half]), below, _bins(feature, tops[half + 1 :], values[half + 1 :])


def _write_bins(writer: Writer, x: str, bins: list[tuple[int, Floats, Floats]], width: int) -> str:
    """The values of each of `bins`, which are arguments of `_bins`, side by side in float64."""
    starts = np.cumsum([0, *(values.shape[1] for _, _, values in bins)]).tolist()
    trees = [_tree(_bins(*own), start) for own, start in zip(bins, starts, strict=False)]
    return writer.wide(_write_trees(writer, x, width, trees))


def write_discretizer(writer: Writer, step: Any, x: str) -> str:
    bins = []
    for column, edges in enumerate(step.bin_edges_):
        count = len(edges) - 1
        values = np.arange(float(count))[:, None] if step.encode == "ordinal" else np.eye(count)
        bins.append((column, np.nextafter(edges[1:-1].astype(np.float64), -np.inf), values))
    return _write_bins(writer, x, bins, len(bins))


def write_binarizer(writer: Writer, step: Any, x: str) -> str:
    top, values, width = np.array([step.threshold]), np.array([[0.0], [1.0]]), step.n_features_in_
    return _write_bins(writer, x, [(column, top, values) for column in range(width)], width)


def _write_matches(writer: Writer, x: str, marker: float, columns: Any, width: int) -> str:
    """For each of `columns`, 1 where it equals `marker`, and else 0."""
    tops, values = np.array([np.nextafter(marker, -np.inf), marker]), np.array([[0.0], [1], [0]])
    return _write_bins(writer, x, [(int(column), tops, values) for column in columns], width)


def write_indicator(writer: Writer, step: Any, x: str) -> str:
    """A `MissingIndicator` for which a number means missing."""
    return _write_matches(
        writer, x, float(step.missing_values), step.features_, step.n_features_in_
    )


def write_imputer(writer: Writer, step: Any, x: str) -> str:
    """A `SimpleImputer` for which a number means missing."""
    marker, width = float(step.missing_values), step.n_features_in_
    plain = copy.copy(step)
    plain.add_indicator = False
    vars(plain).pop("feature_names_in_", None)
    fills = np.asarray(plain.transform(np.full((1, width), marker)), np.float64)[0]
    flags = _write_matches(writer, x, marker, range(width), width)
    filled = writer.add("Add", x, writer.add("Mul", flags, fills - marker))
    if step.add_indicator and len(step.indicator_.features_):
        return writer.join([filled, writer.pick(flags, step.indicator_.features_)])
    return filled


def _write_lines(
    writer: Writer, x: str, knots: Floats, function: Callable[[Floats], Floats], error: float = 0.0
) -> str:
    """A `function` of `x` [rows, 1] that is a line from each knot to just below the next, and flat
    outside them. One that is only within `error` of that says so.
    """
    knots = np.unique(knots)
    before = np.nextafter(knots, -np.inf)
    at_knots, ends, lengths = function(knots), function(before), before[1:] - knots[:-1]
    slopes = (ends[1:] - at_knots[:-1]) / np.where(lengths > 0, lengths, np.inf)
    tables = np.append(knots[0], knots), np.append(ends[0], at_knots), np.pad(slopes, 1)
    passed = writer.add("Cast", writer.add("GreaterOrEqual", x, knots), to=TensorProto.INT64)
    piece = writer.add("ReduceSum", passed, np.array([1]))
    origin, height, slope = (writer.add("Gather", table, piece) for table in tables)
    rise = writer.add("Mul", slope, writer.add("Sub", x, origin))
    if error:
        writer.nodes[-1].doc_string = f"{STANDS_WITHIN}{error!r}"
    return writer.add("Add", height, rise)


def write_isotonic(writer: Writer, calibrators: list[Any], scores: str) -> str:
    """Shares from float32 `scores` [rows, calibrators]."""
    parts, scores = [], writer.wide(scores)
    for column, own in enumerate(calibrators):
        knots, heights = own.X_thresholds_.astype(np.float64), own.y_thresholds_.astype(np.float64)

        def line(x: Floats, knots: Floats = knots, heights: Floats = heights) -> Floats:
            return np.interp(x, knots, heights)

        score = writer.pick(scores, [column])
        parts.append(_write_lines(writer, score, knots, line, _ISOTONIC_ERROR))
    return writer.narrow(writer.join(parts))


def _first_float(holds: Callable[[float], bool], near: float) -> float:
    """The least float for which a rising test `holds`."""
    low, high = near - 1 - abs(near), near + 1 + abs(near)
    while low < (middle := low / 2 + high / 2) < high:
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def _write_ranks(writer: Writer, x: str, quantiles: Floats, ranks: Floats, normal: bool) -> str:
    """One column's place among its quantiles. It jumps on each side of a repeated one."""
    least, most = float(quantiles[0]), float(quantiles[-1])
    start, stop = float(np.nextafter(least, np.inf)), most
    if normal:
        start = _first_float(lambda x: not x - _EDGE < least, least)
        stop = _first_float(lambda x: x + _EDGE > most, most)

    def rank(x: Floats) -> Floats:
        both = np.interp(x, quantiles, ranks) - np.interp(-x, -quantiles[::-1], -ranks[::-1])
        return np.where(x < start, 0.0, np.where(x >= stop, 1.0, both / 2))

    repeated = quantiles[1:][np.diff(quantiles) == 0]
    knots = np.concatenate([quantiles, np.nextafter(repeated, np.inf), [start, stop]])
    return _write_lines(writer, x, knots, rank)


def write_quantiles(writer: Writer, step: Any, x: str) -> str:
    normal, parts = step.output_distribution == "normal", []
    if (np.diff(step.quantiles_, axis=0) < 0).any() or not np.isfinite(step.quantiles_).all():
        raise InputError("QuantileTransformer has a column with no rising quantiles. Leave it out.")
    if normal:
        limit = -NormalDist().inv_cdf(_EDGE - np.spacing(1))
        scores = np.linspace(-limit, limit, int(2 * limit / _NORMAL_STEP) + 2)
        shares = np.array([NormalDist().cdf(score) for score in scores])
    for column, quantiles in enumerate(step.quantiles_.T.astype(np.float64)):
        own = _write_ranks(writer, writer.pick(x, [column]), quantiles, step.references_, normal)
        if normal:
            own = _write_lines(
                writer, own, shares, lambda x: np.interp(x, shares, scores), _NORMAL_ERROR
            )
        parts.append(own)
    return writer.join(parts)


def write_pairwise_votes(writer: Writer, leads: str, classes: int) -> str:
    """Each pair of classes votes. Its float32 lead is positive for the first of the two."""
    picks, pairs = np.eye(classes), list(combinations(range(classes), 2))
    trees = [
        _tree((k, 0.0, picks[second], picks[first])) for k, (first, second) in enumerate(pairs)
    ]
    return _write_trees(writer, writer.wide(leads), len(pairs), trees)


def write_winner(writer: Writer, scores: str, classes: int) -> str:
    """A 1 for the first of the highest float32 `scores` [rows, classes], and 0 for the others."""
    if classes > MOST_VOTED_CLASSES:
        raise InputError(
            f"a vote of its members' labels is supported with up to {MOST_VOTED_CLASSES} classes. "
            "Use their probabilities."
        )
    picks, pairs = np.eye(classes), list(combinations(range(classes), 2))

    def contest(best: int, rival: int) -> Nested:
        if rival == classes:
            return picks[best]
        return pairs.index((best, rival)), 0.0, contest(best, rival + 1), contest(rival, rival + 1)

    differences = np.array([picks[rival] - picks[best] for best, rival in pairs], np.float32)
    leads = writer.wide(writer.add("MatMul", scores, differences.T))
    return _write_trees(writer, leads, len(pairs), [_tree(contest(0, 1))])


WRITERS: dict[str, Callable[[Writer, Any, str], str]] = {
    "Binarizer": write_binarizer,
    "KBinsDiscretizer": write_discretizer,
    "MissingIndicator": write_indicator,
    "QuantileTransformer": write_quantiles,
    "SimpleImputer": write_imputer,
}
"""The transformers that a `Stepwise` may hold. Each reads and gives float64."""
