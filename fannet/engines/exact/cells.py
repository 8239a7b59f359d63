"""The cells into which a forest's cuts divide one input of a box. No split parts a cell."""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats
from fannet.regions.box import Box

_NEIGHBOURS = np.arange(-2, 4)


class Axis(NamedTuple):
    """The cells of `input` that a box reaches, in order.

    values [cells]: a value in each.
    cuts [cells - 1]: `cuts[c]` is the least value of cell `c + 1`.
    stepped: whether the box has gaps between its values.
    low, high: the ends of the box, moved out to any of `values` that lies in its margin.
    """

    input: int
    values: list[float]
    cuts: list[float]
    stepped: bool
    low: float
    high: float


def axis_of(box: Box, j: int, cuts: Floats, *, with_margin: bool) -> Axis:
    """The cells of the moving input `j`, between its sorted, distinct `cuts`.

    `with_margin` adds the cells that only the box's rounding reaches, as a proof must. Every other
    cell's value is one of the box: the centre's if possible, and else one far from the cuts.
    """
    line = Box._make(side[j : j + 1] for side in box)
    low, high, stride = float(box.lower[j]), float(box.upper[j]), box.stride[j]
    margin = line.rounding[0] if with_margin and not box.whole[j] else 0.0
    cuts = cuts[(low - margin < cuts) & (cuts <= high + margin)]
    starts = np.append(-np.inf, cuts)[:, np.newaxis]
    ends = np.append(cuts, np.inf)[:, np.newaxis]

    first, last = np.clip(starts, low, high), np.clip(ends, low, high)
    centre = np.full_like(first, box.centre[j])
    tried = line.nearest(np.hstack([centre, first / 2 + last / 2, first, last]))
    if stride:
        tried = np.hstack([tried, line.at(np.floor((first - centre) / stride) + _NEIGHBOURS)])
    inside = (starts <= tried) & (tried < ends)
    near = (starts <= tried + margin) & (tried - margin < ends)
    reached = near.any(axis=1)
    best = np.take_along_axis(tried, (2 * inside + near).argmax(axis=1)[:, np.newaxis], axis=1)
    values = np.clip(best, starts, np.nextafter(ends, -np.inf))[reached, 0].tolist()
    kept = starts[reached, 0][1:].tolist()
    return Axis(j, values, kept, bool(stride), min(low, values[0]), max(high, values[-1]))
