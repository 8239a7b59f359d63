"""Who is to become equally robust, and how they stand."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.auditing.grouping import Grouping
from fannet.certifying.figures import Figures
from fannet.counting.formula import b_r
from fannet.data.names import quoted
from fannet.errors import InputError
from fannet.study.study import Study

LEAST_ROWS = 3


class Standing(NamedTuple):
    """Certified accuracies, averaged over the judged levels.

    gap: the highest side's minus the lowest's; for groups, in the class where that is largest.
    weakest: the lowest side's at each level. mean: the average of the sides'.
    """

    gap: float
    weakest: float
    mean: float


@dataclass(frozen=True, eq=False)
class Sides:
    """The classes; or, given a `grouping`, the groups within each class, as an audit has them.

    codes [rows]: each row's side. families [sides]: those of one family are compared.
    judged: the levels that the figures average over.
    """

    names: tuple[str, ...]
    codes: Ints
    families: Ints
    judged: range
    grouping: Grouping | None

    @classmethod
    def of(cls, study: Study, grouping: Grouping | None = None) -> "Sides":
        classes, at = study.model.classes, study.options.at_level
        groups = grouping or Grouping.whole(len(study))
        found, codes = np.unique(study.labels * len(groups) + groups.codes, return_inverse=True)
        labels, members = np.divmod(found, len(groups))
        names = tuple(
            classes[label] + (f", {groups.title} {groups.names[member]}" if grouping else "")
            for label, member in zip(labels, members, strict=True)
        )
        judged = range(1, study.levels.top + 1) if at is None else range(at, at + 1)
        sides = cls(names, codes, labels * (grouping is not None), judged, grouping)
        if absent := [name for k, name in enumerate(classes) if k not in labels]:
            raise InputError(
                f"{study.table.name}: has no row of {quoted(absent)}, so tuning on it could lose "
                "that class unnoticed. Give the table that the model was trained on."
            )
        if not sides.contests:
            whom = f"groups of {groups.title} within a class" if grouping else "classes"
            raise InputError(
                f"{study.table.name}: there are no two {whom} with {LEAST_ROWS} rows each, so "
                "there is nothing to compare."
            )
        return sides

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes)

    @cached_property
    def counted(self) -> Flags:
        """[sides]: those with enough rows to be compared. The others are only trained on."""
        return self.sizes >= LEAST_ROWS

    @cached_property
    def contests(self) -> list[Ints]:
        """The counted sides of each family that has at least two."""
        own = (
            np.flatnonzero(self.counted & (self.families == k)) for k in np.unique(self.families)
        )
        return [sides for sides in own if len(sides) > 1]

    def curves(self, rows: Ints, levels: Ints) -> Floats:
        """[sides, judged]: the share of each side's `rows` whose `levels` reach each level."""
        figures = Figures(levels, levels, max(self.judged[-1], int(levels.max(initial=0))))
        sides = [figures.among(self.codes[rows] == side) for side in range(len(self))]
        return np.array(
            [own.certified_by_level()[self.judged, 0] / max(len(own), 1) for own in sides]
        )

    def standing(self, rows: Ints, levels: Ints) -> Standing:
        """Of `rows`, which hold up to `levels`; -1 is misclassified."""
        curves = self.curves(rows, levels)
        gaps = np.max([np.ptp(curves[own], axis=0) for own in self.contests], axis=0)
        own = curves[self.counted]
        return Standing(float(gaps.mean()), float(own.min(axis=0).mean()), float(own.mean()))

    def bias(self, rows: Ints, shares: Floats) -> float:
        """B_R between the sides, from the share of random noise that breaks each of `rows`."""
        counts = np.bincount(self.codes[rows], minlength=len(self))
        means = np.bincount(self.codes[rows], shares, len(self)) / np.maximum(counts, 1)
        means = np.where(counts > 0, np.minimum(means, 0.5), 0.5)  # so that it stays finite
        return max(b_r(means[own]) for own in self.contests)
