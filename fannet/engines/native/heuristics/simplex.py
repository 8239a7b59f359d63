"""A node's linear relaxation as a dense tableau, and the simplex method on it.

`dual_simplex` follows tighter bounds and new cuts, and `primal_simplex` follows a new objective.
Their multipliers are only proposals for `bounds.bound`.
"""

from typing import NamedTuple

from fannet.arrays import Floats, Ints
from fannet.compiled import hot, inner
from fannet.engines.native.trusted import bounds, lanes
from fannet.engines.native.trusted.state import WORK, Dual, Log, Node, stopped
from fannet.engines.protocol import Unsafe
from fannet.model.network import compiled_functions as functions
from fannet.model.network.functions import LINEAR, RELU
from fannet.model.network.layers import Layers

# The linear relaxation of a node, as a dense simplex tableau.
#
# Its variables are the movable inputs, and the pre-activation `z` and value `h` of each unstable
# neuron; stable neurons are substituted away. A "block" is the variables and facets of one such
# input or neuron, or of a constraint or a cut.
#
# Each column is the slack of one facet `a * z + b * h >= c` of a block that holds with equality at
# the current vertex. Each row gives one variable, scaled to a range near 1: its value at the vertex
# in column 0, then its change per unit of each slack.


BLOCK, A, B, C, OBJECTIVE, ZERO, FIRST_VARIABLE = range(7)
"""Rows. The first four describe each column's facet."""

QUANTITY, KIND, Z_ROW, H_ROW = range(4)
"""Columns of `Tableau.blocks`."""

ROWS, COLUMNS, STRIDE, BLOCKS, MOVABLE, GOAL, FIRST_CUT, CUTS = range(8)
"""Entries of `Tableau.shape`. Blocks start with the `MOVABLE` inputs, and end with up to `CUTS`
cuts. `GOAL` is the block of the constraint that serves as the main objective."""


class Tableau(NamedTuple):
    """A linear program at one vertex.

    matrix: the rows, end to end. shape: its sizes, by the names above.
    blocks [blocks, 4]: each block's quantity, kind and rows. scale [blocks]: its rows' factor.
    seen [blocks, 2]: the least and the greatest `z` at recent vertices.
    scratch, order: working memory for the simplex method and the cuts.
    """

    matrix: Floats
    blocks: Ints
    scale: Floats
    shape: Ints
    seen: Floats
    scratch: Floats
    order: Ints


@inner
def build(
    layers: Layers,
    unsafe: Unsafe,
    clause: int,
    objective: int,
    node: Node,
    dual: Dual,
    log: Log,
    lp: Tableau,
    forms: Floats,
    precise: bool,
) -> bool:
    """Set up the tableau at the vertex of the last `bound`, which was on constraint `objective`.

    That vertex is dual feasible. With `precise`, rounding errors become variables too. `forms` is
    scratch for a row per unit. Returns False if the tableau does not fit.
    """
    starts, units = layers.starts, layers.starts[-1]
    columns, blocks = 1, unsafe.starts[clause + 1] - unsafe.starts[clause]
    for i in range(units):
        low, high = node.lower[i], node.upper[i]
        free = low < high if i < starts[1] else bounds.is_unstable(layers.kind[i], low, high)
        rounded = precise and i >= starts[1]
        columns += int(free) + int(rounded)
        blocks += int(free or low == 0.0 or high == 0.0) + int(rounded)
    stride = lanes.padded(columns)
    cuts = 0 if precise else len(dual.owner)
    if max(FIRST_VARIABLE + 2 * blocks + cuts, units + 1) * stride > len(lp.matrix):
        return False
    lp.shape[ROWS], lp.shape[STRIDE], lp.shape[BLOCKS] = FIRST_VARIABLE, stride, 0
    lanes.clear(lp.matrix, 0, FIRST_VARIABLE * stride)
    lanes.clear(forms, 0, (units + 1) * stride)
    lp.shape[COLUMNS], lp.shape[CUTS] = 1, cuts

    for j in range(starts[1]):
        low, high = node.lower[j], node.upper[j]
        forms[j * stride] = low if dual.coefficient[j] > 0.0 else high
        if low < high:
            _add_range(lp, forms, j * stride, j, low, high, dual.coefficient[j])
    lp.shape[MOVABLE] = lp.shape[BLOCKS]
    for layer in range(1, len(starts) - 1):
        reads, known = layers.reads[layer], lp.shape[COLUMNS]
        for i in range(starts[layer], starts[layer + 1]):
            if layers.kind[i] == RELU and node.upper[i] < 0.0:
                continue
            rows = 0
            for j in range(reads, starts[layer]):
                dual.factors[rows], dual.starts[rows] = layers.weight[i, j - reads], j * stride
                rows += layers.kind[j] != RELU or node.upper[j] > 0.0
            forms[i * stride] = layers.bias[i]
            lanes.add_rows(forms, i * stride, dual.factors, forms, dual.starts, rows, known)
            log.counters[WORK] += rows * (known + 8)
            if precise:
                _add_rounding_error(lp, forms, units, i, node, dual.multiplier[i])
            if layers.kind[i] != LINEAR:
                _add_neuron(lp, forms, i, layers.kind[i], node, dual.coefficient[i])

    spare = units * stride
    for k in range(unsafe.starts[clause], unsafe.starts[clause + 1]):
        lanes.clear(forms, spare, stride)
        forms[spare] = -unsafe.limit[k]
        for output in range(unsafe.matrix.shape[1]):
            start = (starts[-2] + output) * stride
            lanes.add_row(forms, spare, unsafe.matrix[k, output], forms, start, stride)
        scale = _scale(forms, spare, stride, node.error[units + k])
        block = add_block(lp, forms, spare, units + k, LINEAR, scale)
        if k == objective:
            lp.shape[GOAL] = block
            set_objective(lp, block, 1.0)
    lp.shape[FIRST_CUT] = lp.shape[BLOCKS]
    return True


@hot
def _scale(forms: Floats, at: int, stride: int, extent: float) -> float:
    for k in range(1, stride):
        extent += abs(forms[at + k])
    return 1.0 / max(extent, 1e-150)


@inner
def _add_variable(lp: Tableau, forms: Floats, at: int, scale: float) -> int:
    row, stride = lp.shape[ROWS], lp.shape[STRIDE]
    lp.shape[ROWS] += 1
    lanes.clear(lp.matrix, row * stride, stride)
    lanes.add_row(lp.matrix, row * stride, scale, forms, at, stride)
    return row


@inner
def add_block(lp: Tableau, forms: Floats, at: int, quantity: int, kind: int, scale: float) -> int:
    block = lp.shape[BLOCKS]
    lp.shape[BLOCKS] += 1
    lp.blocks[block, QUANTITY], lp.blocks[block, KIND], lp.scale[block] = quantity, kind, scale
    lp.blocks[block, Z_ROW] = lp.blocks[block, H_ROW] = _add_variable(lp, forms, at, scale)
    return block


@inner
def set_facet(lp: Tableau, column: int, block: int, a: float, b: float, c: float) -> None:
    matrix, stride = lp.matrix, lp.shape[STRIDE]
    matrix[BLOCK * stride + column], matrix[A * stride + column] = block, a
    matrix[B * stride + column], matrix[C * stride + column] = b, c


@inner
def _add_range(
    lp: Tableau, forms: Floats, at: int, quantity: int, low: float, high: float, coefficient: float
) -> None:
    """Make the form at `at`, which holds one end of [low, high], a variable with that range."""
    column, side, scale = lp.shape[COLUMNS], 1.0 if coefficient > 0.0 else -1.0, 1.0 / (high - low)
    lp.shape[COLUMNS] += 1
    forms[at + column] = side * (high - low)
    block = add_block(lp, forms, at, quantity, LINEAR, scale)
    set_facet(lp, column, block, side, 0.0, side * forms[at] * scale)


@inner
def _add_rounding_error(
    lp: Tableau, forms: Floats, units: int, i: int, node: Node, multiplier: float
) -> None:
    """Add a variable for unit `i`'s rounding: a little more than `bound` allows for."""
    stride = lp.shape[STRIDE]
    size = 1.02 * node.error[i] + 1e-8 / _scale(forms, i * stride, stride, 0.0)
    spare = units * stride
    lanes.clear(forms, spare, stride)
    forms[spare] = -1.0 if multiplier > 0.0 else 1.0
    _add_range(lp, forms, spare, len(node.lower) - 1, -1.0, 1.0, multiplier)
    lanes.add_row(forms, i * stride, size, forms, spare, stride)


@inner
def _add_neuron(
    lp: Tableau, forms: Floats, i: int, kind: int, node: Node, coefficient: float
) -> None:
    """Turn unit `i`'s form from its `z` into its `h`, and add the variables that it needs."""
    low, high, stride = node.lower[i], node.upper[i], lp.shape[STRIDE]
    unstable, at = bounds.is_unstable(kind, low, high), i * stride
    if not (unstable or low == 0.0 or high == 0.0):
        return
    scale = _scale(forms, at, stride, high - low)
    block = add_block(lp, forms, at, i, kind, scale)
    slope = bounds.slope_under(kind, coefficient, low, high)
    for k in range(stride):
        forms[at + k] *= slope
    if unstable:
        column, side = lp.shape[COLUMNS], -1.0 if coefficient < 0.0 else 1.0
        lp.shape[COLUMNS] += 1
        offset = bounds.least(kind, side, side * slope, low, high)
        forms[at] += side * offset
        forms[at + column] = side / scale
        set_facet(lp, column, block, -side * slope, side, offset * scale)
        lp.blocks[block, H_ROW] = _add_variable(lp, forms, at, scale)
    elif slope == 0.0:
        lp.blocks[block, H_ROW] = ZERO


@inner
def add_facet_dual(lp: Tableau, dual: Dual, block: int, a: float, b: float) -> None:
    """Tell `bound` that a facet of `block`, times its multiplier, has these coefficients."""
    quantity = lp.blocks[block, QUANTITY]
    dual.facet_z[quantity] += a * lp.scale[block]
    dual.facet_h[quantity] += b * lp.scale[block]


@inner
def set_duals(lp: Tableau, dual: Dual, row: Floats, start: int, factor: float) -> None:
    """Give each column's facet the multiplier `factor * row[start + column]`, and no other any."""
    matrix, stride = lp.matrix, lp.shape[STRIDE]
    bounds.reset(dual)
    for k in range(1, lp.shape[COLUMNS]):
        multiplier = factor * row[start + k]
        a, b = matrix[A * stride + k], matrix[B * stride + k]
        add_facet_dual(lp, dual, int(matrix[BLOCK * stride + k]), multiplier * a, multiplier * b)


@inner
def set_objective(lp: Tableau, block: int, sign: float) -> None:
    """Make `sign` times a block's `z` the objective."""
    stride = lp.shape[STRIDE]
    lanes.clear(lp.matrix, OBJECTIVE * stride, stride)
    lanes.add_row(
        lp.matrix, OBJECTIVE * stride, sign, lp.matrix, lp.blocks[block, Z_ROW] * stride, stride
    )


@inner
def read(lp: Tableau, block: int, row: int) -> float:
    """A block's `Z_ROW` or `H_ROW` at the vertex, unscaled."""
    return lp.matrix[lp.blocks[block, row] * lp.shape[STRIDE]] / lp.scale[block]


# The simplex method on a `Tableau`, with each block's facets generated as they are needed.


OPTIMAL, INFEASIBLE, UNFINISHED = range(3)

_FEASIBLE = 1e-9  # a facet violated by less is satisfied
_PIVOT = 1e-9  # a smaller entry is never a pivot
_CHORD_ROUNDS = 4
_NOISE = 1e-14  # a smaller entry is zero

_Facet = tuple[float, float, float]


@inner
def dual_simplex(lp: Tableau, node: Node, dual: Dual, log: Log) -> int:
    """Pivot until no facet is violated. If that cannot be, `dual` gets the reason why."""
    for column in range(lp.shape[COLUMNS] - 1, 0, -1):
        _drop_if_equation(lp, node, column)
    for _ in range(20 * lp.shape[BLOCKS]):
        block, facet = _most_violated(lp, node)
        if block < 0:
            return OPTIMAL
        if stopped(log):
            break
        _write_facet_row(lp, block, facet)
        column = _leaving_column(lp, node)
        if column < 0:
            set_duals(lp, dual, lp.scratch, 0, -1.0)
            add_facet_dual(lp, dual, block, facet[0], facet[1])
            return INFEASIBLE
        _pivot(lp, node, log, column, block, facet)
    return UNFINISHED


@inner
def primal_simplex(lp: Tableau, node: Node, log: Log, floor: float, slight: float) -> int:
    """Lower the objective until at most `slight` is left to gain; give up below `floor`."""
    matrix, stride = lp.matrix, lp.shape[STRIDE]
    costs, lengths = matrix[OBJECTIVE * stride :], lp.scratch[stride:]
    for turn in range(20 * lp.shape[BLOCKS]):
        if costs[0] < floor or stopped(log):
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
        block, facet = _blocking_facet(lp, node, column)
        if block < 0:
            break
        _write_facet_row(lp, block, facet)
        row = lp.scratch
        length = lengths[column] / row[column] ** 2
        for k in range(1, lp.shape[COLUMNS]):  # Devex's estimate of the new edges' lengths
            lengths[k] = max(lengths[k], row[k] * row[k] * length)
        lengths[column] = max(length, 1.0)
        _pivot(lp, node, log, column, block, facet)
    return UNFINISHED


@inner
def _measure_edges(lp: Tableau, lengths: Floats) -> None:
    """The squared length of the edge along which each column's slack grows."""
    stride = lp.shape[STRIDE]
    for k in range(0, stride, lanes.LANES):
        lanes.store(lengths, k, lanes.spread(1.0))
    for at in range(FIRST_VARIABLE * stride, lp.shape[ROWS] * stride, stride):
        for k in range(0, lp.shape[COLUMNS], lanes.LANES):
            entries = lanes.load(lp.matrix, at + k)
            lanes.store(lengths, k, lanes.fused(entries, entries, lanes.load(lengths, k)))


@inner
def _chord_facet(kind: int, low: float, high: float, scale: float, side: float) -> _Facet:
    """The facet with the slope of a neuron's chord, above it (`side` -1) or below it (+1)."""
    if kind == RELU:
        slope = bounds.relu_slope(-1.0, low, high)
        return slope, -1.0, slope * min(low, 0.0) * scale
    slope = side * functions.chord(kind, low, high)
    return -slope, side, bounds.least(kind, side, slope, low, high) * scale


@inner
def _worst_facet(kind: int, z: float, h: float, low: float, high: float, scale: float) -> _Facet:
    """The facet of a block that (z, h) violates most. Only `low` and `high` are unscaled."""
    if kind == RELU:
        a, b, c = _chord_facet(RELU, low, high, scale, -1.0)
        if a * z + b * h - c < min(h, h - z):
            return a, b, c
        return (-1.0 if z > 0.0 else 0.0), 1.0, 0.0
    if z > high * scale + _FEASIBLE:
        return -1.0, 0.0, -high * scale
    if kind == LINEAR or z < low * scale - _FEASIBLE:
        return 1.0, 0.0, low * scale
    return _smooth_facet(kind, z / scale, h / scale, low, high, scale)


@inner
def _smooth_facet(kind: int, z: float, h: float, low: float, high: float, scale: float) -> _Facet:
    """The line between (z, h) and a smooth function that is nearest to the function at `z`."""
    z = min(max(z, low), high)
    at_z = functions.value(kind, z)
    rise = abs(functions.value(kind, high) - at_z) + abs(at_z - functions.value(kind, low))
    # There is always another tangent. Stop when it would cut off little of the neuron's range.
    slight = 1e-3 * min(high - low, 1.0) * rise + 1e-12
    if abs(h - at_z) < slight:
        return 0.0, 0.0, 0.0
    side = 1.0 if h < at_z else -1.0
    slope = side * functions.slope(kind, z)
    offset, touch = functions.least(kind, side, slope, low, high)
    if not offset + slope * z > side * at_z - slight / 2:
        # The tangent crosses the function. Move a chord's ends to where its parallel touches.
        left, right = low, high
        for _ in range(_CHORD_ROUNDS):
            slope = side * functions.chord(kind, left, right)
            offset, touch = functions.least(kind, side, slope, low, high)
            if not left < touch < right:
                break
            left, right = (touch, right) if touch < z else (left, touch)
    if not side * h - slope * z <= offset - slight:
        return 0.0, 0.0, 0.0
    return -slope, side, offset * scale


@hot
def _most_violated(lp: Tableau, node: Node) -> tuple[int, _Facet]:
    """The facet farthest from the vertex (steepest edge), or block -1 if none is violated."""
    matrix, stride = lp.matrix, lp.shape[STRIDE]
    best, farthest = (-1, (0.0, 0.0, 0.0)), 0.0
    for block in range(lp.shape[BLOCKS]):
        quantity = lp.blocks[block, QUANTITY]
        z_at, h_at = lp.blocks[block, Z_ROW] * stride, lp.blocks[block, H_ROW] * stride
        z, h = matrix[z_at], matrix[h_at]
        a, b, c = _worst_facet(
            lp.blocks[block, KIND],
            z,
            h,
            node.lower[quantity],
            node.upper[quantity],
            lp.scale[block],
        )
        violation = c - a * z - b * h
        if violation > _FEASIBLE + 1e-13 * abs(c):
            squares, zero = lanes.spread(0.0), lanes.spread(0.0)
            for k in range(0, lp.shape[COLUMNS], lanes.LANES):
                row = lanes.fused(lanes.spread(a), lanes.load(matrix, z_at + k), zero)
                row = lanes.fused(lanes.spread(b), lanes.load(matrix, h_at + k), row)
                squares = lanes.fused(row, row, squares)
            length = max(lanes.total(squares) - (a * z + b * h) ** 2, 1e-12)
            if violation * violation > farthest * length:
                best, farthest = (block, (a, b, c)), violation * violation / length
    return best


@inner
def _blocking_facet(lp: Tableau, node: Node, column: int) -> tuple[int, _Facet]:
    """The first facet that the vertex meets as the slack of `column` grows.

    Widens `lp.seen` to the vertex on the way.
    """
    matrix, stride = lp.matrix, lp.shape[STRIDE]
    best, nearest = (-1, (0.0, 0.0, 0.0)), 1e30
    for block in range(lp.shape[BLOCKS]):
        z_at, h_at = lp.blocks[block, Z_ROW] * stride, lp.blocks[block, H_ROW] * stride
        z, h, z_rate, h_rate = (
            matrix[z_at],
            matrix[h_at],
            matrix[z_at + column],
            matrix[h_at + column],
        )
        lp.seen[block, 0], lp.seen[block, 1] = min(lp.seen[block, 0], z), max(lp.seen[block, 1], z)
        if abs(z_rate) + abs(h_rate) < _PIVOT:
            continue
        quantity, kind, scale = lp.blocks[block, QUANTITY], lp.blocks[block, KIND], lp.scale[block]
        low, high = node.lower[quantity], node.upper[quantity]
        first = second = third = (
            (1.0, 0.0, low * scale) if z_rate < 0 else (-1.0, 0.0, -high * scale)
        )
        if kind == RELU:
            first, second = (0.0, 1.0, 0.0), (-1.0, 1.0, 0.0)
            third = _chord_facet(RELU, low, high, scale, -1.0)
        elif kind != LINEAR:
            second, third = (
                _chord_facet(kind, low, high, scale, 1.0),
                _chord_facet(kind, low, high, scale, -1.0),
            )
        for a, b, c in (first, second, third):
            # The small extra room favours large pivots among near ties.
            rate, room = -a * z_rate - b * h_rate, max(a * z + b * h - c, 0.0) + 1e-11
            if room < nearest * rate and rate > _PIVOT:
                best, nearest = (block, (a, b, c)), room / rate
    return best


@hot
def _write_facet_row(lp: Tableau, block: int, facet: _Facet) -> None:
    """Put the row of a facet's slack first in `lp.scratch`."""
    stride = lp.shape[STRIDE]
    lanes.clear(lp.scratch, 0, stride)
    lanes.add_row(lp.scratch, 0, facet[0], lp.matrix, lp.blocks[block, Z_ROW] * stride, stride)
    lanes.add_row(lp.scratch, 0, facet[1], lp.matrix, lp.blocks[block, H_ROW] * stride, stride)
    lp.scratch[0] -= facet[2]


@hot
def _leaving_column(lp: Tableau, node: Node) -> int:
    """The column that the violated facet in `lp.scratch` replaces, or -1 if none satisfies it.

    An input that cannot satisfy it alone moves to its other end, and the test goes on.
    """
    matrix, stride, columns = lp.matrix, lp.shape[STRIDE], lp.shape[COLUMNS]
    row, costs = lp.scratch[:columns], matrix[OBJECTIVE * stride : OBJECTIVE * stride + columns]
    speeds = lp.scratch[stride : stride + columns]
    for k in range(1, columns):  # the inverse ratios; the small cost favours large pivots
        speeds[k] = row[k] / (max(costs[k], 0.0) + 1e-12) if row[k] > _PIVOT else 0.0
    while True:
        column, fastest = -1, 0.0
        for k in range(1, columns):
            if speeds[k] > fastest:
                column, fastest = k, speeds[k]
        if column < 0 or matrix[B * stride + column] != 0.0:
            return column
        block, a = int(matrix[BLOCK * stride + column]), matrix[A * stride + column]
        quantity = lp.blocks[block, QUANTITY]
        end = a * (node.upper[quantity] if a > 0.0 else node.lower[quantity]) * lp.scale[block]
        span = end - matrix[C * stride + column]
        if not row[0] + row[column] * span < -_FEASIBLE:
            return column
        set_facet(lp, column, block, -a, 0.0, -end)
        for at in range(OBJECTIVE * stride, lp.shape[ROWS] * stride, stride):
            matrix[at] += matrix[at + column] * span
            matrix[at + column] = -matrix[at + column]
        row[0] += row[column] * span
        row[column], speeds[column] = -row[column], 0.0


@hot
def _pivot(lp: Tableau, node: Node, log: Log, column: int, block: int, facet: _Facet) -> None:
    """Make the facet, whose row is in `lp.scratch`, the slack of `column`."""
    matrix, stride, columns = lp.matrix, lp.shape[STRIDE], lp.shape[COLUMNS]
    inverse, changed = 1.0 / lp.scratch[column], 0
    for at in range(OBJECTIVE * stride, lp.shape[ROWS] * stride, stride):
        entry = matrix[at + column]
        if abs(entry) > _NOISE:
            lanes.add_row(matrix, at, -entry * inverse, lp.scratch, 0, columns)
            matrix[at + column] = entry * inverse
            changed += 1
    log.counters[WORK] += changed * (columns + 16) + 60 * lp.shape[BLOCKS]
    set_facet(lp, column, block, facet[0], facet[1], facet[2])
    _drop_if_equation(lp, node, column)


@hot
def _drop_if_equation(lp: Tableau, node: Node, column: int) -> None:
    """Remove a column whose ReLU has become linear along its facet: that slack stays zero."""
    matrix, stride = lp.matrix, lp.shape[STRIDE]
    block = int(matrix[BLOCK * stride + column])
    if lp.blocks[block, KIND] != RELU or lp.blocks[block, H_ROW] <= lp.blocks[block, Z_ROW]:
        return
    quantity, a, b = (
        lp.blocks[block, QUANTITY],
        matrix[A * stride + column],
        matrix[B * stride + column],
    )
    along = a == 0.0 if node.upper[quantity] <= 0.0 else a == -b and node.lower[quantity] >= 0.0
    if along and matrix[C * stride + column] == 0.0:
        last = lp.shape[COLUMNS] = lp.shape[COLUMNS] - 1
        for at in range(0, lp.shape[ROWS] * stride, stride):
            matrix[at + column] = matrix[at + last]
            matrix[at + last] = 0.0
