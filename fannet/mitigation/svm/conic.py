"""A linear program with one Euclidean ball, put in the form that Clarabel solves.

Variables come in blocks, each named by the `range` of its positions. A linear expression is a
dictionary from blocks to their coefficients: a matrix, or one factor for each variable, or for all.
"""

import clarabel
import numpy as np
from scipy import sparse

from fannet.arrays import Floats
from fannet.errors import FannetError

Expression = dict[range, Floats | float]


class ConicProgram:
    def __init__(self) -> None:
        self._size = 0
        self._costs: Expression = {}
        self._equal: list[tuple[Expression, float]] = []
        self._at_most: list[tuple[Expression, float]] = []
        self._ball = range(0), 0.0

    def variables(self, count: int) -> range:
        self._size += count
        return range(self._size - count, self._size)

    def add_cost(self, block: range, factors: Floats | float) -> None:
        self._costs[block] = factors

    def require_zero(self, expression: Expression) -> None:
        self._equal.append((expression, 0.0))

    def require_at_most(self, expression: Expression, limit: float) -> None:
        self._at_most.append((expression, limit))

    def require_within(self, block: range, radius: float) -> None:
        self._ball = block, radius

    def positive_parts(self, block: range, factors: Floats | float, constant: float) -> range:
        """New variables that are at least `max(0, factors * block + constant)`, entry by entry."""
        parts = self.variables(len(block))
        self.require_at_most({parts: -1.0}, 0.0)
        self.require_at_most({block: factors, parts: -1.0}, -constant)
        return parts

    def solve(self) -> tuple[Floats, float]:
        """The variables at the least cost, and the multiplier of the ball."""
        block, radius = self._ball
        nothing: Expression = {block: np.zeros((1, len(block)))}
        ball: list[tuple[Expression, float]] = [(nothing, radius), ({block: -1.0}, 0.0)]
        rows = [*self._equal, *self._at_most, *ball]
        matrices = [self._matrix(expression) for expression, _ in rows]
        heights = [matrix.shape[0] for matrix in matrices]
        cones = [
            clarabel.ZeroConeT(sum(heights[: len(self._equal)])),
            clarabel.NonnegativeConeT(sum(heights[len(self._equal) : -2])),
            clarabel.SecondOrderConeT(1 + len(block)),
        ]
        costs = np.zeros(self._size)
        for own, factors in self._costs.items():
            costs[own] = factors
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.direct_solve_method = False, "qdldl"
        limits = np.repeat([limit for _, limit in rows], heights)
        no_squares = sparse.csc_matrix((self._size, self._size))
        matrix = sparse.vstack(matrices, format="csc")
        found = clarabel.DefaultSolver(no_squares, costs, matrix, limits, cones, settings).solve()
        # At the least feasible ε the feasible set has no interior, and the last digits suffer.
        if found.status not in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved):
            raise FannetError(
                "The solver could not find the optimum, although there is one. Standardise the "
                "features, or lower H."
            )
        return np.array(found.x), float(found.z[-1 - len(block)])

    def _matrix(self, expression: Expression) -> sparse.csc_matrix:
        placed = []
        for block, factors in expression.items():
            if np.ndim(factors) < 2:
                factors = sparse.diags(np.zeros(len(block)) + factors)
            placed.append(
                sparse.csc_matrix(factors) @ sparse.eye(len(block), self._size, block.start)
            )
        return sparse.csc_matrix(sum(placed))
