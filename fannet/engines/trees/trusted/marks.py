"""A set of cells, one bit each, that gives them back in order.

A box may span a hundred times more cells than its copy of the trees has cuts.
"""

import numpy as np

from fannet.arrays import Ints
from fannet.compiled import inner


def blank_marks(cells: int) -> Ints:
    return np.zeros(cells // 64 + 1, np.int64)


@inner
def mark(marks: Ints, cell: int | np.int64) -> None:
    marks[np.uint32(cell >> 6)] |= 1 << (cell & 63)


@inner
def take_mark(marks: Ints, start: int, end: int) -> int:
    """Remove and return the lowest marked cell under `end`, or else return `end`.

    No cell under `start` may be marked.
    """
    for word in range(np.uint64(start >> 6), np.uint64(end // 64 + 1)):
        bits = marks[word]
        if bits != 0:
            lowest = bits & -bits
            exponent = (np.float64(lowest).view(np.int64) >> 52 & 0x7FF) - 1023
            cell = 64 * np.int64(word) + exponent
            if cell >= end:
                break
            marks[word] = bits ^ lowest
            return int(cell)
    return end
