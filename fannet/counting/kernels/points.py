"""The network at a batch of noise vectors. Arrays hold one vector in each column."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fannet.arrays import Flags, Floats, Ints
from fannet.compiled import inner, kernel
from fannet.counting.kernels.chance import State
from fannet.counting.kernels.integers import wide
from fannet.model.network.layers import RELU, TANH

BLOCK = 4
"""Layers are padded to whole blocks of units, which are multiplied in registers."""

BATCH = 128
COLUMNS = BATCH + 8
"""The length of a row of values. A power of two would crowd the rows into few cache sets."""

Vectors = NDArray[np.int16]
"""Noise in whole steps, with the noisy features on the last axis."""


class Net(NamedTuple):
    """A `Layers` whose inputs are how far noise moves each noisy feature.

    whole [features]: which of them take whole numbers only.
    cost: the work of one evaluation. A unit of work is roughly a nanosecond.
    """

    starts: Ints
    reads: Ints
    weight: Floats
    kind: Ints
    whole: Flags
    classes: int
    cost: float


class Cases(NamedTuple):
    """Some rows of the table.

    noise [rows, 3, features]: the size of a step, and the lowest and highest move allowed.
    bias [rows, units]: with the row's own values folded in.
    tie [rows]: a margin up to this is within rounding of a tie, and so a flip.
    """

    noise: Floats
    bias: Floats
    target: Ints
    tie: Floats
    seed: Ints


class Case(NamedTuple):
    """One row of `Cases`."""

    noise: Floats
    bias: Floats
    target: int
    tie: float


class Room(NamedTuple):
    """Scratch arrays, named as the functions that they are handed to name them."""

    box: Ints
    steps: Floats
    values: Floats
    state: State


@kernel
def case_at(cases: Cases, row: int) -> Case:
    return Case(cases.noise[row], cases.bias[row], cases.target[row], cases.tie[row])


@inner
def moved(steps: float, stride: float, lowest: float, highest: float, whole: bool) -> float:
    """How far `steps` move a feature, as `Region.points` has it."""
    move = steps * stride
    return min(max(np.trunc(move) if whole else move, lowest), highest)


@inner
def move_of(net: Net, case: Case, axis: int, steps: int) -> float:
    noise = case.noise
    return moved(float(steps), noise[0, axis], noise[1, axis], noise[2, axis], net.whole[axis])


@inner
def cell(unit: int, column: int) -> np.uint64:
    """A place in flat [units, COLUMNS] values. Unsigned, it needs no test for counting back."""
    return np.uint64(unit * COLUMNS + column)


@inner
def add_sums(net: Net, layer: int, values: Floats, width: int) -> None:
    """Add the weighted inputs of a layer's units to their first `width` columns."""
    first, weight = net.reads[layer], net.weight
    for u in range(net.starts[layer], net.starts[layer + 1], BLOCK):
        for i in range(0, net.starts[layer] - first, BLOCK):
            p, q, r, s = weight[u], weight[u + 1], weight[u + 2], weight[u + 3]
            j, k, m, n = np.uint64(i), np.uint64(i + 1), np.uint64(i + 2), np.uint64(i + 3)
            p0, p1, p2, p3, q0, q1, q2, q3 = p[j], p[k], p[m], p[n], q[j], q[k], q[m], q[n]
            r0, r1, r2, r3, s0, s1, s2, s3 = r[j], r[k], r[m], r[n], s[j], s[k], s[m], s[n]
            source = first + i
            for column in range(width):
                a, b = values[cell(source, column)], values[cell(source + 1, column)]
                c, d = values[cell(source + 2, column)], values[cell(source + 3, column)]
                values[cell(u, column)] += p0 * a + p1 * b + p2 * c + p3 * d
                values[cell(u + 1, column)] += q0 * a + q1 * b + q2 * c + q3 * d
                values[cell(u + 2, column)] += r0 * a + r1 * b + r2 * c + r3 * d
                values[cell(u + 3, column)] += s0 * a + s1 * b + s2 * c + s3 * d


@inner
def evaluate(net: Net, case: Case, steps: Floats, values: Floats, width: int) -> None:
    """Run the first `width` vectors of `steps` [features, COLUMNS] through the network.

    `values` is flat [units + 1, COLUMNS], with zeros in the padding of the inputs. Afterwards
    `is_flipped` and `best_rival` read it.
    """
    for axis in range(len(net.whole)):
        stride, lowest, highest = case.noise[0, axis], case.noise[1, axis], case.noise[2, axis]
        whole = net.whole[axis]
        for column in range(width):
            values[cell(axis, column)] = moved(steps[axis, column], stride, lowest, highest, whole)
    for layer in range(1, len(net.reads)):
        for u in range(net.starts[layer], net.starts[layer + 1]):
            bias = case.bias[u]
            for column in range(width):
                values[cell(u, column)] = bias
        add_sums(net, layer, values, width)
        for u in range(net.starts[layer], net.starts[layer + 1]):
            if net.kind[u] == RELU:
                for column in range(width):
                    z = values[cell(u, column)]
                    values[cell(u, column)] = 0.0 if z < 0.0 else z
            elif net.kind[u] == TANH:
                for column in range(width):
                    values[cell(u, column)] = tanh(values[cell(u, column)])

    outputs, flags, tie = net.starts[-2], net.starts[-1], case.tie
    own = outputs + case.target
    for column in range(width):
        values[cell(flags, column)] = 0.0
    for rival in range(outputs, outputs + net.classes):
        if rival != own:
            for column in range(width):
                margin = values[cell(own, column)] - values[cell(rival, column)]
                values[cell(flags, column)] += 0.0 if margin > tie else 1.0


@inner
def tanh(z: float) -> float:
    """One exponential, which is several times quicker than `math.tanh`."""
    return 1.0 - 2.0 / (1.0 + math.exp(2.0 * z))


@inner
def is_flipped(net: Net, values: Floats, column: int) -> bool:
    return values[cell(net.starts[-1], column)] > 0.0


@inner
def best_rival(net: Net, case: Case, values: Floats, column: int) -> int:
    outputs, best = net.starts[-2], 1 if case.target == 0 else 0
    for rival in range(net.classes):
        score = values[cell(outputs + rival, column)]
        if rival != case.target and score > values[cell(outputs + best, column)]:
            best = rival
    return best


@inner
def list_points(box: Ints, first: int, steps: Floats, width: int) -> None:
    """Fill `width` columns with the vectors of `box` [2, features], from number `first` on."""
    for column in range(width):
        rest = first + column
        for axis in range(box.shape[1]):
            side = box[1, axis] - box[0, axis] + 1
            steps[axis, column] = box[0, axis] + rest % side
            rest //= side


@inner
def copy_box(source: Ints | Vectors, target: Ints | Vectors) -> None:
    for axis in range(source.shape[1]):
        target[0, axis], target[1, axis] = source[0, axis], source[1, axis]


@inner
def halve(box: Ints | Vectors, axis: int, upper: int) -> None:
    """Keep the lower or the upper half of a box."""
    box[1 - upper, axis] = ((wide(box[0, axis]) + box[1, axis]) >> 1) + upper


@inner
def volume(box: Ints) -> float:
    size = 1.0
    for axis in range(box.shape[1]):
        size *= box[1, axis] - box[0, axis] + 1
    return size
