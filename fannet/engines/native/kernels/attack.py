"""Gradient search for the lowest level at which a row breaks. It proves nothing."""

import math

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.compiled import inner, kernel
from fannet.engines.native.kernels import points
from fannet.engines.native.kernels.state import Probe
from fannet.engines.protocol import Unsafe
from fannet.model.network.layers import Layers
from fannet.regions.box import Box

_STEPS = 10


@kernel
def lowest_breaks(
    layers: Layers,
    unsafe: Unsafe,
    boxes: Box,
    units: Floats,
    levels: Ints,
    found: Floats,
    probe: Probe,
    sides: Floats,
    stop: Ints,
) -> None:
    """Lower each row's entry of `levels` for as long as an unsafe point turns up at the one below.

    boxes: each row's widest box, stacked. units, found [rows, inputs]: each row's move per level,
    and its unsafe point, which is also where the search starts. sides [2, inputs]: scratch.
    stop [1]: set from outside to end the search.
    """
    inputs = layers.starts[1]
    for row in range(len(levels)):
        box = Box(
            boxes.centre[row], boxes.lower[row], boxes.upper[row], boxes.stride[row], boxes.whole
        )
        point, unit = found[row], units[row]
        for clause in range(len(unsafe.starts) - 1):
            while levels[row] > 1 and not stop[0]:
                level = levels[row] - 1
                _set_sides(box, unit, level, sides)
                probe.best[inputs] = math.inf
                for start in range(2):
                    for j in range(inputs):
                        probe.value[j] = point[j] if start else box.centre[j]
                    reach = 0.25 if start else 0.5
                    least = points.descend(
                        layers, unsafe, clause, box, sides[0], sides[1], probe, _STEPS, reach
                    )
                    if least < 0.0:
                        break
                if not probe.best[inputs] < 0.0:
                    break
                levels[row] = _shrink(layers, unsafe, clause, box, unit, level, probe, sides)
                for j in range(inputs):
                    point[j] = probe.best[j]


@inner
def _set_sides(box: Box, unit: Floats, level: int, sides: Floats) -> None:
    for j in range(len(unit)):
        move = np.trunc(level * unit[j]) if box.whole[j] else level * unit[j]
        sides[0, j] = max(box.centre[j] - move, box.lower[j])
        sides[1, j] = min(box.centre[j] + move, box.upper[j])


@inner
def _shrink(
    layers: Layers,
    unsafe: Unsafe,
    clause: int,
    box: Box,
    unit: Floats,
    level: int,
    probe: Probe,
    sides: Floats,
) -> int:
    """Pull the unsafe `probe.best` towards the centre, by bisection. Returns its new level."""
    safe, inputs = 0, len(unit)
    while level - safe > 1:
        middle = (safe + level) // 2
        _set_sides(box, unit, middle, sides)
        for j in range(inputs):
            x = box.centre[j] + (probe.best[j] - box.centre[j]) * middle / level
            probe.value[j] = points.nearest(box, j, x, sides[0, j], sides[1, j])
        if points.margin(layers, unsafe, clause, probe.value)[0] < 0.0:
            level = middle
            for j in range(inputs):
                probe.best[j] = probe.value[j]
        else:
            safe = middle
    return level
