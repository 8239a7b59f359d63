"""The noise vectors that are counted: whole steps on each noisy feature of each row.

They hold each input's own errors alone. Shared errors stay at 0, and no event happens.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fannet.arrays import Flags, Floats, Ints
from fannet.regions.region import Region
from fannet.study.study import Study
from fannet.threads import row_parts

Vectors = NDArray[np.int16]
"""Noise in whole steps, with the noisy features on the last axis."""


@dataclass(frozen=True, eq=False)
class Grid:
    """At level `k` a feature takes the steps `-k..k`, or `0..k` or `-k..0` if it is one-sided.

    noisy [features]: the inputs that have noise.
    targets [rows]: the class that each row should keep.
    """

    region: Region
    noisy: Ints
    targets: Ints
    seed: int = 0
    jobs: int = 1

    @classmethod
    def of(cls, study: Study) -> "Grid":
        noisy = np.array(list(study.plan.sizes))
        return cls(
            study.region.independent, noisy, study.labels, study.options.seed, study.options.jobs
        )

    @property
    def top(self) -> int:
        return self.region.top

    @property
    def features(self) -> int:
        return len(self.noisy)

    @cached_property
    def moving(self) -> Flags:
        """[rows, features]: the cells that noise can move."""
        return self.region.movable()[:, self.noisy]

    @cached_property
    def sides(self) -> NDArray[np.int8]:
        """[rows, 2, features]: each cell's lowest step at level 1, -1 or 0, and its highest."""
        sides = np.empty((len(self.region), 2, self.features), np.int8)
        for rows in row_parts(*self.region.centre.shape):
            falls, rises = (move[:, self.noisy] > 0 for move in self.region.moves(rows))
            sides[rows, 0] = np.where(rises & ~falls, 0, -1)
            sides[rows, 1] = np.where(falls & ~rises, 0, 1)
        return sides

    @cached_property
    def one_sided(self) -> Ints:
        """[rows]: how many of a row's cells are one-sided. The sizes of its grid follow from it."""
        return (self.sides == 0).sum(axis=(1, 2))

    def ends(self, row: int, level: int) -> Ints:
        """[2, features]: the lowest and the highest steps of a row at a level."""
        return self.sides[row].astype(np.int64) * level

    def sizes(self, row: int, among: Flags | slice = slice(None)) -> list[int]:
        """How many vectors a row has at each level from 1, on the features `among`."""
        lowest, highest = self.sides[row][:, among]
        both = int((highest - lowest == 2).sum())
        one = len(lowest) - both
        return [(2 * level + 1) ** both * (level + 1) ** one for level in range(1, self.top + 1)]

    def points(self, row: int, vectors: Vectors | Ints) -> Floats:
        """The inputs [count, inputs] that `vectors` [count, features] make of a row."""
        steps = np.zeros((len(vectors), self.region.centre.shape[1]))
        steps[:, self.noisy] = vectors
        return self.region.points(row, steps)
