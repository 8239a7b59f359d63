"""Section 4's convex problem. With h = W·x + W0 and z = H·B − h:

minimise    mean max(0, 1 − y·h + H·B)
subject to  ‖W‖₂ ≤ H, and for every two groups a and b either
            mean_a max(0, 1 + z) − mean_b min(1, z) ≤ ε     (the paper's constraint), or
            mean_a h − mean_b h ≤ ε                         (that of Donini et al., 2018)

With balanced classes, the loss is the average of the two classes' own means.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.errors import InputError

if TYPE_CHECKING:
    from fannet.mitigation.svm.conic import ConicProgram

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
        from fannet.mitigation.svm.conic import ConicProgram  # loads scipy.sparse

        check_feasible(constraint, epsilon)
        if self.cells.size > MAX_CELLS:
            raise InputError(
                f"The SVM takes up to {MAX_CELLS:,} cells, and these rows have {self.cells.size:,}."
                " Use fewer rows or features."
            )
        basis, rows = self._rotated
        program, shift = ConicProgram(), norm * radius
        weight, bias, scores = map(program.variables, (rows.shape[1], 1, len(rows)))
        program.require_zero({scores: -1.0, weight: rows, bias: np.ones((len(rows), 1))})
        program.require_within(weight, norm)
        if epsilon < math.inf and len(self.sides) > 1:
            self._require_fairness(program, scores, shift, epsilon, constraint)

        signs, row_weights = np.where(self.positive, 1.0, -1.0), np.ones(len(rows))
        hinges = program.positive_parts(scores, -signs, 1 + shift)
        if self.balanced:
            classes = self.positive.astype(np.int64)
            row_weights = len(rows) / (2 * np.bincount(classes)[classes])
            # While every row is inside the margin, a range of W0 is optimal, and the solver's own
            # choice can give all rows one class. Prefer the W0 midway between the classes' means.
            distance = program.variables(1)
            for sign in (1, -1):
                program.require_at_most({scores: sign * row_weights[np.newaxis], distance: -1.0}, 0)
            program.add_cost(distance, _TIE_BREAK)
        program.add_cost(hinges, row_weights)
        values, dual = program.solve()

        found = basis @ values[weight]
        length = float(np.linalg.norm(found))
        binds = length > norm * (1 - _AT_THE_NORM) and dual > 0
        found *= norm / max(length, norm)
        offset = float(values[bias][0] - self.cells.mean(axis=0) @ found)
        return Solution(found, offset, norm / dual if binds else math.inf)

    def _require_fairness(
        self, program: "ConicProgram", scores: range, shift: float, epsilon: float, constraint: str
    ) -> None:
        means = np.zeros((len(self.sides), len(scores)))
        for side, rows in enumerate(self.sides):
            means[side, rows] = 1 / len(rows)
        first, second = np.nonzero(~np.eye(len(self.sides), dtype=bool))
        if constraint == "linear":
            program.require_at_most({scores: means[first] - means[second]}, epsilon)
            return
        # With z = shift - scores: max(0, 1 + z), and min(1, z) = 1 - max(0, 1 - z).
        above = program.positive_parts(scores, -1.0, 1 + shift)
        short = program.positive_parts(scores, 1.0, 1 - shift)
        program.require_at_most({above: means[first], short: means[second]}, epsilon + 1)
