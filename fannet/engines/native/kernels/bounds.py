"""Sound bounds. Every proof of the engine rests on `enclose` and `bound`, and on nothing else.

The rest of the engine only proposes multipliers and splits: a poor proposal gives a weak bound,
never a wrong one.
"""

import math

import numpy as np

from fannet.arrays import Floats
from fannet.compiled import inner
from fannet.engines.native.kernels import lanes, neurons
from fannet.engines.native.kernels.state import (
    LOGGED,
    RECORDING,
    WORK,
    Dual,
    Log,
    Node,
    Rounding,
)
from fannet.engines.protocol import Unsafe
from fannet.model.network.layers import RELU, TANH, Layers
from fannet.proofs import record

MIDDLE, RADIUS, ERROR, MASS = range(4)
"""What `enclose` keeps for each site: its range without the pending rounding error; that error;
and the sum of the magnitudes that went into it."""

_HEADROOM = 1.0 + 2.0**-10  # for the rounding of an allowance itself, here and in a checker


@inner
def enclose(
    layers: Layers,
    rounding: Rounding,
    node: Node,
    blur: Floats,
    real: bool,
    layer: int,
    sites: Floats,
) -> bool:
    """Fill in `sites` [sites, 4] for the sums that `layer` reads, and `node.error` for its units.

    Call it layer by layer, each time the layer before has its bounds. `blur` [inputs] is the
    rounding of the box. Returns False if the model could overflow.
    """
    for site in range(rounding.sites[layer - 1], rounding.sites[layer]):
        unit = rounding.unit[site]
        if unit >= 0:
            low = neurons.activate(layers.kind[unit], node.lower[unit])
            high = neurons.activate(layers.kind[unit], node.upper[unit])
            middle, radius = (low + high) / 2, (high - low) / 2
            error = blur[unit] if unit < len(blur) else 0.0
            mass = 1.0 if layers.kind[unit] == TANH else abs(middle) + radius
        else:
            middle = rounding.terms[site, 0]
            radius, error, mass, size = 0.0, 0.0, abs(middle), 0.0
            for entry in range(rounding.rows[site], rounding.rows[site + 1]):
                source, weight = np.uint64(rounding.columns[entry]), rounding.weights[entry]
                middle += weight * sites[source, MIDDLE]
                radius += abs(weight) * sites[source, RADIUS]
                error += abs(weight) * sites[source, ERROR]
                mass += abs(weight) * sites[source, MASS]
                size += abs(weight * sites[source, MIDDLE])
            if not real:
                error += rounding.terms[site, 1] * (size + radius + error) + rounding.terms[site, 2]
        if not mass + error < rounding.largest:
            return False
        sites[site, MIDDLE], sites[site, RADIUS] = middle, radius
        sites[site, ERROR], sites[site, MASS] = error, mass

    for unit in range(layers.starts[layer], layers.starts[layer + 1]):
        site = rounding.source[unit]
        node.error[unit] = _HEADROOM * (sites[site, ERROR] + rounding.slop * sites[site, MASS])
    return True


@inner
def bound(
    layers: Layers, unsafe: Unsafe, node: Node, dual: Dual, top: int, target: int, sign: float
) -> tuple[float, float]:
    """A lower bound on `sign * z[target]` at the node's unsafe points, and its rounding allowance.

    With `sign` 0, a bound above zero shows that there is no such point. Layers past `top` take no
    part, and constraints take part only if `top` is the last layer.

    Each sum obeys `z = W h + b + e` with `|e| <= error`. Add `push * (W h + b + e - z)`, which is
    zero, and `weight * constraint`, which is at most zero. What results is a sum of terms in one
    unit each, and each is bounded alone. That is sound for any `push`; `on_z` and `on_h` steer it.
    """
    starts, width = layers.starts, layers.weight.shape[1]
    units, pull, push, terms = starts[-1], dual.pull, dual.push, dual.terms
    lanes.clear(pull, 0, starts[top + 1])
    value, allowance = 0.0, 0.0
    if top == len(starts) - 2:
        for k in range(len(unsafe.limit)):
            weight = push[units + k] = max(-dual.on_z[units + k], 0.0)
            if weight != 0.0:
                value -= weight * unsafe.limit[k]
                allowance += weight * node.error[units + k]
                for output in range(unsafe.matrix.shape[1]):
                    pull[starts[top] + output] += weight * unsafe.matrix[k, output]

        for cut in range(len(dual.owner)):
            slot = units + len(unsafe.limit) + cut
            weight = push[slot] = max(-dual.on_z[slot], 0.0)
            if weight != 0.0:
                value -= weight * _apply_cut(layers, node, dual, cut, weight)
                allowance += weight * node.error[dual.owner[cut]]

    for layer in range(top, 0, -1):
        first, end = np.uint64(starts[layer]), np.uint64(starts[layer + 1])
        if layer == len(starts) - 2:
            for i in range(first, end):
                push[i], terms[i] = pull[i], 0.0
        elif layers.plain[layer]:
            for i in range(first, end):
                low, high, rest = node.lower[i], node.upper[i], pull[i] - dual.on_h[i]
                push[i] = own = rest * neurons.relu_slope(rest, low, high) - dual.on_z[i]
                terms[i] = neurons.relu_least(pull[i], own, low, high)
        else:
            for i in range(first, end):
                low, high, rest = node.lower[i], node.upper[i], pull[i] - dual.on_h[i]
                slope = neurons.slope_under(layers.kind[i], rest, low, high)
                push[i] = rest * slope - dual.on_z[i]
                terms[i] = neurons.least(layers.kind[i], pull[i], push[i], low, high)

        rows = 0
        for i in range(first, end):
            factor = push[i] + (sign if np.int64(i) == target else 0.0)
            value += terms[i] + factor * layers.bias[i]
            allowance += abs(factor) * node.error[i]
            at = np.uint64(rows)  # an unsigned index spares numba its test for a negative one
            dual.factors[at], dual.starts[at] = factor, np.int64(i) * width
            rows += factor != 0.0
        reads = layers.reads[layer]
        count = starts[layer] - reads
        lanes.add_rows(pull, reads, dual.factors, layers.weight, dual.starts, rows, count)

    if 0 <= target < starts[1]:
        pull[target] += sign
    if target >= 0:  # its own terms round too, even where `factor` cancels
        allowance += node.error[target]
    for j in range(starts[1]):
        value += pull[j] * (node.lower[j] if pull[j] > 0.0 else node.upper[j])
    value -= allowance + 1e-200  # the last for underflow
    return (value if abs(value) < 1e200 else -math.inf), allowance


@inner
def _apply_cut(layers: Layers, node: Node, dual: Dual, cut: int, weight: float) -> float:
    """Add `weight * (h - c @ x)` to the pulls, and return the most that `h - c @ x` can be.

    `h` is 0 or `z`, so that is the larger of two linear maxima, for any shares in [0, 1].
    """
    i = dual.owner[cut]
    weights, shares, off, on = layers.weight[i], dual.shares[cut], 0.0, layers.bias[i]
    dual.pull[i] += weight
    for j in range(layers.starts[1]):
        c, low, high = shares[j] * weights[j], node.lower[j], node.upper[j]
        off += max(-c * low, -c * high)
        on += max((weights[j] - c) * low, (weights[j] - c) * high)
        dual.pull[j] -= weight * c
    return max(off, on)


@inner
def reset(dual: Dual) -> None:
    """Go back to the default multipliers, with no weight on any constraint."""
    lanes.clear(dual.on_z, 0, len(dual.on_z))
    lanes.clear(dual.on_h, 0, len(dual.on_h))


@inner
def write(log: Log, operation: int, index: int, number: float) -> None:
    if log.counters[RECORDING]:
        at = log.counters[LOGGED]
        log.codes[at], log.numbers[at] = index * record.OPERATIONS + operation, number
        log.counters[LOGGED] = at + 1


@inner
def write_multipliers(layers: Layers, unsafe: Unsafe, dual: Dual, log: Log, top: int) -> None:
    """Record those multipliers of the last `bound` that are not the default ones."""
    if not log.counters[RECORDING]:
        return
    units, last = layers.starts[-1], len(layers.starts) - 2
    for i in range(layers.starts[1], layers.starts[min(top + 1, last)]):
        steered = dual.on_z[i] != 0.0 or dual.on_h[i] != 0.0
        if steered or (layers.kind[i] != RELU and dual.push[i] != 0.0):
            write(log, record.MULTIPLIER, i, dual.push[i])
    first_cut = units + len(unsafe.limit)
    for slot in range(units, first_cut + len(dual.owner) if top == last else 0):
        if dual.push[slot] != 0.0:
            if slot >= first_cut and not dual.recorded[slot - first_cut]:
                _write_cut(dual, log, slot - first_cut)
            write(log, record.MULTIPLIER, slot, dual.push[slot])


@inner
def _write_cut(dual: Dual, log: Log, cut: int) -> None:
    dual.recorded[cut], shares = 1, dual.shares[cut]
    write(log, record.CUT, cut, float(dual.owner[cut]))
    for first in range(0, len(shares), record.SHARE_BITS):
        bits = 0
        for j in range(first, min(first + record.SHARE_BITS, len(shares))):
            if shares[j] == 1.0:
                bits |= 1 << (j - first)
            elif shares[j] != 0.0:
                write(log, record.SHARE, j, shares[j])
        write(log, record.WHOLE_SHARES, first, float(bits))


@inner
def narrow(node: Node, log: Log, unit: int, sign: float, least: float) -> None:
    """Take note that `sign * z[unit] >= least`. Bounds never cross: a weaker claim is made."""
    if sign > 0.0:
        node.lower[unit] = min(least, node.upper[unit])
        write(log, record.LOWER, unit, node.lower[unit])
    else:
        node.upper[unit] = max(-least, node.lower[unit])
        write(log, record.UPPER, unit, node.upper[unit])


@inner
def improve(
    layers: Layers,
    unsafe: Unsafe,
    node: Node,
    dual: Dual,
    log: Log,
    top: int,
    unit: int,
    sign: float,
    settle: bool,
) -> None:
    """Tighten one side of a unit with the multipliers in `dual`, if they give a better bound.

    With `settle`, a ReLU's bound stops at zero. As after a split, that marks a neuron whose side
    does not follow from the earlier bounds, so that the tableau keeps it as a constraint.
    """
    least, _ = bound(layers, unsafe, node, dual, top, unit, sign)
    log.counters[WORK] += cost(layers, top)
    if settle and layers.kind[unit] == RELU:
        least = min(least, 0.0)
    known = node.lower[unit] if sign > 0.0 else -node.upper[unit]
    # The last quarter of the log is kept for the entries that a search cannot do without.
    if least > known and 4 * log.counters[LOGGED] < 3 * len(log.codes):
        write_multipliers(layers, unsafe, dual, log, top)
        narrow(node, log, unit, sign, least)


@inner
def cost(layers: Layers, top: int) -> int:
    """Roughly the multiply-adds of one pass through the layers up to `top`."""
    return 400 + (layers.starts[top + 1] - layers.starts[1]) * (layers.weight.shape[1] // 3 + 16)
