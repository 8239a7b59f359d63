"""Interval arithmetic through the steps as they are stored, with every source of rounding.

It gives each unit's allowance: the deployed sum is `weight @ h + bias` of the merged layers, to
within `error`. That covers the deployed model's rounding, the box's, the merging's and this
module's own.
"""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats
from fannet.model.network.activations import Tanh, expand
from fannet.model.network.layers import depths, first_units, merge
from fannet.model.network.steps import Affine, Network, gather

ROUNDOFF = 2.0**-53
"""A float64 operation is off by at most this share. So a sum of `n` products, in any order, is
off by less than `2 * n * ROUNDOFF` times the sum of their magnitudes, short of underflow."""

_TANH_ERROR = 16 * ROUNDOFF  # numpy's tanh is within a few units in the last place
_SMALLEST = 2.0**-1074


class Enclosure(NamedTuple):
    """What follows for each sum from the bounds of earlier layers. Arrays are [nodes, units].

    lower, upper: bounds on the sum, with its `error` included.
    mass: a bound on the summed magnitudes of all that goes into it.
    overflow [nodes]: whether a magnitude could be too large, so that nothing follows.
    """

    lower: Floats
    upper: Floats
    error: Floats
    mass: Floats
    overflow: Flags


class Intervals:
    """A network, both as its stored steps and as merged `layers`."""

    def __init__(self, network: Network) -> None:
        self.network = expand(network)
        self.layers = merge(self.network)
        self._depths, self._first = depths(self.network), first_units(self.network)
        self._magnitudes = {
            value: np.maximum(np.abs(step.matrix), (step.weight != 0) * _SMALLEST)
            for value, step in enumerate(self.network.steps, 1)
            if isinstance(step, Affine)
        }

    def enclose(self, bounds: Floats, blur: Floats, top: int) -> Enclosure:
        """Enclose the sums up to layer `top`, from `bounds` [nodes, 2, units] on earlier ones.

        `blur` [nodes, inputs] is the box's rounding. A value is held as [4, nodes, width]: its
        middle and radius before rounding, its error, and its mass.
        """
        steps, widths, starts = self.network.steps, self.network.widths, self.layers.starts
        values = [_range(bounds[:, :, : widths[0]], blur)]
        sums = np.zeros((4, len(bounds), starts[top + 1]))
        total = np.zeros(len(bounds))
        largest = np.zeros(len(bounds))
        for value, step in enumerate(steps, 1):
            reach = values[-1][2] + values[-1][3]
            total += reach.sum(axis=1)
            largest = np.maximum(largest, reach.max(axis=1, initial=0.0))
            depth, own = self._depths[value], self._units(value)
            if not isinstance(step, Affine) and depth <= top:
                sums[:, :, own] = values[step.sources[0]]
            if depth >= top:
                values.append(np.zeros((4, len(bounds), 0)))
            elif isinstance(step, Affine):
                values.append(self._affine(value, step, gather(values, step.sources), total))
            elif isinstance(step, Tanh):
                values.append(_range(np.tanh(bounds[:, :, own]), _TANH_ERROR))
                values[-1][3] = 1.0
            else:
                values.append(_range(np.maximum(bounds[:, :, own], 0.0), 0.0))
        if top == len(starts) - 2:
            sums[:, :, starts[top] :] = values[-1]

        middle, radius, error, mass = sums
        error = error + 8 * ROUNDOFF * (mass + error)  # for `_range`, and for the next lines
        largest = np.maximum(largest, (mass + error).max(axis=1))
        overflow = ~(largest < self.network.largest)
        return Enclosure(middle - radius - error, middle + radius + error, error, mass, overflow)

    def _units(self, value: int) -> slice:
        first = self._first.get(value, 0)
        return slice(first, first + self.network.widths[value])

    def _affine(self, value: int, step: Affine, source: Floats, total: Floats) -> Floats:
        """`total` [nodes] is the sum of all magnitudes so far."""
        middle, radius, error, mass = source
        size = np.abs(middle) + radius + error
        parts = np.concatenate([radius, error, mass, size, (mass + error > 0) * 2.0**600])
        pushed = (parts @ self._magnitudes[value].T).reshape(5, len(total), -1)
        radius, error, mass, size, nonzero = pushed
        mass = mass + np.abs(step.offset)
        error = error + step.relative_error * size + step.absolute_error

        # Float64 rounds these lines, and the merging of this step, which sums the same products.
        terms = step.weight.shape[1] + len(step.sources) + 8
        error += 2 * terms * ROUNDOFF * (mass + error)
        # Each product may underflow too, and a merged weight is then multiplied by a value.
        lost = 8 * terms * (1 + total[:, np.newaxis]) * _SMALLEST
        error += np.where((nonzero > 0) | (step.bias != 0), lost, 0.0)
        return np.array([middle @ step.matrix.T + step.offset, radius, error, mass])


def _range(ends: Floats, error: Floats | float) -> Floats:
    low, high = ends[:, 0], ends[:, 1]
    middle = (low + high) / 2
    radius = np.maximum(high - middle, middle - low)
    return np.array([middle, radius, np.zeros_like(low) + error, np.maximum(abs(low), abs(high))])
