"""An audit's verdict in sentences. `fannet.auditing.result` decides what they may say."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fannet.auditing.gaps import ALPHA, Gap, Span
from fannet.auditing.report.gaps import (
    almost_none_text,
    failing_text,
    holding_text,
    interval_text,
    judged_text,
    member,
    pair_text,
    side,
    sides_text,
    size_text,
    stratum_name,
    who_text,
    why_undefined,
)
from fannet.auditing.result import FEWEST_COMPARED, FEWEST_TO_REASSURE, Judgement, Question, State
from fannet.data.names import counted, listed
from fannet.regions.levels import Levels
from fannet.report.document import Block, Text
from fannet.reported import Record, Reported
from fannet.study.wording import at_text, terms_for


class Words(NamedTuple):
    """How one question is spoken of. `kind` qualifies the rows that it counts."""

    question: str
    measure: str
    kind: str


WORDS = {
    Question.LOSS: Words("Whom does noise harm?", "loss to noise", "correct "),
    Question.BASELINE: Words("Whom does the model get wrong anyway?", "accuracy without noise", ""),
}


@dataclass(frozen=True, eq=False, repr=False)
class Finding(Reported):
    """One answer on the classes, or on one grouping.

    only_class: the class that the model gives every row, if it does. There is then no answer.
    searched: whether it rests on the rows that a search broke, and on no proof.
    labelled: False if the rows have no true classes, and are held to the model's own answers.
    of_bands: whether it would rank bands. Their widths and edges decide that, so it does not.
    """

    judgement: Judgement
    levels: Levels
    only_class: str | None = None
    searched: bool = False
    labelled: bool = True
    of_bands: bool = False

    @property
    def subject(self) -> str:
        return self.judgement.compared.groups.title

    @property
    def state(self) -> State:
        if self.of_bands or self.only_class is not None:
            return State.UNDEFINED
        return self.judgement.state

    @property
    def weaker(self) -> str | None:
        """The class or group that is worse off, if one is shown to be."""
        gap = self.judgement.quoted if self.state is State.BIASED else None
        return gap and self.judgement.compared.groups.names[gap.weaker]

    @property
    def headline(self) -> str:
        """The answer in one sentence."""
        return _sentences(self)[0]

    @property
    def detail(self) -> str:
        """The figures behind the headline, in sentences."""
        return _sentences(self)[1]

    @property
    def figures(self) -> str:
        """For a gap that is more than chance: the shares compared, and who else is worse off."""
        judgement, gap = self.judgement, self.judgement.quoted
        assert gap is not None
        others = (side(judgement.compared, o.stratum, o.weaker) for o in judgement.others_behind)
        also = listed(others, 6)
        return _pair(self, gap) + (also and f" Also worse off than another: {also}.")

    @property
    def brief(self) -> str:
        """The headline, with how large a gap may have gone unseen."""
        if self.state is not State.NO_CLEAR_GAP:
            return self.headline
        most = interval_text(Span(0, self.judgement.largest_possible))
        return f"{self.headline} It could be {most} points."

    def record(self) -> Record:
        headline, detail = _sentences(self)
        return {
            "subject": self.subject,
            "state": self.state.value,
            "headline": headline,
            "detail": detail,
            "weaker": self.weaker,
        }

    def __str__(self) -> str:
        return " ".join(_sentences(self))

    def __repr__(self) -> str:
        return f"Finding({self.subject!r}, {self.state.value!r}, {self.headline!r})"


@dataclass(frozen=True, eq=False)
class Verdict(Reported):
    """Each list has the finding on the classes, then one for each grouping.

    findings: whom noise harms. `state` and `biased` rest on these alone.
    baseline: whom the model gets wrong anyway. Empty if the rows have no true classes.
    """

    findings: tuple[Finding, ...]
    baseline: tuple[Finding, ...]

    @property
    def state(self) -> State:
        states = (finding.state for finding in self.findings if not finding.of_bands)
        return min(states, key=list(State).index, default=State.UNDEFINED)

    @property
    def biased(self) -> bool:
        """Whether a gap in loss to noise is shown. False is no proof of fairness: see `state`."""
        return self.state is State.BIASED

    def record(self) -> Record:
        return {
            "state": self.state.value,
            "biased": self.biased,
            "findings": [finding.record() for finding in self.findings],
            "baseline": [finding.record() for finding in self.baseline],
        }

    @property
    def worse_off(self) -> list[Finding]:
        """The findings that are more than chance, on either question: groups first, then classes.

        Among those, the gap that is surely the largest comes first.
        """

        def rank(finding: Finding) -> tuple[bool, float]:
            compared = finding.judgement.compared
            return not compared.groups.terms, -compared.shown[0].least

        every = self.findings + self.baseline
        return sorted((own for own in every if own.state is State.BIASED), key=rank)

    @property
    def answers(self) -> list[tuple[str, tuple[Finding, ...]]]:
        """Each question with its findings. A model that gives every row one class has none."""
        if self.findings[0].only_class is not None:
            return []
        answers = {Question.LOSS: self.findings, Question.BASELINE: self.baseline}
        return [(WORDS[question].question, own) for question, own in answers.items() if own]

    def summary(self) -> list[Block]:
        blocks: list[Block] = []
        for question, findings in self.answers:
            blocks.append(Text(question, "title"))
            for own in findings:
                role: Literal["warning", "plain"] = "warning" if own.weaker else "plain"
                blocks += [Text(own.headline, role), Text(own.detail, "item")]
        return blocks or [Text(str(self), "warning")]

    def __str__(self) -> str:
        return " ".join(dict.fromkeys(map(str, self.findings + self.baseline)))


def _words(finding: Finding) -> Words:
    words = WORDS[finding.judgement.question]
    return words if finding.labelled else words._replace(kind="")


def _sentences(finding: Finding) -> tuple[str, str]:
    """The headline, and the detail behind it."""
    if finding.only_class is not None:
        return (
            f"No verdict: the model gives every row the class {finding.only_class}.",
            "These rows do not show that it tells one class from another, so a gap would mean "
            "nothing. Check that the model includes its scaler, and that the columns are in order.",
        )
    if finding.of_bands:
        return (
            "Bands are not ranked against each other.",
            "A middle band has two edges, and a narrow one is soon left, so neither shows a bias. "
            "Groups of patients, which --group names, are compared within each band.",
        )
    judgement, levels = finding.judgement, finding.levels
    compared, state, gap = judgement.compared, judgement.state, judgement.quoted
    words, who = _words(finding), who_text(compared)
    if state is State.UNDEFINED:
        headline = f"The gap in {words.measure} between {who} is undefined."
        why = why_undefined(judgement.measured, kind=words.kind)
        return headline, f"In this table, {why}."
    too_few_rows = f"Too few rows to tell whether {who} differ in {words.measure}."
    searched = finding.searched and judgement.question is Question.LOSS
    if searched and state is State.TOO_FEW_CERTIFIED:
        headline = f"Too many rows were found to break to compare {who}."
        detail = f"Nearly every {words.kind}row was, so a small gap shows nothing."
    elif gap is None:
        headline, detail = too_few_rows, ""
    elif state is State.BIASED:
        headline, detail = _worse_off(judgement, gap), _shown_gap(finding, gap)
    elif state is State.TOO_FEW_CERTIFIED and judgement.question is Question.BASELINE:
        headline = f"Too few rows are right to compare the accuracy of {who}."
        right, rows = int(compared.proven[..., 0].sum()), counted(compared.rows.sum(), "row")
        detail = f"The model gets only {right:,} of {rows} right, so a small gap shows nothing."
    elif state is State.TOO_FEW_CERTIFIED:
        headline = f"Too few rows are certified to compare {who}."
        detail = almost_none_text(compared, levels, words.kind)
    elif state is State.OPEN_ROWS:
        headline = f"Too many rows are still open to compare {who}."
        detail = _unclear_gap(finding, gap)
    else:
        no_gap = f"No clear gap in {words.measure} between {who}."
        headline = no_gap if state is State.NO_CLEAR_GAP else too_few_rows
        detail = _unclear_gap(finding, gap)
    if searched:
        detail += " This rests on a search, which may miss rows that break."
    detail = " ".join(filter(None, [detail, *_small_sides(judgement, words.kind)]))
    return headline, detail


def _worse_off(judgement: Judgement, gap: Gap) -> str:
    compared = judgement.compared
    weaker, stronger = member(compared, gap.weaker), member(compared, gap.stronger)
    told = f"the model is wrong more often for {weaker} than for {stronger}"
    if judgement.question is Question.LOSS:
        told = f"noise harms {weaker} more than {stronger}"
    if len(compared.strata) > 1 and compared.shown[0].stratum is not None:
        return f"Among patients of {stratum_name(compared, gap.stratum)}, {told}."
    return f"{told[0].upper()}{told[1:]}."


def _shown_gap(finding: Finding, gap: Gap) -> str:
    on_average = finding.judgement.compared.shown[0].stratum is None
    start = "Over all classes together, the" if on_average else "The"
    return (
        f"{finding.figures} {start} gap is more than chance: with {1 - ALPHA:.0%} confidence, it "
        f"is {interval_text(gap.interval)} points in patients like these."
    )


def _unclear_gap(finding: Finding, gap: Gap) -> str:
    judgement, levels = finding.judgement, finding.levels
    compared = judgement.compared
    if gap.size.high:
        largest = "The largest gap" if len(compared.judged) > 1 else "The gap"
        detail = f"{largest} is {size_text(compared, gap)}. {_pair(finding, gap)}"
        if gap.size.low == gap.size.high:
            detail += " Chance could explain that."
    elif judgement.question is Question.LOSS:
        detail = f"No gap shows in these rows {judged_text(compared, levels)}."
    else:
        detail = "No gap shows in these rows."
    possible = interval_text(Span(0, judgement.largest_possible))
    return f"{detail} In other patients like these, the gap could be {possible} points."


def _pair(finding: Finding, gap: Gap) -> str:
    judgement = finding.judgement
    if judgement.question is Question.BASELINE:
        return pair_text(
            judgement.compared, gap, "Without noise", "the right answers", holding_text
        )
    terms = terms_for(finding.labelled, not finding.searched)
    rows = f"the {terms.answer}s {'found to' if finding.searched else 'that can'} {terms.harm}"
    return pair_text(
        judgement.compared, gap, at_text(gap.level, finding.levels), rows, failing_text
    )


def _small_sides(judgement: Judgement, kind: str) -> list[str]:
    """Name the sides that were left out, and those that are too small to reassure."""
    measured, told = judgement.measured, []
    if judgement.left_out.any():
        sides = sides_text(measured, judgement.left_out, kind)
        told.append(f"Not compared, having under {FEWEST_COMPARED} patients: {sides}.")
    patients = judgement.compared.patients
    few = np.argwhere((patients > 0) & (patients < FEWEST_TO_REASSURE)).tolist()
    if few and judgement.state is not State.BIASED:
        sides = listed((side(measured, stratum, group) for stratum, group in few), 3)
        told.append(f"Fewer than {FEWEST_TO_REASSURE} patients: {sides}.")
    return told
