"""Backward linear bounds in whole numbers of any length, rounded only outwards."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats
from fannet.engines.exact.network import ExactNetwork, Form, Integers, Layer, over_one_denominator
from fannet.regions.box import Box

_SLOPE_UNIT = 2**12
_FINEST = 2.0**-64
_PRODUCTS_AT_ONCE = 200_000

Check = Callable[[], None]
"""Called between short stretches of work, which it may end by raising."""


class LinearRows(NamedTuple):
    """Linear functions `(factors @ values + constants / scale) / denominator` of the units.

    `scale` is the common denominator of the box's ends.
    """

    factors: Integers
    constants: Integers
    denominator: int


class ExactBounds:
    """What holds throughout a box. A ReLU is `off`, `unstable`, or else passes its sum on.

    low, high [units]: the ends of an input, times `scale`, or of an unstable ReLU's sum, times
        `scale` and its layer's denominator.
    influence [inputs]: how much each input does to make ReLUs unstable.
    """

    def __init__(self, network: ExactNetwork, box: Box, check: Check | None = None) -> None:
        """Nothing is known yet of the ReLUs."""
        self.network, self.box, self._check, inputs = network, box, check, network.inputs
        ends, self.scale = over_one_denominator([*box.lower.tolist(), *box.upper.tolist(), _FINEST])
        self.low, self.high = np.zeros((2, network.units), object)
        self.low[:inputs], self.high[:inputs] = ends[:inputs], ends[inputs:-1]
        self.off: Flags = np.zeros(network.units, bool)
        self.unstable: Flags = np.arange(network.units) >= inputs
        self.influence = np.zeros(inputs)
        # An unstable ReLU lies between `lower_slope * z` and `upper_slope * (z - low)`.
        self._lower_slope, self._upper_slope = np.full((2, network.units), _SLOPE_UNIT, object)

    @classmethod
    def over(
        cls,
        network: ExactNetwork,
        box: Box,
        wider: "ExactBounds | None" = None,
        check: Check | None = None,
    ) -> "ExactBounds":
        """Bound the ReLUs layer by layer, but for those that are stable in a `wider` box."""
        bounds = cls(network, box, check)
        if wider is not None:
            bounds.off, bounds.unstable = wider.off.copy(), wider.unstable.copy()
        for depth in range(len(network.hidden)):
            bounds._bound_layer(depth)
        return bounds

    def sums(self, layer: Layer, picked: Integers) -> LinearRows:
        """The sums of the units of `layer` at the positions `picked`."""
        factors = np.zeros((len(picked), layer.own.start), object)
        factors[:, layer.reads] = layer.weight[picked]
        return LinearRows(factors, layer.bias[picked] * self.scale, layer.denominator)

    def outputs(self, matrix: Floats) -> LinearRows:
        """`matrix @ outputs`."""
        last = self.network.last
        numbers, denominator = over_one_denominator(matrix.ravel().tolist())
        mix = numbers.reshape(matrix.shape)
        factors = np.zeros((len(matrix), self.network.units), object)
        factors[:, last.reads] = mix @ last.weight
        return LinearRows(factors, mix @ last.bias * self.scale, denominator * last.denominator)

    def least(self, rows: LinearRows) -> tuple[list[Fraction], Flags]:
        """A lower bound on each of `rows`, and [rows, inputs] whether that falls with an input."""
        relaxed = self._relaxed(rows)
        below = relaxed.denominator * self.scale
        return [Fraction(n, below) for n in self._minimum(relaxed)], relaxed.factors < 0

    def span(self, layer: Layer, unit: int) -> tuple[Fraction, Fraction]:
        """The ends of the sum of an unstable unit of `layer`."""
        below = layer.denominator * self.scale
        return Fraction(self.low[unit], below), Fraction(self.high[unit], below)

    def folded(self, rows: LinearRows) -> list[Form]:
        """`rows` exactly, as forms in the inputs that move and the unstable ReLUs."""
        factors, constants, denominator = rows.factors.copy(), rows.constants, rows.denominator
        for layer in self._layers_below(rows):
            passing = np.flatnonzero(~(self.off | self.unstable)[layer.own])
            if len(passing):
                through = factors[:, layer.own][:, passing]
                factors *= layer.denominator
                factors[:, layer.reads] += self._product(through, layer.weight[passing])
                added = through @ layer.bias[passing] * self.scale
                constants = constants * layer.denominator + added
                denominator *= layer.denominator
        fixed = np.flatnonzero(self.box.lower == self.box.upper)
        constants = constants + factors[:, fixed] @ self.low[fixed]
        kept = self.unstable.copy()
        kept[: self.network.inputs] = self.box.lower < self.box.upper
        units = np.flatnonzero(kept[: factors.shape[1]]).tolist()
        return [
            Form(
                {unit: Fraction(row[unit], denominator) for unit in units if row[unit]},
                Fraction(constant, denominator * self.scale),
            )
            for row, constant in zip(factors, constants, strict=True)
        ]

    def _product(self, left: Integers, right: Integers) -> Integers:
        product = np.zeros((len(left), right.shape[1]), object)
        size = 1 + _PRODUCTS_AT_ONCE // max(right.size, 1)
        for first in range(0, len(left), size):
            if self._check:
                self._check()
            product[first : first + size] = left[first : first + size] @ right
        return product

    def _layers_below(self, rows: LinearRows) -> list[Layer]:
        width = rows.factors.shape[1]
        return [layer for layer in reversed(self.network.hidden) if layer.own.stop <= width]

    def _relaxed(self, rows: LinearRows) -> LinearRows:
        """Functions of the inputs alone that lie at or below `rows`."""
        factors, constants, denominator = rows
        for layer in self._layers_below(rows):
            live = np.flatnonzero(~self.off[layer.own])
            units, step = live + layer.own.start, _SLOPE_UNIT * layer.denominator
            own = factors[:, units]
            falling = own < 0
            through = own * np.where(falling, self._upper_slope[units], self._lower_slope[units])
            lift = np.where(falling & self.unstable[units], through, 0) @ self.low[units]
            constants = constants * step + through @ layer.bias[live] * self.scale - lift
            factors = factors[:, : layer.own.start] * step
            factors[:, layer.reads] += self._product(through, layer.weight[live])
            denominator *= step
        return LinearRows(factors, constants, denominator)

    def _minimum(self, rows: LinearRows) -> Integers:
        inputs = self.network.inputs
        corners = np.where(rows.factors < 0, self.high[:inputs], self.low[:inputs])
        least: Integers = (rows.factors * corners).sum(axis=1) + rows.constants
        return least

    def _bound_layer(self, depth: int) -> None:
        layer, inputs = self.network.hidden[depth], self.network.inputs
        picked = np.flatnonzero(self.unstable[layer.own])
        if not len(picked):
            return
        factors, constants, denominator = self.sums(layer, picked)
        both = LinearRows(
            np.vstack([factors, -factors]), np.append(constants, -constants), denominator
        )
        relaxed = self._relaxed(both)
        finer = relaxed.denominator // denominator
        ends = self._minimum(relaxed) // finer
        lows, highs = ends[: len(picked)], -ends[len(picked) :]
        widths = self.high[:inputs] - self.low[:inputs]
        for row, (unit, low, high) in enumerate(
            zip(picked + layer.own.start, lows, highs, strict=True)
        ):
            self.off[unit], self.unstable[unit] = high <= 0, low < 0 < high
            if low < 0 < high:
                self.low[unit], self.high[unit] = low, high
                self._lower_slope[unit] = _SLOPE_UNIT if high > -low else 0
                self._upper_slope[unit] = -(-_SLOPE_UNIT * high // (high - low))
                shares = np.abs(relaxed.factors[row]) * widths
                self.influence += (shares / max(shares.sum(), 1)).astype(float)
