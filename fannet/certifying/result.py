"""The result of certifying a table, and the pass-or-fail checks that users put in their CI."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fannet.certifying.figures import Between, Figures
from fannet.certifying.outcomes import Outcomes, Status
from fannet.data.labels import positions_among
from fannet.data.names import quoted
from fannet.engines.protocol import HURRIED
from fannet.errors import InputError
from fannet.regions.levels import Level
from fannet.reported import Reported
from fannet.study.options import Options
from fannet.study.study import Study

if TYPE_CHECKING:
    from fannet.certifying.cross_check import CrossCheck

_UNFINISHED = (
    "UNFINISHED. This run was interrupted. What it calls proven is proven, but it leaves open what "
    "a whole run may settle. With --out, the same command goes on from here."
)
_HURRIED = (
    "The time ran out, so some rows were searched only briefly. A full search may break more of "
    "them, and at lower levels: raise --budget or --timeout."
)


@dataclass(frozen=True, eq=False, repr=False)
class ToleranceResult(Reported):
    """The tolerance of every row of a `study`.

    outcomes: one for each row, in the table's order. A `point` is NaN if it breaks nothing.
    figures: the same in arrays, to take figures of any set of rows from.
    arithmetic: what the proofs are about: "float32", "float64" or "real".
    cross_check: what a second engine made of it, if one was asked. False on a contradiction.
    unfinished: whether Ctrl-C stopped the command. Its bounds hold, but more rows are open.
    """

    report_module = "tolerance"

    study: Study
    outcomes: Outcomes
    figures: Figures
    arithmetic: str
    cross_check: "CrossCheck | None" = None
    unfinished: bool = False

    @property
    def contradicted(self) -> bool:
        """Whether a second engine was asked, and contradicts the first."""
        return self.cross_check is not None and not self.cross_check

    def with_cross_check(self, second: "CrossCheck") -> "ToleranceResult":
        return replace(self, cross_check=second)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What heads every report: a contradiction, a run cut short, then the study's warnings."""
        contradiction = [str(self.cross_check)] if self.contradicted else []
        interruption = [_UNFINISHED] if self.unfinished else []
        hurry = [_HURRIED] if HURRIED in self.outcomes.reason else []
        return (*contradiction, *interruption, *hurry, *self.study.warnings)

    @property
    def tolerance(self) -> Level | None:
        """The highest level at which every correct row is proven; None if no row is correct."""
        least = self.figures.least
        return None if least is None else self.study.levels[least.low]

    @property
    def accuracy(self) -> float:
        """The share of rows that are right without noise."""
        return self.figures.correct / len(self.figures)

    @cached_property
    def by_class(self) -> dict[str, Figures]:
        """The figures of the rows that truly belong to each class of the model."""
        classes = enumerate(self.study.model.classes)
        return {label: self.figures.among(self.study.labels == k) for k, label in classes}

    def certified(self, level: float, label: object = None) -> Between:
        """How many rows, of one class or of all, are correct and safe at `level`."""
        figures, classes = self.figures, self.study.model.classes
        if label is not None:
            if (position := positions_among([str(label)], classes)[0]) < 0:
                raise InputError(f"There is no class {label!r}; the model has {quoted(classes)}.")
            figures = self.by_class[classes[position]]
        return figures.certified(self.study.levels.index_of(level))

    def require_certified(self, share: float | str, at: float | None = None) -> "Gate":
        """Whether each class has that certified accuracy. The gate is true if it passes.

        Only proven rows count, and a class with no rows has shown nothing.
        """
        options = self.study.options
        needed, level = read_share(share, "--require-certified"), gate_level(options, at)
        if not options.traits.proves:
            return UnprovenGate()
        short = {
            label: figures
            for label, figures in self.by_class.items()
            if figures.certified(level).low < needed * max(len(figures), 1)
        }
        return CertifiedGate(options, needed, level, short, self.study.labelled)

    def __repr__(self) -> str:
        return (
            f"ToleranceResult(tolerance={self.tolerance}, correct={self.figures.correct}, "
            f"rows={len(self.figures)}, arithmetic={self.arithmetic!r})"
        )


def unsearched(study: Study) -> Outcomes:
    """An outcome for each row of a study, to be filled in for the correct ones."""
    return Outcomes.blank(
        np.arange(len(study)), study.model.scorer.inputs, Status.MISCLASSIFIED, -1
    )


def gather(study: Study, outcomes: Outcomes) -> ToleranceResult:
    """The result of a study from the outcomes of all its rows, in the table's order."""
    outcomes.point[outcomes.broken == 0] = np.nan
    top = study.levels.top
    figures = Figures(outcomes.proven, outcomes.possible(top), top)
    arithmetic = "real" if study.options.traits.real_only else study.model.scorer.precision
    return ToleranceResult(study, outcomes, figures, arithmetic)


class Gate(Reported):
    """A pass-or-fail check. It is true if it passes."""

    report_module = "gates"

    def __bool__(self) -> bool:
        raise NotImplementedError

    @property
    def requirement(self) -> str:
        """What was asked, in words."""
        return self.to_dict()["requirement"]

    @property
    def failures(self) -> tuple[str, ...]:
        """Each way in which that is not met, in words."""
        return tuple(self.to_dict()["failures"])

    def __repr__(self) -> str:
        return f"Gate(requirement={self.requirement!r}, failures={self.failures!r})"


@dataclass(frozen=True, eq=False, repr=False)
class CertifiedGate(Gate):
    """A `share` of each class must be certified at `level`. The classes in `short` are not."""

    options: Options
    share: Fraction
    level: int
    short: dict[str, Figures]
    labelled: bool = True

    def __bool__(self) -> bool:
        return not self.short


class UnprovenGate(Gate):
    """Any gate, on the results of an engine that proves nothing."""

    def __bool__(self) -> bool:
        return False


def read_share(given: float | str, asked_by: str) -> Fraction:
    """0.9 or 90%, exactly as written, so that 9 rows of 10 meet it."""
    text = str(given).strip()
    try:
        share = Fraction(repr(float(text.removesuffix("%")))) / (100 if text.endswith("%") else 1)
        if 0 <= share <= 1:
            return share
    except ValueError:
        pass
    raise InputError(f"{asked_by} takes a share such as 0.9 or 90%, not {text!r}.")


def gate_level(options: Options, at: float | None = None) -> int:
    level = options.at_level if at is None else options.levels.index_of(at)
    if level is None:
        raise InputError("--require-certified needs the noise level to hold at. Add --at.")
    return level
