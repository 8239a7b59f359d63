"""Blocks 1 to 3: where each class's synthetic rows may lie, and the values that they may take.

A class's bounds in one feature are intervals [pieces, 2], in rising order.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats

_MOST_DECIMALS = 8
_MOST_CODES = 12
_REPEATS = 3  # how often the average code occurs, at least
_CAST = 2.0**-23  # the relative error of a value that was stored as float32


class Values(NamedTuple):
    """codes: the few values that occur, if the column looks like a code or a score.
    decimals: otherwise the decimal places that are written, if there are few: 0 for whole numbers.
    """

    codes: Floats | None
    decimals: int | None

    @classmethod
    def of(cls, column: Floats) -> "Values":
        present = column[~np.isnan(column)]
        distinct = np.unique(present)
        if np.isin(distinct, (0, 1)).all() or (
            len(distinct) <= min(_MOST_CODES, len(present) / _REPEATS)
        ):
            return cls(distinct, None)
        for decimals in range(_MOST_DECIMALS + 1):
            slack = np.minimum(_CAST * np.abs(distinct), 0.01 * 10.0**-decimals)
            if (np.abs(distinct.round(decimals) - distinct) <= slack).all():
                return cls(None, decimals)
        return cls(None, None)

    @property
    def is_flag(self) -> bool:
        """Whether the column is constant or two-valued, as each of a one-hot group is."""
        return self.codes is not None and len(self.codes) <= 2

    def nearest(self, numbers: Floats) -> Floats:
        if self.codes is not None:
            return self.codes[np.searchsorted(self.codes[:-1] / 2 + self.codes[1:] / 2, numbers)]
        return numbers if self.decimals is None else numbers.round(self.decimals) + 0.0

    def within(self, intervals: Floats) -> Floats:
        """`intervals` [pieces, 2] with each end moved in to a value, less those that hold none."""
        low, high = intervals.T
        if self.codes is not None:
            padded = np.concatenate([[-np.inf], self.codes, [np.inf]])
            low = padded[np.searchsorted(padded, low)]
            high = padded[np.searchsorted(padded, high, side="right") - 1]
        elif self.decimals is not None:
            steps = 10.0**self.decimals
            low, high = np.ceil(low * steps - 0.01) / steps, np.floor(high * steps + 0.01) / steps
        return np.column_stack([low, high])[low <= high]


class Reach(NamedTuple):
    """Noise moves a value `x` by up to `share * |x| + amount`, within `floor` and `ceiling`."""

    share: Floats
    amount: Floats
    floor: Floats
    ceiling: Floats


def relax(cells: Floats, reach: Reach) -> Floats:
    """Theorem 1. [features, 2]: the extremes of `cells`, and of all that noise makes of them."""
    ends = np.array([cells.min(axis=0), cells.max(axis=0)])
    move = reach.share * np.abs(ends) + reach.amount
    low = np.maximum((ends - move).min(axis=0), np.minimum(reach.floor, ends[0]))
    high = np.minimum((ends + move).max(axis=0), np.maximum(reach.ceiling, ends[1]))
    return np.column_stack([low, high])


def tighten(own: Floats, others: Floats) -> Floats:
    """Theorems 2 and 3: what is left of the interval `own` outside the other classes' `others`.

    Two classes that overlap partly both give up the overlap. Where one lies within the other, the
    inner one keeps its bounds and the outer one keeps both sides. Nothing may be left.
    """
    pieces = [(own[0], own[1])]
    for low, high in others:
        if low < high and not (low <= own[0] and own[1] <= high) and own[0] < own[1]:
            sides = (((a, min(b, low)), (max(a, high), b)) for a, b in pieces)
            pieces = [(a, b) for pair in sides for a, b in pair if a < b]
    return np.array(pieces).reshape(-1, 2)


def longest(intervals: Floats) -> Floats:
    return intervals[np.argsort(intervals[:, 0] - intervals[:, 1], kind="stable")[:1]]


def inside(numbers: Floats, intervals: Floats) -> Flags:
    return ((intervals[:, :1] <= numbers) & (numbers <= intervals[:, 1:])).sum(axis=0) > 0


def cluster(cells: Floats, units: Floats, top_k: int, share: float) -> dict[int, Floats]:
    """The core of each of a class's top-k features, as one interval, by feature.

    Those features have the least distance, in `units`, from the centroid to the farthest row.
    The core of the m-th holds the `m * share` of the rows that are nearest to the centroid in it.
    """
    distances = np.abs(cells - cells.mean(axis=0))
    varying = np.flatnonzero(np.ptp(cells, axis=0) > 0)
    ranked = varying[np.argsort((distances.max(axis=0) / units)[varying], kind="stable")]
    cores = {}
    for rank, j in enumerate(ranked[:top_k].tolist(), 1):
        count = max(math.ceil(rank * share * len(cells)), 1)
        core = cells[np.argsort(distances[:, j], kind="stable")[:count], j]
        cores[j] = np.array([core.min(), core.max()])
    return cores


class ClassBounds(NamedTuple):
    """One class's `intervals` in each feature.

    emptied: the features where tightening left too little, so that the relaxed bounds stand.
    narrowed: the features that were cut to their core.
    """

    intervals: list[Floats]
    emptied: list[int]
    narrowed: list[int]


def class_bounds(
    cells: Floats,
    relaxed: Floats,
    others: Floats,
    cores: dict[int, Floats],
    values: Sequence[Values],
    *,
    overlap: str,
    least_kept: float,
) -> ClassBounds:
    """Put the three blocks together. A step that would leave a feature no value is left out.

    relaxed [features, 2], others [other classes, features, 2]: from `relax`.
    """
    found = ClassBounds([], [], [])
    for j, allowed in enumerate(values):
        pieces = tighten(relaxed[j], others[:, j]) if overlap != "all" else relaxed[[j]]
        pieces = allowed.within(longest(pieces) if overlap == "longer" else pieces)
        if not len(pieces) or inside(allowed.nearest(cells[:, j]), pieces).mean() < least_kept:
            pieces = allowed.within(relaxed[[j]])
            found.emptied.append(j)
        if j in cores:
            ends = np.maximum(pieces[:, 0], cores[j][0]), np.minimum(pieces[:, 1], cores[j][1])
            if len(core := allowed.within(np.column_stack(ends))):
                pieces = core
                found.narrowed.append(j)
        found.intervals.append(pieces)
    return found
