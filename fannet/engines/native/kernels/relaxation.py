"""Strengthen a node's linear relaxation: cuts for the first layer, narrower ranges for the rest."""

import math

from fannet.arrays import Floats
from fannet.compiled import inlined, inner
from fannet.engines.native.kernels import bounds, cuts, neurons, simplex, tableau
from fannet.engines.native.kernels.simplex import INFEASIBLE, OPTIMAL
from fannet.engines.native.kernels.state import STOP, Dual, Log, Node
from fannet.engines.native.kernels.tableau import (
    FIRST_CUT,
    GOAL,
    KIND,
    MOVABLE,
    OBJECTIVE,
    SLOT,
    STRIDE,
    Z_ROW,
    Tableau,
)
from fannet.engines.protocol import Unsafe
from fannet.model.network.layers import RELU, Layers

_CUT_ROUNDS = 6
_CUT_GAIN = 0.05  # cutting stops when a round closes less of the gap
_BLAMED = 0.1  # a neuron with less of the worst one's blame is left as it is
_SLIGHT = 0.02  # a share of a neuron's range that is not worth pivoting for


@inlined
def optimise(layers: Layers, unsafe: Unsafe, node: Node, dual: Dual, log: Log, lp: Tableau) -> int:
    """Solve for the goal, with rounds of cuts, and steer `dual` to the multipliers found."""
    first_slot, at, before = (
        layers.starts[-1] + len(unsafe.limit),
        OBJECTIVE * lp.shape[STRIDE],
        -1e9,
    )
    for turn in range(_CUT_ROUNDS + 1):
        outcome = simplex.mend(lp, node, dual, log)
        if outcome == INFEASIBLE:
            return outcome
        gaining = outcome == OPTIMAL and lp.cells[at] > (1 - _CUT_GAIN) * before
        before = lp.cells[at]
        if (
            turn == _CUT_ROUNDS
            or not gaining
            or not cuts.separate(layers, first_slot, node, dual, log, lp)
        ):
            break
    goal = lp.shape[GOAL]
    tableau.steer_by_row(lp, dual, lp.cells, at, 1.0 / lp.scale[goal])
    dual.on_z[lp.items[goal, SLOT]] -= 1.0
    return outcome


@inlined
def narrow_neurons(
    layers: Layers, unsafe: Unsafe, node: Node, dual: Dual, log: Log, lp: Tableau, blame: Floats
) -> None:
    """Minimise and maximise each blamed neuron's sum over the unsafe part of the relaxation.

    That part is a small corner of the node, so the ranges shrink, the relaxation tightens, and the
    corner shrinks again. First-layer ReLUs are left to their cuts. `optimise` must follow.
    """
    top = len(layers.starts) - 2
    for item in range(lp.shape[MOVABLE], lp.shape[FIRST_CUT]):
        i = lp.items[item, SLOT]
        lp.seen[item, 0], lp.seen[item, 1] = -math.inf, math.inf
        if blame[i] > _BLAMED and (i >= layers.starts[2] or lp.items[item, KIND] != RELU):
            lp.seen[item, 0] = lp.seen[item, 1] = tableau.read(lp, item, Z_ROW) * lp.scale[item]

    while not log.counters[STOP]:
        item, side = _next_side(lp, node, blame)
        if item < 0:
            break
        i, scale, sign = lp.items[item, SLOT], lp.scale[item], 1.0 - 2.0 * side
        lp.seen[item, side] = -sign * math.inf
        slight = _SLIGHT * (node.upper[i] - node.lower[i]) * scale
        floor = sign * (node.upper[i] if side else node.lower[i]) * scale + slight
        tableau.aim(lp, item, sign)
        if simplex.descend(lp, node, log, floor, slight) == OPTIMAL:
            tableau.steer_by_row(lp, dual, lp.cells, OBJECTIVE * lp.shape[STRIDE], 1.0 / scale)
            bounds.improve(layers, unsafe, node, dual, log, top, i, sign, True)
            if simplex.mend(lp, node, dual, log) == INFEASIBLE:
                return  # `optimise` finds the same again, at once
    tableau.aim(lp, lp.shape[GOAL], 1.0)
    simplex.descend(lp, node, log, -math.inf, 1e-9)


@inner
def _next_side(lp: Tableau, node: Node, blame: Floats) -> tuple[int, int]:
    """The item and the side (1: upper) to narrow next: much blamed, and few pivots away.

    A side that some vertex has come near cannot be narrowed.
    """
    best, nearest = (-1, 0), math.inf
    for item in range(lp.shape[MOVABLE], lp.shape[FIRST_CUT]):
        i = lp.items[item, SLOT]
        low, high = node.lower[i], node.upper[i]
        for side in range(2 if neurons.is_curved(lp.items[item, KIND], low, high) else 0):
            end, sign = (high, -1.0) if side else (low, 1.0)
            room = sign * (lp.seen[item, side] / lp.scale[item] - end) / (high - low)
            distance = sign * (tableau.read(lp, item, Z_ROW) - end) / (high - low) - blame[i] / 2
            if room > _SLIGHT and distance < nearest:
                best, nearest = (item, side), distance
    return best
