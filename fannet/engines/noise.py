"""A region in the form that the engines' compiled attacks read."""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, floats
from fannet.regions.region import Region


class Noise(NamedTuple):
    """A region's `centre` and `moves` [rows, inputs], and its other fields of the same names."""

    centre: Floats
    down: Floats
    up: Floats
    floor: Floats
    ceiling: Floats
    whole: Flags
    grid: bool

    @staticmethod
    def of(region: Region) -> "Noise":
        arrays = region.centre, *region.moves(slice(None)), region.floor, region.ceiling
        centre, down, up, floor, ceiling = map(floats, arrays)
        whole = np.array(region.whole, bool)
        return Noise(centre, down, up, floor, ceiling, whole, bool(region.grid))
