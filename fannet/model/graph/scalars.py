"""A graph as compiled loops read it: one table row for each number that it computes."""

from typing import Any, NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints, Table, named_fields
from fannet.compiled import inner
from fannet.model.forest.forest import LEAF, Forest
from fannet.model.graph.graph import Graph
from fannet.model.graph.steps import Affine, Clip, Piecewise, Product, kind_of
from fannet.model.graph.structure import as_combination
from fannet.model.network import compiled_functions as functions
from fannet.model.network.functions import function_of

INPUT, AFFINE, TREES, MORE_TREES, PRODUCT, FUNCTION, CLIP, PIECES = range(8)
"""What computes a scalar. `TREES` is an ensemble's first output, which stands for them all.
From `FUNCTION` on, it is a function of one value."""

_NO_CANCELLING = ("relu", "square", "cube", "sqrt", "reciprocal", "exp")
"""The functions whose rounding is a share of their result, short of underflow."""

_SCALAR = named_fields(
    "operation first end source kind outputs votes cuts", "offset relative absolute size"
)
_TERM = named_fields("source", "weight")
_PIECE = named_fields(real="end origin height slope")
_NODE = np.dtype([(name, "i4") for name in ("feature", "left", "right", "rank")] + [("cut", "f8")])
_CUT = named_fields("feature", "cut")


class Program(NamedTuple):
    """The inputs are the first `inputs` scalars, and the scores the last `outputs`.

    scalars: an affine one is `offset` plus the `terms` `first:end`, with a `relative` and an
        `absolute` error. A product multiplies the sources of its two terms. A function of `source`
        has a `kind`, or the `pieces` `first:end`. An ensemble has the `roots` `first:end`. `size`
        bounds the terms of pieces or of trees, and is 1 for a function whose terms may cancel.
        `votes` marks a sum of leaves, which can be an exact tie over a whole region. `cuts`
        counts those that trees have on it.
    pieces: each holds up to its `end`, which belongs to the next.
    nodes: `feature` is a scalar, and `rank` the split's place in `cuts`. At a leaf, `left` is the
        place of its first output in `leaves`.
    cuts: each once, in the order of their features and then of their values.
    """

    scalars: Table
    terms: Table
    pieces: Table
    roots: Ints
    nodes: Table
    cuts: Table
    leaves: Floats
    inputs: int
    outputs: int
    largest: float


def lay_out(scorer: Graph) -> Program:
    graph = as_combination(scorer)
    starts = np.cumsum([0, *graph.widths])
    scalars = np.zeros(starts[-1], _SCALAR)
    terms, pieces, nodes = ([np.zeros(0, kind)] for kind in (_TERM, _PIECE, _NODE))
    roots, leaves = [np.zeros(0, np.int64)], [np.zeros(0)]
    for value, step in enumerate(graph.steps, 1):
        own = scalars[starts[value] : starts[value + 1]]
        read = np.concatenate([np.arange(starts[s], starts[s + 1]) for s in step.sources])
        if isinstance(step, Affine):
            terms.append(_affine(step, read, _count(terms), own))
        elif isinstance(step, Product):
            own["operation"], own["first"] = PRODUCT, _count(terms) + 2 * np.arange(len(own))
            own["end"] = own["first"] + 2
            terms.append(np.zeros(len(read), _TERM))
            terms[-1]["source"] = read.reshape(2, -1).T.ravel()
        elif isinstance(step, Forest):
            own["operation"], own["operation"][0] = MORE_TREES, TREES
            own["first"], own["end"] = _count(roots), _count(roots) + len(step.roots)
            own["offset"], own["absolute"], own["size"] = step.base, step.allowance, step.size
            own["outputs"] = len(own)
            roots.append(step.roots.astype(np.int64) + _count(nodes))
            nodes.append(_nodes(step, read, _count(nodes), _count(leaves)))
            leaves.append(step.leaves.ravel())
        elif isinstance(step, Piecewise | Clip):
            own["source"], own["first"] = read, _count(pieces)
            pieces.append(_pieces(step, own))
            own["end"] = _count(pieces)
        else:
            own["operation"], own["source"], own["kind"] = FUNCTION, read, kind_of(step)
            own["size"] = function_of(kind_of(step)).name not in _NO_CANCELLING
    scalars["votes"] = np.repeat(_counts_votes(graph), graph.widths)
    all_nodes = np.concatenate(nodes, dtype=_NODE)
    cuts = _rank_cuts(all_nodes)
    scalars["cuts"] = np.bincount(cuts["feature"], minlength=len(scalars))
    return Program(
        scalars,
        np.concatenate(terms),
        np.concatenate(pieces),
        np.concatenate(roots),
        all_nodes,
        cuts,
        np.concatenate(leaves),
        graph.inputs,
        graph.outputs,
        graph.largest,
    )


def _counts_votes(graph: Graph) -> list[bool]:
    """Whether each value is a sum of leaves."""
    sums = [False]
    for step in graph.steps:
        linear = isinstance(step, Affine) and all(sums[source] for source in step.sources)
        sums.append(linear or isinstance(step, Forest))
    return sums


def _count(parts: list[Any]) -> int:
    return sum(map(len, parts))


def _affine(step: Affine, read: Ints, first: int, own: Table) -> Table:
    rows, columns = np.nonzero(step.weight)
    edges = first + np.searchsorted(rows, np.arange(len(own) + 1))
    own["operation"], own["first"], own["end"] = AFFINE, edges[:-1], edges[1:]
    own["offset"] = step.offset
    own["relative"], own["absolute"] = step.relative_error, step.absolute_error
    terms = np.zeros(len(rows), _TERM)
    terms["source"], terms["weight"] = read[columns], step.matrix[rows, columns]
    return terms


def _pieces(step: Piecewise | Clip, own: Table) -> Table:
    """A clip is three pieces that do not round. No value reaches one with an infinite limit."""
    if isinstance(step, Clip):
        own["operation"] = CLIP
        rows = [(step.low, 0, step.low, 0), (step.high, 0, 0, 1), (np.inf, 0, step.high, 0)]
        return np.array(rows, _PIECE)
    own["operation"], own["size"] = PIECES, step.size
    columns = [np.append(step.knots, np.inf), step.origin, step.height, step.slope]
    return np.column_stack(columns).view(_PIECE).ravel()


def _nodes(step: Forest, read: Ints, first_node: int, first_leaf: int) -> Table:
    nodes, leaf = np.zeros(len(step.feature), _NODE), step.feature == LEAF
    nodes["feature"], nodes["cut"] = np.where(leaf, LEAF, read[step.feature]), step.cut
    nodes["left"] = np.where(leaf, first_leaf + step.left * len(step.base), first_node + step.left)
    nodes["right"] = first_node + step.right
    return nodes


def _rank_cuts(nodes: Table) -> Table:
    """The distinct cuts. Each split is given its `rank` among them."""
    splits = np.flatnonzero(nodes["feature"] != LEAF)
    splits = splits[np.lexsort((nodes["cut"][splits], nodes["feature"][splits]))]
    cuts, new = np.zeros(len(splits), _CUT), np.ones(len(splits), bool)
    cuts["feature"], cuts["cut"] = nodes["feature"][splits], nodes["cut"][splits]
    new[1:] = cuts[1:] != cuts[:-1]
    nodes["rank"][splits] = np.cumsum(new) - 1
    return cuts[new]


# A scalar that is a function of one value.


@inner
def piece_at(pieces: Table, first: int, end: int, x: float) -> int:
    last = end - 1
    while first < last:
        middle = (first + last) // 2
        if x < pieces[middle].end:
            last = middle
        else:
            first = middle + 1
    return first


@inner
def _on_piece(pieces: Table, piece: int, x: float) -> float:
    return pieces[piece].height + pieces[piece].slope * (x - pieces[piece].origin)


@inner
def value_at(scalars: Table, pieces: Table, place: int, z: float) -> float:
    scalar = scalars[place]
    if scalar.operation == FUNCTION:
        return functions.value(scalar.kind, z)
    return _on_piece(pieces, piece_at(pieces, scalar.first, scalar.end, z), z)


@inner
def least(
    scalars: Table, pieces: Table, place: int, a: float, b: float, low: float, high: float
) -> float:
    """The least `a * f(z) - b * z` from `low` to `high`, which are finite."""
    scalar = scalars[place]
    if scalar.operation == FUNCTION:
        return functions.least(scalar.kind, a, b, low, high)[0]
    piece, start, found = piece_at(pieces, scalar.first, scalar.end, low), low, np.inf
    while True:
        end = min(pieces[piece].end, high)
        found = min(found, a * _on_piece(pieces, piece, start) - b * start)
        found = min(found, a * _on_piece(pieces, piece, end) - b * end)
        if high < pieces[piece].end:
            return found
        piece, start = piece + 1, end
