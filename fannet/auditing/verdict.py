"""What the gaps allow one to say, in numbers: the verdict, and the gate on the gaps.

Two questions are asked of the classes, and of each grouping within the classes. They are never
mixed: a row that is wrong without noise is an ordinary error, and no loss to noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags
from fannet.auditing.gaps import Comparison, Evidence, Gap, Span
from fannet.certifying.result import Gate, read_share
from fannet.regions.levels import Levels
from fannet.reported import Reported
from fannet.study.study import Study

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
    measured: Comparison
    compared: Comparison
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
    def reversed_in(self) -> list[int]:
        """The strata in which the weaker group of `quoted` is shown to be the strongest."""
        gap, compared = self.quoted, self.compared
        if gap is None:
            return []
        strata = len(compared.strata)
        shown = compared.lower[:strata, compared.judged] > 0
        strongest = compared.pairs[:strata, compared.judged, 0] == gap.weaker
        found = np.flatnonzero((shown & strongest).any(axis=1)).tolist()
        return [stratum for stratum in found if stratum != gap.stratum]

    @property
    def _judged_gaps(self) -> list[Gap]:
        return [gap for level in self.compared.judged if (gap := self.compared.gap(level))]


def judge(question: Question, certified: Comparison) -> Judgement:
    """Answer `question` about the sides of a comparison of certified accuracy."""
    measured = certified.among_correct if question is Question.LOSS else certified.without_noise
    return Judgement(question, measured, measured.large_sides(FEWEST_COMPARED), certified.rows > 0)


def almost_none_hold(comparison: Comparison) -> bool:
    """Where next to nothing is certified, every gap is small, however unfair the model."""
    certified = comparison.proven[..., comparison.judged[0]].sum()
    return bool(certified < ALMOST_NONE * comparison.rows.sum())


def _behind(comparison: Comparison, evidence: Evidence) -> Gap:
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


@dataclass(frozen=True, eq=False, repr=False)
class Finding(Reported):
    """One answer on the classes, or on one grouping.

    only_class: the class that the model gives every row, if it does. There is then no answer.
    searched: whether it rests on the rows that a search broke, and on no proof.
    labelled: False if the rows have no true classes, and are held to the model's own answers.
    """

    report_module = "verdicts"

    judgement: Judgement
    levels: Levels
    only_class: str | None = None
    searched: bool = False
    labelled: bool = True

    @property
    def subject(self) -> str:
        return self.judgement.compared.groups.title

    @property
    def state(self) -> State:
        return self.judgement.state if self.only_class is None else State.UNDEFINED

    @property
    def weaker(self) -> str | None:
        """The class or group that is worse off, if one is shown to be."""
        gap = self.judgement.quoted if self.state is State.BIASED else None
        return gap and self.judgement.compared.groups.names[gap.weaker]

    @property
    def headline(self) -> str:
        """The answer in one sentence."""
        return self.to_dict()["headline"]

    @property
    def detail(self) -> str:
        """The figures behind the headline, in sentences."""
        return self.to_dict()["detail"]

    def __repr__(self) -> str:
        return f"Finding({self.subject!r}, {self.state.value!r}, {self.headline!r})"


@dataclass(frozen=True, eq=False)
class Verdict(Reported):
    """Each list has the finding on the classes, then one for each grouping.

    findings: whom noise harms. `state` and `biased` rest on these alone.
    baseline: whom the model gets wrong anyway. Empty if the rows have no true classes.
    """

    report_module = "verdicts"

    findings: tuple[Finding, ...]
    baseline: tuple[Finding, ...]

    @property
    def state(self) -> State:
        return min((finding.state for finding in self.findings), key=list(State).index)

    @property
    def biased(self) -> bool:
        """Whether a gap in loss to noise is shown. False is no proof of fairness: see `state`."""
        return self.state is State.BIASED


class GapFault(Enum):
    """Why a comparison fails the gate."""

    UNDEFINED = auto()
    GROUPS_TOO_SMALL = auto()
    """It is undefined only because the small groups were left out."""
    TOO_WIDE = auto()
    ALMOST_NONE_HOLD = auto()


class GapCheck(NamedTuple):
    """The gate on one comparison. `gated` is the `whole` of it, less the groups left out."""

    whole: Comparison
    gated: Comparison
    fault: GapFault | None


@dataclass(frozen=True, eq=False, repr=False)
class GapGate(Gate):
    """No gap may pass `allowed`. `checks` has that of the classes, then one for each grouping."""

    study: Study
    allowed: Fraction
    min_group: int
    checks: tuple[GapCheck, ...]

    def __bool__(self) -> bool:
        return all(check.fault is None for check in self.checks)


def require_gap(
    classes: Comparison,
    groupings: Sequence[Comparison],
    study: Study,
    most: float | str,
    min_group: int,
) -> GapGate:
    """The gaps in these rows must be at most `most`, however the open rows turn out.

    A group is left out of each class in which it has fewer than `min_group` patients. No class
    is left out of the class gap, since the rare class is often the one that matters.
    """
    allowed = read_share(most, "--require-gap")
    pairs = [(classes, classes), *((whole, whole.large_sides(min_group)) for whole in groupings)]
    checks = (GapCheck(whole, gated, _fault(whole, gated, allowed)) for whole, gated in pairs)
    return GapGate(study, allowed, min_group, tuple(checks))


def _fault(whole: Comparison, gated: Comparison, allowed: Fraction) -> GapFault | None:
    if whole.comparable and not gated.comparable:
        return GapFault.GROUPS_TOO_SMALL
    gap = gated.widest()
    if gap is None:
        return GapFault.UNDEFINED
    if gated.exactly(gap) > allowed:
        return GapFault.TOO_WIDE
    if allowed < 1 and almost_none_hold(gated):
        return GapFault.ALMOST_NONE_HOLD
    return None
