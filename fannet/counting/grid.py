"""A network and the noise grids of a table's rows, in the form that the kernels read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.counting.kernels.points import BLOCK, COLUMNS, Cases, Net, Room
from fannet.model.network.activations import expand
from fannet.model.network.layers import LINEAR, TANH, Layers, merge
from fannet.model.network.steps import Network
from fannet.regions.box import BOX_ROUNDING
from fannet.regions.region import Region

_TIE = 2.0**-42
"""A margin under this share of the terms summed in it is a tie. That is 2,000 roundings."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The noise vectors of a region's rows: whole steps on the `noisy` inputs.

    targets [rows]: the class that each row should keep.
    """

    network: Network
    region: Region
    noisy: Ints
    targets: Ints
    seed: int = 0
    jobs: int = 1

    @cached_property
    def _layers(self) -> Layers:
        return merge(expand(self.network))

    @cached_property
    def _places(self) -> tuple[Ints, Ints]:
        """The padded layers' starts, and each unit's place among them: -1 for a fixed input."""
        starts = self._layers.starts
        widths = np.diff(starts)
        widths[0] = len(self.noisy)
        padded = np.concatenate([[0], np.cumsum(-(-widths // BLOCK) * BLOCK)])
        places = np.arange(starts[-1]) + np.repeat((padded - starts)[:-1], np.diff(starts))
        places[: starts[1]] = -1
        places[self.noisy] = np.arange(len(self.noisy))
        return padded, places

    @cached_property
    def net(self) -> Net:
        layers, (starts, places) = self._layers, self._places
        reads = np.maximum(places[layers.reads], 0) // BLOCK * BLOCK
        reads[layers.reads < layers.starts[1]] = 0
        weight = np.zeros((starts[-1], (starts[:-1] - reads).max()))
        for layer in range(1, len(reads)):
            sources, block = self._block(layer)
            columns, own = places[sources], places[layers.starts[layer] : layers.starts[layer + 1]]
            weight[np.ix_(own, columns[columns >= 0] - reads[layer])] = block[:, columns >= 0]
        kind = np.full(starts[-1], LINEAR, np.int64)
        kind[places[places >= 0]] = layers.kind[places >= 0]
        products = np.diff(starts) @ (starts[:-1] - reads)
        cost = 0.08 * products + 0.4 * starts[-1] + 1.2 * starts[1] + 8 * (kind == TANH).sum()
        whole = self.region.whole[self.noisy]
        return Net(starts, reads, weight, kind, whole, self.network.outputs, float(cost))

    def _block(self, layer: int) -> tuple[slice, Floats]:
        """The units that a layer reads, and its weights on them."""
        starts, first = self._layers.starts, self._layers.reads[layer]
        block = self._layers.weight[starts[layer] : starts[layer + 1], : starts[layer] - first]
        return slice(first, starts[layer]), block

    @cached_property
    def _squared_gains(self) -> tuple[Floats, float]:
        """The outputs' terms, squared and summed, as gains on the squared inputs and a constant."""
        layers = self._layers
        gains = np.zeros(len(layers.bias))
        gains[layers.starts[-2] :] = 1.0
        for layer in range(len(layers.reads) - 1, 0, -1):
            sources, block = self._block(layer)
            gains[sources] += gains[layers.starts[layer] : layers.starts[layer + 1]] @ block**2
        return gains[: layers.starts[1]], float(gains @ (layers.bias**2 + (layers.kind == TANH)))

    def cases(self, rows: Ints, purpose: int) -> Cases:
        """`rows` for the kernels. Each `purpose` has its own random numbers."""
        region, layers, (starts, places) = self.region, self._layers, self._places
        centre, unit, inputs = region.centre[rows], region.stride(rows), layers.starts[1]
        bias = np.zeros((len(rows), starts[-1]))
        bias[:, places[inputs:]] = layers.bias[inputs:]
        for layer in np.flatnonzero(layers.reads < inputs)[1:]:
            own = places[layers.starts[layer] : layers.starts[layer + 1]]
            bias[:, own] += np.einsum("ri,ui->ru", centre, self._block(layer)[1][:, :inputs])
        stride = unit * np.where(region.whole, 1 + BOX_ROUNDING, 1.0)
        down, up = region.moves(rows)
        limits = (
            np.where(down < up, 0.0, np.minimum(region.floor - centre, 0)),
            np.where(up < down, 0.0, np.maximum(region.ceiling - centre, 0)),
        )
        noise = np.ascontiguousarray(np.stack([stride, *limits], axis=1)[:, :, self.noisy])
        gains, constant = self._squared_gains
        squares = ((np.abs(centre) + region.top * unit) ** 2 * gains).sum(axis=1)
        seeds = (self.seed << 31) + (purpose << 28) + rows
        return Cases(noise, bias, self.targets[rows], _TIE * np.sqrt(squares + constant), seeds)

    @cached_property
    def moving(self) -> Flags:
        """[rows, features]: the cells that noise can move."""
        return self.region.movable()[:, self.noisy]

    def new_room(self) -> Room:
        features = len(self.noisy)
        values = np.zeros((self.net.starts[-1] + 1) * COLUMNS)
        box, steps = np.zeros((2, features), np.int64), np.zeros((features, COLUMNS))
        return Room(box, steps, values, np.zeros(1, np.uint64))
