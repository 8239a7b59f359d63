"""One query: exact bounds cut the box into pieces, and a solver decides those that they leave."""

import heapq
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import count
from typing import Protocol

import numpy as np

from fannet.arrays import Floats
from fannet.engines.exact.bounds import ExactBounds
from fannet.engines.exact.boxes import halves, moving
from fannet.engines.exact.descent import descend
from fannet.engines.exact.network import ExactNetwork
from fannet.engines.exact.problem import OVERFLOW, Problem, clause_ranges, limits_for_proof, pose
from fannet.engines.exact.process import SolverError, SolverProcess
from fannet.engines.protocol import Answer, Query, Reply
from fannet.regions.box import Box

MOST_AXES_TO_SPLIT = 10
_DEPTHS = (1.0, 2.0**-5, 2.0**-10, 2.0**-15, 0.0)
"""Shares of the deployed model's worst-case rounding by which a witness is sought to be unsafe."""


class Solver(Protocol):
    process: SolverProcess
    unstable: int
    """How many unstable ReLUs it takes before halving the box is quicker."""

    def too_long(self, box: Box) -> int | None:
        """A coordinate that must be halved before the solver can take the box."""
        ...

    def solve(self, problem: Problem, deadline: float) -> Floats | None:
        """A point that answers `problem`, up to float64's rounding, or None if there is none."""
        ...


@dataclass(order=True)
class _Piece:
    """A part of the box. The one with the lowest `margin` at its `corner` goes first.

    `least` bounds the left side of each constraint.
    """

    margin: float
    serial: int
    corner: Floats = field(compare=False)
    bounds: ExactBounds = field(compare=False)
    least: list[Fraction] = field(compare=False)


class Search:
    def __init__(
        self, network: ExactNetwork, query: Query, solver: Solver, deadline: float
    ) -> None:
        self.network, self.query, self.solver, self.deadline = network, query, solver, deadline
        self.check = partial(solver.process.check, deadline)
        self.clauses, self.serials = clause_ranges(query.unsafe), count()

    def decide(self) -> Reply:
        """Raises `TimeoutError` or `SolverError` if the query stays open."""
        limits = limits_for_proof(self.network, self.query)
        if limits is None:
            return Reply(Answer.UNKNOWN, reason=OVERFLOW)
        pieces = [self._piece(self.query.box, None)]
        point = self._find(pieces, limits)
        if point is None:
            return Reply(Answer.PROVEN)

        # The solver's point is checked here, so that its word alone never makes a witness.
        stated = list(map(Fraction, self.query.unsafe.limit.tolist()))

        def moved(allowances: int) -> list[Fraction]:
            """The stated limits, raised by so many times the allowance for rounding."""
            return [a + allowances * (b - a) for a, b in zip(stated, limits, strict=True)]

        if self._meets(point, moved(2)):
            deeper = descend(self.network.source, self.query, point, self.check)
            point = deeper if self._meets(deeper, limits) else point
            point = self._deepest(point, pieces, moved(-2))
        if self._meets(point, moved(-1)):
            return Reply(Answer.WITNESS, point)
        if self._meets(point, moved(2)):
            return Reply(Answer.CLOSE, point)
        raise SolverError(f"{self.solver.process.name} gave a point that is not unsafe")

    def _deepest(self, point: Floats, pieces: list[_Piece], limits: list[Fraction]) -> Floats:
        """A point well within `limits`, or else `point`. Solvers like ties, which do not replay."""
        with np.errstate(all="ignore"):
            outputs = self.network.source.rounding_reach(point[np.newaxis])[0]
            reach = np.nan_to_num(np.abs(self.query.unsafe.matrix) @ outputs, posinf=0.0)
        for share in _DEPTHS:
            deep = [a - Fraction(b) for a, b in zip(limits, share * reach, strict=True)]
            if self._meets(point, deep):
                break
            try:
                if (found := self._find(list(pieces), deep)) is not None:
                    return found
            except (TimeoutError, SolverError):
                if self._meets(point, limits):
                    break
                raise
        return point

    def _find(self, pieces: list[_Piece], limits: list[Fraction]) -> Floats | None:
        """A point within `limits`. The heap `pieces` loses the parts that hold none."""
        while pieces:
            self.check()
            piece = pieces[0]
            box = piece.bounds.box
            live = [c for c in self.clauses if all(piece.least[k] <= limits[k] for k in c)]
            if not live:
                heapq.heappop(pieces)
            elif not moving(box):  # the bounds of one point are its values
                return box.lower
            elif (axis := self._axis(piece.bounds)) is not None:
                first, second = (self._piece(half, piece.bounds) for half in halves(box, axis))
                heapq.heapreplace(pieces, first)
                heapq.heappush(pieces, second)
            elif (point := self._guess(piece, limits)) is not None:
                return point
            else:
                problem = pose(piece.bounds, self.query.unsafe, limits, live)
                if (point := self.solver.solve(problem, self.deadline)) is not None:
                    return box.nearest(point)
                heapq.heappop(pieces)
        return None

    def _axis(self, bounds: ExactBounds) -> int | None:
        """The coordinate to halve, or None if the piece goes to the solver."""
        axes = moving(bounds.box)
        if bounds.unstable.sum() > self.solver.unstable and len(axes) <= MOST_AXES_TO_SPLIT:
            return max(axes, key=lambda j: bounds.influence[j])
        return self.solver.too_long(bounds.box)

    def _guess(self, piece: _Piece, limits: list[Fraction]) -> Floats | None:
        """A piece with too many inputs to halve may take a solver hours, so try descent first."""
        if piece.bounds.unstable.sum() <= self.solver.unstable:
            return None
        point = descend(self.network.source, self.query, piece.corner, self.check)
        return point if self._meets(point, limits) else None

    def _piece(self, box: Box, wider: ExactBounds | None) -> _Piece:
        unsafe = self.query.unsafe
        bounds = ExactBounds.over(self.network, box, wider, self.check)
        least, falls = bounds.least(bounds.outputs(unsafe.matrix))
        corners = np.where(falls, box.upper, box.lower)
        margins = unsafe.margin(self.network.source.evaluate(corners))
        return _Piece(margins.min(), next(self.serials), corners[margins.argmin()], bounds, least)

    def _meets(self, point: Floats, limits: list[Fraction]) -> bool:
        """Whether `point` is unsafe under `limits`, in exact arithmetic."""
        outputs = self.network.evaluate(point)
        sides = [
            sum(Fraction(row[i]) * outputs[i] for i in np.flatnonzero(row))
            for row in self.query.unsafe.matrix
        ]
        return any(all(sides[k] <= limits[k] for k in clause) for clause in self.clauses)
