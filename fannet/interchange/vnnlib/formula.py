"""A property as boxes of inputs, each with the outputs that are unsafe there. Numbers are exact."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from fannet.errors import InputError

MAX_CLAUSES = 10_000
MAX_WORK = 3_000_000


class End(NamedTuple):
    """An input, or its negative, is at most `limit`. Of two ends, the lesser is the tighter."""

    limit: Fraction
    closed: bool


class Constraint(NamedTuple):
    """`sum(factor * Y_output)` over `terms` is at most `limit`, or below it if not `closed`."""

    terms: tuple[tuple[int, Fraction], ...]
    limit: Fraction
    closed: bool

    def holds(self, outputs: Sequence[float]) -> bool:
        if not all(math.isfinite(outputs[i]) for i, _ in self.terms):
            return False
        side = sum(factor * Fraction(outputs[i]) for i, factor in self.terms)
        return side <= self.limit if self.closed else side < self.limit


class Case(NamedTuple):
    """Inputs within `ends`, whose outputs meet every constraint of one of `clauses`.

    `ends[j, 1]` limits input `j` from above, and `ends[j, -1]` limits its negative.
    """

    ends: dict[tuple[int, int], End]
    clauses: list[tuple[Constraint, ...]]

    def admits(self, j: int, value: Fraction) -> bool:
        return all(End(sign * value, True) <= self.ends[j, sign] for sign in (1, -1))

    @property
    def empty(self) -> bool:
        pairs = ((end, self.ends.get((j, -1))) for (j, sign), end in self.ends.items() if sign > 0)
        return any(
            End(-low.limit, True) > End(high.limit, high.closed and low.closed)
            for high, low in pairs
            if low
        )


Formula = list[Case]
"""Any one of the cases. With none, it is false."""


def truth(value: bool) -> Formula:
    return [Case({}, [()])] if value else []


class Combiner:
    """ANDs and ORs of formulas. It refuses an expansion past the limits before doing it."""

    def __init__(self) -> None:
        self._work = 0

    def any_of(self, formulas: Sequence[Formula]) -> Formula:
        """Cases with the same box become one."""
        boxes: dict[frozenset[object], Case] = {}
        for case in (case for formula in formulas for case in formula):
            self._spend(len(case.ends) + len(case.clauses))
            same = boxes.setdefault(frozenset(case.ends.items()), Case(case.ends, []))
            same.clauses.extend(case.clauses)
        cases = list(boxes.values())
        _check_clauses(_clause_count(cases))
        return cases

    def all_of(self, formulas: Sequence[Formula]) -> Formula:
        ends: dict[tuple[int, int], End] = {}
        constraints: list[Constraint] = []
        choices = []
        for formula in formulas:
            if _clause_count(formula) == 1:
                self._spend(_size(formula))
                _tighten(ends, formula[0].ends)
                constraints += formula[0].clauses[0]
            else:
                choices.append(formula)
        result = _possible([Case(ends, [tuple(constraints)])])
        for choice in sorted(choices, key=_clause_count):
            result = self._both(result, choice)
        return result

    def _both(self, first: Formula, second: Formula) -> Formula:
        _check_clauses(_clause_count(first) * _clause_count(second))
        self._spend(_size(first, len(second), _clause_count(second)))
        self._spend(_size(second, len(first), _clause_count(first)))
        cases = [
            Case(_tighten(dict(a.ends), b.ends), [x + y for x in a.clauses for y in b.clauses])
            for a in first
            for b in second
        ]
        return _possible(cases)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise InputError(
                f"multiplying out its disjunctions takes more than {MAX_WORK:,} constraints. "
                "Split the property into several files."
            )


def _possible(cases: Formula) -> Formula:
    return [case for case in cases if not case.empty]


def _tighten(
    ends: dict[tuple[int, int], End], more: dict[tuple[int, int], End]
) -> dict[tuple[int, int], End]:
    for side, end in more.items():
        ends[side] = min(end, ends[side]) if side in ends else end
    return ends


def _clause_count(formula: Formula) -> int:
    return sum(len(case.clauses) for case in formula)


def _size(formula: Formula, box_copies: int = 1, clause_copies: int = 1) -> int:
    return sum(
        box_copies * len(case.ends) + clause_copies * sum(map(len, case.clauses))
        for case in formula
    )


def _check_clauses(count: int) -> None:
    if count > MAX_CLAUSES:
        raise InputError(
            f"its disjunctions multiply out to more than {MAX_CLAUSES:,} alternatives. "
            "Split the property into several files."
        )
