"""From rows and a noise level to the set of inputs that the noise allows.

A row's region is `centre + G @ e`. Each column of `G` is one error of one `Source`, and the
entries of `e` lie between `-level` and `level`, or on one side of 0. `G` is never stored: its
entries follow from the row's own values, and are worked out for the rows at hand.
"""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints, Selection
from fannet.regions.box import BOX_ROUNDING, Box, stepped
from fannet.threads import parts_of

_CELLS_AT_ONCE = 2**16


class Source(NamedTuple):
    """At most one error for each input. A level's worth is the greater of two sizes.

    relative [inputs]: a share of the recorded value.
    absolute [inputs]: an amount in the input's own units.
    applies [rows, inputs]: the cells that have this error.
    """

    relative: Floats
    absolute: Floats
    applies: Flags
    direction: Literal["both", "up", "down"] = "both"


@dataclass(frozen=True, eq=False)
class Region:
    """The nested sets of inputs around some rows, from level 0, which is no noise, up to `top`.

    centre [rows, inputs]: the rows, as a scorer's inputs.
    sources: the errors. Those of one input add up.
    floor, ceiling [inputs]: physical limits, which noise stops at. A fixed cell may be outside.
    whole [inputs]: coordinates that take whole numbers only.
    grid: whether noise is a whole number of levels' worth, rather than any real amount.
    """

    centre: Floats
    sources: tuple[Source, ...]
    floor: Floats
    ceiling: Floats
    whole: Flags
    grid: bool
    top: int

    def __len__(self) -> int:
        return len(self.centre)

    def take(self, rows: Selection) -> "Region":
        """The region of some rows. A row may be taken more than once."""
        sources = tuple(source._replace(applies=source.applies[rows]) for source in self.sources)
        return replace(self, centre=self.centre[rows], sources=sources)

    def only(self, noisy: Flags) -> "Region":
        """The same rows, with errors in the cells `noisy` [rows, inputs] alone."""
        sources = (source._replace(applies=source.applies & noisy) for source in self.sources)
        return replace(self, sources=tuple(sources))

    def moves(self, rows: int | Selection) -> tuple[Floats, Floats]:
        """How much farther each level lets the cells [..., inputs] of `rows` fall, and rise."""
        magnitude = np.abs(self.centre[rows])
        totals: dict[str, Floats] = {}
        for source in self.sources:
            size = np.maximum(source.relative * magnitude, source.absolute) * source.applies[rows]
            side = source.direction
            totals[side] = totals[side] + size if side in totals else size
        both = totals["both"] if "both" in totals else np.zeros_like(magnitude)
        down = both + totals["down"] if "down" in totals else both
        up = both + totals["up"] if "up" in totals else both
        return down, up

    def stride(self, rows: int | Selection) -> Floats:
        """[..., inputs]: the larger of `moves`. It is 0 in a cell that has no error."""
        return np.maximum(*self.moves(rows))

    def points(self, rows: int | Selection, vectors: Ints | Floats) -> Floats:
        """The inputs that noise `vectors` [..., inputs], in levels, make of `rows` [...]."""
        down, up = self.moves(rows)
        stride = up if down is up else np.where(vectors < 0, down, up)
        return self._moved(self.centre[rows], stride, vectors)

    def boxes(self, rows: Ints, levels: Ints) -> Box:
        """The box of each of `rows` at its level, as a stack."""
        centre, (down, up) = self.centre[rows], self.moves(rows)
        reach = np.reshape(levels, (-1, 1))
        lower, upper = self._moved(centre, down, -reach), self._moved(centre, up, reach)
        if self.grid:
            stride = np.maximum(np.maximum(down, up), self.whole)
        else:
            stride = np.zeros_like(centre) + self.whole
            # Round real ends inwards, so that a corner lies in the exact box too.
            inward = ~self.whole * (BOX_ROUNDING / 8) * np.maximum(np.abs(lower), np.abs(upper))
            lower, upper = np.minimum(lower + inward, centre), np.maximum(upper - inward, centre)
        return Box(centre, lower, upper, stride, self.whole)

    def box(self, row: int, level: int) -> Box:
        return self.boxes(np.array([row]), np.array([level])).take(0)

    def nearest(self, rows: Ints, levels: Ints, points: Floats) -> Floats:
        """The inputs of the regions of `rows` at their `levels` that are nearest to `points`."""
        return self.boxes(rows, levels).nearest(points)

    def movable(self) -> Flags:
        """[rows, inputs]: the cells that the highest level can move."""
        found, top = np.empty(self.centre.shape, bool), np.array(self.top)
        for rows in self._parts():
            found[rows] = self.points(rows, -top) != self.points(rows, top)
        return found

    def fingerprint(self, targets: Ints) -> str:
        """A hash of these sets, and of the class that each must keep. Journals store it."""
        digest = hashlib.sha256(json.dumps([self.centre.shape, self.grid, self.top]).encode())

        def add(array: Floats | Ints | Flags) -> None:
            digest.update(np.ascontiguousarray(array, "<f8").data)

        add(self.centre)
        symmetric = all(source.direction == "both" for source in self.sources)
        for side in range(1 if symmetric else 2):
            for rows in self._parts():
                add(self.moves(rows)[side])
        for array in (self.floor, self.ceiling, self.whole, targets):
            add(array)
        return digest.hexdigest()[:24]

    def _parts(self) -> list[slice]:
        return parts_of(len(self), _CELLS_AT_ONCE // self.centre.shape[1])

    def _moved(self, centre: Floats, stride: Floats, steps: Ints | Floats) -> Floats:
        moved = stepped(centre, stride, self.whole, steps)
        if np.isinf(self.floor).all() and np.isinf(self.ceiling).all():
            return moved
        return np.clip(moved, np.minimum(self.floor, centre), np.maximum(self.ceiling, centre))
