"""A low-rank solver for the semidefinite relaxation. It only proposes weights for `quadratic`.

Each variable becomes a short vector, the constant's being the first axis, and a product of factors
becomes a dot product (Burer and Monteiro). The margin of the first coordinates is minimised by an
augmented Lagrangian, in float32. A high penalty finds the value, and a falling one then brings the
multipliers to where their quadratic is nearly convex. A little of each `1 - v * v` does the rest.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats
from fannet.engines.native.heuristics import descent, factors
from fannet.engines.native.heuristics.lbfgs import Singles, minimise
from fannet.engines.native.trusted.folding import Folded
from fannet.engines.native.trusted.quadratic import Products, remainder


class _Cycle(NamedTuple):
    """Rounds of `steps` each, with vectors of length `rank`, while `reach` is `worthwhile`.

    The penalty is high for `held` rounds, and then falls over `falling` more.
    """

    rank: int
    held: int
    falling: int
    steps: int
    worthwhile: float


_CYCLES = (
    _Cycle(16, 0, 6, 24, 0.7),
    _Cycle(16, 0, 8, 26, 0.97),
    _Cycle(28, 4, 14, 40, 0.99),
    _Cycle(40, 8, 24, 60, 0.997),
)
_HIGH_PENALTY, _CLEAN_PENALTY, _LOW_PENALTY = 4.5, 0.08, 0.035
_PAIR_PENALTY = 25.0  # times that on a crossed product, of which there are many more
_MOMENTUM = 0.5
_SETTLING_ROUNDS = 3
_PRECONDITION_EVERY = 8
_SAMPLES = 48


class _Multipliers(NamedTuple):
    """As in `Products`, but for scaled factors, and of either sign where a pair is exact."""

    paired: Singles
    crossed: Singles


class Solver:
    """Works on one margin [variables] of a folded network.

    reach: the share of the box's radius that it expects to prove, once it can tell.
    """

    def __init__(self, folded: Folded, margin: Floats) -> None:
        self._folded, self._margin = folded, margin
        self._random = np.random.default_rng(0)
        self._inputs = np.count_nonzero(folded.layer == 0) - 1
        corners = self._random.choice([-1.0, 1.0], (self._inputs, _SAMPLES))
        samples, _ = descent.run(folded, corners)
        self._at_centre = float(margin @ descent.run(folded, 0 * corners[:, :1])[0][:, 0])
        self._spread = samples.std(axis=1) + 0.01
        self._relaxation = relaxation = factors.relax(folded, margin, samples)

        rows = relaxation.factors.matrix(folded) * relaxation.scale[:, None]
        self._rows = _singles(rows)
        self._cost = _singles(margin / relaxation.unit)
        self._floor = np.where(relaxation.exact, -np.inf, 0).astype(np.float32)
        # Vectors that are made of true points start nearly feasible.
        mean, rank = samples.mean(axis=1, keepdims=True), _CYCLES[0].rank
        self._vectors = _singles(np.hstack([mean, (samples - mean)[:, : rank - 1] / rank**0.5]))
        crossed = np.zeros((relaxation.leading, relaxation.signed), np.float32)
        self._now = self._before = _Multipliers(np.zeros_like(self._floor), crossed)
        self.reach: float | None = None

    @property
    def bytes_held(self) -> int:
        return 4 * self._rows.nbytes + 2 * self._now.crossed.nbytes

    def proposals(self) -> Iterator[Products | None]:
        """Yield after each round: weights that seem to prove the margin positive, or None.

        It ends when the relaxation's value is clearly negative, or after the last cycle.
        """
        for cycle in _CYCLES:
            self._widen(cycle.rank)
            falling = np.geomspace(_HIGH_PENALTY, _LOW_PENALTY, cycle.falling).tolist()
            for turn, penalty in enumerate([_HIGH_PENALTY] * cycle.held + falling):
                if turn % _PRECONDITION_EVERY == 0:
                    self._precondition()
                value = self._round(penalty, cycle.steps)
                if turn >= _SETTLING_ROUNDS - 1:
                    self.reach = self._at_centre / max(self._at_centre - value, 1e-100)
                if turn >= _SETTLING_ROUNDS and not (self.reach or 0) >= cycle.worthwhile:
                    return
                yield self._convex_products() if value > 0 and penalty < _CLEAN_PENALTY else None

    def lowest_point(self) -> Floats:
        """Scaled inputs of a low margin, by descent from random roundings of the vectors."""
        directions = self._random.normal(size=(self._vectors.shape[1], _SAMPLES))
        directions[0] = 1.0
        starts = np.clip(self._vectors[1 : self._inputs + 1] @ directions, -1, 1)
        return descent.lowest_point(self._folded, self._margin, starts)

    def _widen(self, rank: int) -> None:
        more = self._random.normal(0, 0.02, (len(self._vectors), rank - self._vectors.shape[1]))
        more[0] = 0.0
        self._vectors = np.hstack([self._vectors, _singles(more * self._spread[:, None])])

    def _precondition(self) -> None:
        """Choose a basis for the variables in which the penalty curves about equally every way."""
        leading, signed = self._now.crossed.shape
        lengths = ((self._rows @ self._vectors) ** 2).sum(axis=1)
        active = (self._now.crossed > 0).astype(np.float32)
        stiffness = _PAIR_PENALTY * lengths.reshape(-1, 2)[:, ::-1].ravel()
        stiffness[:signed] += lengths[:leading] @ active
        stiffness[:leading] += active @ lengths[:signed]
        weighted = self._rows[:, 1:] * np.sqrt(stiffness + 0.4 * stiffness.mean())[:, None]
        curvature = (weighted.T @ weighted).astype(float)
        curvature[np.diag_indices_from(curvature)] *= 1.0003
        self._basis = _singles(_inverse_of_lower(np.linalg.cholesky(curvature)).T)
        self._rows_in_basis = self._rows[:, 1:] @ self._basis

    def _round(self, penalty: float, steps: int) -> float:
        """Move the vectors, and then the multipliers. Returns the Lagrangian's value."""
        paired, crossed = (
            now + _MOMENTUM * (now - before)
            for now, before in zip(self._now, self._before, strict=True)
        )
        self._before, (leading, signed) = self._now, crossed.shape
        rows, cost = self._rows_in_basis, self._cost[1:] @ self._basis
        start = self._rows @ self._vectors

        def augmented(move: Singles) -> tuple[float, Singles]:
            y = rows @ move
            y += start
            on_pairs = np.maximum(paired - penalty * _PAIR_PENALTY * _pair_dots(y), self._floor)
            on_crossed = (np.float32(-penalty) * y[:leading]) @ y[:signed].T
            on_crossed += crossed
            np.maximum(on_crossed, 0, out=on_crossed)
            self._now = _Multipliers(on_pairs, on_crossed)

            partners = y.reshape(len(on_pairs), 2, -1)[:, ::-1]
            on_y = (partners * on_pairs[:, None, None]).reshape(y.shape)
            on_y[:signed] += on_crossed.T @ y[:leading]
            on_y[:leading] += on_crossed @ y[:signed]
            gradient = -(rows.T @ on_y)
            gradient[:, 0] += cost
            squares = np.vdot(on_crossed, on_crossed) + on_pairs @ on_pairs / _PAIR_PENALTY
            return float(cost @ move[:, 0]) + float(squares) / (2 * penalty), gradient

        move = minimise(augmented, np.zeros_like(self._vectors[1:]), steps, 1 / penalty)
        self._vectors[1:] += self._basis @ move
        y = self._rows @ self._vectors
        value = self._cost @ self._vectors[:, 0] - self._now.paired @ _pair_dots(y)
        value -= np.vdot(self._now.crossed @ y[:signed], y[:leading])
        return float(value) * self._relaxation.unit

    def _convex_products(self) -> Products | None:
        """The multipliers and the best multiple of the ranges, if their bound is positive."""
        folded, (own, leading, signed, _, scale, unit) = self._folded, self._relaxation
        paired = unit * scale[0::2] * scale[1::2] * self._now.paired
        crossed = unit * scale[:leading, None] * scale[:signed] * self._now.crossed
        reversed_ = factors.reversed_relus(folded, own.variable[0::2][paired < 0])
        own = factors.join(own, reversed_)
        paired = np.append(np.maximum(paired, 0), -paired[paired < 0])
        form = remainder(self._margin, own.matrix(folded), paired, crossed)

        # With `t * shape` on the ranges, the least value is a sum over the eigenvectors.
        shape = self._spread[1:] ** 1.5
        roots = np.sqrt(shape)
        curvatures, axes = np.linalg.eigh(form[1:, 1:] / roots / roots[:, None])
        slopes = (form[0, 1:] / roots) @ axes
        t = max(-curvatures[0], 0) + unit * np.geomspace(1e-6, 1, 40)
        bounds = form[0, 0] - t * shape.sum() - (slopes**2 / (curvatures + t[:, None])).sum(axis=1)
        if not bounds.max() > 0:
            return None
        own = factors.join(own, factors.ranges(folded, np.arange(1, len(form))))
        return Products(own, np.append(paired, t[bounds.argmax()] * shape), crossed)


def _pair_dots(y: Singles) -> Singles:
    return np.einsum("ij,ij->i", y[0::2], y[1::2])


def _singles(array: Floats) -> Singles:
    """Tiny numbers become zero, since products that underflow are very slow."""
    return np.where(np.abs(array) < 1e-9, 0, array).astype(np.float32)


def _inverse_of_lower(matrix: Floats) -> Floats:
    """By halves, which is several times faster than numpy's general inverse."""
    half = len(matrix) // 2
    if half < 24:
        return np.asarray(np.linalg.inv(matrix), float)
    inverse = np.zeros_like(matrix)
    inverse[:half, :half] = first = _inverse_of_lower(matrix[:half, :half])
    inverse[half:, half:] = second = _inverse_of_lower(matrix[half:, half:])
    inverse[half:, :half] = -second @ matrix[half:, :half] @ first
    return inverse
