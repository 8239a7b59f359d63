"""Distinct counterexamples of one row and level, drawn uniformly.

Vectors are drawn from a cover, a set of boxes that holds every flip, and kept if they flip. Where
flips are rare the cover is refined until they are not.
"""

from typing import NamedTuple

from fannet.arrays import Floats, Ints
from fannet.compiled import inner, kernel
from fannet.counting.kernels import chance
from fannet.counting.kernels.forms import FLIPPED, SAFE, Forms, axis_to_split, bound, bound_work
from fannet.counting.kernels.integers import wide
from fannet.counting.kernels.points import (
    BATCH,
    Case,
    Cases,
    Net,
    Room,
    Vectors,
    best_rival,
    case_at,
    copy_box,
    evaluate,
    halve,
    is_flipped,
    list_points,
    volume,
)

ALL, UNIFORM, WALKED = range(3)
"""What a level's vectors are: all its flips, a uniform choice of them, or the ends of chains."""

_DIRECTNESS = 0.25
_FEW = 256  # a cover of so many vectors is tried in full


class Haul(NamedTuple):
    """One row's counterexamples. Position `k` of a level axis is level `k`.

    vectors [levels + 2, wanted, features], rivals [levels + 2, wanted]: the first `counts` of each.
    boxes [room, 2, features], shares [room]: the cover, and its running share of the grid.
    marks [wanted]: a hash of each vector of the level in hand.
    """

    vectors: Vectors
    rivals: Ints
    counts: Ints
    kinds: Ints
    boxes: Vectors
    shares: Floats
    marks: Ints


@kernel
def draw_levels(
    net: Net,
    cases: Cases,
    row: int,
    lowest: int,
    effort: int,
    haul: Haul,
    room: Room,
    forms: Forms,
    stop: Ints,
) -> None:
    """Fill `haul` from its top level down to `lowest`, handing the cover on from level to level.

    A level that needs more than `effort` draws is marked `WALKED`, and left short.
    """
    case, boxes, top, size = case_at(cases, row), haul.boxes, len(haul.counts) - 2, wide(1)
    box, features, wanted = room.box, boxes.shape[2], len(haul.marks)
    for axis in range(features):
        boxes[0, 0, axis], boxes[0, 1, axis] = -top, top
    for level in range(top, lowest - 1, -1):
        chance.start(room.state, cases.seed[row], level)
        size, drawn, credit, few = _fit_cover(haul, size, level), 0, 0.0, False
        haul.kinds[level] = UNIFORM
        while haul.counts[level] < wanted and not stop[0]:
            few = not size or haul.shares[size - 1] * (2.0 * level + 1) ** features < drawn + _FEW
            hopeless = len(boxes) == 1 and (haul.counts[level] + 1) * effort < drawn * wanted // 2
            if few or hopeless or drawn >= effort:
                haul.kinds[level] = WALKED
                break
            _draw_batch(size, haul, room)
            evaluate(net, case, room.steps, room.values, wide(BATCH))
            keep_flips(net, case, level, wide(BATCH), haul, room)
            drawn += BATCH
            credit += BATCH * net.cost  # refining gets as much work as drawing
            while credit > 1000.0 * size and 0 < 2 * size <= len(boxes) and not stop[0]:
                for number in range(size):
                    copy_box(boxes[number], box)
                    verdict = bound(net, case, box, room.values, forms)
                    credit -= bound_work(net, forms, verdict)
                    if verdict == SAFE:
                        boxes[number, 1, 0] = box[0, 0] - 1
                    elif verdict != FLIPPED:
                        axis = axis_to_split(forms, box, verdict, _DIRECTNESS)
                        copy_box(box, boxes[size])
                        for upper in range(2):
                            halve(boxes[size if upper else number], axis, upper)
                        size += 1
                size = _fit_cover(haul, size, level)

        if few:
            found = wide(0)
            for number in range(size):
                copy_box(boxes[number], box)
                for first in range(0, int(volume(box)), BATCH):
                    width = min(BATCH, int(volume(box)) - first)
                    list_points(box, first, room.steps, width)
                    evaluate(net, case, room.steps, room.values, width)
                    found = _fill_reservoir(net, case, level, width, found, haul, room)
            haul.counts[level] = min(found, wanted)
            haul.kinds[level] = ALL if found <= wanted else UNIFORM


@inner
def _fit_cover(haul: Haul, size: int, level: int) -> int:
    """Cut the cover's boxes down to `level`, and drop the empty ones. Returns how many remain."""
    boxes, kept, total = haul.boxes, 0, 0.0
    for old in range(size):
        share = 1.0
        for axis in range(boxes.shape[2]):
            low, high = max(boxes[old, 0, axis], -level), min(boxes[old, 1, axis], level)
            boxes[kept, 0, axis], boxes[kept, 1, axis] = low, high
            share *= max(high - low + 1, 0) / (2 * level + 1)
        if share > 0.0:
            total += share
            haul.shares[kept] = total
            kept += 1
    return kept


@inner
def _draw_batch(size: int, haul: Haul, room: Room) -> None:
    boxes, shares, state = haul.boxes, haul.shares, room.state
    for column in range(BATCH):
        mark, first, last = chance.fraction(state) * shares[size - 1], 0, size - 1
        while first < last:
            middle = (first + last) >> 1
            first, last = (first, middle) if mark < shares[middle] else (middle + 1, last)
        for axis in range(boxes.shape[2]):
            low, high = wide(boxes[first, 0, axis]), wide(boxes[first, 1, axis])
            room.steps[axis, column] = low + chance.below(state, high - low + 1)


@inner
def _store(net: Net, case: Case, level: int, at: int, column: int, haul: Haul, room: Room) -> None:
    for axis in range(len(room.steps)):
        haul.vectors[level, at, axis] = room.steps[axis, column]
    haul.rivals[level, at] = best_rival(net, case, room.values, column)


@inner
def keep_flips(net: Net, case: Case, level: int, width: int, haul: Haul, room: Room) -> None:
    """Of `width` evaluated vectors, add the flips that are new."""
    for column in range(width):
        count = haul.counts[level]
        if count < len(haul.marks) and is_flipped(net, room.values, column):
            mark, seen = 0, False
            for axis in range(len(room.steps)):
                mark = (mark + int(room.steps[axis, column])) * 0x5851F42D4C957F2D
            for earlier in range(count):
                seen |= haul.marks[earlier] == mark
            if not seen:
                _store(net, case, level, count, column, haul, room)
                haul.marks[count], haul.counts[level] = mark, count + 1


@inner
def _fill_reservoir(
    net: Net, case: Case, level: int, width: int, found: int, haul: Haul, room: Room
) -> int:
    """Keep a uniform choice of all the flips so far, and return their number."""
    wanted = len(haul.marks)
    for column in range(width):
        if is_flipped(net, room.values, column):
            at = found if found < wanted else chance.below(room.state, found + 1)
            found += 1
            if at < wanted:
                _store(net, case, level, at, column, haul, room)
    return found
