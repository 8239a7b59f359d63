"""From rows and a noise level to the set of inputs that the noise allows.

A row's region is `centre + G @ e`. Each column of `G` is one error of one `Source`, and the
entries of `e` lie between `-level` and `level`, or on one side of 0. `G` is never stored: its
entries follow from the row's own values, and are worked out for the rows at hand.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints, Selection, rows_of
from fannet.regions import kernels
from fannet.regions.box import BOX_ROUNDING, Box
from fannet.threads import row_parts

_DIRECTIONS = {"both": kernels.BOTH, "down": kernels.DOWN, "up": kernels.UP}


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
        sources = tuple(one._replace(applies=rows_of(one.applies, rows)) for one in self.sources)
        return replace(self, centre=rows_of(self.centre, rows), sources=sources)

    def only(self, noisy: Flags) -> "Region":
        """The same rows, with errors in the cells `noisy` [rows, inputs] alone."""
        sources = (source._replace(applies=source.applies & noisy) for source in self.sources)
        return replace(self, sources=tuple(sources))

    def moves(self, rows: int | Selection) -> tuple[Floats, Floats]:
        """How much farther each level lets the cells [..., inputs] of `rows` fall, and rise."""
        numbers = self._numbers(rows)
        down, up = np.empty((2, numbers.size, self.centre.shape[1]))
        self._fill(kernels.fill_moves, numbers, down, up)
        shape = (*numbers.shape, self.centre.shape[1])
        return down.reshape(shape), up.reshape(shape)

    def stride(self, rows: int | Selection) -> Floats:
        """[..., inputs]: the larger of `moves`. It is 0 in a cell that has no error."""
        return np.maximum(*self.moves(rows))

    def points(self, rows: int | Selection, vectors: Ints | Floats) -> Floats:
        """The inputs that noise `vectors` [..., inputs], in levels, make of `rows` [...]."""
        numbers, inputs = self._numbers(rows), self.centre.shape[1]
        points = np.empty(np.broadcast_shapes((*numbers.shape, inputs), np.shape(vectors)))
        points[...] = vectors
        numbers = np.broadcast_to(numbers, points.shape[:-1])
        self._fill(kernels.fill_points, numbers, points.reshape(-1, inputs))
        return points

    def boxes(self, rows: Ints, levels: Ints) -> Box:
        """The box of each of `rows` at its level, as a stack."""
        numbers = self._numbers(rows)
        centre, (lower, upper) = rows_of(self.centre, numbers), self._ends(numbers, levels)
        stride = self.stride(numbers) if self.grid else np.zeros(centre.shape)
        if self.whole.any():
            stride = np.maximum(stride, self.whole)
        return Box(centre, lower, upper, stride, self.whole)

    def box(self, row: int, level: int) -> Box:
        return self.boxes(np.array([row]), np.array([level])).take(0)

    def nearest(self, rows: Ints, levels: Ints, points: Floats) -> Floats:
        """The inputs of the regions of `rows` at their `levels` that are nearest to `points`."""
        if self.grid or self.whole.any():
            return self.boxes(rows, levels).nearest(points)
        lower, upper = self._ends(self._numbers(rows), levels)
        return np.minimum(np.maximum(points, lower, out=lower), upper)

    def movable(self) -> Flags:
        """[rows, inputs]: the cells that the highest level can move."""
        found, top = np.empty(self.centre.shape, bool), np.array(self.top)
        for rows in row_parts(*self.centre.shape):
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
            for rows in row_parts(*self.centre.shape):
                add(self.moves(rows)[side])
        for array in (self.floor, self.ceiling, self.whole, targets):
            add(array)
        return digest.hexdigest()[:24]

    @cached_property
    def _arrays(self) -> kernels.RegionArrays:
        def plain(array: Any, dtype: type, *shape: int) -> Any:
            """Writable and in C order, so that one compiled copy serves every region."""
            return np.require(array, dtype, ("C", "W")).reshape(shape)

        (rows, inputs), sources, count = self.centre.shape, self.sources, len(self.sources)
        applies = sources[0].applies if count == 1 else [source.applies for source in sources]
        return kernels.RegionArrays(
            centre=plain(self.centre, float, rows, inputs),
            relative=plain([source.relative for source in sources], float, count, inputs),
            absolute=plain([source.absolute for source in sources], float, count, inputs),
            applies=plain(applies, bool, count, rows, inputs),
            direction=np.array([_DIRECTIONS[source.direction] for source in sources], np.int64),
            floor=plain(self.floor, float, inputs),
            ceiling=plain(self.ceiling, float, inputs),
            whole=plain(self.whole, bool, inputs),
        )

    @cached_property
    def _row_numbers(self) -> Ints:
        return np.arange(len(self))

    def _numbers(self, rows: int | Selection) -> Ints:
        """`rows` as numbers from 0. Indexing checks their range, which compiled code does not."""
        return np.asarray(self._row_numbers[rows])

    def _ends(self, rows: Ints, levels: Ints) -> tuple[Floats, Floats]:
        lower, upper = np.empty((2, len(rows), self.centre.shape[1]))
        # Real ends are rounded inwards, so that a corner lies in the exact box too.
        inward = np.where(self.whole | self.grid, 0.0, BOX_ROUNDING / 8)
        self._fill(kernels.fill_ends, rows, np.full(len(rows), levels, float), inward, lower, upper)
        return lower, upper

    def _fill(self, fill: Callable[..., None], rows: Ints, *arrays: Floats) -> None:
        fill(self._arrays, rows.flatten(), np.empty((3, self.centre.shape[1])), *arrays)
