"""The result of certifying a table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fannet.certifying.figures import Between, Figures
from fannet.certifying.gate import Gate, require_certified
from fannet.certifying.outcomes import Outcomes, Status
from fannet.data.labels import positions_among
from fannet.data.names import quoted
from fannet.errors import InputError
from fannet.regions.levels import Level
from fannet.report.document import Block, to_html
from fannet.report.records import figures_record, row_records, study_record
from fannet.report.tolerance import tolerance_summary
from fannet.study.study import Study

if TYPE_CHECKING:
    import pandas as pd

    from fannet.certifying.cross_check import CrossCheck

FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class ToleranceResult:
    """The tolerance of every row of a `study`.

    outcomes: one for each row, in the table's order.
    figures: the same in arrays, to take figures of any set of rows from.
    arithmetic: what the proofs are about: "float32", "float64" or "real".
    cross_check: what a second engine made of it, if one was asked. False on a contradiction.
    """

    study: Study
    outcomes: Outcomes
    figures: Figures
    arithmetic: str
    cross_check: "CrossCheck | None" = None

    @property
    def contradicted(self) -> bool:
        """Whether a second engine was asked, and contradicts the first."""
        return self.cross_check is not None and not self.cross_check

    def with_cross_check(self, second: "CrossCheck") -> "ToleranceResult":
        """A contradiction also becomes a warning of the study, which heads every report."""
        study = self.study
        if not second:
            study = replace(study)
            vars(study)["warnings"] = (str(second), *self.study.warnings)
        return replace(self, study=study, cross_check=second)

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

    def require_certified(self, share: float | str, at: float | None = None) -> Gate:
        """Whether each class has that certified accuracy. The gate is true if it passes."""
        return require_certified(self.by_class, self.study.options, share, at)

    def to_dict(self) -> dict[str, Any]:
        """What `fannet tolerance --json` prints."""
        study, complete = self.study, self.study.complete
        overall = figures_record(study, self.figures, np.ones(len(study), bool))
        return {
            "format": FORMAT,
            "tolerance": overall.pop("tolerance"),
            "tolerance_at_most": overall.pop("tolerance_at_most"),
            "arithmetic": self.arithmetic,
            **study_record(study),
            "queries": int(self.outcomes.queries.sum()),
            "solver_queries": int(self.outcomes.solver_queries.sum()),
            **overall,
            "complete_rows": None
            if complete.all()
            else figures_record(study, self.figures, complete),
            **({} if self.cross_check is None else {"cross_check": self.cross_check.to_dict()}),
            "rows": row_records(study, self.outcomes),
        }

    def to_frame(self) -> "pd.DataFrame":
        """One line for each row, with its counterexample in the columns `counterexample.*`."""
        from fannet.report.frames import tolerance_frame

        return tolerance_frame(self)

    def summary(self) -> list[Block]:
        """The result in words and tables, as the terminal and a notebook show it."""
        own = tolerance_summary(self.study, self.outcomes, self.figures, self.arithmetic)
        return own if self.cross_check is None else [*own, *self.cross_check.summary()]

    def _repr_html_(self) -> str:
        return to_html(self.summary())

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
    top = study.levels.top
    figures = Figures(outcomes.proven, outcomes.possible(top), top)
    arithmetic = "real" if study.options.traits.real_only else study.model.scorer.precision
    return ToleranceResult(study, outcomes, figures, arithmetic)
