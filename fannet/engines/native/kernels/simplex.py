"""The simplex method on a `Tableau`, with each item's facets generated as they are needed.

`mend` (dual simplex) follows tighter bounds and new cuts; `descend` (primal simplex) follows a
new objective. Neither is trusted: their multipliers only steer `bounds.bound`.
"""

import math

from fannet.arrays import Floats
from fannet.compiled import inner
from fannet.engines.native.kernels import lanes, neurons, tableau
from fannet.engines.native.kernels.state import STOP, WORK, Dual, Log, Node
from fannet.engines.native.kernels.tableau import (
    COLUMNS,
    H_ROW,
    ITEM,
    ITEMS,
    KIND,
    OBJECTIVE,
    ROWS,
    SLOT,
    STRIDE,
    Z_ROW,
    A,
    B,
    C,
    Tableau,
)
from fannet.model.network.layers import LINEAR, RELU, TANH

OPTIMAL, INFEASIBLE, UNFINISHED = range(3)

_FEASIBLE = 1e-9  # a facet violated by less is satisfied
_PIVOT = 1e-9  # a smaller entry is never a pivot
_NOISE = 1e-14  # a smaller entry is zero

_Facet = tuple[float, float, float]


@inner
def mend(lp: Tableau, node: Node, dual: Dual, log: Log) -> int:
    """Pivot until no facet is violated. If none can be mended, steer `dual` to show it."""
    for column in range(lp.shape[COLUMNS] - 1, 0, -1):
        _drop_if_equation(lp, node, column)
    for _ in range(20 * lp.shape[ITEMS]):
        item, facet = _most_violated(lp, node)
        if item < 0:
            return OPTIMAL
        if log.counters[STOP]:
            break
        _write_facet_row(lp, item, facet)
        column = _leaving_column(lp, node)
        if column < 0:
            tableau.steer_by_row(lp, dual, lp.scratch, 0, -1.0)
            tableau.steer(lp, dual, item, facet[0], facet[1])
            return INFEASIBLE
        _pivot(lp, node, log, column, item, facet)
    return UNFINISHED


@inner
def descend(lp: Tableau, node: Node, log: Log, floor: float, slight: float) -> int:
    """Lower the objective until at most `slight` is left to gain; give up below `floor`."""
    cells, stride = lp.cells, lp.shape[STRIDE]
    costs, lengths = cells[OBJECTIVE * stride :], lp.scratch[stride:]
    for turn in range(20 * lp.shape[ITEMS]):
        if costs[0] < floor or log.counters[STOP]:
            break
        if turn % 16 == 0:
            _measure_edges(lp, lengths)
        column, steepest, gain = -1, 0.0, 0.0
        for k in range(1, lp.shape[COLUMNS]):
            fall = max(-costs[k], 0.0)
            gain += fall
            if fall * fall > steepest * lengths[k]:
                column, steepest = k, fall * fall / lengths[k]
        if not gain > slight:
            return OPTIMAL
        item, facet = _blocking_facet(lp, node, column)
        if item < 0:
            break
        _write_facet_row(lp, item, facet)
        row = lp.scratch
        length = lengths[column] / row[column] ** 2
        for k in range(1, lp.shape[COLUMNS]):  # Devex's estimate of the new edges' lengths
            lengths[k] = max(lengths[k], row[k] * row[k] * length)
        lengths[column] = max(length, 1.0)
        _pivot(lp, node, log, column, item, facet)
    return UNFINISHED


@inner
def _measure_edges(lp: Tableau, lengths: Floats) -> None:
    """The squared length of the edge along which each column's slack grows."""
    stride = lp.shape[STRIDE]
    for k in range(0, stride, lanes.LANES):
        lanes.store(lengths, k, lanes.spread(1.0))
    for at in range(tableau.FIRST_VARIABLE * stride, lp.shape[ROWS] * stride, stride):
        for k in range(0, lp.shape[COLUMNS], lanes.LANES):
            entries = lanes.load(lp.cells, at + k)
            lanes.store(lengths, k, lanes.fused(entries, entries, lanes.load(lengths, k)))


@inner
def _roof(kind: int, low: float, high: float, scale: float, side: float) -> _Facet:
    """The facet with the slope of a neuron's chord, above it (`side` -1) or below it (+1)."""
    if kind == RELU:
        slope = neurons.relu_slope(-1.0, low, high)
        return slope, -1.0, slope * min(low, 0.0) * scale
    slope = neurons.tanh_chord(low, high)
    return -side * slope, side, neurons.tanh_least(side, side * slope, low, high) * scale


@inner
def _worst_facet(kind: int, z: float, h: float, low: float, high: float, scale: float) -> _Facet:
    """The facet of an item that (z, h) violates most. Only `low` and `high` are unscaled."""
    if kind == RELU:
        a, b, c = _roof(RELU, low, high, scale, -1.0)
        if a * z + b * h - c < min(h, h - z):
            return a, b, c
        return (-1.0 if z > 0.0 else 0.0), 1.0, 0.0
    if z > high * scale + _FEASIBLE:
        return -1.0, 0.0, -high * scale
    if kind == LINEAR or z < low * scale - _FEASIBLE:
        return 1.0, 0.0, low * scale
    # tanh is odd, so a line above it is a line below it, mirrored.
    side = 1.0 if h / scale < math.tanh(z / scale) else -1.0
    near, far = min(side * low, side * high), max(side * low, side * high)
    slope = neurons.tanh_support(side * z / scale, near, far)
    offset = neurons.tanh_least(1.0, slope, near, far)
    # There is always another tangent. Stop when it would cut off little of the neuron's range.
    slight = 1e-3 * min(high - low, 1.0) * (math.tanh(high) - math.tanh(low)) + 1e-12
    if side * (h - slope * z) / scale > offset - slight:
        return 0.0, 0.0, 0.0
    return -side * slope, side, offset * scale


@inner
def _most_violated(lp: Tableau, node: Node) -> tuple[int, _Facet]:
    """The facet farthest from the vertex (steepest edge), or item -1 if none is violated."""
    cells, stride = lp.cells, lp.shape[STRIDE]
    best, farthest = (-1, (0.0, 0.0, 0.0)), 0.0
    for item in range(lp.shape[ITEMS]):
        slot = lp.items[item, SLOT]
        z_at, h_at = lp.items[item, Z_ROW] * stride, lp.items[item, H_ROW] * stride
        z, h = cells[z_at], cells[h_at]
        a, b, c = _worst_facet(
            lp.items[item, KIND], z, h, node.lower[slot], node.upper[slot], lp.scale[item]
        )
        violation = c - a * z - b * h
        if violation > _FEASIBLE + 1e-13 * abs(c):
            squares, zero = lanes.spread(0.0), lanes.spread(0.0)
            for k in range(0, lp.shape[COLUMNS], lanes.LANES):
                row = lanes.fused(lanes.spread(a), lanes.load(cells, z_at + k), zero)
                row = lanes.fused(lanes.spread(b), lanes.load(cells, h_at + k), row)
                squares = lanes.fused(row, row, squares)
            length = max(lanes.total(squares) - (a * z + b * h) ** 2, 1e-12)
            if violation * violation > farthest * length:
                best, farthest = (item, (a, b, c)), violation * violation / length
    return best


@inner
def _blocking_facet(lp: Tableau, node: Node, column: int) -> tuple[int, _Facet]:
    """The first facet that the vertex meets as the slack of `column` grows.

    Widens `lp.seen` to the vertex on the way.
    """
    cells, stride = lp.cells, lp.shape[STRIDE]
    best, nearest = (-1, (0.0, 0.0, 0.0)), 1e30
    for item in range(lp.shape[ITEMS]):
        z_at, h_at = lp.items[item, Z_ROW] * stride, lp.items[item, H_ROW] * stride
        z, h, z_rate, h_rate = cells[z_at], cells[h_at], cells[z_at + column], cells[h_at + column]
        lp.seen[item, 0], lp.seen[item, 1] = min(lp.seen[item, 0], z), max(lp.seen[item, 1], z)
        if abs(z_rate) + abs(h_rate) < _PIVOT:
            continue
        slot, kind, scale = lp.items[item, SLOT], lp.items[item, KIND], lp.scale[item]
        low, high = node.lower[slot], node.upper[slot]
        first = second = third = (
            (1.0, 0.0, low * scale) if z_rate < 0 else (-1.0, 0.0, -high * scale)
        )
        if kind == RELU:
            first, second = (0.0, 1.0, 0.0), (-1.0, 1.0, 0.0)
            third = _roof(RELU, low, high, scale, -1.0)
        elif kind == TANH:
            second, third = _roof(TANH, low, high, scale, 1.0), _roof(TANH, low, high, scale, -1.0)
        for a, b, c in (first, second, third):
            # The small extra room favours large pivots among near ties.
            rate, room = -a * z_rate - b * h_rate, max(a * z + b * h - c, 0.0) + 1e-11
            if room < nearest * rate and rate > _PIVOT:
                best, nearest = (item, (a, b, c)), room / rate
    return best


@inner
def _write_facet_row(lp: Tableau, item: int, facet: _Facet) -> None:
    """Put the row of a facet's slack first in `lp.scratch`."""
    stride = lp.shape[STRIDE]
    lanes.clear(lp.scratch, 0, stride)
    lanes.add_row(lp.scratch, 0, facet[0], lp.cells, lp.items[item, Z_ROW] * stride, stride)
    lanes.add_row(lp.scratch, 0, facet[1], lp.cells, lp.items[item, H_ROW] * stride, stride)
    lp.scratch[0] -= facet[2]


@inner
def _leaving_column(lp: Tableau, node: Node) -> int:
    """The column that the violated facet in `lp.scratch` replaces, or -1 if none can mend it.

    An input that cannot mend the violation alone moves to its other end, and the test goes on.
    """
    cells, stride, columns = lp.cells, lp.shape[STRIDE], lp.shape[COLUMNS]
    row, costs = lp.scratch[:columns], cells[OBJECTIVE * stride : OBJECTIVE * stride + columns]
    speeds = lp.scratch[stride : stride + columns]
    for k in range(1, columns):  # the inverse ratios; the small cost favours large pivots
        speeds[k] = row[k] / (max(costs[k], 0.0) + 1e-12) if row[k] > _PIVOT else 0.0
    while True:
        column, fastest = -1, 0.0
        for k in range(1, columns):
            if speeds[k] > fastest:
                column, fastest = k, speeds[k]
        if column < 0 or cells[B * stride + column] != 0.0:
            return column
        item, a = int(cells[ITEM * stride + column]), cells[A * stride + column]
        slot = lp.items[item, SLOT]
        end = a * (node.upper[slot] if a > 0.0 else node.lower[slot]) * lp.scale[item]
        span = end - cells[C * stride + column]
        if not row[0] + row[column] * span < -_FEASIBLE:
            return column
        tableau.set_facet(lp, column, item, -a, 0.0, -end)
        for at in range(OBJECTIVE * stride, lp.shape[ROWS] * stride, stride):
            cells[at] += cells[at + column] * span
            cells[at + column] = -cells[at + column]
        row[0] += row[column] * span
        row[column], speeds[column] = -row[column], 0.0


@inner
def _pivot(lp: Tableau, node: Node, log: Log, column: int, item: int, facet: _Facet) -> None:
    """Make the facet, whose row is in `lp.scratch`, the slack of `column`."""
    cells, stride, columns = lp.cells, lp.shape[STRIDE], lp.shape[COLUMNS]
    inverse, changed = 1.0 / lp.scratch[column], 0
    for at in range(OBJECTIVE * stride, lp.shape[ROWS] * stride, stride):
        entry = cells[at + column]
        if abs(entry) > _NOISE:
            lanes.add_row(cells, at, -entry * inverse, lp.scratch, 0, columns)
            cells[at + column] = entry * inverse
            changed += 1
    log.counters[WORK] += changed * (columns + 16) + 60 * lp.shape[ITEMS]
    tableau.set_facet(lp, column, item, facet[0], facet[1], facet[2])
    _drop_if_equation(lp, node, column)


@inner
def _drop_if_equation(lp: Tableau, node: Node, column: int) -> None:
    """Remove a column whose ReLU has become linear along its facet: that slack stays zero."""
    cells, stride = lp.cells, lp.shape[STRIDE]
    item = int(cells[ITEM * stride + column])
    if lp.items[item, KIND] != RELU or lp.items[item, H_ROW] <= lp.items[item, Z_ROW]:
        return
    slot, a, b = lp.items[item, SLOT], cells[A * stride + column], cells[B * stride + column]
    along = a == 0.0 if node.upper[slot] <= 0.0 else a == -b and node.lower[slot] >= 0.0
    if along and cells[C * stride + column] == 0.0:
        last = lp.shape[COLUMNS] = lp.shape[COLUMNS] - 1
        for at in range(0, lp.shape[ROWS] * stride, stride):
            cells[at + column] = cells[at + last]
            cells[at + last] = 0.0
