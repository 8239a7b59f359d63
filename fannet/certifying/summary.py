"""Tolerances in tables, as a clinician would want to read them."""

from collections import Counter

import numpy as np

from fannet.arrays import Flags, Floats
from fannet.certifying.outcomes import STATUSES, Between, Figures, Outcomes, Status
from fannet.certifying.wording import accuracy_text, breaking, tolerance_text
from fannet.data.names import counted, listed
from fannet.engines.protocol import Unsafe
from fannet.regions.levels import Levels
from fannet.report.document import Block, Text, TextTable
from fannet.study.study import Study
from fannet.study.wording import (
    grid_text,
    median_title,
    out_of,
    percent,
    table_levels,
    time_option,
)

_WEAKEST_ROWS = 3
_CHANGES_SHOWN = 5
CAVEAT = (
    "This is a search. Each row found to break has an example that the model was run on. Any "
    "other row may break too, and at a lower level than was found."
)


def headline(study: Study, outcomes: Outcomes, figures: Figures) -> list[tuple[str, str]]:
    levels, least = study.levels, figures.least
    grid = grid_text(study.options.grid)
    if least is None:
        tolerance = "undefined, since no row is right without noise"
    elif least.low:
        harm = "turn a right answer wrong" if study.labelled else "change an answer"
        kept = f"noise up to {levels.phrase(least.low)} cannot {harm}"
        tolerance = f"{tolerance_text(least, levels)}{grid}: {kept}"
    elif least.high == 0:
        broken = breaking(figures, 1).low
        harm = f"turn {counted(broken, 'right answer')} wrong"
        if not study.labelled:
            harm = f"change {counted(broken, 'answer')}"
        lost = f"noise of {levels.phrase(1)} can already {harm}"
        tolerance = f"{tolerance_text(least, levels)}{grid}: {lost}"
    else:
        tolerance = f"not settled{grid}: some rows are not proven even at {levels.phrase(1)}"
    facts = [("Tolerance", tolerance)]
    if study.labelled:
        facts.insert(0, ("Accuracy", accuracy_text(figures)))
    if ties := int(outcomes.are(Status.TIE).sum()):
        stopped = f"the tolerance of {counted(ties, 'row')} ends at a tied vote or on a cut"
        facts.append(("Ties", f"{stopped}, which may fall either way and so is not safe"))
    if still_open := _open_text(study, outcomes):
        facts.append(("Open rows", still_open))
    return facts


def _open_text(study: Study, outcomes: Outcomes) -> str:
    causes = {
        Status.TIMEOUT: f"ran out of time (raise {time_option(study.options)})",
        Status.BORDERLINE: "came within rounding of a tie",
    }
    still_open = ~outcomes.are(Status.DECIDED, Status.TIE, Status.MISCLASSIFIED)
    kinds = zip(outcomes.status[still_open].tolist(), outcomes.reason[still_open], strict=True)
    counts: Counter[str] = Counter()
    for (status, reason), count in Counter(kinds).items():
        counts[causes.get(STATUSES[status], f"stayed undecided ({reason})")] += count
    told = listed((f"{count:,} {cause}" for cause, count in counts.most_common()), 4)
    return told and f"{told}. In a range below, the lower figure is the proven one."


def class_blocks(study: Study, figures: Figures) -> list[Block]:
    """The table by class; again for complete rows, since a missing cell has no noise."""
    grid = grid_text(study.options.grid)
    title = "Rows that are provably right, by true class"
    if not study.labelled:
        title = "Rows whose answer provably holds, by the model's answer"
    blocks: list[Block] = [
        Text(title + grid, "heading"),
        _class_table(study, figures, np.ones(len(study), bool)),
    ]
    complete = study.complete
    if not complete.any():
        blocks.append(Text("Every row has a missing cell, which makes it look more robust."))
    elif not complete.all():
        heading = f"The same for the {counted(complete.sum(), 'row')} with no missing cell"
        blocks += [Text(heading, "heading"), _class_table(study, figures, complete)]
    return blocks


def _class_table(study: Study, figures: Figures, rows: Flags) -> TextTable:
    levels, at = study.levels, study.options.at_level
    indices = table_levels(study)

    holds = "are provably right" if study.labelled else "provably hold"

    def line(label: str, own: Figures) -> list[str]:
        if not len(own):
            return [label, "no rows", *["undefined"] * (len(indices) + 1)]
        counts = [out_of(own.certified(level), len(own)) for level in indices]
        if at:
            counts[0] += f" {holds} ({percent(own.certified(at).low, len(own))})"
        return [label, out_of(own.correct, len(own)), *counts, tolerance_text(own.median, levels)]

    classes = enumerate(study.model.classes)
    lines = [line(label, figures.among(rows & (study.labels == k))) for k, label in classes]
    headers = ["Class", "No noise", *(f"At {levels.text(r)}" for r in indices), median_title(study)]
    lines.append(line("All rows", figures.among(rows)))
    if not study.labelled:
        headers, *lines = ([cells[0], *cells[2:]] for cells in (headers, *lines))
    return TextTable(headers, lines)


def weakest_blocks(study: Study, outcomes: Outcomes, figures: Figures) -> list[Block]:
    levels, classes = study.levels, study.model.classes
    weak = np.flatnonzero((figures.proven >= 0) & (figures.proven < levels.top))
    weak = weak[np.lexsort((figures.possible[weak], figures.proven[weak]))]
    if not len(weak):
        return []
    blocks: list[Block] = [Text("The weakest rows (counted from 0)", "heading")]
    for row in weak[:_WEAKEST_ROWS].tolist():
        outcome, point = outcomes[row], outcomes[row].close
        tolerance = tolerance_text(Between(outcome.proven, int(figures.possible[row])), levels)
        told = f"{study.row_name(row)}, class {classes[study.labels[row]]}: "
        found = "found to break." if outcome.broken else "not found to break."
        told += f"tolerance {tolerance}." if study.options.traits.proves else found
        if point is not None:
            tie = "tie" if outcome.status == Status.TIE else "nearly tie"
            told += f" At {levels.text(outcome.proven + 1)} these values {tie}:"
        elif outcome.broken:
            level, point, predicted = outcome.broken
            cause = ""
            if study.plan.errors:
                cause = f" ({study.causes(np.array([row]), np.array([level]), point[None])[0]})"
            told += f" At {levels.text(level)}{cause} these values get class {classes[predicted]}:"
        else:
            told += " No counterexample is known."
        blocks.append(Text(told, "item"))
        if point is not None:
            blocks.append(TextTable((), _changes(study, row, point), "<><><"))
    if len(weak) > _WEAKEST_ROWS:
        blocks.append(Text("For every row's tolerance and exact values, use --json.", "item"))
    return blocks


def _changes(study: Study, row: int, point: Floats) -> list[tuple[str, ...]]:
    """What `point` changes in the row. The change that does most harm alone comes first."""
    centre = study.region.centre[row]
    cells = study.model.decode(point[np.newaxis])[0]
    numbers = ~np.isnan(cells) & [column.kind != "category" for column in study.model.columns]
    moved = np.flatnonzero((point != centre)[: len(cells)] & numbers)
    lines = _replacements(study, row, point)
    if not len(moved):
        return lines
    alone = np.tile(centre, (len(moved), 1))
    alone[np.arange(len(moved)), moved] = point[moved]
    unsafe = Unsafe.outscored(int(study.labels[row]), len(study.model.classes))
    moved = moved[np.argsort(unsafe.margin(study.model.scorer.evaluate(alone)), kind="stable")]
    shown = len(moved) if len(moved) <= _CHANGES_SHOWN + 1 else _CHANGES_SHOWN
    for j in moved[:shown].tolist():
        old, new = centre[j], point[j]
        change = f"{new - old:+.4g}"
        if study.plan.sizes[j].percent and old:
            change = f"{100 * (new - old) / abs(old):+.3g}%"
        before, after = _told_apart(old, new)
        lines.append((f"  {study.inputs.names[j]}", before, "→", after, f"({change})"))
    if len(moved) > shown:
        lines.append((f"  and {len(moved) - shown} more", "", "", "", ""))
    return lines


def _replacements(study: Study, row: int, point: Floats) -> list[tuple[str, ...]]:
    """The cells that are lost in `point`, and the categories that are switched."""
    recorded, given = study.inputs.named([row, row], np.array([study.region.centre[row], point]))
    lines: list[tuple[str, ...]] = []
    for name, new in given.items():
        if new != (old := recorded[name]) and not isinstance(new, int | float):
            before = f"{old:.5g}" if isinstance(old, float) else str(old)
            lines.append((f"  {name}", before, "→", "missing" if new is None else new, ""))
    return lines


def _told_apart(old: float, new: float) -> tuple[str, str]:
    """Both numbers, with enough digits to show the change."""
    digits = np.log10(max(abs(old), abs(new)))
    shown = int(min(17, max(5, digits + 1, digits - np.log10(abs(new - old)) + 3)))
    return f"{old:.{shown}g}", f"{new:.{shown}g}"


def search_blocks(study: Study, figures: Figures) -> list[Block]:
    """The table by class of an engine that proves nothing. It has only rows found to break."""
    sides = {label: study.labels == k for k, label in enumerate(study.model.classes)}
    rows = "Correct rows found to break, by true" if study.labelled else "Rows found to break, by"
    return [
        Text(f"{rows} class", "heading"),
        _search_table(study, figures, sides | {"All rows": np.ones(len(study), bool)}),
    ]


def found_text(figures: Figures, level: int) -> str:
    return out_of(breaking(figures, level).low, figures.correct)


def _median_break(figures: Figures, levels: Levels) -> str:
    """The level at which the median row was found to break."""
    if figures.median is None:
        return "undefined"
    level = figures.median.high + 1
    return levels.text(level) if level <= levels.top else "none found"


def _search_table(study: Study, figures: Figures, sides: dict[str, Flags]) -> TextTable:
    levels, shown = study.levels, table_levels(study)
    headers = ["Class", "Rows", *(f"At {levels.text(level)}" for level in shown), "Median break"]
    lines = []
    for name, rows in sides.items():
        own = figures.among(rows)
        broken = (found_text(own, level) for level in shown)
        lines.append([name, f"{len(own):,}", *broken, _median_break(own, levels)])
    return TextTable(headers, lines)
