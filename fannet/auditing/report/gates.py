"""An audit's gates. They judge these rows exactly, and open rows count against them."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags
from fannet.auditing.diagnostic import ratios
from fannet.auditing.gaps import GroupGaps
from fannet.auditing.report.diagnostic import TITLES, default_positive
from fannet.auditing.report.gaps import (
    almost_none_text,
    group_name,
    harm_text,
    holding_text,
    judged_text,
    pair_text,
    sides_text,
    size_text,
    who_text,
    why_undefined,
)
from fannet.auditing.report.scope import skipped_by_group
from fannet.auditing.requirements import GAP, LOSS, Requirement
from fannet.auditing.result import Audit, almost_none_hold
from fannet.certifying.result import UNPROVEN, Check
from fannet.data.names import counted, listed
from fannet.report.document import TextTable
from fannet.study.wording import at_text, grid_text, out_of, percent, terms_of

_SHORTFALLS_SHOWN = 6


def check(result: Audit, requirement: Requirement, fewest: int | None) -> Check:
    """Judge one requirement. A group is left out where it has under `fewest` patients."""
    study, certified = result.study, result.certification
    found = UNPROVEN
    if study.options.traits.proves:
        found = (_check_gap if requirement.measure == GAP else _check_share)(
            result, requirement, fewest or 0
        )
    asked, failures = found.requirement, found.failures
    if skipped := study.inputs.skipped:
        asked += f" Not covered, as incomplete: {counted(skipped.rows.sum(), 'row')}."
    if certified.contradicted:
        found, failures = replace(found, table=None), (*failures, str(certified.cross_check))
    return replace(found, rule=str(requirement), requirement=asked, failures=failures)


class Tally(NamedTuple):
    """`part` of `whole` rows in the worst case, among the patients `who`, and the same `at_best`.

    at_best: with no noise; or for a loss, the part that is known to break.
    grouping, patients: for a group, its grouping's title and the size that `--min-group` goes by.
    """

    who: str
    part: int
    whole: int
    at_best: tuple[int, int]
    grouping: str | None
    patients: int


def _positives(result: Audit) -> list[int]:
    """The class of `--positive`; or else the second of two, or each of more."""
    positive = default_positive(result)
    return list(result.performance.worst_calls) if positive is None else [positive]


def _tallies(result: Audit, measure: str) -> Iterator[Tally]:
    """For each class in question: all patients, then each group."""
    study, table, figures = result.study, result.performance, result.certification.figures
    classes, everyone = study.model.classes, np.ones(len(study), bool)
    positives = _positives(result)
    for k in range(len(classes)) if measure == LOSS else positives:
        truly = study.labels == k
        if measure == LOSS:
            right = truly & study.correct
            terms = [right & (own < table.level) for own in (figures.proven, figures.possible)]
            terms = [terms[0], right, terms[1], right]
        else:
            calls = table.worst_calls[k], study.predicted == k
            terms = [
                own > 0 for called in calls for own in ratios(truly, called.astype(float))[measure]
            ]
        # A group's size never depends on the answers, so that wrong ones cannot excuse it.
        sized = {LOSS: truly, "sensitivity": truly, "specificity": ~truly}.get(measure, everyone)
        of_class = f", class {classes[k]}" if measure == LOSS or len(positives) > 1 else ""
        for grouping, who, rows in _groups(result):
            # With no true classes, an answer that a group never gets has nothing to lose.
            never = rows.any() and not truly[rows].any()
            if never and not study.labelled and (grouping or study.model.bands):
                continue
            part, whole, *at_best = (int(np.count_nonzero(own & rows)) for own in terms)
            patients = len(np.unique(study.patients[rows & sized]))
            yield Tally(who + of_class, part, whole, (at_best[0], at_best[1]), grouping, patients)


def _groups(result: Audit) -> Iterator[tuple[str | None, str, Flags]]:
    """Each group's grouping, name and rows. One whose rows were all skipped is still a group."""
    yield None, "all patients", np.ones(len(result.study), bool)
    skipped = skipped_by_group(result)
    for grouping in (group.grouping for group in result.groups):
        gone = [
            name for name, (left, had) in skipped.get(grouping.title, {}).items() if left == had
        ]
        for code, name in enumerate([*grouping.names, *gone]):
            yield grouping.title, group_name(grouping, name), grouping.codes == code


def _check_share(result: Audit, requirement: Requirement, fewest: int) -> Check:
    measure, share = requirement
    every = list(_tallies(result, measure))
    small = [own for own in every if own.grouping and own.patients < fewest]
    judged = [own for own in every if not own.grouping or own.patients >= fewest]

    def shortfall(own: Tally) -> Fraction:
        return (Fraction(own.part, own.whole) - share) * (1 if measure == LOSS else -1)

    short = [own for own in judged if own.whole and shortfall(own) > 0]
    short.sort(key=lambda own: (own.grouping is not None, -shortfall(own)))
    short += [own for own in judged if not own.whole]  # no rows show that these meet anything
    lines = [_line(result, measure, own) for own in short]
    for title in dict.fromkeys(own.grouping for own in small):
        if all(own.grouping != title for own in judged):
            lines.append([f"the groups by {title}", "all left out; lower --min-group", ""])
    failures = tuple(
        f"{_title(measure)} for {who}: {worst}." + (f" Without noise: {clean}." if clean else "")
        for who, worst, clean in lines
    )
    if len(lines) > _SHORTFALLS_SHOWN + 1:
        lines[_SHORTFALLS_SHOWN:] = [[f"and {len(lines) - _SHORTFALLS_SHOWN:,} more", "", ""]]
    headers = ["Not met for", "Worst case", "No noise"][: 2 if measure == LOSS else 3]
    table = TextTable(headers, [line[: len(headers)] for line in lines]) if lines else None
    left_out = [f"{own.who} ({counted(own.patients, 'patient')})" for own in small]
    return Check(_asked(result, requirement) + _left_out_text(left_out, fewest), failures, table)


def _title(measure: str) -> str:
    return TITLES.get(measure, "Loss to noise")


def _line(result: Audit, measure: str, own: Tally) -> list[str]:
    def text(part: int, whole: int) -> str:
        return f"{out_of(part, whole)} ({percent(part, whole)})" if whole else "undefined"

    if not own.whole:
        lacking = {
            "sensitivity": "no positive patient",
            "specificity": "no negative patient",
            "ppv": "no sure positive answer",
            "npv": "no sure negative answer",
            LOSS: f"no {terms_of(result.study).answer}",
        }
        return [own.who, f"undefined, with {lacking[measure]}", ""]
    if measure == LOSS:
        return [own.who, harm_text((own.at_best[0], own.part), own.whole), ""]
    return [own.who, text(own.part, own.whole), text(*own.at_best)]


def _asked(result: Audit, requirement: Requirement) -> str:
    study, table = result.study, result.performance
    if requirement.measure == LOSS:
        asked = f"each class's loss to noise must be at most {requirement.percent}%"
    else:
        classes = _positives(result)
        of = f"class {study.model.classes[classes[0]]}" if len(classes) == 1 else "each class"
        title = TITLES[requirement.measure]
        asked = f"worst-case {title if title.isupper() else title.lower()}, with {of} as positive, "
        asked += f"must be at least {requirement.percent}%"
    asked += f" at {study.levels.phrase(table.level)}{grid_text(study.options.grid)}"
    if study.plan.normal:
        asked += f", within {study.plan.coverage:g} SD"
    return asked + (", for all patients and in each group." if result.groups else ".")


def _left_out_text(sides: list[str], fewest: int) -> str:
    if not sides:
        return ""
    return f" Left out, having under {counted(fewest, 'patient')}: {listed(sides, 12)}."


def _check_gap(result: Audit, requirement: Requirement, fewest: int) -> Check:
    """No class is left out of the class gap, since the rare class is often the one that matters."""
    study = result.study
    pairs = [(group.gap, group.gap.large_sides(fewest)) for group in result.groups]
    if not study.model.bands:
        pairs.insert(0, (result.class_gap, result.class_gap))
    asked = (
        f"no gap in the share of rows that are {terms_of(study).holding} may pass "
        f"{requirement.percent} points {judged_text(result.class_gap, study.levels)}"
        f"{grid_text(study.options.grid)}."
    )
    if absent := [sides_text(whole, whole.rows == 0) for whole, _ in pairs if not whole.rows.all()]:
        asked += f" Not compared: {'; '.join(absent)}."
    small = [(whole, whole.rows > gated.rows) for whole, gated in pairs]
    left_out = [sides_text(whole, sides) for whole, sides in small if sides.any()]
    faults = (_gap_fault(result, *pair, requirement.share, fewest) for pair in pairs)
    return Check(
        asked + _left_out_text(left_out, fewest), tuple(dict.fromkeys(filter(None, faults)))
    )


def _gap_fault(
    result: Audit, whole: GroupGaps, gated: GroupGaps, allowed: Fraction, fewest: int
) -> str | None:
    """Why a comparison fails, if it does. `gated` is the `whole` of it, less the small groups."""
    study, who, gap = result.study, who_text(gated), gated.widest()
    if whole.comparable and not gated.comparable:
        return (
            f"The gap between {who} is undefined: no class has two groups of {fewest:,} patients. "
            "Lower --min-group."
        )
    if gap is None:
        return f"The gap between {who} is undefined: {why_undefined(gated)}."
    if gated.exactly(gap) <= allowed:
        empty = allowed < 1 and almost_none_hold(gated)
        return almost_none_text(gated, study.levels) if empty else None
    rows = f"the {terms_of(study).holding} rows"
    pair = pair_text(gated, gap, at_text(gap.level, study.levels), rows, holding_text)
    told = f"The gap between {who} is {size_text(gated, gap)}. {pair}"
    if not study.labelled:
        return told
    before = gated.exactly(gap._replace(level=0))
    part = "None" if before <= 0 else "All" if before >= gated.exactly(gap) else "Part"
    return f"{told} {part} of that gap is there without noise, from ordinary errors."
