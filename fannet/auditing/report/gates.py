"""An audit's gates. They judge these rows exactly, and open rows count against them."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fannet.arrays import Ints
from fannet.auditing.diagnostic import ratios
from fannet.auditing.gaps import GroupGaps
from fannet.auditing.grouping import Grouping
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
from fannet.certifying.wording import breaking
from fannet.data.matching import shares_text
from fannet.data.names import counted, listed
from fannet.report.document import TextTable
from fannet.study.wording import at_text, grid_text, out_of, percent, terms_of

_SHORTFALLS_SHOWN = 6


def check(result: Audit, requirement: Requirement, fewest: int) -> Check:
    """Judge one requirement. A group is left out where it has under `fewest` patients."""
    study, certified = result.study, result.certification
    judge = _check_gap if requirement.measure == GAP else _check_share
    found = judge(result, requirement, fewest) if study.options.traits.proves else UNPROVEN
    if skipped := study.inputs.skipped:
        sides = [("class", skipped.by_class)]
        sides += [(grouping.title, own) for grouping, own in skipped_by_group(result)]
        where = "".join(f" By {title}: {shares_text(own)}." for title, own in sides if own)
        note = f"Not covered, as incomplete: {counted(skipped.rows.sum(), 'row')}.{where}"
        found = replace(found, requirement=f"{found.requirement} {note}")
    if certified.contradicted:
        found = replace(found, failures=(*found.failures, str(certified.cross_check)), table=None)
    return replace(found, rule=str(requirement))


class Tally(NamedTuple):
    """A measure among the patients `who`, in a group of `grouping` or else in the whole table.

    patients: those whose wrong answers would count against it.
    share: in the worst case. None if no rows could show that it meets anything.
    cells: in words, the worst case and any figure without noise.
    """

    who: str
    grouping: Grouping | None
    patients: int
    share: Fraction | None
    cells: list[str]


def _positives(result: Audit) -> list[int]:
    """The class of `--positive`; or else the second of two, or each of more."""
    positive = default_positive(result)
    return list(result.performance.worst_calls) if positive is None else [positive]


def _tallies(result: Audit, measure: str) -> Iterator[Tally]:
    """For each class in question: all patients, then each group."""
    study, groups = result.study, list(_groups(result))
    classes = range(len(study.model.classes)) if measure == LOSS else _positives(result)
    for k in classes:
        # This never depends on the answers, so that wrong ones cannot excuse a group.
        at_risk = (study.labels == k) ^ (measure in ("specificity", "ppv"))
        of_class = f", class {study.model.classes[k]}" if len(classes) > 1 else ""
        for grouping, who, rows in groups:
            patients = len(np.unique(study.patients[rows][at_risk[rows]]))
            if patients:
                figure = (
                    _loss(result, k, rows) if measure == LOSS else _rate(result, measure, k, rows)
                )
            elif study.labelled or not len(rows) or not (grouping or study.model.bands):
                outside = "outside" if measure in ("specificity", "ppv") else "of"
                figure = None, [f"undefined: no patient {outside} class {study.model.classes[k]}"]
            else:  # with no true classes, an answer that a group never gets has nothing to lose
                continue
            yield Tally(who + of_class, grouping, patients, *figure)


def _loss(result: Audit, label: int, rows: Ints) -> tuple[Fraction | None, list[str]]:
    figures = result.certification.figures.among(rows[result.study.labels[rows] == label])
    if not figures.correct:
        return None, ["undefined: no right answer"]
    broken = breaking(figures, result.performance.level)
    return Fraction(broken.high, figures.correct), [harm_text(broken, figures.correct)]


def _rate(
    result: Audit, measure: str, positive: int, rows: Ints
) -> tuple[Fraction | None, list[str]]:
    study, shares, cells = result.study, [], []
    for called in result.performance.worst_calls[positive][rows], study.predicted[rows] == positive:
        terms = ratios(study.labels[rows] == positive, called.astype(float))[measure]
        part, whole = (int(own.sum()) for own in terms)
        shares.append(Fraction(part, whole) if whole else None)
        cells.append(f"{out_of(part, whole)} ({percent(part, whole) if whole else 'undefined'})")
    return shares[0], cells


def _groups(result: Audit) -> Iterator[tuple[Grouping | None, str, Ints]]:
    """Each group's grouping, name and rows. One whose rows were all skipped is still a group."""
    yield None, "all patients", np.arange(len(result.study))
    skipped = {whole.terms: counts for whole, counts in skipped_by_group(result)}
    for grouping in (group.grouping for group in result.groups):
        gone = [name for name, (out, of) in skipped.get(grouping.terms, {}).items() if out == of]
        for code, name in enumerate([*grouping.names, *gone]):
            yield grouping, group_name(grouping, name), np.flatnonzero(grouping.codes == code)


def _check_share(result: Audit, requirement: Requirement, fewest: int) -> Check:
    measure, limit = requirement
    every, sign = list(_tallies(result, measure)), -1 if measure == LOSS else 1
    small = [own for own in every if own.grouping and own.patients < fewest]
    judged = [own for own in every if not own.grouping or own.patients >= fewest]
    short = [own for own in judged if own.share is None or sign * own.share < sign * limit]
    short.sort(key=lambda own: (bool(own.grouping), own.share is None, sign * (own.share or 0)))
    lines = [[own.who, *own.cells] for own in short]
    for grouping in (group.grouping for group in result.groups):
        if all(own.grouping is not grouping for own in judged):
            lines.append([f"the groups by {grouping.title}", "all left out; lower --min-group"])
    title = TITLES.get(measure, "Loss to noise")
    failures = tuple(
        f"{title} for {who}: {'. Without noise: '.join(cells)}." for who, *cells in lines
    )
    if len(lines) > _SHORTFALLS_SHOWN + 1:
        lines[_SHORTFALLS_SHOWN:] = [[f"and {len(lines) - _SHORTFALLS_SHOWN:,} more"]]
    headers = ["Not met for", "Worst case", "No noise"][: max(map(len, lines), default=0)]
    table = TextTable(headers, [line + [""] * (len(headers) - len(line)) for line in lines])
    left_out = [f"{own.who} ({counted(own.patients, 'patient')})" for own in small]
    return Check(_asked(result, requirement) + _left_out_text(left_out, fewest), failures, table)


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
