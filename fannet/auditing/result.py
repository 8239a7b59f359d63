"""The numbers of an audit: group bias, and the grounds of the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import cached_property

import numpy as np

from fannet.arrays import Flags, Ints
from fannet.auditing.diagnostic import DiagnosticTable
from fannet.auditing.gaps import ALPHA, Gap, GroupGaps, SignificantGap, Span, measure_gaps, together
from fannet.auditing.grouping import Grouping
from fannet.auditing.options import AuditOptions
from fannet.certifying.outcomes import Figures
from fannet.certifying.result import ToleranceResult
from fannet.counting import Flips, RobustnessBias
from fannet.regions.levels import Level
from fannet.study.study import Study

# Group bias: the group gap, and the DRDP and DREO of Franco, Oneto and Anguita (ESANN 2023).


@dataclass(frozen=True, eq=False)
class Parity:
    """How groups differ when the class at position `positive` is the positive one.

    drdp: in the share of all rows that are proven to get the positive label.
    base_rates: in the share that truly have it, which DRDP cannot tell from bias.
    """

    positive: int
    drdp: GroupGaps
    base_rates: GroupGaps


@dataclass(frozen=True, eq=False)
class GroupBias:
    """What an audit finds about one grouping.

    gap: certified accuracy, compared within each class. In the positive class, that is DREO.
    parity: by positive label.
    frozen: each group's share of noisy cells that cannot move.
    """

    gap: GroupGaps
    parity: dict[str, Parity]
    frozen: tuple[float, ...]

    @property
    def grouping(self) -> Grouping:
        return self.gap.groups


def class_grouping(study: Study) -> Grouping:
    return Grouping("class", study.model.classes, study.labels)


def gaps_in(
    study: Study,
    figures: Figures,
    groups: Grouping,
    *,
    within: Grouping | None = None,
    alpha: float = ALPHA,
) -> GroupGaps:
    """`measure_gaps`, with the study's patients, level and seed.

    Where nothing is proven, the sides are compared on the rows that were found to break.
    """
    if not study.options.traits.proves:
        figures = Figures(figures.possible, figures.possible, figures.top)
    return measure_gaps(
        figures,
        groups,
        within=within,
        patients=study.patients,
        at=study.options.at_level,
        alpha=alpha,
        seed=study.options.seed,
    )


def group_bias(
    study: Study,
    certified: Figures,
    kept: Figures,
    grouping: Grouping,
    positives: Sequence[int],
    alpha: float = ALPHA,
) -> GroupBias:
    """`kept` says how far each row keeps the label that the model gives it, right or wrong."""
    strata = Grouping("band" if study.model.bands else "class", study.model.classes, study.labels)
    gap = gaps_in(study, certified, grouping, within=strata, alpha=alpha)
    parity = {study.model.classes[k]: _parity(study, kept, grouping, k) for k in positives}
    frozen = np.bincount(grouping.codes, study.frozen.mean(axis=1)) / grouping.sizes
    return GroupBias(gap, parity, tuple(frozen.tolist()))


def _parity(study: Study, kept: Figures, grouping: Grouping, positive: int) -> Parity:
    def if_positive(levels: Ints) -> Ints:
        return np.where(study.predicted == positive, levels, -1)

    proven_positive = Figures(if_positive(kept.proven), if_positive(kept.possible), kept.top)
    truly = np.where(study.labels == positive, 1, -1)
    base_rates = measure_gaps(
        Figures(truly, truly, 1), grouping, patients=study.patients, seed=study.options.seed
    )
    return Parity(positive, gaps_in(study, proven_positive, grouping), base_rates)


# What the gaps allow one to say, in numbers: the grounds of the verdict.
#
# Two questions are asked of the classes, and of each grouping within the classes. They are never
# mixed: a row that is wrong without noise is an ordinary error, and no loss to noise.


FEWEST_COMPARED = 10
"""A side with fewer patients is named, and is neither compared nor quoted."""
FEWEST_TO_REASSURE = 20
"""Finding no gap says too little, unless two sides in each class have this many patients."""
ALMOST_NONE = 0.1


class Question(Enum):
    LOSS = auto()
    """Whom does noise harm? Compares the share of the correct rows that can be broken."""
    BASELINE = auto()
    """Whom does the model get wrong anyway? Compares accuracy without noise."""


class State(StrEnum):
    """In the order in which one finding outranks another."""

    BIASED = "biased"
    TOO_FEW_CERTIFIED = "too_few_certified"
    OPEN_ROWS = "open_rows"
    TOO_FEW_ROWS = "too_few_rows"
    UNDEFINED = "undefined"
    NO_CLEAR_GAP = "no_clear_gap"


@dataclass(frozen=True, eq=False)
class Judgement:
    """The answer to one `question`. A side is a class, or a group within a class.

    measured: the question's measure, on every side.
    compared: the same on the sides with enough patients, which the `state` rests on.
    present [strata, groups]: the sides that have rows in the table, right or wrong.
    """

    question: Question
    measured: GroupGaps
    compared: GroupGaps
    present: Flags

    @property
    def left_out(self) -> Flags:
        """[strata, groups]: the sides that are too small to compare."""
        return self.present & (self.compared.rows == 0)

    @property
    def state(self) -> State:
        if not self.measured.comparable:
            return State.UNDEFINED
        if not self.compared.comparable:
            return State.TOO_FEW_ROWS
        if self.compared.evidence:
            return State.BIASED
        if almost_none_hold(self.compared):
            return State.TOO_FEW_CERTIFIED
        if max(gap.size.high - gap.size.low for gap in self._judged_gaps) >= ALMOST_NONE:
            return State.OPEN_ROWS
        large = (self.compared.patients >= FEWEST_TO_REASSURE).sum(axis=1)
        if (large[self.present.sum(axis=1) > 1] < 2).any():
            return State.TOO_FEW_ROWS
        return State.NO_CLEAR_GAP

    @property
    def quoted(self) -> Gap | None:
        """The gap to show: the surest that is more than chance, or else the largest."""
        evidence = self.compared.evidence
        return _behind(self.compared, evidence) if evidence else self.compared.widest()

    @property
    def largest_possible(self) -> float:
        """How large a gap could be in other patients like these, at any judged level."""
        return max(gap.interval.high for gap in self._judged_gaps)

    @property
    def others_behind(self) -> list[SignificantGap]:
        """The sides that are worse off by more than chance, besides that of `quoted`.

        A group is named either over all classes or within some, whichever is the surer.
        """
        surest: dict[int, SignificantGap] = {}
        shown = [
            own
            for own in self.compared.shown
            if (surest.setdefault(own.weaker, own).stratum is None) == (own.stratum is None)
        ]
        return shown[1:]

    @property
    def _judged_gaps(self) -> list[Gap]:
        return [gap for level in self.compared.judged if (gap := self.compared.gap(level))]


def judge(family: Sequence[GroupGaps], questions: Sequence[Question]) -> list[Judgement]:
    """Answer each question about each comparison of certified accuracy, at one risk for all."""
    asked = [(question, certified) for question in questions for certified in family]
    measured = [
        certified.among_correct if question is Question.LOSS else certified.without_noise
        for question, certified in asked
    ]
    compared = together([each.large_sides(FEWEST_COMPARED) for each in measured]) if asked else []
    return [
        Judgement(question, measured[k], compared[k], certified.rows > 0)
        for k, (question, certified) in enumerate(asked)
    ]


def almost_none_hold(comparison: GroupGaps) -> bool:
    """Where next to nothing is certified, every gap is small, however unfair the model."""
    certified = comparison.proven[..., comparison.judged[0]].sum()
    return bool(certified < ALMOST_NONE * comparison.rows.sum())


def _behind(comparison: GroupGaps, evidence: SignificantGap) -> Gap:
    """The gap between the two groups of `evidence`, in the stratum that shows it best."""
    level, stratum, stronger, weaker, least = evidence

    def size(stratum: int) -> Span:
        strong, weak = (
            np.array(comparison.holding(stratum, group, level)) / comparison.rows[stratum, group]
            for group in (stronger, weaker)
        )
        return Span(float(strong[0] - weak[1]), float(strong[1] - weak[0]))

    if stratum is None:
        shared = np.flatnonzero(comparison.rows[:, [stronger, weaker]].all(axis=1))
        stratum = max(map(int, shared), key=size)
    largest = comparison.gap(level, evidence.stratum)
    assert largest is not None
    return Gap(level, stratum, size(stratum), Span(least, largest.interval.high), stronger, weaker)


# The numbers of an audit. `AuditResult` adds the verdict and the words.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit:
    """Who breaks sooner, by how much, and through which measurements.

    certification: what `fannet.certify` gives.
    flips, bias: the counts of counterexamples, and the B_R figures built on them.
    class_gap: certified accuracy, class against class.
    groups: one for each grouping that was asked for.
    kept: how far each row keeps its label, right or wrong; None unless there are groups.
    sensitivity: for each noisy feature, the tolerances when it alone is noisy.
    performance: sensitivity, specificity, PPV and NPV, for all rows and for each group.
    about: the user's own text for the report.
    """

    options: AuditOptions
    certification: ToleranceResult
    flips: Flips
    bias: RobustnessBias
    class_gap: GroupGaps
    groups: tuple[GroupBias, ...]
    kept: Figures | None
    sensitivity: dict[str, Figures]
    performance: DiagnosticTable
    about: str = ""

    @property
    def study(self) -> Study:
        return self.certification.study

    @property
    def tolerance(self) -> Level | None:
        """The highest level at which every correct row is proven; None if no row is correct."""
        return self.certification.tolerance

    @property
    def focus(self) -> int:
        """The level for figures that are given at one level only: that of `at`, or the highest."""
        return self.study.options.at_level or self.study.levels.top

    @property
    def class_gap_among_correct(self) -> GroupGaps:
        """The class gap on the correct rows, which is the gap in loss to noise."""
        return self.class_gap.among_correct

    @property
    def comparisons(self) -> list[GroupGaps]:
        """Certified accuracy among the classes, then among the groups of each grouping."""
        return [self.class_gap, *(group.gap for group in self.groups)]

    @cached_property
    def _judgements(self) -> list[Judgement]:
        """The classes have one risk of a false alarm, and all the groupings share another."""
        questions = list(Question) if self.study.labelled else [Question.LOSS]
        return [*judge([self.class_gap], questions), *judge(self.comparisons[1:], questions)]

    @property
    def losses(self) -> list[Judgement]:
        """For each of the `comparisons`, the numbers that say whom noise harms."""
        return [each for each in self._judgements if each.question is Question.LOSS]

    @property
    def baselines(self) -> list[Judgement]:
        """For each of the `comparisons`, those that say whom the model gets wrong anyway."""
        return [each for each in self._judgements if each.question is Question.BASELINE]

    @property
    def only_class(self) -> str | None:
        """The class that the model gives every row, if there is one. It then gets no verdict."""
        predicted = self.study.predicted
        if self.study.model.bands or (predicted != predicted[0]).any():
            return None
        return self.study.model.classes[int(predicted[0])]
