"""The first screen of an audit: who is worse off, and what the expected error can change."""

import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fannet.auditing.diagnostic import GroupRates
from fannet.auditing.gaps import Span
from fannet.auditing.report.bands import move_blocks
from fannet.auditing.report.diagnostic import (
    TITLES,
    default_positive,
    shown_lines,
    value_text,
    worst_title,
)
from fannet.auditing.report.gaps import harm_share, interval_text
from fannet.auditing.report.verdicts import Verdict
from fannet.auditing.result import FEWEST_COMPARED, Audit, State
from fannet.certifying.outcomes import Status
from fannet.certifying.result import Gate
from fannet.certifying.summary import CAVEAT
from fannet.certifying.wording import breaking
from fannet.data.names import counted, listed
from fannet.report.document import Block, Text, TextTable
from fannet.study.study import Study
from fannet.study.wording import NAMED_IN_SCOPE, grid_text, out_of, percent, terms_of, time_option

_CLASSES_SHOWN = 3


class Card(NamedTuple):
    """A part of the first screen. A page colours it by its `look`, and has no box without one."""

    look: str
    blocks: list[Block]


def overview(result: Audit, verdict: Verdict, gate: Gate | None) -> list[Card]:
    """What is more than chance comes first. No other class or group is named, except by a gate."""
    cards = [_worst_case(result), _who(result, verdict)]
    if verdict.worse_off or result.only_class is not None:
        cards.reverse()
    if gate is not None:
        blocks = gate.summary()
        if result.groups and not gate:
            blocks.append(Text("A gate makes no allowance for chance.", "item"))
        cards.append(Card("passed" if gate else "alert", blocks))
    rates: list[Block] = [_rates_table(result)] if result.study.labelled else []
    return [*cards, Card("", [*rates, *move_blocks(result), TextTable((), _facts(result), "<<")])]


def meaning_of_noise(study: Study) -> str:
    told = "“Noise” is error in the measurements."
    if study.levels.kind == "file":
        told += " “1× the stated error” is the size that the error sheet gives; 2× is twice that."
    return told


def _who(result: Audit, verdict: Verdict) -> Card:
    if result.only_class is not None:
        finding = verdict.findings[0]
        return Card("alert", [Text(finding.headline, "heading"), Text(finding.detail, "item")])
    blocks: list[Block] = []
    for finding in verdict.worse_off:
        blocks += [Text(finding.headline, "heading"), Text(finding.figures, "item")]
    asked = [own for own in verdict.findings + verdict.baseline if not own.of_bands]
    unsure = sum(own.state not in (State.BIASED, State.NO_CLEAR_GAP) for own in asked)
    told = []
    if blocks:
        told.append(f"{'That' if len(verdict.worse_off) == 1 else 'Each'} is more than chance.")
        if len(verdict.worse_off) < len(asked):
            told.append("No other gap is clear, though one may exist.")
    elif unsure < len(asked):
        blocks.append(Text("No class or group is shown to be worse off than another.", "heading"))
        most = max(
            own.judgement.largest_possible for own in asked if own.state is State.NO_CLEAR_GAP
        )
        told.append(
            "Chance could explain the gaps in these rows. That does not show fairness: in other "
            f"patients like these, a gap could be {interval_text(Span(0, most))} points."
        )
    else:
        blocks.append(Text("These rows cannot tell whether anyone is worse off.", "heading"))
    if unsure:
        told.append(f"Of the comparisons below, {out_of(unsure, len(asked))} cannot tell.")
    if any(own.judgement.left_out.any() for own in asked):
        told.append(f"Where there are under {FEWEST_COMPARED} patients, nothing is compared.")
    if not result.groups:
        told.append("No groups of patients were compared: --group names them.")
    blocks.append(Text(" ".join(told), "item"))
    return Card("biased" if verdict.worse_off else "unsettled", blocks)


def _worst_case(result: Audit) -> Card:
    """Its look is "holds" only if every answer is proven to."""
    figures = result.certification.figures
    broken = breaking(figures, result.performance.level)
    look = "breaks" if broken.low or not figures.correct else "unsettled"
    proven = figures.correct and not broken.high and result.study.options.traits.proves
    if proven and result.only_class is None:  # a model with one answer is trivially stable
        look = "holds"
    blocks: list[Block] = [Text(_headline(result), "heading")]
    if remarks := _remarks(result):
        blocks.append(Text(" ".join(remarks), "item"))
    return Card(look, blocks)


def _headline(result: Audit) -> str:
    study, figures, level = result.study, result.certification.figures, result.performance.level
    if not figures.correct:
        return "The model gets no row right, even without noise."
    terms, broken = terms_of(study), breaking(figures, level)
    size = study.levels.phrase(level) + grid_text(study.options.grid)
    when = f"At the expected error ({size})" if study.options.at_level else f"At an error of {size}"
    answers = f"{terms.answer}s"
    if not study.options.traits.proves:
        found = f"{out_of(broken.low, figures.correct)} {answers}"
        return f"{when}, {found} were found to {terms.harm}. More may."
    if not broken.high:
        return f"{when}, none of the {counted(figures.correct, terms.answer)} can {terms.harm}."
    share = harm_share(broken, figures.correct)
    return f"{when}, {out_of(broken, figures.correct)} {answers} ({share}) can {terms.harm}."


def _remarks(result: Audit) -> list[str]:
    study, figures, level = result.study, result.certification.figures, result.performance.level
    remarks = []
    if study.options.at_level is None:
        remarks.append(
            f"No expected error was given, so {study.levels.text(level)} is only an example. "
            "State yours with --at, or in an error sheet with --noise-file."
        )
    if study.options.traits.proves:
        remarks += _worst_case_remarks(result)
    else:
        remarks.append(CAVEAT)
    if study.labelled:
        right = f"{out_of(figures.correct, len(figures))} answers are right"
        remarks.append(f"Without noise, {right} ({percent(figures.correct, len(figures))}).")
    return remarks


def _worst_case_remarks(result: Audit) -> list[str]:
    study, figures, level = result.study, result.certification.figures, result.performance.level
    remarks, broken = [], breaking(figures, level)
    if broken.low:
        changed = _changed_by_chance(result)
        remarks.append(f"That is the worst case; random errors change {changed}.")
    outcomes = result.certification.outcomes
    still_open = (figures.proven < level) & (figures.possible >= level)
    if still_open.any():
        remark = (
            f"It is a range because {counted(still_open.sum(), 'row is', 'rows are')} open: "
            "neither proven to hold nor shown to break."
        )
        if close := int((still_open & outcomes.are(Status.BORDERLINE)).sum()):
            remark += f" {counted(close, 'row')} came within rounding of a tie."
        if (still_open & outcomes.are(Status.TIMEOUT)).any():
            remark += f" A larger {time_option(study.options)} may help."
        remarks.append(remark)
    tied = outcomes.are(Status.TIE) & (figures.proven < level)
    if tied.any():
        ties = counted(tied.sum(), "row")
        remarks.append(f"A tie may fall either way, and counts as a break: {ties} here.")
    return remarks


def _changed_by_chance(result: Audit) -> str:
    changed, answer = result.performance.broken_by_chance, terms_of(result.study).answer
    told = f"about {counted(round(changed), answer)}" if changed >= 1 else f"under 1 {answer}"
    return f"{told} on average" + (", leaving out the events" if result.study.region.events else "")


def _rates_table(result: Audit) -> TextTable:
    study, rows, caption = result.study, [], ""
    lines = [line for line in shown_lines(result) if line.grouping is None]
    if len(lines) > _CLASSES_SHOWN:
        caption = f"The {_CLASSES_SHOWN} of {len(lines)} classes with the lowest worst sensitivity"
        lines = sorted(lines, key=_worst_sensitivity)[:_CLASSES_SHOWN]
    for line in lines:
        label, classes = study.model.classes[line.positive], study.model.classes
        others = f"class {classes[1 - line.positive]}" if len(classes) == 2 else f"not {label}"
        for measure, who in [("sensitivity", f"class {label}"), ("specificity", others)]:
            rates = (own[measure] for own in (line.no_noise, line.random, line.worst))
            rows.append([f"{TITLES[measure]} ({who})", *map(value_text, rates)])
    return TextTable(["", "No noise", "Random noise", worst_title(study)], rows, caption=caption)


def _worst_sensitivity(line: GroupRates) -> float:
    rate = line.worst["sensitivity"]
    return np.inf if rate is None else rate.value.low


def _facts(result: Audit) -> list[tuple[str, str]]:
    study, facts = result.study, []
    facts.append(("Noisy inputs", listed(study.features, NAMED_IN_SCOPE)))
    facts.append(("Taken as exact", listed(study.fixed, NAMED_IN_SCOPE) or "none"))
    if (positive := default_positive(result)) is not None:
        name = study.model.classes[positive]
        facts.append(("Positive class", f"{name}, by default. --positive chooses another."))
    if skipped := study.inputs.skipped:
        rows = out_of(int(skipped.rows.sum()), len(skipped.rows))
        facts.append(("Left out", f"{rows} rows, as incomplete. No figure here covers them."))
    if incomplete := int((~study.complete).sum()):
        rows = out_of(incomplete, len(study))
        facts.append(("Missing values", f"in {rows} rows. A missing value gets no noise."))
    if (certificate := result.options.certificate) and not result.certification.unfinished:
        facts.append(("Certificate", _certificate_text(study, certificate.name)))
    return facts


def _certificate_text(study: Study, name: str) -> str:
    """Files are named without their folders, since the page is handed on."""
    if study.options.traits.real_only:
        return f"{name} holds no proofs to check: --engine {study.options.engine} keeps none."
    call = f"fannet.check({name!r}, model, data)"
    if study.model.files and study.table.path:
        files = [name, Path(study.model.name).name, study.table.path.name]
        call = shlex.join(["fannet", "check", *files])
    return f"{name} backs each row's tolerance. To check it: {call}"
