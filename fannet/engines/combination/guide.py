"""Proposes a point to try and a split. A poor proposal costs time, never a wrong answer.

One backward pass carries the margin's weights to the inputs, through functions by their chords
and through a split on a computed feature by what its sides differ by. So it needs no gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints, Table, named_fields
from fannet.compiled import inner
from fannet.engines.combination.bounds import MIXED, Enclosure, leaf_value, middle_of, weigh_scores
from fannet.engines.combination.jointly import Ascent
from fannet.engines.combination.nodes import Path
from fannet.model.forest.forest import LEAF
from fannet.model.graph.scalars import (
    AFFINE,
    FUNCTION,
    PRODUCT,
    TREES,
    Program,
    piece_at,
    value_at,
)
from fannet.model.network.functions import RELU
from fannet.regions.box import Box

BINS = 16
_BIN = named_fields(real="cut heaviest below above")
_CHOICE = named_fields("scalar below_first", "cut gain")
_WORSE_SIDE = 0.2
"""The share that the side with the greater leaves has in a split's value, and in its attention."""
_SLIVER = 1e-3
"""A computed feature this narrow is split itself, since no split of an input parts it exactly."""
_ONE_SIDED = 0.03
"""What a split that raises the bound of one side only is worth, as a share of that rise."""
_WORTH_A_SPLIT = 0.02
"""The share of an ascent's shortfall that a doubt must pass, to replace the survey's split."""
_OFF_THE_EDGE = 0.1
_FEW, _HALVING_GAIN = 3, 3.0
"""The doubt about a feature of so few inputs, such as a product, counts this many times for halving
them, since that narrows their other features too. A vote, which has one cut, is split itself."""


class Guide(NamedTuple):
    weights: Floats
    looseness: Floats
    bins: Table
    trial: Floats
    climbed: Floats
    choice: Table


def blank_guide(program: Program) -> Guide:
    looseness, trial, climbed = np.zeros((3, program.inputs))
    bins = np.empty((program.inputs, BINS), _BIN)
    return Guide(
        np.empty(len(program.scalars)), looseness, bins, trial, climbed, np.zeros(1, _CHOICE)
    )


@inner
def _offer(choice: Table, scalar: int, cut: float, below_first: bool, gain: float) -> None:
    own = choice[0]
    if gain > own.gain:
        own.scalar, own.cut, own.below_first, own.gain = scalar, cut, below_first, gain


@inner
def survey(program: Program, known: Enclosure, space: Guide, row: Floats, moving: Ints) -> None:
    """Fill in the inputs' `weights`, their `looseness` and their `bins`, for `row @ scores`."""
    scalars, terms, weights, count = program.scalars, program.terms, space.weights, len(moving)
    weigh_scores(weights, row, 1.0)
    space.choice[0].scalar, space.choice[0].gain = -1, 0.0
    for j in range(count):
        space.looseness[j] = 0.0
        for place in range(BINS):
            own = space.bins[moving[j], place]
            own.heaviest = own.below = own.above = 0.0
    for place in range(len(scalars) - 1, -1, -1):
        scalar, a = scalars[place], weights[place]
        loss = abs(a) * known.ranges[place].gap
        if scalar.operation == TREES:
            for tree in range(scalar.first, scalar.end):
                _survey_tree(program, known, space, place, tree, count)
        elif scalar.operation == AFFINE and a != 0:
            for k in range(scalar.first, scalar.end):
                weights[terms[k].source] += a * terms[k].weight
        elif scalar.operation == PRODUCT and a != 0:
            for k in range(2):
                source, other = terms[scalar.first + k].source, terms[scalar.first + 1 - k].source
                weights[source] += a * middle_of(known.ranges, other)
                _blame(known, space.looseness, source, loss / 2, count)
        elif scalar.operation >= FUNCTION and a != 0:
            weights[scalar.source] += a * known.ranges[place].chord
            _blame(known, space.looseness, scalar.source, loss, count)


@inner
def _blame(known: Enclosure, looseness: Floats, scalar: int, loss: float, count: int) -> None:
    """Share a loss among the inputs, by how far each moves `scalar`."""
    own, owner = known.ranges[scalar], known.owners[scalar]
    if owner >= 0:
        looseness[owner] += loss
    elif own.spread > 0:
        share = loss / (own.spread + (own.ceiling - own.floor) / 2)
        for j in range(count):
            looseness[j] += share * abs(known.forms[scalar, j])


@inner
def _survey_tree(
    program: Program, known: Enclosure, space: Guide, place: int, tree: int, count: int
) -> None:
    visits, nodes, ranges, weights = known.visits, program.nodes, known.ranges, space.weights
    first, end, outputs = known.starts[tree], known.starts[tree + 1], program.scalars[place].outputs
    if end - first == 1:
        return
    for visit in range(end - 1, first - 1, -1):
        own = visits[visit]
        if own.left == LEAF:
            own.value = leaf_value(program.leaves, nodes[own.node].left, weights, place, outputs)
        else:
            left, right = visits[own.left].value, visits[own.left + 1].value
            own.value = min(left, right) + _WORSE_SIDE * abs(left - right)
    visits[first].flow = 1.0
    for visit in range(first, end):
        own = visits[visit]
        if own.left == LEAF:
            continue
        rise = own.flow * (visits[own.left + 1].value - visits[own.left].value)
        share = _WORSE_SIDE if rise > 0 else 1 - _WORSE_SIDE if rise < 0 else 0.5
        visits[own.left].flow, visits[own.left + 1].flow = own.flow * (1 - share), own.flow * share
        feature, cut = nodes[own.node].feature, nodes[own.node].cut
        low, width = ranges[feature].low, ranges[feature].high - ranges[feature].low
        if feature >= program.inputs:
            if width < _SLIVER * max(1.0, abs(cut)):
                _offer(space.choice, feature, cut, True, abs(rise) + 1e-20)
                continue
            weights[feature] += rise / width
            _blame(known, space.looseness, feature, abs(rise), count)
            continue
        held = space.bins[feature, max(0, min(int((cut - low) / width * BINS), BINS - 1))]
        held.below += max(rise, 0.0)
        held.above += max(-rise, 0.0)
        if abs(rise) + 1e-30 > held.heaviest:
            held.cut, held.heaviest = cut, abs(rise) + 1e-30


@inner
def propose(space: Guide, moving: Ints, node: Floats) -> None:
    """Put a point in `space.trial`, and offer splits to `space.choice`.

    A bin's `below` is what the trees lose if the input is not below its cut, and `above` likewise.
    """
    for j in range(len(moving)):
        place = moving[j]
        low, high, bins = node[0, place], node[1, place], space.bins[place]
        space.trial[place] = low
        if not low < high:
            continue
        rise = space.weights[place] * (high - low)
        if low < low / 2 + high / 2:
            _offer(space.choice, place, low / 2 + high / 2, rise > 0, space.looseness[j] / 2)
        lost_above, lost_below = 0.0, 0.0
        for k in range(BINS):
            lost_below += bins[k].above
        least, previous = lost_below, np.nan
        for k in range(BINS):
            if bins[k].heaviest == 0:
                continue
            cut = bins[k].cut
            between = previous / 2 + cut / 2
            loss = lost_above + lost_below + rise * (between - low) / (high - low)
            if loss < least:
                least, space.trial[place] = loss, between
            share = min(max((cut - low) / (high - low), 0.0), 1.0)
            lost_above += bins[k].below
            under = max(lost_below, 0.0) + max(-rise, 0.0) * (1 - share)
            over = lost_above + max(rise, 0.0) * share
            score = math.sqrt(under * over) + _ONE_SIDED * (under + over) + 1e-30
            if low < cut <= high:
                _offer(space.choice, place, cut, under < over, score)
            lost_below, previous = lost_below - bins[k].above, cut
        if lost_above + rise < least:
            space.trial[place] = high


# After an ascent.


@inner
def follow_ascent(
    program: Program,
    known: Enclosure,
    ascent: Ascent,
    space: Guide,
    weights: Floats,
    moving: Ints,
    node: Floats,
    shortfall: float,
) -> None:
    """Propose the relaxation's usual point, and a split where it is most at odds with the model.

    Halving an input mends a part of every function that it reaches, which is best if they are many.
    """
    scalars, usual, choice = program.scalars, ascent.usual, space.choice
    # Once a vote is split, its member no longer moves the margin, and the survey is blind to it.
    choice[0].gain = min(choice[0].gain, _WORTH_A_SPLIT * shortfall)
    for place in range(program.inputs):
        space.trial[place], space.looseness[place] = usual[place], 0.0
    for place in range(program.inputs, len(scalars)):
        scalar, a = scalars[place], weights[place]
        if scalar.operation < FUNCTION or a == 0:
            continue
        own, given = known.ranges[place], known.ranges[scalar.source]
        z, edge = min(max(usual[scalar.source], given.low), given.high), given.high - given.low
        loss = a * (value_at(scalars, program.pieces, place, z) - own.intercept - own.chord * z)
        _blame(known, space.looseness, scalar.source, loss, len(moving))
        if known.owners[place] != MIXED:
            continue
        cut = min(max(z, given.low + _OFF_THE_EDGE * edge), given.high - _OFF_THE_EDGE * edge)
        if scalar.operation != FUNCTION:
            piece = piece_at(program.pieces, scalar.first, scalar.end, cut)
            after = program.pieces[piece].end
            before = program.pieces[piece - 1].end if piece > scalar.first else -np.inf
            nearer = given.low < before and (cut - before < after - cut or after > given.high)
            cut = before if nearer else after
        elif scalar.kind == RELU:
            cut = 0.0
        if given.low < cut <= given.high:
            _offer(choice, scalar.source, cut, z < cut, loss)
    _weigh_doubts(program, ascent)
    cuts, first = ascent.dual.cuts[: ascent.dual.counts[2]], 0
    while first < len(cuts):
        end, feature, doubt = first, cuts[first].feature, 0.0
        while end < len(cuts) and cuts[end].feature == feature:
            end, doubt = end + 1, doubt + cuts[end].doubt
        middle, passed = first, cuts[first].doubt
        while passed < doubt / 2 and middle + 1 < end:
            middle, passed = middle + 1, passed + cuts[middle + 1].doubt
        _offer(choice, feature, cuts[middle].cut, cuts[middle].often < 0.5, doubt)
        if feature < program.inputs:
            space.trial[feature] = _within_usual_cell(cuts[first:end], usual[feature])
        elif scalars[feature].cuts > 1 and _inputs_moving(known, feature, len(moving)) <= _FEW:
            _blame(known, space.looseness, feature, _HALVING_GAIN * doubt, len(moving))
        first = end
    for j in range(len(moving)):
        low, high = node[0, moving[j]], node[1, moving[j]]
        half = low / 2 + high / 2
        if low < half:
            _offer(choice, moving[j], half, usual[moving[j]] < half, space.looseness[j])


@inner
def _inputs_moving(known: Enclosure, scalar: int, count: int) -> int:
    """How many of the `count` moving inputs are in the scalar's form."""
    if known.owners[scalar] != MIXED:
        return 1
    found = 0
    for j in range(count):
        found += known.forms[scalar, j] != 0
    return found


@inner
def _within_usual_cell(cuts: Table, x: float) -> float:
    for cut in cuts:
        x = max(x, cut.cut) if cut.often > 0.5 else min(x, np.nextafter(cut.cut, -np.inf))
    return x


@inner
def _weigh_doubts(program: Program, ascent: Ascent) -> None:
    """A cut is in doubt if the point is torn between its sides, or if a best path takes the side
    that its computed feature is not on.
    """
    dual = ascent.dual
    for cut in dual.cuts[: dual.counts[2]]:
        cut.doubt = 0.0
    for own in dual.ensembles:
        for fork in dual.forks[own.forks : own.forks_end]:
            cut, left, right = dual.cuts[fork.cut], dual.slots[fork.left], dual.slots[fork.left + 1]
            care = own.weight * (fork.on_left + fork.on_right)
            cut.doubt += min(cut.often, 1 - cut.often) * care
            if cut.feature >= program.inputs:
                astray = left.taken if ascent.usual[cut.feature] >= cut.cut else right.taken
                cut.doubt += astray * abs(left.value - right.value)


# Random changes to the best point.


@inner
def _draw(path: Path) -> float:
    """A number from 0 to 1, by a linear congruential generator. Every query draws the same ones."""
    state = path.state[0]
    state.random = (state.random * 1103515245 + 12345) % 2**31
    return state.random / 2**31


@inner
def mutate(space: Guide, path: Path, box: Box, moving: Ints) -> None:
    """Put in `space.trial` the best point so far, with one to three inputs moved at random.

    `moving` must not be empty.
    """
    for place in range(len(space.trial)):
        space.trial[place] = space.climbed[place]
    for _ in range(1 + int(3 * _draw(path) ** 2)):
        place = moving[int(_draw(path) * len(moving))]
        width, jump = box.upper[place] - box.lower[place], 2 * _draw(path) - 1
        space.trial[place] += 1.5 * width * jump * abs(jump)
