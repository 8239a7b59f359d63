"""Where to split a node that its bound does not close, and the splitting itself."""

from fannet.arrays import Floats
from fannet.compiled import inner
from fannet.engines.native.kernels import bounds, lanes, neurons, points, tableau
from fannet.engines.native.kernels.state import DEPTH, Dual, Log, Node, Scratch
from fannet.engines.native.kernels.tableau import (
    FIRST_CUT,
    H_ROW,
    ITEMS,
    KIND,
    MOVABLE,
    SLOT,
    Z_ROW,
    Tableau,
)
from fannet.model.network.layers import RELU, Layers
from fannet.proofs import record
from fannet.regions.box import Box

Split = tuple[int, float, bool]
"""A unit (-1 for none), the place to cut its range, and whether to search above that first."""

_FEW_INPUTS = 8  # up to here, halving an input straightens many neurons at once
_FEW_NEURONS = 36  # up to here, the linear program is quicker than more halving


@inner
def choose_input(layers: Layers, box: Box, node: Node, dual: Dual, scratch: Scratch) -> Split:
    """In a box of few inputs, the one with the largest part in the gap of the last `bound`."""
    inputs, blame, lean = layers.starts[1], scratch.blame, scratch.lean
    movable, curved, best, most = 0, 0, (-1, 0.0, False), 0.0
    for j in range(inputs):
        movable += node.lower[j] < node.upper[j]
        blame[j] = 0.0
    for i in range(inputs, layers.starts[-2] if movable <= _FEW_INPUTS else 0):
        low, high, kind = node.lower[i], node.upper[i], layers.kind[i]
        if neurons.is_curved(kind, low, high):
            curved += 1
            slope, spread = neurons.slope_under(kind, -1.0, low, high), 1e-300
            gap = -neurons.least(kind, -1.0, -slope, low, high)
            gap -= neurons.least(kind, 1.0, slope, low, high)
            for j in range(inputs):
                spread += lean[i, j]
            for j in range(inputs):
                blame[j] += abs(dual.pull[i]) * gap * lean[i, j] / spread
    for j in range(inputs if curved > _FEW_NEURONS else 0):
        if blame[j] > most and _is_wide(box, node, j):
            best, most = (j, node.lower[j] / 2 + node.upper[j] / 2, dual.pull[j] < 0.0), blame[j]
    return best


@inner
def widest_input(box: Box, node: Node) -> Split:
    """The last resort: the input that has been split least."""
    best, widest = (-1, 0.0, False), 0.0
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
def choose_neuron(lp: Tableau, node: Node, dual: Dual, blame: Floats) -> Split:
    """The neuron whose relaxation misleads the vertex most; none if the vertex obeys them all.

    `dual` is steered to the vertex's multipliers. Fills in each neuron's `blame`, from 0 to 1.
    """
    first, end = lp.shape[MOVABLE], lp.shape[FIRST_CUT]
    for item in range(first, end):
        blame[lp.items[item, SLOT]] = dual.on_h[lp.items[item, SLOT]]
    for item in range(end, lp.shape[ITEMS]):
        if dual.owner[item - end] >= 0:
            blame[dual.owner[item - end]] += dual.on_z[lp.items[item, SLOT]]

    best, most = (-1, 0.0, False), 1e-300
    for item in range(first, end):
        i, kind, scale = lp.items[item, SLOT], lp.items[item, KIND], lp.scale[item]
        low, high, z = node.lower[i], node.upper[i], tableau.read(lp, item, Z_ROW)
        miss = abs(tableau.read(lp, item, H_ROW) - neurons.activate(kind, z))
        if not (
            neurons.is_curved(kind, low, high) and miss > 1e-8 / (scale if kind == RELU else 1)
        ):
            blame[i] = 0.0
            continue
        # Between a ReLU's height and its width: a lopsided one is worth more than its height.
        size = (high - low) ** 0.5 * (-low * high) ** 0.25 if kind == RELU else miss
        blame[i] = (abs(blame[i]) + 1e-9 * scale) * size
        if blame[i] > most:
            cut = 0.0 if kind == RELU else _tanh_cut(z, low, high)
            best, most = (i, cut, z > cut), blame[i]
    for item in range(first, end):
        blame[lp.items[item, SLOT]] /= most
    return best


@inner
def _tanh_cut(z: float, low: float, high: float) -> float:
    """At the inflection if that is well inside, else near the vertex and where tanh still bends."""
    if low < -0.3 and high > 0.3:
        return 0.0
    middle = 0.25 * (low + high) + 0.5 * min(max(z, low), high)
    return min(max(middle, min(high, 0.0) - 3.0), max(low, 0.0) + 3.0)


@inner
def choose_off_grid(box: Box, node: Node, point: Floats) -> Split:
    """The stepped input on which `point` is farthest from an allowed value."""
    best, farthest = (-1, 0.0, False), 1e-7
    for j in range(len(box.stride)):
        if box.stride[j] > 0.0 and node.lower[j] < point[j] < node.upper[j]:
            near = points.nearest(box, j, point[j], node.lower[j], node.upper[j])
            if abs(point[j] - near) > farthest * box.stride[j]:
                best, farthest = (
                    (j, point[j], near > point[j]),
                    abs(point[j] - near) / box.stride[j],
                )
    return best


@inner
def postpone(node: Node, log: Log, pending: Floats) -> int:
    """Leave a copy of the node pending, and return its row."""
    row, size = log.counters[DEPTH], len(node.whole)
    log.counters[DEPTH] += 1
    lanes.copy(pending, row * size, node.whole, 0, size)
    return row


@inner
def split(box: Box, node: Node, log: Log, pending: Floats, where: Split) -> None:
    """Go on with one side of a unit's range, and leave the other pending."""
    unit, cut, above = where
    row, end, start = postpone(node, log, pending), cut, cut
    if unit < len(box.stride) and box.stride[unit] > 0.0:
        cut = points.step_below(box, unit, cut)
        end = max(points.step_value(box, unit, cut), node.lower[unit])
        start = min(points.step_value(box, unit, cut + 1), node.upper[unit])
    bounds.write(log, record.ABOVE if above else record.BELOW, unit, cut)
    if above:
        pending[row, len(node.lower) + unit], node.lower[unit] = end, start
    else:
        pending[row, unit], node.upper[unit] = start, end


@inner
def focus(node: Node, log: Log, pending: Floats, clause: int) -> None:
    """Go on with one clause alone, and leave the other live ones, if there are any, pending."""
    node.live[clause] = 0.0
    if lanes.dot(node.live, 0, node.live, 0, len(node.live)) > 0.0:
        postpone(node, log, pending)
        lanes.clear(node.live, 0, len(node.live))
        bounds.write(log, record.FOCUS, clause, 0.0)
    node.live[clause] = 1.0
