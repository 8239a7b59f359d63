"""Shows that a node's demands cannot all be met: the unsafe constraint, and its scalars' ends.

Each demand is a slack that must be at most 0. If a mean of the slacks is above 0 all over the box,
no point meets them all. The backward pass bounds that mean by a linear function of the inputs and
the trees, which `trees.bound` then bounds. The shares in the mean, the trees' multipliers and the
slopes of ReLUs and calibrations all climb by subgradient steps. Any values give a sound bound.
"""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Table, named_fields
from fannet.compiled import inner
from fannet.engines.combination import trees
from fannet.engines.combination.bounds import Enclosure, carry, chord_of, middle_of, weigh_scores
from fannet.engines.combination.nodes import DEEPEST, Path, has_room, write
from fannet.engines.combination.trees import MOST_SPLITS, TreeDual
from fannet.model.graph.scalars import AFFINE, FUNCTION, PIECES, PRODUCT, Program, least, value_at
from fannet.model.network.functions import RELU
from fannet.proofs.combination.entries import JOINTLY, SLOPE, WEIGHT
from fannet.roundoff import COMBINATION_ENGINE_ROUNDING as OWN

_LEAST_SHARE, _NEW_SHARE = 1e-5, 0.3
_SHARE_WHEN_OPEN = 0.3  # What is loose in the constraint counts for a split, whatever its share.
_SHARE_SPEED, _SLOPE_SPEED, _LINE_SPEED = 10.0, 0.5, 0.3
_SLIVER = 1e-3  # of a scalar's range, before the node's ends narrow it
_MOMENTUM, _MEMORY = 0.7, 0.15
_OVERSHOOT = 0.003  # A step aims at this much above 0.
_LONGEST_STEP, _LONGEST_WITHOUT_TREES = 0.1, 10.0
_ROUND, _ROUNDS_AHEAD, _MOST_STEPS = 6, 4, 300
"""The ascent ends if so many more rounds like the last would not reach 0."""

_DEMAND = named_fields("scalar side", "factor end share slack direction")


class Ascent(NamedTuple):
    """demands: the first is the constraint. The slack of another is `factor * (scalar - end)`.

    kept [2, scalars]: the share that each end last had. The constraint's is the first input's.
    values, usual [scalars]: where the relaxation is least, and the mean of that lately.
    """

    demands: Table
    kept: Floats
    values: Floats
    usual: Floats
    dual: TreeDual


def blank_ascent(program: Program, visits: int) -> Ascent:
    scalars, dual = len(program.scalars), trees.blank_dual(program, visits)
    demands, kept = np.zeros(DEEPEST + 1, _DEMAND), np.zeros((2, scalars))
    return Ascent(demands, kept, np.zeros(scalars), np.zeros(scalars), dual)


@inner
def _list_demands(
    program: Program, known: Enclosure, ascent: Ascent, path: Path, row: Floats, limit: float
) -> int:
    """Each slack is scaled by its width. Returns how many there are."""
    ranges, demands, low, high = known.ranges, ascent.demands, 0.0, 0.0
    for output in range(len(row)):
        score = ranges[len(ranges) - len(row) + output]
        low += min(row[output] * score.low, row[output] * score.high)
        high += max(row[output] * score.low, row[output] * score.high)
    demands[0].factor, demands[0].end = 1 / (max(high, limit) - min(low, limit) + 1e-30), limit
    count = 1
    for place in range(program.inputs, len(ranges)):
        own = ranges[place]
        for side in range(2):
            end = path.ends[side, place]
            if end == (own.high if side else own.low) and own.reach > 0:
                demand, count = demands[count], count + 1
                demand.scalar, demand.side, demand.end = place, side, end
                demand.factor = (1 if side else -1) / (own.reach + 1e-30)
    for demand in demands[:count]:
        kept = ascent.kept[demand.side, demand.scalar]
        demand.share, demand.direction = kept if kept > 0 else _NEW_SHARE, 0.0
    _normalise(demands[:count])
    return count


@inner
def _normalise(demands: Table) -> None:
    total = 0.0
    for demand in demands:
        demand.share = max(demand.share, _LEAST_SHARE)
        total += demand.share
    for demand in demands:
        demand.share /= total


@inner
def mean_slack(
    program: Program, known: Enclosure, ascent: Ascent, count: int, weights: Floats, row: Floats
) -> float:
    """A lower bound on it. Sets the inputs' `values` to where that is least."""
    total = size = 0.0
    for k in range(count):
        demand = ascent.demands[k]
        weight = demand.share * demand.factor
        if k == 0:
            weigh_scores(weights, row, weight)
        else:
            weights[demand.scalar] += weight
            size += abs(weight) * known.ranges[demand.scalar].magnitude
        total, size = total - weight * demand.end, size + abs(weight * demand.end)
    total += carry(program, known, weights, PIECES, False)
    total += trees.bound(program, known, ascent.dual, weights, ascent.values)
    return total - 4 * OWN * size


@inner
def _is_bent_relu(program: Program, known: Enclosure, place: int) -> bool:
    scalar = program.scalars[place]
    given = known.ranges[scalar.source]
    return scalar.operation == FUNCTION and scalar.kind == RELU and given.low < 0 < given.high


@inner
def _calibrates_trees(program: Program, place: int) -> bool:
    """Whether it is a table of pieces on a sum of leaves, as an isotonic calibration is."""
    scalar = program.scalars[place]
    return scalar.operation == PIECES and program.scalars[scalar.source].votes != 0


@inner
def _turn_line(program: Program, known: Enclosure, place: int, weight: float, z: float) -> None:
    """Turn the line that stands for a function, so that it comes to touch the function nearer `z`.

    Where it touches now follows from how its intercept changes with its slope.
    """
    own, given = known.ranges[place], known.ranges[program.scalars[place].source]
    width = given.high - given.low + 1e-30
    steepness = (own.high - own.low) / width
    nudge = 1e-3 * steepness + 1e-30
    dual = weight * (own.chord + nudge)
    term = least(program.scalars, program.pieces, place, weight, dual, given.low, given.high)
    touches = (own.intercept - term / weight) / nudge
    turn = min(max((z - touches) / width, -1.0), 1.0)
    own.chord += np.sign(weight) * _LINE_SPEED * steepness * turn


@inner
def _has_own_slope(program: Program, known: Enclosure, place: int) -> bool:
    """Whether the record must give a function's slope, since the checker's chord may be another.

    Where a node's ends leave only a sliver of its argument, the chord hangs on their last digits.
    """
    scalar = program.scalars[place]
    if scalar.operation < FUNCTION:
        return False
    given = known.ranges[scalar.source]
    sliver = given.high - given.low < _SLIVER * (given.ceiling - given.floor + given.spread)
    return sliver or _is_bent_relu(program, known, place) or _calibrates_trees(program, place)


@inner
def _follow_relaxation(
    program: Program, known: Enclosure, ascent: Ascent, weights: Floats, memory: float
) -> None:
    """Work out each scalar by the lines that stand for it, and turn some of those lines."""
    scalars, terms, ranges, values = program.scalars, program.terms, known.ranges, ascent.values
    for place in range(len(scalars)):
        scalar, own, value = scalars[place], ranges[place], values[place]
        if scalar.operation == AFFINE:
            value = scalar.offset
            for k in range(scalar.first, scalar.end):
                value += terms[k].weight * values[terms[k].source]
        elif scalar.operation == PRODUCT:
            first, second = terms[scalar.first].source, terms[scalar.first + 1].source
            value = values[first] * values[second]
            if weights[place] != 0:
                value = own.intercept + values[first] * middle_of(ranges, second)
                value += values[second] * middle_of(ranges, first)
        elif scalar.operation >= FUNCTION:
            z, given = values[scalar.source], ranges[scalar.source]
            if weights[place] == 0:
                value = value_at(scalars, program.pieces, place, min(max(z, given.low), given.high))
            else:
                value = own.intercept + own.chord * z
            if _is_bent_relu(program, known, place):
                width = given.high - given.low
                turned = min(max(own.chord + _SLOPE_SPEED * z / width, 0.0), 1.0)
                own.chord = turned if weights[place] > 0 else given.high / width
            elif weights[place] != 0 and _calibrates_trees(program, place):
                _turn_line(program, known, place, weights[place], ascent.usual[scalar.source])
        values[place] = value
        ascent.usual[place] += memory * (value - ascent.usual[place])


@inner
def _turn_shares(demands: Table, values: Floats, row: Floats) -> float:
    """Turn each share towards the slacks that are above the mean. Returns the squared length."""
    mean = length = 0.0
    for k in range(len(demands)):
        demand, value = demands[k], 0.0
        if k:
            value = values[demand.scalar]
        else:
            for output in range(len(row)):
                value += row[output] * values[len(values) - len(row) + output]
        demand.slack = demand.factor * (value - demand.end)
        mean += demand.share * demand.slack
    for demand in demands:
        demand.direction = _MOMENTUM * demand.direction + demand.slack - mean
        if demand.direction < 0 and demand.share < 2 * _LEAST_SHARE:
            demand.direction = 0.0
        length += _mobility(demand.share, demand.direction) * demand.direction**2
    return length


@inner
def _mobility(share: float, direction: float) -> float:
    """A small share moves slowly, most of all downwards, where it has little way to go."""
    return share + (0.05 if direction > 0 else 0.0)


@inner
def _write_claim(
    program: Program, known: Enclosure, ascent: Ascent, count: int, path: Path, index: int
) -> None:
    trees.write_multipliers(ascent.dual, path)
    for place in range(program.inputs, len(program.scalars)):
        if _has_own_slope(program, known, place):
            own, given = known.ranges[place], known.ranges[program.scalars[place].source]
            write(path, SLOPE, place, own.chord)
            # The node's other claims start from the chord again, as the checker's do.
            own.chord = chord_of(program.scalars, program.pieces, place, given.low, given.high)
    for demand in ascent.demands[1:count]:
        write(path, WEIGHT, demand.scalar, demand.share * demand.factor)
    write(path, JOINTLY, index, ascent.demands[0].share * ascent.demands[0].factor)


@inner
def rules_out_jointly(
    program: Program,
    known: Enclosure,
    ascent: Ascent,
    path: Path,
    weights: Floats,
    constraint: tuple[int, Floats, float],
) -> tuple[bool, int, float]:
    """Whether `row @ scores > limit` over the node, for the constraint `(index, row, limit)`.

    If so, the claim is recorded. Also returns the steps taken, and how far the bound fell short.
    After a step, `weights` and `ascent` show where the relaxation is loose.
    """
    (index, row, limit), dual, state = constraint, ascent.dual, path.state[0]
    if state.ascents == 0:  # No query starts from what another has left.
        dual.kept[:] = 0.0
        ascent.kept[:] = 0.0
    state.ascents += 1
    forks, relus, slopes = trees.set_up(program, known, dual), 0, 0
    count = _list_demands(program, known, ascent, path, row, limit)
    for place in range(program.inputs, len(weights)):
        relus += _is_bent_relu(program, known, place)
        slopes += _has_own_slope(program, known, place)
        ascent.usual[place] = 0.0
    for place in range(program.inputs):
        ascent.usual[place] = 0.0
    if forks > MOST_SPLITS or not has_room(path, 2 * forks + slopes + count):
        return False, 0, np.inf

    demands, steps, highest, before = ascent.demands[:count], 0, -np.inf, -np.inf
    while True:
        bound = mean_slack(program, known, ascent, count, weights, row)
        if not bound <= 0:
            break
        highest = max(highest, bound)
        if steps % _ROUND == 0:
            if not (highest - before) * _ROUNDS_AHEAD > -highest or steps >= _MOST_STEPS:
                break
            before = highest
        steps += 1
        memory = max(_MEMORY, 1 / steps)
        length = trees.find_direction(program, dual, weights, ascent.values)
        _follow_relaxation(program, known, ascent, weights, memory)
        length += _SHARE_SPEED * _turn_shares(demands, ascent.values, row)
        longest = _LONGEST_STEP if forks else _LONGEST_WITHOUT_TREES
        step = min((_OVERSHOOT - bound) / (length + 1e-30), longest)
        trees.take_step(dual, step, memory)
        for demand in demands:
            move = (
                step * _SHARE_SPEED * _mobility(demand.share, demand.direction) * demand.direction
            )
            demand.share += min(max(move, -demand.share / 2), 0.2)
        _normalise(demands)
        if forks == 0 and count == 1 and relus == 0:
            break

    trees.keep(dual)
    for demand in demands:
        ascent.kept[demand.side, demand.scalar] = demand.share
    if 0 < bound < np.inf:
        _write_claim(program, known, ascent, count, path, index)
        return True, steps, 0.0
    demands[0].share = max(demands[0].share, _SHARE_WHEN_OPEN)
    mean_slack(program, known, ascent, count, weights, row)
    trees.find_direction(program, dual, weights, ascent.values)
    return False, steps, -highest
