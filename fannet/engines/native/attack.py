"""Find the level at which rows break, by gradient search. It is nearly always the true one."""

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.native.kernels.attack import lowest_breaks
from fannet.engines.native.workspace import contiguous, new_probe
from fannet.engines.protocol import Unsafe, UnsafeSets
from fannet.model.network.layers import Layers
from fannet.regions.box import Box
from fannet.regions.region import Region


def attack(
    layers: Layers, region: Region, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
) -> tuple[Ints, Floats]:
    """`Engine.attack`. The points are unsafe over the reals, and have yet to be replayed."""
    levels, found = np.array(below, np.int64), np.array(starts, float)
    for first in np.unique(unsafe.first):
        rows = np.flatnonzero(unsafe.first == first)
        widest = region.boxes(rows, np.full(len(rows), region.top))
        lowest, points = levels[rows], found[rows]
        _search(layers, unsafe.one(rows[0]), widest, region.stride(rows), lowest, points, stop)
        levels[rows], found[rows] = lowest, points
    return levels, found


def compile_attack(layers: Layers) -> None:
    none, levels = np.zeros((0, layers.starts[1])), np.zeros(0, np.int64)
    _search(layers, Unsafe.outscored(0, 2), Box.between(none, none), none, levels, none, levels)


def _search(
    layers: Layers,
    unsafe: Unsafe,
    boxes: Box,
    units: Floats,
    levels: Ints,
    found: Floats,
    stop: Ints,
) -> None:
    probe, sides = new_probe(len(layers.bias)), np.empty((2, layers.starts[1]))
    boxes, units = Box._make(map(np.ascontiguousarray, boxes)), np.ascontiguousarray(units)
    lowest_breaks(layers, contiguous(unsafe), boxes, units, levels, found, probe, sides, stop)
