"""What to do with an open node: cuts, narrower ranges, and where to split."""

import math

from fannet.arrays import Floats
from fannet.compiled import inlined, inner
from fannet.engines.native.heuristics import points, simplex
from fannet.engines.native.heuristics.simplex import (
    BLOCKS,
    COLUMNS,
    FIRST_CUT,
    GOAL,
    H_ROW,
    INFEASIBLE,
    KIND,
    MOVABLE,
    OBJECTIVE,
    OPTIMAL,
    QUANTITY,
    STRIDE,
    Z_ROW,
    Tableau,
)
from fannet.engines.native.trusted import bounds, lanes
from fannet.engines.native.trusted.nodes import NOWHERE, Split
from fannet.engines.native.trusted.state import WORK, Dual, Log, Node, Scratch, stopped
from fannet.engines.protocol import Unsafe
from fannet.model.network import compiled_functions as functions
from fannet.model.network.functions import LINEAR, RELU
from fannet.model.network.layers import Layers
from fannet.regions.box import Box

# Cuts from the convex hull of a first-layer ReLU over the whole input box.
#
# A ReLU's triangle forgets that a high sum needs most inputs near their ends. The hull (Anderson et
# al., "Strong mixed-integer programming formulations for trained neural networks", 2020) does not:
# it is exact at every corner of the box. Its facets are `h <= sum(share * weight * (x - worst))`,
# where `worst` is the end of an input that lowers the sum, and each share is in [0, 1].


_DEEP = 0.07  # the least that a cut removes, as a share of the height of the neuron's triangle
_SLACK = 0.01  # a cut with more slack, as a share of the neuron's range, is discarded


@inner
def separate(
    layers: Layers, first_quantity: int, node: Node, dual: Dual, log: Log, lp: Tableau
) -> int:
    """Add a cut for each neuron that is well above its hull at the vertex. Returns how many."""
    movable = lp.shape[MOVABLE]
    _place_inputs(node, lp)
    _discard_slack_cuts(lp, dual)

    added, cut = 0, 0
    for block in range(movable, lp.shape[FIRST_CUT]):
        i = lp.blocks[block, QUANTITY]
        low, high = node.lower[i], node.upper[i]
        if i >= layers.starts[2] or lp.blocks[block, KIND] != RELU or not low < 0.0 < high:
            continue
        worthwhile = simplex.read(lp, block, H_ROW) - _DEEP * high * low / (low - high)
        if worthwhile < max(simplex.read(lp, block, Z_ROW), 0.0):
            continue
        while cut < lp.shape[BLOCKS] - lp.shape[FIRST_CUT] and dual.owner[cut] >= 0:
            cut += 1
        if cut == lp.shape[simplex.CUTS]:
            break
        log.counters[WORK] += 40 * movable
        if _fill_shares(layers, node, dual, lp, i, cut) < worthwhile:
            _add_cut(layers, node, dual, lp, block, cut, first_quantity + cut)
            log.counters[WORK] += movable * lp.shape[COLUMNS] // 2
            added += 1
    return added


@inner
def _place_inputs(node: Node, lp: Tableau) -> None:
    """Put each input's place in its range, from -1/2 to 1/2, first in `lp.scratch`, and list the
    inputs in `lp.order`, those nearest an end first. Most are at one, so insertion is quick."""
    place, order = lp.scratch, lp.order
    for block in range(lp.shape[MOVABLE]):
        j, at = lp.blocks[block, QUANTITY], block
        above = simplex.read(lp, block, Z_ROW) - node.lower[j]
        place[block] = above / (node.upper[j] - node.lower[j]) - 0.5
        while at > 0 and abs(place[order[at - 1]]) < abs(place[block]) - 1e-9:
            order[at] = order[at - 1]
            at -= 1
        order[at] = block


@inner
def _discard_slack_cuts(lp: Tableau, dual: Dual) -> None:
    """Free the cuts that the vertex has left far behind. Their rows of zeros cost no pivoting."""
    stride = lp.shape[STRIDE]
    for block in range(lp.shape[FIRST_CUT], lp.shape[BLOCKS]):
        at = lp.blocks[block, Z_ROW] * stride
        if lp.matrix[at] < -_SLACK:
            lanes.clear(lp.matrix, at, stride)
            dual.owner[block - lp.shape[FIRST_CUT]] = -1


@inner
def _fill_shares(layers: Layers, node: Node, dual: Dual, lp: Tableau, i: int, cut: int) -> float:
    """Find the hull's lowest facet at the vertex, and return its height.

    The shares must add up to the neuron's highest sum, and go first to the inputs that now
    raise the sum least.
    """
    movable, place, shares = lp.shape[MOVABLE], lp.scratch, dual.shares[cut]
    weights, left, height = layers.weight[i], layers.bias[i], 0.0
    for j in range(layers.starts[1]):
        left += max(weights[j] * node.lower[j], weights[j] * node.upper[j])
        shares[j] = 0.0
    for turn in range(2 * movable):
        block = lp.order[turn if turn < movable else 2 * movable - 1 - turn]
        j = lp.blocks[block, QUANTITY]
        raised = place[block] if weights[j] > 0.0 else -place[block]
        if (raised <= 0.0) == (turn < movable):
            size = abs(weights[j]) * (node.upper[j] - node.lower[j])
            height += min(size, left) * (raised + 0.5)
            if size >= left:
                shares[j] = max(left / size, 0.0) if size > 0.0 else 0.0
                break
            shares[j], left = 1.0, left - size
    return height


@inner
def _add_cut(
    layers: Layers, node: Node, dual: Dual, lp: Tableau, neuron: int, cut: int, quantity: int
) -> None:
    """Give the cut a block, whose variable `h - facet` must not pass zero."""
    matrix, stride, scale = lp.matrix, lp.shape[STRIDE], lp.scale[neuron]
    block, i = lp.shape[FIRST_CUT] + cut, lp.blocks[neuron, QUANTITY]
    if block == lp.shape[BLOCKS]:
        simplex.add_block(lp, matrix, 0, quantity, LINEAR, 0.0)
    at, rows, constant = lp.blocks[block, Z_ROW] * stride, 0, 0.0
    for source in range(lp.shape[MOVABLE]):
        j = lp.blocks[source, QUANTITY]
        factor = scale * dual.shares[cut, j] * layers.weight[i, j]
        constant += factor * (node.lower[j] if factor > 0.0 else node.upper[j])
        dual.factors[rows] = -factor / lp.scale[source]
        dual.starts[rows] = lp.blocks[source, Z_ROW] * stride
        rows += factor != 0.0
    lanes.copy(matrix, at, matrix, lp.blocks[neuron, H_ROW] * stride, stride)
    lanes.add_rows(matrix, at, dual.factors, matrix, dual.starts, rows, lp.shape[COLUMNS])
    matrix[at] += constant
    lp.scale[block], dual.owner[cut], dual.recorded[cut] = scale, i, 0


# Strengthen a node's linear relaxation: cuts for the first layer, narrower ranges for the rest.


_CUT_ROUNDS = 6
_CUT_GAIN = 0.05  # cutting stops when a round closes less of the gap
_LEAST_SCORE = 0.1  # a neuron with less of the worst one's score is left as it is
_SLIGHT = 0.02  # a share of a neuron's range that is not worth pivoting for


@inlined
def optimise(layers: Layers, unsafe: Unsafe, node: Node, dual: Dual, log: Log, lp: Tableau) -> int:
    """Solve for the goal, with rounds of cuts, and put the multipliers found in `dual`."""
    first_quantity = layers.starts[-1] + len(unsafe.limit)
    at, before = OBJECTIVE * lp.shape[STRIDE], -1e9
    for turn in range(_CUT_ROUNDS + 1):
        outcome = simplex.dual_simplex(lp, node, dual, log)
        if outcome == INFEASIBLE:
            return outcome
        gaining = outcome == OPTIMAL and lp.matrix[at] > (1 - _CUT_GAIN) * before
        before = lp.matrix[at]
        if (
            turn == _CUT_ROUNDS
            or not gaining
            or not separate(layers, first_quantity, node, dual, log, lp)
        ):
            break
    goal = lp.shape[GOAL]
    simplex.set_duals(lp, dual, lp.matrix, at, 1.0 / lp.scale[goal])
    dual.facet_z[lp.blocks[goal, QUANTITY]] -= 1.0
    return outcome


@inlined
def narrow_neurons(
    layers: Layers, unsafe: Unsafe, node: Node, dual: Dual, log: Log, lp: Tableau, score: Floats
) -> None:
    """Minimise and maximise each high-scoring neuron's `z` over the relaxation's unsafe part.

    That part is a small corner of the node, so the ranges shrink, the relaxation tightens, and the
    corner shrinks again. First-layer ReLUs are left to their cuts. `optimise` must follow.
    """
    top = len(layers.starts) - 2
    for block in range(lp.shape[MOVABLE], lp.shape[FIRST_CUT]):
        i = lp.blocks[block, QUANTITY]
        lp.seen[block, 0], lp.seen[block, 1] = -math.inf, math.inf
        if score[i] > _LEAST_SCORE and (i >= layers.starts[2] or lp.blocks[block, KIND] != RELU):
            lp.seen[block, 0] = lp.seen[block, 1] = simplex.read(lp, block, Z_ROW) * lp.scale[block]

    while not stopped(log):
        block, side = _next_side(lp, node, score)
        if block < 0:
            break
        i, scale, sign = lp.blocks[block, QUANTITY], lp.scale[block], 1.0 - 2.0 * side
        lp.seen[block, side] = -sign * math.inf
        slight = _SLIGHT * (node.upper[i] - node.lower[i]) * scale
        floor = sign * (node.upper[i] if side else node.lower[i]) * scale + slight
        simplex.set_objective(lp, block, sign)
        if simplex.primal_simplex(lp, node, log, floor, slight) == OPTIMAL:
            simplex.set_duals(lp, dual, lp.matrix, OBJECTIVE * lp.shape[STRIDE], 1.0 / scale)
            bounds.improve(layers, unsafe, node, dual, log, top, i, sign, True)
            if simplex.dual_simplex(lp, node, dual, log) == INFEASIBLE:
                return  # `optimise` finds the same again, at once
    simplex.set_objective(lp, lp.shape[GOAL], 1.0)
    simplex.primal_simplex(lp, node, log, -math.inf, 1e-9)


@inner
def _next_side(lp: Tableau, node: Node, score: Floats) -> tuple[int, int]:
    """The block and the side (1: upper) to narrow next: of a high score, and few pivots away.

    A side that some vertex has come near cannot be narrowed.
    """
    best, nearest = (-1, 0), math.inf
    for block in range(lp.shape[MOVABLE], lp.shape[FIRST_CUT]):
        i = lp.blocks[block, QUANTITY]
        low, high = node.lower[i], node.upper[i]
        for side in range(2 if bounds.is_unstable(lp.blocks[block, KIND], low, high) else 0):
            end, sign = (high, -1.0) if side else (low, 1.0)
            room = sign * (lp.seen[block, side] / lp.scale[block] - end) / (high - low)
            distance = sign * (simplex.read(lp, block, Z_ROW) - end) / (high - low) - score[i] / 2
            if room > _SLIGHT and distance < nearest:
                best, nearest = (block, side), distance
    return best


# Where to split a node that its bound does not close.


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
        if bounds.is_unstable(kind, low, high):
            unstable += 1
            slope, spread = bounds.slope_under(kind, -1.0, low, high), 1e-300
            gap = -bounds.least(kind, -1.0, -slope, low, high)
            gap -= bounds.least(kind, 1.0, slope, low, high)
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
        low, high, z = node.lower[i], node.upper[i], simplex.read(lp, block, Z_ROW)
        above = simplex.read(lp, block, H_ROW) - functions.value(kind, min(max(z, low), high))
        miss = abs(above)
        if not (
            bounds.is_unstable(kind, low, high) and miss > 1e-8 / (scale if kind == RELU else 1)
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
    """At a function's only inflection, if that is well inside, else near the vertex and the bend.

    The vertex is at `z`, and `above` the function by this much. GELU and SiLU have two inflections,
    and bend most between them.
    """
    margin = min(0.3, (high - low) / 4)
    inflection = functions.inflection_within(kind, -math.inf, math.inf)
    only = functions.inflection_within(kind, inflection, math.inf) == math.inf
    if only and low + margin < inflection < high - margin:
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
