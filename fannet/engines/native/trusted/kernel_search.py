"""Branch and bound on the margins of a sum of kernels, over all real points of their boxes.

A node that its bound leaves open is first narrowed to where that bound is not above 0. If that
halves it, it is bounded again, and otherwise an input is halved.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints, named_fields
from fannet.compiled import fixed_memory_kernel, inner
from fannet.engines.native.trusted.parabolas import Quadratic, Terms, at_point, bound, least_of
from fannet.engines.protocol import Answer
from fannet.proofs import record
from fannet.proofs.kernels.margins import Margins

_MOST_PENDING, _ENTRIES = 1024, 2**14
_FINEST = 1e-9  # of the box's width
_LEAST_CUT = 0.04  # A smaller part of [-1, 1] is not worth an entry.

STATE = named_fields("margin pending nodes written", "relief lowest")
"""margin: the one at hand. nodes: how many it has had. written: the entries in `codes`.
relief: once a point is within rounding of unsafe there is no proof, and only a clearly lower point
    matters. The margin is then raised by this. lowest: its value at the lowest such point.
"""


class Path(NamedTuple):
    """A search that can be resumed. ends [pending, 2, inputs]: the node at hand is the last."""

    ends: Floats
    point: Floats
    codes: Ints
    numbers: Floats
    found: Quadratic
    state: Any

    @staticmethod
    def blank(terms: Terms) -> "Path":
        inputs = len(terms.on_inputs)
        ends, room = np.empty((_MOST_PENDING, 2, inputs)), _ENTRIES + 2 * inputs + 1
        entries = np.empty(room, np.int64), np.empty(room)
        return Path(ends, np.zeros(inputs), *entries, Quadratic.blank(terms), np.zeros(1, STATE)[0])


class Outcomes(NamedTuple):
    """For each margin. A `WITNESS` is clearly below 0, which need not make it unsafe."""

    answer: Ints
    point: Floats
    entries: Ints


@fixed_memory_kernel
def advance(
    terms: Terms,
    margins: Margins,
    path: Path,
    outcomes: Outcomes,
    most_nodes: int,
    turn: int,
) -> None:
    """Go on for up to `turn` nodes with the margins, in order."""
    state, end = path.state, len(margins.owner)
    for _ in range(turn):
        own = state.margin
        if own == end or state.written > _ENTRIES:
            return
        box = margins.root[own]
        if not state.nodes:
            _copy(path.ends[0], box)
            state.pending, state.relief, state.lowest = 1, 0.0, math.inf
        state.nodes += 1
        written = state.written
        answer = _visit(terms, margins, box, path, outcomes.point[own])
        outcomes.entries[own] += state.written - written
        if answer != Answer.TIMEOUT.value or state.nodes == most_nodes:
            outcomes.answer[own] = answer
            state.margin, state.nodes = own + 1, 0
        if answer == Answer.WITNESS.value:
            while state.margin < end and margins.owner[state.margin] == margins.owner[own]:
                state.margin += 1


@inner
def _visit(terms: Terms, margins: Margins, box: Floats, path: Path, lowest: Floats) -> int:
    """Work on the node at hand. The answer is `TIMEOUT` while there is more to do."""
    state, found = path.state, path.found
    ends = path.ends[state.pending - 1]
    moving, least = bound(terms, margins, state.margin, state.relief, ends, found)
    if 0 < least < math.inf:
        _write(path, record.CLOSE_BY_PARABOLAS, 0, 0.0)
        state.pending -= 1
        if state.pending:
            return Answer.TIMEOUT.value
        return Answer.CLOSE.value if state.relief else Answer.PROVEN.value

    finite = math.isfinite(least)
    _seek(moving if finite else 0, ends, found, path.point)
    value, allowance = at_point(terms, margins, state.margin, path.point, found.z)
    if value < min(state.lowest, 1.05 * allowance):
        for j in range(len(lowest)):
            lowest[j] = path.point[j]
        doubt = margins.doubt[state.margin]
        if value < -allowance - doubt:
            return Answer.WITNESS.value
        state.lowest, state.relief = value, max(state.relief, 2.5 * allowance + 1.25 * doubt)
        return Answer.TIMEOUT.value
    if not finite:
        return Answer.UNKNOWN.value

    left, widest, axis = 1.0, -1.0, 0
    for j in range(moving):
        share = _narrow(j, least, ends, path)
        left *= share
        coupled = 0.0
        for k in range(moving):
            coupled += abs(found.hessian[j, k])
        if share * coupled > widest:
            widest, axis = share * coupled, found.moving[j]
    if left < 0.5:
        _write(path, record.BOUND_AGAIN, 0, 0.0)
        return Answer.TIMEOUT.value
    width = ends[1, axis] - ends[0, axis]
    if state.pending == _MOST_PENDING or not width > _FINEST * (box[1, axis] - box[0, axis]):
        return Answer.UNKNOWN.value
    cut, below = ends[0, axis] / 2 + ends[1, axis] / 2, path.ends[state.pending]
    _copy(below, ends)
    ends[0, axis] = below[1, axis] = cut
    state.pending += 1
    _write(path, record.BELOW, axis, cut)
    return Answer.TIMEOUT.value


@inner
def _seek(moving: int, ends: Floats, found: Quadratic, point: Floats) -> None:
    """A low point of the node's quadratic, by descent along one input at a time."""
    d = found.lean
    for j in range(moving):
        d[j] = min(1.0, max(-1.0, d[j]))
    for _ in range(3):
        for j in range(moving):
            slope, curve = found.gradient[j], found.hessian[j, j]
            for k in range(moving):
                slope += found.hessian[j, k] * d[k] if k != j else 0.0
            d[j] = -slope / curve if curve > abs(slope) else -math.copysign(1.0, slope)
    for j in range(len(point)):
        point[j] = min(ends[1, j], max(ends[0, j], found.centre[j]))
    for j in range(moving):
        axis = found.moving[j]
        if abs(d[j]) < 1:
            point[axis] = min(
                ends[1, axis], max(ends[0, axis], point[axis] + found.radius[j] * d[j])
            )
        else:
            point[axis] = ends[int(d[j] > 0), axis]


@inner
def _narrow(j: int, least: float, ends: Floats, path: Path) -> float:
    """Cut off the ends of a moving input where the bound is above 0. Returns the share left."""
    found, share = path.found, 1.0
    axis, curve = found.moving[j], found.hessian[j, j]
    others = least - least_of(found.slope[j], curve)
    for side in range(2):
        sign = 2.0 * side - 1
        slope = sign * found.slope[j]
        if not others + slope + curve / 2 > 0:
            continue
        # The last root before this end, in the form that does not cancel.
        root = math.sqrt(slope * slope - 2 * curve * others)
        last = -2 * others / (slope + root) if slope > 0 else (root - slope) / curve
        number = found.centre[axis] + sign * last * found.radius[j]
        if last < 1 - _LEAST_CUT and ends[0, axis] <= number <= ends[1, axis]:
            ends[side, axis] = number
            _write(path, record.UPPER if side else record.LOWER, axis, number)
            share -= (1 - last) / 2
    return share


@inner
def _copy(target: Floats, source: Floats) -> None:
    for side in range(2):
        for j in range(source.shape[1]):
            target[side, j] = source[side, j]


@inner
def _write(path: Path, operation: int, index: int, number: float) -> None:
    path.codes[path.state.written] = index * record.OPERATIONS + operation
    path.numbers[path.state.written] = number
    path.state.written += 1
