"""What changes from one model to another, patient by patient."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from fannet.arrays import Flags, Ints
from fannet.auditing.diagnostic import ClassScores
from fannet.certifying.outcomes import Between
from fannet.certifying.result import ToleranceResult
from fannet.study.study import Study

CONFIDENCE = 0.95


class Holding(NamedTuple):
    """The rows [rows] that are `proven` to hold, and those that `possibly` do, being open."""

    proven: Flags
    possibly: Flags

    def without(self, other: "Holding") -> "Holding":
        """The rows that hold here, and fail in the `other`."""
        return Holding(self.proven & ~other.possibly, self.possibly & ~other.proven)


class Change(NamedTuple):
    """From the first model to the other, among so many `rows`.

    lost: the rows that the first certifies and the other is shown to fail on. gained: the reverse.
    lost_at_most, gained_at_most: with every open row that may be so too.
    open: the rows that are open for either model.
    interval: for the `difference` in other patients like these, however the open rows fall.
    """

    rows: int
    lost: int
    gained: int
    lost_at_most: int
    gained_at_most: int
    open: int
    interval: tuple[float, float]

    @property
    def difference(self) -> float:
        """The share of the rows that is gained, less that lost. Open rows count as neither."""
        return (self.gained - self.lost) / self.rows

    @property
    def difference_range(self) -> tuple[float, float]:
        """The least and the most that `difference` can be, however the open rows fall."""
        least, most = self.gained - self.lost_at_most, self.gained_at_most - self.lost
        return least / self.rows, most / self.rows

    @property
    def direction(self) -> int:
        """1 if the other model is clearly better, -1 if it is clearly worse, and else 0."""
        return int(self.interval[0] > 0) - int(self.interval[1] < 0)


def change_among(
    rows: Flags, first: Holding, other: Holding, patients: Ints, confidence: float = CONFIDENCE
) -> Change:
    """`rows` must hold at least one row."""
    first, other = (Holding(own.proven[rows], own.possibly[rows]) for own in (first, other))
    low, _ = paired_interval(other.proven.astype(int) - first.possibly, patients[rows], confidence)
    _, high = paired_interval(other.possibly.astype(int) - first.proven, patients[rows], confidence)
    lost, gained = first.without(other), other.without(first)
    return Change(
        rows=int(rows.sum()),
        lost=int(lost.proven.sum()),
        gained=int(gained.proven.sum()),
        lost_at_most=int(lost.possibly.sum()),
        gained_at_most=int(gained.possibly.sum()),
        open=int(((first.possibly != first.proven) | (other.possibly != other.proven)).sum()),
        interval=(low, high),
    )


def paired_interval(
    differences: Ints, patients: Ints, confidence: float = CONFIDENCE
) -> tuple[float, float]:
    """The interval for the mean of `differences`, each -1, 0 or 1.

    It is Bonett and Price's (2012): one lost and one gained patient are added, so that it holds
    when few rows change. The rows of one patient count as one observation.
    """
    _, owners, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    typical = np.square(sizes).sum() / sizes.sum()
    totals = np.append(np.bincount(owners, differences), [-typical, typical])
    weights = np.append(sizes, [typical, typical])
    mean = totals.sum() / weights.sum()
    error = np.linalg.norm(totals - mean * weights) / weights.sum()
    reach = stdtrit(len(weights) - 1, (1 + confidence) / 2) * error
    plain = differences.mean()
    return max(float(min(mean - reach, plain)), -1.0), min(float(max(mean + reach, plain)), 1.0)


class Side(NamedTuple):
    """All `rows`, or those of a class, a group, or a class within a group."""

    grouping: str | None
    group: str | None
    label: str | None
    rows: Flags

    @property
    def is_class(self) -> bool:
        return self.group is None and self.label is not None


@dataclass(frozen=True, eq=False)
class ComparedModel:
    """One of the models, and what was proven about it. `level` is that of the comparison."""

    name: str
    certification: ToleranceResult
    level: int

    @property
    def study(self) -> Study:
        return self.certification.study

    @cached_property
    def risks(self) -> ClassScores:
        return ClassScores.of(self.study)

    def holding(self, level: int) -> Holding:
        """At level 0, the rows that are right without noise."""
        figures = self.certification.figures
        return Holding(figures.proven >= level, figures.possible >= level)

    def certified(self, side: Side) -> Between:
        return self.certification.figures.among(side.rows).certified(self.level)

    def share(self, side: Side) -> float:
        """Of the side's rows, those that are proven to hold."""
        return self.certified(side).low / int(side.rows.sum())

    def weakest(self, sides: tuple[Side, ...]) -> Side:
        """The class with the lowest `share`."""
        return min((side for side in sides if side.is_class), key=self.share)


@dataclass(frozen=True, eq=False)
class Pair:
    """The `first` model and an `other`. `changes` has one entry for each of the `sides`."""

    first: ComparedModel
    other: ComparedModel
    sides: tuple[Side, ...]
    changes: tuple[Change, ...]
    accuracy: Change

    @classmethod
    def of(cls, first: ComparedModel, other: ComparedModel, sides: tuple[Side, ...]) -> "Pair":
        patients = first.study.patients
        noisy = first.holding(first.level), other.holding(other.level)
        changes = tuple(change_among(side.rows, *noisy, patients) for side in sides)
        accuracy = change_among(sides[0].rows, first.holding(0), other.holding(0), patients)
        return cls(first, other, sides, changes, accuracy)

    @property
    def lost(self) -> int:
        return self.changes[0].lost

    @property
    def gained(self) -> int:
        return self.changes[0].gained

    @property
    def state(self) -> Literal["better", "worse", "mixed", "cannot_tell"]:
        """How the other model does.

        It is `mixed` if, of the whole table and its classes, one is clearly better and another
        clearly worse. A model that calls everyone healthy can certify more rows in all.
        """
        own = zip(self.sides, self.changes, strict=True)
        directions = {change.direction for side, change in own if side.group is None}
        if {-1, 1} <= directions:
            return "mixed"
        overall = self.changes[0].direction
        return "better" if overall > 0 else "worse" if overall < 0 else "cannot_tell"

    @cached_property
    def lost_rows(self) -> Holding:
        first, other = self._noisy
        return first.without(other)

    @cached_property
    def gained_rows(self) -> Holding:
        first, other = self._noisy
        return other.without(first)

    @cached_property
    def worse_off(self) -> tuple[Side, ...]:
        """The classes that are clearly worse off, and then the groups that those do not explain.

        Among many groups, some seem worse off by chance. So their intervals are widened for
        their number, by Bonferroni's rule.
        """
        worse = self.clearly(-1)
        classes = [side for side in worse if side.is_class]
        # All rows of a group count under None. They follow from its mix of classes.
        explained = {None, *(side.label for side in classes)} if classes else set()
        groups = [side for side in worse if side.group is not None and side.label not in explained]
        tried = sum(side.group is not None for side in self.sides)
        given = *self._noisy, self.first.study.patients, 1 - (1 - CONFIDENCE) / max(tried, 1)
        return (*classes, *(own for own in groups if change_among(own.rows, *given).direction < 0))

    def clearly(self, direction: int) -> list[Side]:
        """The sides whose change has that `Change.direction`."""
        own = zip(self.sides, self.changes, strict=True)
        return [side for side, change in own if change.direction == direction]

    @property
    def _noisy(self) -> tuple[Holding, Holding]:
        return self.first.holding(self.first.level), self.other.holding(self.other.level)
