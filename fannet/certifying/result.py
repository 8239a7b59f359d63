"""The result of certifying a table, and the pass-or-fail checks that users put in their CI."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fannet.arrays import Floats
from fannet.certifying.outcomes import STATUSES, Between, Figures, Outcomes, Status
from fannet.certifying.summary import (
    CAVEAT,
    class_blocks,
    found_text,
    headline,
    search_blocks,
    weakest_blocks,
)
from fannet.certifying.wording import (
    accuracy_text,
    figures_record,
)
from fannet.data.names import quoted
from fannet.data.roles import positions_among
from fannet.engines.protocol import HURRIED
from fannet.errors import InputError
from fannet.regions.levels import Level
from fannet.report.document import Block, Text, TextTable
from fannet.reported import (
    FORMATS,
    ROWS_AT_ONCE,
    Record,
    Reported,
)
from fannet.study.options import Options
from fannet.study.records import (
    study_record,
)
from fannet.study.study import Study
from fannet.study.wording import (
    grid_text,
    scope_blocks,
    terms_of,
    warning_blocks,
)

if TYPE_CHECKING:
    import pandas as pd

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
        options, flag = self.study.options, "--require-certified"
        needed, level = read_share(share, flag), gate_level(options, flag, at)
        if not options.traits.proves:
            return UNPROVEN
        requirement = (
            f"{float(needed * 100):.15g}% of each class must be {terms_of(self.study).holding} at "
            f"{options.levels.phrase(level)}{grid_text(options.grid)}."
        )
        failures = (
            _shortfall(label, figures, needed, level)
            for label, figures in self.by_class.items()
            if figures.certified(level).low < needed * max(len(figures), 1)
        )
        return Check(requirement, tuple(failures))

    def record(self) -> Record:
        study, figures, second = self.study, self.figures, self.cross_check
        overall = figures_record(study, figures, np.ones(len(study), bool))
        complete = None if study.complete.all() else figures_record(study, figures, study.complete)
        return {
            "format": FORMATS["tolerance"],
            "tolerance": overall.pop("tolerance"),
            "tolerance_at_most": overall.pop("tolerance_at_most"),
            "arithmetic": self.arithmetic,
            **study_record(study),
            "unfinished": self.unfinished,
            "warnings": list(self.warnings),
            "queries": int(self.outcomes.queries.sum()),
            "solver_queries": int(self.outcomes.solver_queries.sum()),
            **overall,
            "complete_rows": complete,
            **({} if second is None else {"cross_check": second.to_dict()}),
            "rows": row_records(study, self.outcomes),
        }

    def summary(self) -> list[Block]:
        study, proves = self.study, self.study.options.traits.proves
        return [
            *(self._proof_opening() if proves else self._search_opening()),
            *weakest_blocks(study, self.outcomes, self.figures),
            *scope_blocks(study, self.arithmetic),
            *([] if self.cross_check is None else self.cross_check.summary()),
        ]

    def _proof_opening(self) -> list[Block]:
        study, figures = self.study, self.figures
        return [
            Text(f"Noise tolerance of {study.model.name} on {study.table.name}", "title"),
            *warning_blocks(self.warnings),
            TextTable((), headline(study, self.outcomes, figures), "<<"),
            *class_blocks(study, figures),
        ]

    def _search_opening(self) -> list[Block]:
        study, figures, levels = self.study, self.figures, self.study.levels
        found = (
            f"{found_text(figures, levels.top)} rows, by noise up to {levels.phrase(levels.top)}"
        )
        if figures.least and figures.least.high < levels.top:
            found += f"; the first at {levels.text(figures.least.high + 1)}"
        facts = [("Found to break", found)]
        if study.labelled:
            facts.insert(0, ("Accuracy", accuracy_text(figures)))
        return [
            Text(
                f"Search for counterexamples of {study.model.name} on {study.table.name}", "title"
            ),
            *warning_blocks(self.warnings),
            TextTable((), facts, "<<"),
            Text(CAVEAT),
            *search_blocks(study, figures),
        ]

    def to_frame(self) -> "pd.DataFrame":
        from fannet.certifying.frames import tolerance_frame  # loads pandas

        return tolerance_frame(self.study, self.outcomes)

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

    def __bool__(self) -> bool:
        return not self.failures

    @property
    def requirement(self) -> str:
        """What was asked, in words."""
        raise NotImplementedError

    @property
    def failures(self) -> tuple[str, ...]:
        """Each way in which that is not met, in words."""
        raise NotImplementedError

    def record(self) -> Record:
        failures = list(self.failures)
        return {"passed": bool(self), "requirement": self.requirement, "failures": failures}

    def summary(self) -> list[Block]:
        return [Text(str(self), "plain" if self else "warning")]

    def __str__(self) -> str:
        return " ".join([f"{'Passed' if self else 'FAILED'}: {self.requirement}", *self.failures])

    def __repr__(self) -> str:
        return f"Gate(requirement={self.requirement!r}, failures={self.failures!r})"


@dataclass(frozen=True, eq=False, repr=False)
class Check(Gate):
    """One requirement, judged. A `table` shows the failures in place of their sentences.

    rule: the requirement as `--require` writes it.
    """

    requirement: str = ""
    failures: tuple[str, ...] = ()
    table: TextTable | None = None
    rule: str | None = None

    def summary(self) -> list[Block]:
        if self:
            return super().summary()
        details = [self.table] if self.table else [Text(own, "item") for own in self.failures]
        return [Text(f"FAILED: {self.requirement}", "warning"), *details]


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Gate):
    """A gate that passes if all its `checks` do."""

    checks: tuple[Check, ...]

    @property
    def requirement(self) -> str:
        return " ".join(check.requirement for check in self.checks)

    @property
    def failures(self) -> tuple[str, ...]:
        return tuple(failure for check in self.checks for failure in check.failures)

    def record(self) -> Record:
        checks = [{"rule": check.rule, **check.record()} for check in self.checks]
        return super().record() | {"checks": checks}

    def summary(self) -> list[Block]:
        return [block for check in sorted(self.checks, key=bool) for block in check.summary()]

    def __str__(self) -> str:
        return " ".join(map(str, sorted(self.checks, key=bool)))


UNPROVEN = Check(
    "this gate asks for proofs.",
    ("A search gives none. Use another --engine, with a model that it takes.",),
)


def _shortfall(label: str, figures: Figures, share: Fraction, level: int) -> str:
    """What a class lacks, and how much of that it lacks before any noise."""
    if not len(figures):
        return f"Class {label} has no rows in the table."
    needed, (low, high) = math.ceil(share * len(figures)), figures.certified(level)
    told = f"Class {label} has {low:,} of {len(figures):,}"
    if high > low:
        told += f", and {high - low:,} more still open"
    told += f". That is {needed - low:,} too few"
    if figures.correct >= needed:
        return f"{told}; without noise it has enough."
    return f"{told}; even without noise it has {needed - figures.correct:,} too few."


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


def gate_level(options: Options, asked_by: str, at: float | None = None) -> int:
    level = options.at_level if at is None else options.levels.index_of(at)
    if level is None:
        raise InputError(f"{asked_by} needs the noise level to hold at. Add --at.")
    return level


def row_records(study: Study, outcomes: Outcomes) -> Iterator[Record]:
    """The record of each row. Only `ROWS_AT_ONCE` of them exist at a time."""
    for start in range(0, len(outcomes), ROWS_AT_ONCE):
        part = np.arange(start, min(start + ROWS_AT_ONCE, len(outcomes)))
        yield from _some_row_records(study, outcomes.take(part))


def _some_row_records(study: Study, outcomes: Outcomes) -> list[Record]:
    classes, levels = study.model.classes, [study.levels[0], *study.levels.values]
    statuses, rows = [status.value for status in STATUSES], outcomes.row.tolist()
    labels, predicted = study.labels[rows].tolist(), study.predicted[rows].tolist()
    status, proven = outcomes.status.tolist(), outcomes.proven.tolist()
    unsafe = outcomes.first_unsafe().tolist()
    numbers = study.table.row_numbers[rows].tolist()
    records: list[Record] = [
        {
            "row": numbers[k],
            **({} if study.ids is None else {"id": study.ids[row]}),
            "label": classes[labels[k]] if study.labelled else None,
            "predicted": classes[predicted[k]],
            "status": statuses[status[k]],
            "tolerance": None if proven[k] < 0 else levels[proven[k]],
            "tolerance_at_most": levels[unsafe[k] - 1] if unsafe[k] else None,
            "reason": outcomes.reason[k],
            "counterexample": None,
            "close_call": None,
        }
        for k, row in enumerate(rows)
    ]

    def named(places: list[int], points: Floats) -> Iterator[tuple[int, Record]]:
        inputs = study.inputs.named([rows[k] for k in places], points) if places else []
        return zip(places, inputs, strict=True)

    broken, rivals = outcomes.broken.tolist(), outcomes.predicted.tolist()
    places = np.flatnonzero(outcomes.broken).tolist()
    for k, values in named(places, outcomes.point[places]):
        records[k]["counterexample"] = {
            "level": levels[broken[k]],
            "predicted": classes[rivals[k]],
            "input": values,
        }
    if study.plan.errors:
        told = study.causes(outcomes.row[places], outcomes.broken[places], outcomes.point[places])
        for k, cause in zip(places, told, strict=True):
            records[k]["counterexample"]["cause"] = cause
    places = [k for k, point in enumerate(outcomes.close) if point is not None]
    for k, values in named(places, np.array(outcomes.close[places].tolist())):
        records[k]["close_call"] = {"level": levels[proven[k] + 1], "input": values}
    return records
