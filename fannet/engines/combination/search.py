"""Depth-first branch and bound over a combination's inputs and computed scalars."""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.compiled import fixed_memory_kernel, inlined, inner
from fannet.engines.combination import nodes
from fannet.engines.combination.apart import Parts, blank_parts, rules_out_apart
from fannet.engines.combination.bounds import (
    BOUNDED,
    DUALS,
    EMPTY,
    FAILS,
    Enclosure,
    blank_enclosure,
    enclose,
    find_owners,
    lower_bound,
    middle_of,
)
from fannet.engines.combination.guide import (
    Guide,
    blank_guide,
    follow_ascent,
    mutate,
    propose,
    survey,
)
from fannet.engines.combination.jointly import Ascent, blank_ascent, rules_out_jointly
from fannet.engines.combination.nodes import DEEPEST, NODE_ENTRIES, Path, blank_path
from fannet.engines.protocol import Answer, Unsafe, UnsafeSets
from fannet.model.forest.forest import LEAF
from fannet.model.graph.scalars import PIECES, Program
from fannet.proofs.combination.entries import CLOSE
from fannet.regions.box import Box
from fannet.regions.steps import step_below, step_value

_PROVEN, _WITNESS, _CLOSE = int(Answer.PROVEN), int(Answer.WITNESS), int(Answer.CLOSE)
_UNKNOWN, _TIE, _TIMEOUT = int(Answer.UNKNOWN), int(Answer.TIE), int(Answer.TIMEOUT)

_JUMP = 1e-3
"""A point whose margin is less certain than this has a feature within rounding of a threshold."""
_CENTRED = 1 / 8
"""A sum of leaves is tied if the middle of its range is off by at most this share of its width."""
_PATIENCE = 400
"""How many more nodes seek a witness, once the model fails, a member ties or a node is stuck."""
_NARROWEST = 1e-9
_BEFORE_CLIMBING = 8
"""After this many nodes, each also tries changes to the best point so far."""
_STEPS_FOR_A_CLIMB = 5


class CombinationWorkspace(NamedTuple):
    """The memory of one search. `probe` encloses points and slices, and leaves `node` as it is."""

    node: Enclosure
    probe: Enclosure
    path: Path
    parts: Parts
    ascent: Ascent
    guide: Guide
    weights: Floats
    moving: Ints


class Answers(NamedTuple):
    """For each query: its `Answer`, its point, and how many entries its record has."""

    answer: Ints
    point: Floats
    entries: Ints


def blank_workspace(program: Program) -> CombinationWorkspace:
    scalars = len(program.scalars)
    owners = np.zeros(scalars, np.int64)
    node = blank_enclosure(program, owners)
    return CombinationWorkspace(
        node=node,
        probe=blank_enclosure(program, owners),
        path=blank_path(scalars),
        parts=blank_parts(program.inputs),
        ascent=blank_ascent(program, len(node.visits)),
        guide=blank_guide(program),
        weights=np.empty(scalars),
        moving=np.empty(program.inputs, np.int64),
    )


@inner
def _pass_work(program: Program) -> int:
    """What one enclosure costs, short of the branches that it straddles."""
    return 200 + 8 * len(program.scalars) + 2 * len(program.terms) + 20 * len(program.roots)


@fixed_memory_kernel
def advance(
    program: Program,
    space: CombinationWorkspace,
    boxes: Box,
    sets: UnsafeSets,
    answers: Answers,
    end: int,
    limits: tuple[int, int, int],
) -> None:
    """Go on with the queries from that of the state up to `end`, for one turn.

    limits: the most nodes and the most work for a query, and the work of a turn.
    """
    (most_nodes, most_work, turn), path, state = limits, space.path, space.path.state[0]
    while state.query < end and turn > 0 and state.entries < NODE_ENTRIES:
        k, count = state.query, 0
        box = Box(boxes.centre[k], boxes.lower[k], boxes.upper[k], boxes.stride[k], boxes.whole)
        starts = sets.clauses.starts[sets.first[k] : sets.end[k] + 1]
        unsafe = Unsafe(sets.clauses.matrix, sets.clauses.limit, starts)
        for place in range(program.inputs):
            if box.lower[place] < box.upper[place]:
                space.moving[count], count = place, count + 1
        if state.nodes == 0:
            state.answer, state.patience, state.nearest, state.lowest = _PROVEN, -1, np.inf, np.inf
            state.work = state.random = state.ascents = state.slack = state.member_tied = 0
            nodes.start_at_root(path, box)
            find_owners(program, space.moving[:count], space.node.owners)
            for place in range(program.inputs):
                space.guide.climbed[place] = box.centre[place]

        state.nodes, state.patience = state.nodes + 1, state.patience - 1
        state.first_entry, turn = state.entries, turn + state.work
        _visit(program, space, box, unsafe, space.moving[:count], answers.point[k])
        answers.entries[k] += state.entries - state.first_entry
        turn -= state.work
        answered = state.depth < 0 or state.patience == 0 or state.answer == _WITNESS
        if answered or state.nodes >= most_nodes or state.work >= most_work:
            answers.answer[k] = state.answer if answered else _TIMEOUT
            state.query, state.nodes = k + 1, 0


@inlined
def _visit(
    program: Program,
    space: CombinationWorkspace,
    box: Box,
    unsafe: Unsafe,
    moving: Ints,
    reply: Floats,
) -> None:
    """Close the node, or find a witness in it, or split it.

    A node that can be neither closed nor split is stuck. The answer is then never a proof.
    """
    node, probe, path, guide = space.node, space.probe, space.path, space.guide
    state, choice, count, effort = path.state[0], guide.choice[0], len(moving), _pass_work(program)
    for place in range(program.inputs):
        nodes.load(node.box, box, place, path.ends[0, place], path.ends[1, place])
        guide.trial[place] = path.ends[(state.nodes >> (place % 3)) & 1, place]
    outcome, choice.scalar = enclose(program, node, path.ends, count, True), -1
    state.work += 2 * effort + 8 * node.starts[-1]
    closed, clauses, steps = outcome == EMPTY, len(unsafe.starts) - 1, 0
    if outcome == BOUNDED:
        worst, k = _open_constraint(program, node, space.weights, unsafe, state.slack, 0, clauses)
        closed = worst < 0
        for turn in range(0 if closed else clauses):
            if turn:
                own = (worst + turn) % clauses
                _, k = _open_constraint(
                    program, node, space.weights, unsafe, state.slack, own, own + 1
                )
                if k < 0:
                    continue
            survey(program, node, guide, unsafe.matrix[k], moving)
            propose(guide, moving, path.ends)
            _try_point(program, probe, path, guide, box, unsafe, reply, False)
            if state.answer == _WITNESS:
                return
            constraint = k - unsafe.starts[0], unsafe.matrix[k], unsafe.limit[k] - state.slack
            closed, slices = rules_out_apart(
                program, node, probe, space.parts, path, box, moving, space.weights, guide.trial,
                constraint,
            )  # fmt: skip
            state.work += (1 + slices) * effort
            if closed:
                continue
            if slices:
                _try_point(program, probe, path, guide, box, unsafe, reply, False)
            if state.answer == _WITNESS:
                break
            closed, steps, shortfall = rules_out_jointly(
                program, node, space.ascent, path, space.weights, constraint
            )
            state.work += (steps + 2) * (effort // 4 + 5 * space.ascent.dual.counts[1])
            if not closed:
                if steps:
                    follow_ascent(
                        program,
                        node,
                        space.ascent,
                        guide,
                        space.weights,
                        moving,
                        path.ends,
                        shortfall,
                    )
                break
    if state.answer == _WITNESS:
        return
    if closed:
        nodes.write(path, CLOSE, 0, 0.0)
        nodes.next_node(path)
        return

    state.entries = state.first_entry
    if choice.scalar < 0:
        choice.scalar, choice.below_first = _widest(box, moving, path.ends), True
        choice.cut = path.ends[0, choice.scalar] / 2 + path.ends[1, choice.scalar] / 2
    stuck = (
        choice.scalar < 0
        or state.depth == DEEPEST
        or not path.ends[0, choice.scalar] < choice.cut <= path.ends[1, choice.scalar]
    )
    climbs = 0
    if count and not stuck and state.nodes > _BEFORE_CLIMBING:
        climbs = 1 + steps // _STEPS_FOR_A_CLIMB
    for climb in range(1 + climbs):
        if climb:
            mutate(guide, path, box, moving)
        _try_point(program, probe, path, guide, box, unsafe, reply, stuck and outcome != FAILS)
        if state.answer == _WITNESS:
            return
    if not stuck:
        nodes.split(path, box, choice.scalar, choice.cut, choice.below_first != 0)
        return
    if outcome == FAILS:
        _note_failure(path)
    nodes.next_node(path)


@inner
def _open_constraint(
    program: Program,
    node: Enclosure,
    weights: Floats,
    unsafe: Unsafe,
    slack: float,
    first: int,
    end: int,
) -> tuple[int, int]:
    """Of the clauses `first:end`, the farthest from closed and its most promising constraint.

    Both are -1 if all are closed. A bound within `slack` of the limit counts as above it.
    """
    worst, chosen = np.inf, (-1, -1)
    for clause in range(first, end):
        best, own = -np.inf, unsafe.starts[clause]
        for k in range(unsafe.starts[clause], unsafe.starts[clause + 1]):
            for duals in DUALS:
                if best <= -slack and (duals != PIECES or len(program.pieces)):
                    bound = lower_bound(program, node, weights, unsafe.matrix[k], duals, False)
                    if bound - unsafe.limit[k] > best:
                        best, own = bound - unsafe.limit[k], k
        if best <= -slack and best < worst:
            worst, chosen = best, (clause, own)
    return chosen


@inner
def _widest(box: Box, moving: Ints, ends: Floats) -> int:
    widest, chosen = _NARROWEST, -1
    for place in moving:
        share = (ends[1, place] - ends[0, place]) / (box.upper[place] - box.lower[place])
        if share > widest:
            widest, chosen = share, place
    return chosen


@inner
def _try_point(
    program: Program,
    probe: Enclosure,
    path: Path,
    guide: Guide,
    box: Box,
    unsafe: Unsafe,
    reply: Floats,
    stuck: bool,
) -> None:
    """Reply with `guide.trial` if it is unsafe, or may be, or if its node is `stuck`."""
    state = path.state[0]
    state.work += _pass_work(program) // 2
    for place in range(program.inputs):
        x = min(max(guide.trial[place], box.lower[place]), box.upper[place])
        if box.stride[place] > 0 and x > box.lower[place]:
            x = step_value(box, place, step_below(box, place, np.nextafter(x, -np.inf)) + 1)
        probe.box[0, place] = probe.box[1, place] = x
    if enclose(program, probe, path.ends[:0], 0, True) != BOUNDED:
        _note_failure(path)
        return
    least, most = _margins(probe, unsafe)
    if least <= state.lowest:
        state.lowest = least
        for place in range(program.inputs):
            guide.climbed[place] = probe.box[0, place]
    if least > 0 and not stuck:
        return
    middle, doubt = least / 2 + most / 2, most - least
    if most < 0:
        state.answer = _WITNESS
    elif state.member_tied:
        return
    elif least <= 0 and doubt > _JUMP and _one_member_ties(program, probe):
        # No bound closes a node that holds such a tie, so a witness is sought only for a while.
        state.answer, state.member_tied, state.patience = _CLOSE, 1, _PATIENCE
    elif doubt > _JUMP and not stuck:
        return  # Splitting will show whether the trees can agree to this.
    elif stuck:
        state.patience = _PATIENCE if state.patience < 0 else state.patience
        state.answer = _CLOSE
        if middle >= state.nearest:
            return
    else:
        # From here on, a node is closed if nothing in it is clearly unsafe.
        state.slack = max(state.slack, 2 * doubt + 1e-9)
        if middle >= state.nearest:
            return
        votes = program.scalars[len(program.scalars) - 1].votes
        tied = votes and abs(middle) <= _CENTRED * doubt and state.patience < 0
        state.answer = _TIE if tied else _CLOSE
    state.nearest = middle
    for place in range(program.inputs):
        reply[place] = probe.box[0, place]


@inner
def _one_member_ties(program: Program, probe: Enclosure) -> bool:
    """Whether just one split is in doubt at a point, and that is on a tied vote of other trees."""
    in_doubt, tied = 0, False
    for visit in probe.visits[: probe.starts[-1]]:
        if visit.left != LEAF:
            node, in_doubt = program.nodes[visit.node], in_doubt + 1
            width = probe.ranges[node.feature].high - probe.ranges[node.feature].low
            centred = abs(middle_of(probe.ranges, node.feature) - node.cut) <= _CENTRED * width
            tied = program.scalars[node.feature].votes != 0 and centred and width < _JUMP
    return tied and in_doubt == 1


@inner
def _note_failure(path: Path) -> None:
    state = path.state[0]
    if state.answer in (_PROVEN, _TIE):
        state.answer = _UNKNOWN
    if state.patience < 0:
        state.patience = _PATIENCE


@inner
def _margins(probe: Enclosure, unsafe: Unsafe) -> tuple[float, float]:
    """The least and the greatest that `Unsafe.margin` can be, by the ranges of the scores."""
    outputs, least, most = unsafe.matrix.shape[1], np.inf, np.inf
    for clause in range(len(unsafe.starts) - 1):
        clause_least = clause_most = -np.inf
        for k in range(unsafe.starts[clause], unsafe.starts[clause + 1]):
            low = high = -unsafe.limit[k]
            for output in range(outputs):
                score = probe.ranges[len(probe.ranges) - outputs + output]
                weight = unsafe.matrix[k, output]
                low += min(weight * score.low, weight * score.high)
                high += max(weight * score.low, weight * score.high)
            clause_least, clause_most = max(clause_least, low), max(clause_most, high)
        least, most = min(least, clause_least), min(most, clause_most)
    return least, most
