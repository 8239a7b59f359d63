"""Section 4's convex problem. With h = W·x + W0 and z = H·B − h:

minimise    mean max(0, 1 − y·h + H·B)
subject to  ‖W‖₂ ≤ H, and for every two groups a and b either
            mean_a max(0, 1 + z) − mean_b min(1, z) ≤ ε     (the paper's constraint), or
            mean_a h − mean_b h ≤ ε                         (that of Donini et al., 2018)

With balanced classes, the loss is the average of the two classes' own means.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.errors import FannetError, InputError

LEAST_EPSILON = {"paper": 1.0, "linear": 0.0}
"""The least feasible ε of each constraint, on any table. W = 0 and W0 = H·B attain it.

The paper's cannot go lower, because max(0, 1 + z) − min(1, z) ≥ 1 for every z: the constraints
for (a, b) and (b, a) add up to at least 2.
"""

MEASURES = ("DRDP", "DREO")
MAX_CELLS = 10_000_000
_AT_THE_NORM = 1e-5
_LEAST_SPREAD = 1e-5
_TIE_BREAK = 1e-4
"""Small beside the loss, and large beside the solver's tolerance."""


class Infeasible(InputError):
    """No model meets the constraint. `least_epsilon` is the least ε at which one does."""

    @property
    def least_epsilon(self) -> float:
        return float(self.args[1])

    def __str__(self) -> str:
        return str(self.args[0])


def check_feasible(constraint: str, epsilon: float) -> None:
    least = LEAST_EPSILON[constraint]
    if epsilon >= least:
        return
    message = (
        f"The problem is infeasible at ε = {epsilon:g}. The least feasible ε is {least:g} for "
        f"the {constraint} constraint."
    )
    if constraint == "paper":
        message += (
            " Its two sides differ by at least 1 for every model, so only the slack above 1 counts:"
            f" try {least + abs(epsilon):g}, or the linear constraint, whose ε starts at 0."
        )
    raise Infeasible(message, least)


def compared_rows(groups: Ints, positive: Flags, measure: str) -> list[Ints]:
    """The rows of each group that `measure` averages over. A group with none is left out."""
    counted = positive if measure == "DREO" else np.ones(len(groups), bool)
    return [np.flatnonzero(counted & (groups == group)) for group in np.unique(groups[counted])]


def constraint_value(scores: Floats, shift: float, sides: Sequence[Ints], constraint: str) -> float:
    """The least ε that `scores` meet, where `shift` is H·B."""
    if constraint == "linear":
        return float(np.ptp([scores[rows].mean() for rows in sides]))
    z = shift - scores
    above = np.array([np.maximum(0, 1 + z[rows]).mean() for rows in sides])
    below = np.array([np.minimum(1, z[rows]).mean() for rows in sides])
    return float((above[:, np.newaxis] - below)[~np.eye(len(sides), dtype=bool)].max())


class Solution(NamedTuple):
    """`penalty` is the C at which an ordinary SVM has this norm; infinite if H does not bind."""

    weight: Floats
    bias: float
    penalty: float

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.weight))

    def scores(self, cells: Floats) -> Floats:
        return cells @ self.weight + self.bias

    def is_constant(self, cells: Floats) -> bool:
        """Whether all rows get one class, or scores that differ only by the solver's error."""
        scores = self.scores(cells)
        return bool(scores.min() >= 0 or scores.max() <= 0 or np.ptp(scores) < _LEAST_SPREAD)


@dataclass(frozen=True, eq=False)
class Problem:
    """Training rows, to solve for at any settings. `sides` are the rows of each group.

    balanced: whether each class weighs the same in the loss, rather than each row.
    """

    cells: Floats
    positive: Flags
    sides: Sequence[Ints] = ()
    balanced: bool = False

    @cached_property
    def _rotated(self) -> tuple[Floats, Floats]:
        """An orthonormal basis, and the centred rows in it: a triangle, which halves the work."""
        basis, triangle = np.linalg.qr((self.cells - self.cells.mean(axis=0)).T)
        return basis, triangle.T

    def solve(
        self, norm: float, radius: float, epsilon: float = math.inf, constraint: str = "linear"
    ) -> Solution:
        """The optimum at H = `norm` and B = `radius`."""
        import cvxpy as cp

        check_feasible(constraint, epsilon)
        if self.cells.size > MAX_CELLS:
            raise InputError(
                f"The SVM takes up to {MAX_CELLS:,} cells, and these rows have {self.cells.size:,}."
                " Use fewer rows or features."
            )
        basis, rows = self._rotated
        weight, bias, scores = cp.Variable(rows.shape[1]), cp.Variable(), cp.Variable(len(rows))
        shift, signs = norm * radius, np.where(self.positive, 1.0, -1.0)
        ball = cp.norm(weight) <= norm
        limits = [ball, scores == rows @ weight + bias]
        if epsilon < math.inf and len(self.sides) > 1:
            limits += self._fairness(scores, shift, epsilon, constraint)
        hinges = cp.pos(1 + shift - cp.multiply(signs, scores))
        if self.balanced:
            classes = self.positive.astype(np.int64)
            row_weights = len(rows) / (2 * np.bincount(classes)[classes])
            # While every row is inside the margin, a range of W0 is optimal, and the solver's own
            # choice can give all rows one class. Prefer the W0 midway between the classes' means.
            loss = row_weights @ hinges + _TIE_BREAK * cp.abs(row_weights @ scores)
        else:
            loss = cp.sum(hinges)
        _optimise(cp.Problem(cp.Minimize(loss), limits))

        found = basis @ weight.value
        length, dual = float(np.linalg.norm(found)), float(ball.dual_value)
        binds = length > norm * (1 - _AT_THE_NORM) and dual > 0
        found *= norm / max(length, norm)
        offset = float(bias.value - self.cells.mean(axis=0) @ found)
        return Solution(found, offset, norm / dual if binds else math.inf)

    def _fairness(self, scores: Any, shift: float, epsilon: float, constraint: str) -> list[Any]:
        import cvxpy as cp

        def means(values: Any) -> Any:
            return cp.hstack([cp.mean(values[rows]) for rows in self.sides])

        if constraint == "linear":
            above = below = means(scores)
        else:
            above, below = means(cp.pos(1 + shift - scores)), means(cp.minimum(1, shift - scores))
        first, second = np.nonzero(~np.eye(len(self.sides), dtype=bool))
        return [above[first] - below[second] <= epsilon]


def _optimise(problem: Any) -> None:
    import cvxpy as cp

    try:
        with warnings.catch_warnings():
            # At the least feasible ε the feasible set has no interior, and the last digits suffer.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            problem.solve(cp.CLARABEL, direct_solve_method="qdldl")
    except cp.SolverError:
        pass
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise FannetError(
            "The solver could not find the optimum, although there is one. Standardise the "
            "features, or lower H."
        )
