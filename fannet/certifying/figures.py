"""Certified figures for any set of rows: a class, a group of patients, or the complete rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Ints


class Between(NamedTuple):
    """A figure that open rows leave between `low`, which is proven, and `high`."""

    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Figures:
    """The tolerances of some rows, in levels. Arrays are [rows], with -1 for a misclassified row.

    proven: the highest level that is proven safe.
    possible: the highest level with no known counterexample; `top` means "at least".
    """

    proven: Ints
    possible: Ints
    top: int

    def __len__(self) -> int:
        return len(self.proven)

    def among(self, rows: Flags | Ints) -> "Figures":
        return Figures(self.proven[rows], self.possible[rows], self.top)

    @property
    def correct(self) -> int:
        return int((self.proven >= 0).sum())

    def certified(self, level: int) -> Between:
        """How many rows are correct and safe at `level`."""
        return Between(int((self.proven >= level).sum()), int((self.possible >= level).sum()))

    def certified_by_level(self) -> Ints:
        """[top + 1, 2]: `certified` at every level from 0."""
        counts = [np.bincount(r + 1, minlength=self.top + 2) for r in (self.proven, self.possible)]
        return np.cumsum(np.column_stack(counts)[::-1], axis=0)[::-1][1:]

    def _ranked(self, rank: int) -> Between | None:
        correct = self.proven >= 0
        if not correct.any():
            return None
        ends = (
            np.partition(levels[correct], rank)[rank] for levels in (self.proven, self.possible)
        )
        return Between(*map(int, ends))

    @property
    def least(self) -> Between | None:
        """The least tolerance of the correct rows; None if there are none."""
        return self._ranked(0)

    @property
    def median(self) -> Between | None:
        """Their median tolerance: the lower of two middle ones, so that it is a level."""
        return self._ranked((self.correct - 1) // 2)
