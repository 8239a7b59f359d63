"""The verdict in sentences. `judgement.py` decides what they may say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fannet.auditing.gaps import RISK, Gap, Span
from fannet.auditing.judgement import (
    FEWEST_COMPARED,
    FEWEST_TO_REASSURE,
    Judgement,
    Question,
    State,
)
from fannet.auditing.phrases import (
    almost_none_text,
    failing_text,
    interval_text,
    judged_text,
    member,
    pair_text,
    side,
    sides_text,
    size_text,
    who_text,
    why_undefined,
)
from fannet.data.names import counted, listed
from fannet.regions.levels import Levels


class Words(NamedTuple):
    """How one question is spoken of. `kind` qualifies the rows that it counts."""

    question: str
    measure: str
    kind: str


WORDS = {
    Question.LOSS: Words("Whom does noise harm?", "loss to noise", "correct "),
    Question.BASELINE: Words("Whom does the model get wrong anyway?", "accuracy without noise", ""),
}


@dataclass(frozen=True)
class Finding:
    """One answer on the classes, or on one grouping: a `headline`, and the `detail` behind it.

    weaker: the class or group that is worse off, if one is shown to be.
    """

    subject: str
    state: State
    headline: str
    detail: str
    weaker: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"state": self.state.value}


@dataclass(frozen=True)
class Verdict:
    """Each list has the finding on the classes, then one for each grouping.

    findings: whom noise harms. `state` and `biased` rest on these alone.
    baseline: whom the model gets wrong anyway.
    """

    findings: tuple[Finding, ...]
    baseline: tuple[Finding, ...]

    @property
    def state(self) -> State:
        return min((finding.state for finding in self.findings), key=list(State).index)

    @property
    def biased(self) -> bool:
        """Whether a gap in loss to noise is shown. False is no proof of fairness: see `state`."""
        return self.state is State.BIASED

    def __str__(self) -> str:
        told = (f"{each.headline} {each.detail}" for each in self.findings + self.baseline)
        return " ".join(dict.fromkeys(told))

    def to_dict(self) -> dict[str, Any]:
        return {
            "state": self.state.value,
            "biased": self.biased,
            "findings": [finding.to_dict() for finding in self.findings],
            "baseline": [finding.to_dict() for finding in self.baseline],
        }


def verdict_on(
    losses: Sequence[Judgement], baselines: Sequence[Judgement], levels: Levels
) -> Verdict:
    return Verdict(
        tuple(_finding(judgement, levels) for judgement in losses),
        tuple(_finding(judgement, levels) for judgement in baselines),
    )


def no_verdict(subjects: Sequence[str], only_class: str) -> Verdict:
    """For a model that gives every row `only_class`."""
    headline = f"No verdict: the model gives every row the class {only_class}."
    detail = (
        "These rows do not show that it tells one class from another, so a gap would mean nothing. "
        "Check that the model includes its scaler, and that the columns are in order."
    )
    findings = tuple(Finding(subject, State.UNDEFINED, headline, detail) for subject in subjects)
    return Verdict(findings, findings)


def _finding(judgement: Judgement, levels: Levels) -> Finding:
    compared, state, gap = judgement.compared, judgement.state, judgement.quoted
    words, who, weaker = WORDS[judgement.question], who_text(compared), None
    if state is State.UNDEFINED:
        headline = f"The gap in {words.measure} between {who} is undefined."
        why = why_undefined(judgement.measured, kind=words.kind)
        return Finding(compared.groups.title, state, headline, f"In this table, {why}.")
    too_few_rows = f"Too few rows to tell whether {who} differ in {words.measure}."
    if gap is None:
        headline, detail = too_few_rows, ""
    elif state is State.BIASED:
        headline, detail = _worse_off(judgement, gap), _shown_gap(judgement, gap, levels)
        weaker = compared.groups.names[gap.weaker]
    elif state is State.TOO_FEW_CERTIFIED and judgement.question is Question.BASELINE:
        headline = f"Too few rows are right to compare the accuracy of {who}."
        right, rows = int(compared.proven[..., 0].sum()), counted(compared.rows.sum(), "row")
        detail = f"The model gets only {right:,} of {rows} right, so a small gap shows nothing."
    elif state is State.TOO_FEW_CERTIFIED:
        headline = f"Too few rows are certified to compare {who}."
        detail = almost_none_text(compared, levels, words.kind)
    elif state is State.OPEN_ROWS:
        headline = f"Too many rows are still open to compare {who}."
        detail = f"{_unclear_gap(judgement, gap, levels)} A longer --timeout may help."
    else:
        no_gap = f"No clear gap in {words.measure} between {who}."
        headline = no_gap if state is State.NO_CLEAR_GAP else too_few_rows
        detail = _unclear_gap(judgement, gap, levels)
    detail = " ".join(filter(None, [detail, *_small_sides(judgement)]))
    return Finding(compared.groups.title, state, headline, detail, weaker)


def _worse_off(judgement: Judgement, gap: Gap) -> str:
    compared = judgement.compared
    told = "is misclassified more often, even without noise"
    if judgement.question is Question.LOSS:
        told = f"breaks sooner than {member(compared, gap.stronger)}"
    weaker = member(compared, gap.weaker)
    if compared.groups.terms:
        return f"The group {weaker} {told}."
    return f"{weaker[0].upper()}{weaker[1:]} {told}."


def _shown_gap(judgement: Judgement, gap: Gap, levels: Levels) -> str:
    compared = judgement.compared
    on_average = compared.evidence is not None and compared.evidence.stratum is None
    detail = (
        f"{_pair(judgement, gap, levels)} "
        f"{'Over all classes together, that' if on_average else 'That'} is more than chance: with "
        f"{1 - RISK:.0%} confidence, the gap in patients like these is "
        f"{interval_text(gap.interval)} points."
    )
    if strata := judgement.reversed_in:
        classes = listed(f"class {compared.strata.names[stratum]}" for stratum in strata)
        detail += f" Within {classes}, though, {member(compared, gap.weaker)} is the better off."
    return detail


def _unclear_gap(judgement: Judgement, gap: Gap, levels: Levels) -> str:
    compared = judgement.compared
    if gap.size.high:
        largest = "The largest gap" if len(compared.judged) > 1 else "The gap"
        detail = f"{largest} is {size_text(gap.size)}. {_pair(judgement, gap, levels)}"
        if gap.size.low == gap.size.high:
            detail += " Chance could explain that."
    elif judgement.question is Question.LOSS:
        detail = f"No gap shows in these rows {judged_text(compared, levels)}."
    else:
        detail = "No gap shows in these rows."
    possible = interval_text(Span(0, judgement.largest_possible))
    return f"{detail} In other patients like these, the gap could be {possible} points."


def _pair(judgement: Judgement, gap: Gap, levels: Levels) -> str:
    if judgement.question is Question.LOSS:
        when, rows = f"At {levels.text(gap.level)} noise", "the correct rows that can be broken"
    else:
        when, rows = "Without noise", "the misclassified rows"
    return pair_text(judgement.compared, gap, when, rows, failing_text)


def _small_sides(judgement: Judgement) -> list[str]:
    """Name the sides that were left out, and those that are too small to reassure."""
    measured, kind, told = judgement.measured, WORDS[judgement.question].kind, []
    if judgement.left_out.any():
        sides = sides_text(measured, judgement.left_out, kind)
        told.append(f"Not compared, having under {FEWEST_COMPARED} patients: {sides}.")
    patients = judgement.compared.patients
    few = np.argwhere((patients > 0) & (patients < FEWEST_TO_REASSURE)).tolist()
    if few and judgement.state is not State.BIASED:
        sides = listed((side(measured, stratum, group) for stratum, group in few), 3)
        told.append(f"Fewer than {FEWEST_TO_REASSURE} patients: {sides}.")
    return told
