"""Proven counts of the vectors that misclassify a row, and the work that they would take."""

import threading
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from fannet.arrays import Ints
from fannet.counting.grid import Grid
from fannet.counting.kernels.forms import new_forms
from fannet.counting.kernels.halves import new_halves
from fannet.counting.kernels.points import Cases
from fannet.counting.kernels.tree import (
    DIGIT_BITS,
    OLDEST,
    WAITING,
    Tree,
    add_waiting,
    count_boxes,
)
from fannet.counting.parts import run_parts

_PURPOSE = 0
_TURN = 5e6  # the work between looks at the clock
_BROAD = 2**26
"""Bounds boxes * features * levels over the open boxes, whose volumes a time-out has to add up."""
_PARTS = 512
_PROBES = 256
_PROBING = 2e8  # the most work spent on an estimate


class Tally(NamedTuple):
    """A row's count lies in [low[k - 1], high[k - 1]] at level `k`."""

    low: list[int]
    high: list[int]
    timed_out: bool


def count_rows(
    grid: Grid,
    rows: Ints,
    top: int,
    *,
    work: float = np.inf,
    seconds: float = np.inf,
    finished: Callable[[slice], None] | None = None,
) -> list[Tally]:
    """Count each of `rows` up to level `top`, within the `work` and `seconds` allowed for a row."""
    own = threading.local()

    def count_part(part: slice, stop: Ints) -> list[Tally]:
        if not hasattr(own, "counter"):
            own.counter = _Counter(grid, top)
        cases = grid.cases(rows[part], _PURPOSE)
        return [
            own.counter.count(cases, position, row, work, seconds, stop)
            for position, row in enumerate(rows[part])
        ]

    size = len(rows) // _PARTS + 1
    parts = [slice(first, min(first + size, len(rows))) for first in range(0, len(rows), size)]
    return [tally for part in run_parts(count_part, parts, grid.jobs, finished) for tally in part]


def is_within(grid: Grid, rows: Ints, top: int, work: float) -> bool:
    """Whether counting all of `rows` up to level `top` should take no more than `work`."""
    chosen = np.random.default_rng(0).permutation(rows)[:_PROBES]
    cases, counter = grid.cases(chosen, _PURPOSE), _Counter(grid, top)
    probes = int(np.clip(_PROBING / (2000 * grid.net.cost), 4, _PROBES))
    each = work / len(rows)

    def estimate(_: slice, stop: Ints) -> bool:
        total = 0.0
        for turn in range(probes):
            position, left = turn % len(chosen), each * probes - total
            total += counter.probe(cases, position, chosen[position], turn + 1, left, stop)
            if total >= each * probes or stop[0]:
                return False
            if turn >= _PROBES // 4 and 20 * total < each * turn:
                break
        return True

    return run_parts(estimate, [slice(0, 1)], 1)[0]


class _Counter:
    """One thread's arrays."""

    def __init__(self, grid: Grid, top: int) -> None:
        self.grid, self.top = grid, top
        features, bits = len(grid.noisy), (2 * top + 1).bit_length()
        broad = max(_BROAD // (features * max(top, 40)), 16)
        self.tree = Tree(
            boxes=np.empty((broad + features * bits + 4, 2, features), np.int16),
            ring=np.zeros(2, np.int64),
            broad=broad,
            fresh=np.zeros(top + 1, np.int64),
            whole=np.zeros((top + 2, features * bits // DIGIT_BITS + 2), np.int64),
        )
        self.arrays = (self.tree, grid.new_room(), new_forms(), new_halves())

    def _plant(self, row: int) -> None:
        """Start from a row's whole grid, with the features that cannot move held at 0."""
        tree, reach = self.tree, self.top * self.grid.moving[row]
        tree.boxes[0, 0], tree.boxes[0, 1] = -reach, reach
        tree.ring[OLDEST], tree.ring[WAITING] = 0, 1
        tree.fresh[:], tree.whole[:] = 0, 0

    def probe(
        self, cases: Cases, position: int, row: int, path: int, work: float, stop: Ints
    ) -> float:
        self._plant(row)
        return count_boxes(self.grid.net, cases, position, *self.arrays, work, path, stop)

    def count(
        self, cases: Cases, position: int, row: int, work: float, seconds: float, stop: Ints
    ) -> Tally:
        tree, net = self.tree, self.grid.net
        self._plant(row)
        deadline, timed_out = perf_counter() + seconds, False
        while True:
            work -= count_boxes(net, cases, position, *self.arrays, min(work, _TURN), 0, stop)
            if not tree.ring[WAITING] or work <= 0 or stop[0]:
                break
            if timed_out := perf_counter() > deadline:
                break

        low = high = self._totals(row)
        if tree.ring[WAITING] and not stop[0]:
            add_waiting(tree, np.zeros(tree.boxes.shape[1:], np.int64), tree.whole)
            high = self._totals(row)
        return Tally(low, high, timed_out)

    def _totals(self, row: int) -> list[int]:
        """Each level's total. A feature that cannot move multiplies it by its number of steps."""
        totals = np.cumsum(self.tree.fresh)[1:].astype(object)
        for place, digits in enumerate(self.tree.whole[1:-1].T):
            if digits.any():
                totals += digits.astype(object) << (DIGIT_BITS * place)
        if still := int((~self.grid.moving[row]).sum()):
            totals *= np.arange(3, 2 * self.top + 2, 2).astype(object) ** still
        return list(totals)
