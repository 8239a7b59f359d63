"""One query about a forest: exact bounds cut it into pieces, and a solver decides those left."""

import heapq
from fractions import Fraction
from functools import partial
from itertools import count
from typing import Protocol

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.exact.cells import Axis
from fannet.engines.exact.forest import ExactForest, TreeProblem
from fannet.engines.exact.process import SolverError, SolverProcess
from fannet.engines.protocol import Answer, Query, Reply


class TreeSolver(Protocol):
    process: SolverProcess
    leaves: int
    """How many leaves it takes before cutting the piece is quicker."""

    def solve_trees(self, problem: TreeProblem, deadline: float) -> Ints | None:
        """A cell on each axis that answers `problem`, or None if there is none."""
        ...


class ForestSearch:
    def __init__(
        self, forest: ExactForest, query: Query, solver: TreeSolver, deadline: float
    ) -> None:
        self.forest, self.query, self.solver, self.deadline = forest, query, solver, deadline
        self.check = partial(solver.process.check, deadline)
        self.ties = forest.tie_widths(query)

    def decide(self) -> Reply:
        """Raises `TimeoutError` or `SolverError` if the query stays open."""
        forest, query = self.forest, self.query
        covered, axes = (forest.axes(query, with_margin=margin) for margin in (True, False))
        problem = forest.pose(query, covered, self.check)
        cells = self._find(problem.moved(self.ties))
        if cells is not None and axes != covered:  # a witness must lie in the box itself
            close = self._point(covered, cells)
            problem = forest.pose(query, axes, self.check)
            cells = self._find(problem.moved(self.ties))
            if cells is None:
                return Reply(Answer.CLOSE, close)
        if cells is None:
            return Reply(Answer.PROVEN)

        outright = self._find(problem.moved([-tie for tie in self.ties], strict=True), cells)
        if outright is None:
            return Reply(Answer.TIE, self._point(axes, cells))
        return Reply(Answer.WITNESS, self._point(axes, self._deepest(problem, outright)))

    def _deepest(self, problem: TreeProblem, cells: Ints) -> Ints:
        """Cells that are unsafe however the deployed model rounds its sum, or else `cells`."""
        reach = (np.abs(self.query.unsafe.matrix) @ self.forest.source.allowance).tolist()
        depths = [-max(Fraction(own), tie) for own, tie in zip(reach, self.ties, strict=True)]
        try:
            deeper = self._find(problem.moved(depths, strict=True), cells)
        except (TimeoutError, SolverError):
            return cells
        return cells if deeper is None else deeper

    def _find(self, problem: TreeProblem, guess: Ints | None = None) -> Ints | None:
        """Cells that answer `problem`. The piece whose bounds leave the most room goes first."""
        if guess is not None and problem.is_answered_by(guess):
            return guess
        pieces: list[tuple[int, int, TreeProblem]] = []
        serials = count()

        def keep_if_open(piece: TreeProblem) -> None:
            excess = max(piece.extremes[0].sum(axis=1) - piece.limits)
            if excess <= 0:
                heapq.heappush(pieces, (excess, next(serials), piece))

        for clause in problem.clauses:
            keep_if_open(problem.of_clause(clause))
        while pieces:
            self.check()
            piece = heapq.heappop(pieces)[2]
            if piece.is_answered_by(middle := piece.span.sum(axis=0) // 2):
                return middle
            if len(piece.tree) > self.solver.leaves:
                for half in piece.halves(*_commonest_cut(piece)):
                    keep_if_open(half)
            elif (cells := self.solver.solve_trees(piece, self.deadline)) is not None:
                # The solver's word alone never makes a witness.
                within = ((piece.span[0] <= cells) & (cells <= piece.span[1])).all()
                if within and problem.is_answered_by(cells):
                    return cells
                raise SolverError(f"{self.solver.process.name} gave a point that is not unsafe")
        return None

    def _point(self, axes: list[Axis], cells: Ints) -> Floats:
        """The point of the box for `cells`, which has an entry for each axis with a cut."""
        point, chosen = self.query.box.lower.copy(), iter(cells.tolist())
        for axis in axes:
            point[axis.input] = axis.values[next(chosen) if axis.cuts else 0]
        return self.query.box.nearest(point)


def _commonest_cut(piece: TreeProblem) -> tuple[int, int]:
    """The axis that the most paths test, and the median of the cells at which they do."""
    firsts, ends = piece.paths[:, 0], piece.paths[:, 1] + 1
    below, above = firsts > piece.span[0], ends <= piece.span[1]
    axis = int((below.sum(axis=0) + above.sum(axis=0)).argmax())
    cells = np.sort(np.append(firsts[below[:, axis], axis], ends[above[:, axis], axis]))
    return axis, int(cells[len(cells) // 2])
