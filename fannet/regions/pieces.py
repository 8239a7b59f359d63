"""Covering a region by boxes, when it has events or shared errors. Proofs rest on it.

Each scenario of events is covered apart. Within it, the range of the shared fractions is halved
again and again, along each shared error that moves the row in turn. The pieces are numbered like a
heap: 1 is the whole range, and the halves of `n` are `2n` and `2n + 1`.
"""

from dataclasses import dataclass

import numpy as np

from fannet.arrays import Batch, Flags, Floats, Ints
from fannet.regions.box import Box
from fannet.regions.region import Region
from fannet.regions.shifts import Shifts

MAX_DEPTH = 50
"""Up to this many halvings, float64 holds a piece's number and its fractions exactly."""


@dataclass(eq=False)
class Pieces(Batch):
    """Piece `number` of a `scenario` of a `row` at a `level`. `owner` is its query's position."""

    owner: Ints
    row: Ints
    level: Ints
    scenario: Ints
    number: Ints

    @staticmethod
    def roots(region: Region, rows: Ints, levels: Ints) -> "Pieces":
        """One piece for each scenario that each of `rows` can have at its level."""
        owner, scenario = np.nonzero(region.possible_scenarios(rows, levels))
        return Pieces(owner, rows[owner], levels[owner], scenario, np.ones(len(owner), np.int64))

    @property
    def depth(self) -> Ints:
        return np.frexp(self.number)[1].astype(np.int64) - 1

    def halves(self) -> "Pieces":
        both = self.take(np.repeat(np.arange(len(self)), 2))
        both.number = 2 * both.number + np.arange(len(both)) % 2
        return both

    def shifts(self, region: Region) -> Shifts:
        return region.shifts(self.row, self.level, self.scenario)

    def fractions(self, shifts: Shifts) -> tuple[Floats, Floats]:
        """The lowest and the highest fractions [pieces, shared errors] of each piece."""
        moving, depth = shifts.shared.any(axis=2), self.depth
        low, high = np.zeros(moving.shape) + shifts.least, np.ones(moving.shape)
        turns = np.argsort(~moving, axis=1, kind="stable")
        count = np.maximum(moving.sum(axis=1), 1)
        for halving in range(depth.max(initial=0) if moving.size else 0):
            own = np.flatnonzero(depth > halving)
            axis = turns[own, halving % count[own]]
            upper = (self.number[own] >> (depth[own] - 1 - halving)) % 2 == 1
            middle = (low[own, axis] + high[own, axis]) / 2
            low[own[upper], axis[upper]] = middle[upper]
            high[own[~upper], axis[~upper]] = middle[~upper]
        return low, high

    def boxes(self, region: Region) -> Box:
        """A box that holds each piece. Without shared errors, it is the piece."""
        if not region.shared:
            after = region.after(self.row, self.scenario)
            return after.boxes(np.arange(len(self)), self.level)
        shifts = self.shifts(region)
        return shifts.hull(*self.fractions(shifts))

    def cover(self, region: Region, rows: Ints, levels: Ints) -> Flags:
        """[rows]: whether the pieces that each owns make up its region, with no gap or overlap."""
        needed = region.possible_scenarios(rows, levels)
        width = 1 << (MAX_DEPTH - self.depth)
        start = self.number * width - (1 << MAX_DEPTH)
        reached, covered = np.zeros(needed.shape, np.int64), np.ones(len(rows), bool)
        for piece in np.argsort(start, kind="stable").tolist():
            place = self.owner[piece], self.scenario[piece]
            covered[place[0]] &= reached[place] == start[piece]
            reached[place] = start[piece] + width[piece]
        return covered & (reached == needed * (1 << MAX_DEPTH)).all(axis=1)
