"""Dealing a box's axes into two halves, and the work that counting it that way would take."""

import math
from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.compiled import inner
from fannet.counting.kernels.forms import AXES, SYMBOLS, Forms, gap_of
from fannet.counting.kernels.points import COLUMNS, tanh
from fannet.counting.kernels.runs import RUN
from fannet.model.network.layers import TANH

OUTER, INNER = 0, 1
POINTS = 8200
"""The most points in a half."""
TABLE = 2**19
"""The most entries in a table of points, or of outer levels, by inner levels."""


class Hands(NamedTuple):
    """half [symbols]: the half of each axis. sizes, tops [2]: each half's points and top level."""

    half: Ints
    sizes: Floats
    tops: Ints


def new_hands() -> Hands:
    return Hands(np.zeros(COLUMNS, np.int64), np.zeros(2), np.zeros(2, np.int64))


@inner
def lowest_level(box: Ints) -> int:
    level = 0
    for axis in range(box.shape[1]):
        level = max(level, box[0, axis], -box[1, axis])
    return level


@inner
def deal(forms: Forms, box: Ints, hands: Hands) -> float:
    """Deal the axes, longest first. Returns the work of setting up the halves, if they fit."""
    half, sizes, tops, floor = hands.half, hands.sizes, hands.tops, lowest_level(box)
    sizes[0], sizes[1], tops[0], tops[1] = 1.0, 1.0, floor, floor
    axes = forms.ends[AXES]
    for symbol in range(1, axes):
        half[symbol] = -1
    for _ in range(1, axes):
        longest, side = 0, 0
        for symbol in range(1, axes):
            axis = forms.origin[symbol]
            if half[symbol] < 0 and box[1, axis] - box[0, axis] >= side:
                longest, side = symbol, box[1, axis] - box[0, axis] + 1
        smaller, axis = int(sizes[1] < sizes[0]), forms.origin[longest]
        half[longest] = smaller
        sizes[smaller] *= side
        tops[smaller] = max(tops[smaller], -box[0, axis], box[1, axis])
    if tops[INNER] > tops[OUTER]:  # the table is as wide as the inner half has levels
        sizes[0], sizes[1], tops[0], tops[1] = sizes[1], sizes[0], tops[1], tops[0]
        for symbol in range(1, axes):
            half[symbol] = 1 - half[symbol]
    span, points = span_of(tops[INNER] - floor), sizes[0] + sizes[1]
    table = (max(sizes[INNER], tops[OUTER] - floor) + 1) * span
    if max(sizes[0], sizes[1]) > POINTS or table > TABLE:
        return math.inf
    return points * (4.0 + 0.8 * (forms.ends[SYMBOLS] - axes)) + 0.1 * table


@inner
def span_of(highest: int) -> int:
    """The length of a table's row with the levels from 0 to `highest`, in whole runs."""
    return (highest + RUN) & -RUN


@inner
def pair_work(forms: Forms) -> float:
    """The work of evaluating one pair."""
    bends, work = forms.ends[SYMBOLS] - forms.ends[AXES], 1.2
    for bend in range(forms.ends[AXES], forms.ends[SYMBOLS]):
        work += 0.5 + 0.05 * bends + 8.0 * (forms.kind[bend] == TANH)
    return work


@inner
def share_in_gap(forms: Forms) -> float:
    """Roughly what share of the box must be evaluated, taking the affine part as logistic."""
    variance = 1e-300
    for symbol in range(1, forms.ends[AXES]):
        variance += (forms.sums[0, symbol] * forms.radius[symbol]) ** 2 / 3
    centre, gap, scale = abs(forms.sums[0, 0]), gap_of(forms), 0.85 / math.sqrt(variance)
    return (tanh((gap - centre) * scale) + tanh((gap + centre) * scale)) / 2
