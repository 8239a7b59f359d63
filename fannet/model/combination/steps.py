"""The steps that can jump: a sum of trees, and a piecewise linear function of one value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.compiled import kernel
from fannet.model.forest.forest import LEAF, add_leaves
from fannet.model.network.steps import Step


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeSum(Step):
    """`base` plus one row of `leaves` from each tree, with the arrays of a `Forest`.

    It reads the model's inputs, on which its cuts are exact, and then any computed features.
    As deployed, each output is off by at most its `allowance`. That is 0 only for sums of small
    whole numbers, which never round.
    """

    roots: Ints
    feature: Ints
    cut: Floats
    left: Ints
    right: Ints
    leaves: Floats
    base: Floats
    allowance: Floats

    def evaluate(self, x: Floats) -> Floats:
        sums = np.tile(self.base, (len(x), 1))
        if len(x):
            add_leaves(*self._nodes, np.ascontiguousarray(x, float), sums)
        return np.where(np.isfinite(x).all(axis=1, keepdims=True), sums, np.nan)

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        return np.zeros_like(x)

    def carry_error(self, x: Floats, error: Floats) -> Floats:
        (least, greatest), here = self.image(x - error, x + error), self.evaluate(x)
        return np.nan_to_num(np.maximum(here - least, greatest - here), nan=np.inf) + self.allowance

    def least(self, weights: Floats, low: Floats, high: Floats) -> Floats:
        """[boxes]: the sum of each tree's least `weights @ leaf` in a box, with the base's."""
        found = weights @ self.base
        ends = (np.ascontiguousarray(array, float) for array in (weights, low, high))
        _add_least_leaves(*self._nodes, *ends, found)  # type: ignore[call-arg]
        return found

    def image(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Bounds [boxes, outputs] on the sums over the reals."""
        picks = [np.tile(row, (len(low), 1)) for row in np.eye(len(self.base))]
        least = np.column_stack([self.least(pick, low, high) for pick in picks])
        return least, -np.column_stack([self.least(-pick, low, high) for pick in picks])

    @cached_property
    def size(self) -> Floats:
        """[outputs]: a bound on every partial sum."""
        nodes = np.flatnonzero(self.feature == LEAF)
        sizes, starts = np.abs(self.leaves[self.left[nodes]]), np.searchsorted(nodes, self.roots)
        return np.abs(self.base) + np.maximum.reduceat(sizes, starts).sum(axis=0)

    @property
    def _nodes(self) -> tuple[Ints, Ints, Floats, Ints, Ints, Floats]:
        return self.roots, self.feature, self.cut, self.left, self.right, self.leaves


@dataclass(frozen=True, eq=False, kw_only=True)
class Piecewise(Step):
    """`height[p] + slope[p] * (x - origin[p])`, exactly, where `p` of the `knots` are at most `x`.

    The knots rise. The first and the last piece are flat.
    """

    knots: Floats
    origin: Floats
    height: Floats
    slope: Floats

    def evaluate(self, x: Floats) -> Floats:
        piece = np.searchsorted(self.knots, x, side="right")
        return self.height[piece] + self.slope[piece] * (x - self.origin[piece])

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        return gradient * self.slope[np.searchsorted(self.knots, x, side="right")]

    def carry_error(self, x: Floats, error: Floats) -> Floats:
        here, one, ends = self.evaluate(x), np.ones(x.shape), (x - error, x + error)
        fall = here - self.least(one, 0 * one, *ends)
        rise = -self.least(-one, 0 * one, *ends) - here
        return np.nan_to_num(np.maximum(fall, rise), nan=np.inf)

    def least(self, weight: Floats, dual: Floats, low: Floats, high: Floats) -> Floats:
        """The least `weight * f(x) - dual * x` from `low` to `high`. All have one shape."""
        flat = np.array([weight, dual, low, high], float).reshape(4, -1)
        found = _least_of_pieces(self.knots, self.origin, self.height, self.slope, flat)
        return found.reshape(low.shape)

    @cached_property
    def size(self) -> float:
        """A bound on the summed magnitudes of the two terms."""
        inner = self.origin[1:-1]
        reach = np.maximum(np.abs(self.knots[:-1] - inner), np.abs(self.knots[1:] - inner))
        return float(np.abs(self.height).max() + (np.abs(self.slope[1:-1]) * reach).max(initial=0))


@kernel
def _add_least_leaves(
    roots: Ints,
    feature: Ints,
    cut: Floats,
    left: Ints,
    right: Ints,
    leaves: Floats,
    weights: Floats,
    low: Floats,
    high: Floats,
    sums: Floats,
) -> None:
    """A side of a split is left out only if the box is known to miss it."""
    pending, seen_by = np.empty(2 * len(feature) + 1, np.int64), np.full(len(feature), -1)
    for box in range(len(sums)):
        for root in roots:
            least, count = np.inf, 1
            pending[0] = root
            while count:
                count -= 1
                node = pending[count]
                if seen_by[node] == box:
                    continue
                seen_by[node] = box
                if feature[node] == LEAF:
                    value = 0.0
                    for output in range(leaves.shape[1]):
                        value += weights[box, output] * leaves[left[node], output]
                    least = min(least, value)
                    continue
                if not low[box, feature[node]] >= cut[node]:
                    pending[count] = left[node]
                    count += 1
                if not high[box, feature[node]] < cut[node]:
                    pending[count] = right[node]
                    count += 1
            sums[box] += least


@kernel
def _least_of_pieces(
    knots: Floats, origin: Floats, height: Floats, slope: Floats, asked: Floats
) -> Floats:
    """`asked` [4, count] holds weights, duals, lows and highs. The least is at a piece's end."""
    found = np.full(asked.shape[1], np.inf)
    for place in range(len(found)):
        weight, dual = asked[0, place], asked[1, place]
        low, high = asked[2, place], asked[3, place]
        if not low <= high:
            found[place] = np.nan
            continue
        for piece in range(len(height)):
            start = max(low, knots[piece - 1]) if piece else low
            after = knots[piece] if piece < len(knots) else np.inf
            if start > high:
                break
            if start < after:
                for x in (start, min(high, after)):
                    value = height[piece] + slope[piece] * (x - origin[piece])
                    found[place] = min(found[place], weight * value - dual * x)
    return found
