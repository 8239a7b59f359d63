"""Depth-first branch and bound below one node, for a limited amount of work."""

import math

from fannet.compiled import inlined, inner, kernel
from fannet.engines.native.kernels import (
    bounds,
    branching,
    findings,
    lanes,
    points,
    propagation,
    relaxation,
    simplex,
    tableau,
)
from fannet.engines.native.kernels.state import (
    CLOSE,
    DEPTH,
    FOUND,
    LOGGED,
    OVERFLOW,
    PROVEN,
    STOP,
    STUCK,
    WORK,
    Dual,
    Log,
    Node,
    Probe,
    Rounding,
    Scratch,
)
from fannet.engines.native.kernels.tableau import GOAL, MOVABLE, SLOT, Z_ROW, Tableau
from fannet.engines.protocol import Unsafe
from fannet.model.network.layers import Layers
from fannet.regions.box import BOX_ROUNDING, Box

_NARROWING = 0.45  # neurons are narrowed again while a round leaves less than this of the gap
_HUNTING = 16  # one part in this many of a long search goes to random restarts


@kernel
def explore(
    layers: Layers,
    rounding: Rounding,
    unsafe: Unsafe,
    box: Box,
    real: bool,
    seed: int,
    budget: int,
    node: Node,
    dual: Dual,
    log: Log,
    probe: Probe,
    lp: Tableau,
    scratch: Scratch,
) -> None:
    """Search `node` until it is settled, `budget` is spent, or `STOP` is set.

    `log.counters` then has what was `FOUND`, and the `DEPTH` of the nodes left pending.

    A node is first bounded with rounding as an allowance on the result. If it then has nothing
    left to split, it is bounded again "precisely": with every range as tight as can be, and each
    rounding error as a variable. A point that is unsafe even so is too close to call.
    """
    inputs, top, counters = layers.starts[1], len(layers.starts) - 2, log.counters
    counters[WORK], counters[LOGGED], counters[DEPTH], counters[FOUND] = 0, 0, 0, PROVEN
    for j in range(inputs):
        size = max(abs(box.lower[j]), abs(box.upper[j]))
        scratch.blur[j], node.error[j] = 2 * BOX_ROUNDING * size, rounding.slop * size
    lanes.clear(probe.value, 0, len(probe.value))
    probe.best[inputs] = math.inf

    first, precise = True, False
    while counters[FOUND] < OVERFLOW and _next_node(node, log, scratch):
        spent = counters[WORK] > budget or 2 * counters[LOGGED] > len(log.codes)
        if counters[STOP] or (spent and not precise) or counters[DEPTH] > len(scratch.pending) - 4:
            branching.postpone(node, log, scratch.pending)
            break
        bounds.reset(dual)
        for layer in range(1, top + 1):
            if (first or precise) and not propagation.by_intervals(
                layers, rounding, unsafe, node, log, scratch, real, layer
            ):
                counters[FOUND] = OVERFLOW
                return
            if layer < top:
                propagation.by_substitution(
                    layers, unsafe, node, dual, log, scratch.lean, layer, precise
                )
        first, was_precise, precise = False, precise, False
        clause, goal = findings.try_default_bounds(
            layers, unsafe, node, dual, log, probe.best[inputs]
        )
        if clause < 0 or counters[STOP]:
            continue

        # The corner at which the goal's bound is least.
        dual.on_z[layers.starts[-1] + goal] = -1.0
        bounds.bound(layers, unsafe, node, dual, top, -1, 0.0)
        for j in range(inputs):
            probe.value[j] = node.lower[j] if dual.pull[j] > 0.0 else node.upper[j]
        findings.try_point(
            layers, unsafe, clause, box, node.lower, node.upper, node.error, log, probe, 0
        )
        if counters[FOUND] >= OVERFLOW:
            return
        where = branching.choose_input(layers, box, node, dual, scratch)
        if where[0] < 0 or was_precise:
            branching.focus(node, log, scratch.pending, clause)
            where, too_close = (-1, 0.0, False), False
            if tableau.build(
                layers, unsafe, clause, goal, node, dual, log, lp, scratch.forms, was_precise
            ):
                where, too_close = _refine(
                    layers, unsafe, clause, box, node, dual, log, probe, lp, scratch
                )
            if not node.live[clause] or counters[STOP]:
                continue
            precise = where[0] < 0 and not was_precise
            if where[0] < 0 and was_precise:
                where = (-1, 0.0, False) if too_close else branching.widest_input(box, node)
                if where[0] < 0:
                    findings.note(log, CLOSE if too_close else STUCK)
                    node.live[clause] = 0.0
        if where[0] >= 0:
            branching.split(box, node, log, scratch.pending, where)

    # A hard search may be one for a counterexample that the bounds do not lead to.
    limit = counters[WORK] + (counters[WORK] // _HUNTING if counters[WORK] > budget // 8 else 0)
    while counters[WORK] < limit and counters[FOUND] < OVERFLOW and not counters[STOP]:
        seed = points.scatter(probe.value, box.lower, box.upper, inputs, seed)
        clause = (seed >> 20) % (len(unsafe.starts) - 1)
        findings.try_point(
            layers, unsafe, clause, box, box.lower, box.upper, node.error, log, probe, 12
        )


@inner
def _next_node(node: Node, log: Log, scratch: Scratch) -> bool:
    """If no clause of the node is live, replace it by the last pending one, if there is one."""
    if lanes.dot(node.live, 0, node.live, 0, len(node.live)) > 0.0:
        return True
    if log.counters[DEPTH] == 0:
        return False
    log.counters[DEPTH] -= 1
    size = len(node.whole)
    lanes.copy(node.whole, 0, scratch.pending, log.counters[DEPTH] * size, size)
    return True


@inlined
def _refine(
    layers: Layers,
    unsafe: Unsafe,
    clause: int,
    box: Box,
    node: Node,
    dual: Dual,
    log: Log,
    probe: Probe,
    lp: Tableau,
    scratch: Scratch,
) -> tuple[branching.Split, bool]:
    """Work the tableau until the clause closes or the gap stops shrinking.

    Returns where to split, and whether the vertex is a true point within rounding of unsafe.
    """
    inputs, goal, before = layers.starts[1], lp.shape[GOAL], -math.inf
    while True:
        outcome = relaxation.optimise(layers, unsafe, node, dual, log, lp)
        value, noise = tableau.read(lp, goal, Z_ROW), 1e-7 / lp.scale[goal]
        if outcome == simplex.INFEASIBLE or value > -noise:
            findings.try_bound(layers, unsafe, clause, node, dual, log, probe.best[inputs])
        if outcome == simplex.INFEASIBLE or not node.live[clause]:
            return (-1, 0.0, False), False

        for j in range(inputs):
            probe.value[j] = node.lower[j]
        for item in range(lp.shape[MOVABLE]):
            probe.value[lp.items[item, SLOT]] = tableau.read(lp, item, Z_ROW)
        where = branching.choose_neuron(lp, node, dual, scratch.blame)
        exact = where[0] < 0
        if exact:
            where = branching.choose_off_grid(box, node, probe.value)
        findings.try_point(
            layers, unsafe, clause, box, node.lower, node.upper, node.error, log, probe, 8
        )
        if exact or not _NARROWING * before < value < -noise or log.counters[FOUND] >= OVERFLOW:
            rounding = 4 * node.upper[lp.items[goal, SLOT]] + noise
            return where, outcome == simplex.OPTIMAL and probe.best[inputs] <= rounding
        before = value
        relaxation.narrow_neurons(layers, unsafe, node, dual, log, lp, scratch.blame)
