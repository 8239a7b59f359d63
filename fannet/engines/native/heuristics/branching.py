"""Where to split a node that its bound does not close."""

from fannet.arrays import Floats
from fannet.compiled import inner
from fannet.engines.native.heuristics import points, tableau
from fannet.engines.native.heuristics.tableau import (
    BLOCKS,
    FIRST_CUT,
    H_ROW,
    KIND,
    MOVABLE,
    QUANTITY,
    Z_ROW,
    Tableau,
)
from fannet.engines.native.trusted import lanes, neurons
from fannet.engines.native.trusted.state import Dual, Node, Scratch
from fannet.engines.native.trusted.tree import NOWHERE, Split
from fannet.model.network import compiled_functions as functions
from fannet.model.network.functions import RELU
from fannet.model.network.layers import Layers
from fannet.regions.box import Box

_IDLE_DUAL = 0.02
"""A smooth neuron counts as having at least this share of the largest dual. It can be split without
end, so else a few would be cut ever finer while one with no dual stays far from its function."""

_FEW_INPUTS = 8  # up to here, halving an input straightens many neurons at once
_FEW_NEURONS = 36  # up to here, the linear program is quicker than more halving


@inner
def has_few_inputs(node: Node, inputs: int) -> bool:
    movable = 0
    for j in range(inputs):
        movable += node.lower[j] < node.upper[j]
    return movable <= _FEW_INPUTS


@inner
def choose_input(layers: Layers, box: Box, node: Node, dual: Dual, scratch: Scratch) -> Split:
    """In a box of few inputs, the one with the largest part in the gap of the last `bound`."""
    inputs, score, influence = layers.starts[1], scratch.score, scratch.influence
    lanes.clear(score, 0, inputs)
    unstable = 0
    for i in range(inputs, layers.starts[-2]):
        low, high, kind = node.lower[i], node.upper[i], layers.kind[i]
        if neurons.is_unstable(kind, low, high):
            unstable += 1
            slope, spread = neurons.slope_under(kind, -1.0, low, high), 1e-300
            gap = -neurons.least(kind, -1.0, -slope, low, high)
            gap -= neurons.least(kind, 1.0, slope, low, high)
            for j in range(inputs):
                spread += influence[i, j]
            for j in range(inputs):
                score[j] += abs(dual.coefficient[i]) * gap * influence[i, j] / spread
    best, most = NOWHERE, 0.0
    for j in range(inputs if unstable > _FEW_NEURONS else 0):
        if score[j] > most and _is_wide(box, node, j):
            best, most = (
                (j, node.lower[j] / 2 + node.upper[j] / 2, dual.coefficient[j] < 0.0),
                score[j],
            )
    return best


@inner
def widest_input(box: Box, node: Node) -> Split:
    """The last resort: the input that has been split least."""
    best, widest = NOWHERE, 0.0
    for j in range(len(box.lower)):
        share = (node.upper[j] - node.lower[j]) / (box.upper[j] - box.lower[j])
        if _is_wide(box, node, j) and share > widest:
            best, widest = (j, node.lower[j] / 2 + node.upper[j] / 2, False), share
    return best


@inner
def _is_wide(box: Box, node: Node, j: int) -> bool:
    least = max(1e-4 * (box.upper[j] - box.lower[j]), 1e-12 * abs(node.upper[j]))
    return node.upper[j] - node.lower[j] > least


@inner
def choose_neuron(lp: Tableau, node: Node, dual: Dual, score: Floats) -> Split:
    """The neuron whose relaxation misleads the vertex most; none if the vertex obeys them all.

    `dual` holds the vertex's multipliers. Fills in each neuron's branching `score`, from 0 to 1.
    """
    first, end = lp.shape[MOVABLE], lp.shape[FIRST_CUT]
    for block in range(first, end):
        score[lp.blocks[block, QUANTITY]] = dual.facet_h[lp.blocks[block, QUANTITY]]
    for block in range(end, lp.shape[BLOCKS]):
        if dual.owner[block - end] >= 0:
            score[dual.owner[block - end]] += dual.facet_z[lp.blocks[block, QUANTITY]]

    largest_dual = 0.0
    for block in range(first, end):
        largest_dual = max(largest_dual, abs(score[lp.blocks[block, QUANTITY]]))

    best, most = NOWHERE, 1e-300
    for block in range(first, end):
        i, kind, scale = lp.blocks[block, QUANTITY], lp.blocks[block, KIND], lp.scale[block]
        low, high, z = node.lower[i], node.upper[i], tableau.read(lp, block, Z_ROW)
        above = tableau.read(lp, block, H_ROW) - functions.value(kind, min(max(z, low), high))
        miss = abs(above)
        if not (
            neurons.is_unstable(kind, low, high) and miss > 1e-8 / (scale if kind == RELU else 1)
        ):
            score[i] = 0.0
            continue
        # Between a ReLU's height and its width: a lopsided one is worth more than its height.
        size = (high - low) ** 0.5 * (-low * high) ** 0.25 if kind == RELU else miss
        idle = 0.0 if kind == RELU else _IDLE_DUAL * largest_dual
        score[i] = (abs(score[i]) + idle + 1e-9 * scale) * size
        if score[i] > most:
            cut = 0.0 if kind == RELU else _smooth_split(kind, z, above, low, high)
            best, most = (i, cut, z > cut), score[i]
    for block in range(first, end):
        score[lp.blocks[block, QUANTITY]] /= most
    return best


@inner
def _smooth_split(kind: int, z: float, above: float, low: float, high: float) -> float:
    """At an inflection that is well inside, else near the vertex and where the function bends.

    The vertex is at `z`, and `above` the function by this much.
    """
    margin = min(0.3, (high - low) / 4)
    inflection = functions.inflection_within(kind, low + margin, high)
    if inflection < high - margin:
        return inflection
    side = 1.0 if above > 0.0 else -1.0
    farthest = functions.least(kind, side, side * functions.chord(kind, low, high), low, high)[1]
    if not low < farthest < high:
        return low / 2 + high / 2
    room = min(farthest - low, high - farthest) / 2
    cut = min(max(z / 2 + farthest / 2, farthest - room), farthest + room)
    return min(max(cut, low + margin), high - margin)  # slivers would make no progress


@inner
def choose_off_grid(box: Box, node: Node, point: Floats) -> Split:
    """The stepped input on which `point` is farthest from an allowed value."""
    best, farthest = NOWHERE, 1e-7
    for j in range(len(box.stride)):
        if box.stride[j] > 0.0 and node.lower[j] < point[j] < node.upper[j]:
            near = points.nearest(box, j, point[j], node.lower[j], node.upper[j])
            if abs(point[j] - near) > farthest * box.stride[j]:
                best, farthest = (
                    (j, point[j], near > point[j]),
                    abs(point[j] - near) / box.stride[j],
                )
    return best
