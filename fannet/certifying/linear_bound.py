"""The closed form for a linear model under shared errors. Proofs rest on it.

Boxes forget that two inputs move together, so where a shared bias nearly cancels it would take
very many. But a constraint `w @ x` is linear in the fractions, and is least at a corner of theirs:

    w @ (centre + own errors at their worst) + sum(min(low * (shared @ w), high * (shared @ w)))

An input that meets a limit, or takes whole numbers, is not linear, and counts with its box.
"""

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.engines.protocol import UnsafeSets
from fannet.model.network.backward import gather
from fannet.model.network.layers import layers_of
from fannet.model.network.steps import Affine, Network
from fannet.model.scorer import Scorer
from fannet.regions.box import BOX_ROUNDING, Box
from fannet.regions.shifts import Shifts

_NEAR_OVERFLOW = 2.0**100


class LinearBound:
    """Bounds for a network of affine steps alone. Make one with `of`."""

    def __init__(self, network: Network, steps: list[Affine]) -> None:
        layers = layers_of(network)
        self._steps = steps
        self._weight = layers.weight[-network.outputs :, : network.inputs]
        self._bias = layers.bias[-network.outputs :]
        self._terms = sum(network.widths) + 16

    @classmethod
    def of(cls, scorer: Scorer | None) -> "LinearBound | None":
        """None unless `scorer` is linear."""
        if not isinstance(scorer, Network):
            return None
        steps = [step for step in scorer.steps if isinstance(step, Affine)]
        return cls(scorer, steps) if len(steps) == len(scorer.steps) else None

    @np.errstate(all="ignore")
    def examine(
        self, shifts: Shifts, low: Floats, high: Floats, unsafe: UnsafeSets, *, real: bool = False
    ) -> tuple[Flags, Floats]:
        """Whether each row is safe for all fractions from `low` to `high`, and its worst ones."""
        matrix, limits, starts = unsafe.clauses
        first, counts = starts[unsafe.first], starts[unsafe.end] - starts[unsafe.first]
        # Below, arrays have an entry for each constraint of each row.
        row, offsets = np.repeat(np.arange(len(low)), counts), np.cumsum(counts) - counts
        constraint = first[row] + np.arange(len(row)) - offsets[row]
        hull, (least, most) = shifts.hull(low, high), shifts.span(low, high)
        own, weight = shifts.take(row), (matrix @ self._weight)[constraint]

        worst = own.centre + np.where(weight > 0, -own.down, own.up)
        linear = (worst + least[row] >= own.floor) & (worst + most[row] <= own.ceiling) & ~own.whole
        worst = np.where(linear, worst, np.where(weight > 0, hull.lower[row], hull.upper[row]))
        slope = np.einsum("csi,ci->cs", own.shared, weight * linear)
        corner = np.where(slope > 0, low[row], high[row])
        margin = (weight * worst).sum(axis=1) + (slope * corner).sum(axis=1)
        margin += (matrix @ self._bias - limits)[constraint]
        allowance = self._allowance(shifts, hull, real)[row] * np.abs(matrix[constraint])
        margin -= allowance.sum(axis=1) + BOX_ROUNDING * np.abs(limits[constraint])

        clauses = np.flatnonzero(np.isin(constraint, starts))
        closed = np.logical_or.reduceat(margin > 0, clauses)
        safe = np.logical_and.reduceat(closed, np.searchsorted(clauses, offsets))
        return safe, corner[np.lexsort((margin, row))[offsets]]

    def keeps(self, shifts: Shifts, low: Floats, high: Floats, labels: Ints) -> Flags:
        """Whether the deployed model gives each row its label, for all of those fractions."""
        return self.examine(shifts, low, high, UnsafeSets.outscored(labels, len(self._bias)))[0]

    def _allowance(self, shifts: Shifts, hull: Box, real: bool) -> Floats:
        """[rows, outputs]: the rounding of this bound, and of the deployed model within `hull`."""
        reach = np.abs(shifts.centre) + np.abs(shifts.shared).sum(axis=1) + shifts.down + shifts.up
        rounding = BOX_ROUNDING * (self._terms + len(shifts.least))
        middles, radii = [hull.lower / 2 + hull.upper / 2], [hull.upper / 2 - hull.lower / 2]
        sizes, errors = [reach], [np.zeros(reach.shape)]
        for step in self._steps:
            middle, radius, size, error = (
                gather(values, step.sources) for values in (middles, radii, sizes, errors)
            )
            errors.append(step.carry_error(np.abs(middle) + radius + rounding * size, error))
            middles.append(step.evaluate(middle))
            radii.append(radius @ np.abs(step.matrix).T)
            sizes.append(size @ np.abs(step.matrix).T + np.abs(step.offset))
        allowance = rounding * sizes[-1] + (0.0 if real else errors[-1] * (1 + rounding))
        fits = np.hstack(sizes).max(axis=1, keepdims=True) < _NEAR_OVERFLOW
        return np.where(fits, allowance, np.inf)
