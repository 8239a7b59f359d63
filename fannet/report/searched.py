"""Results of an engine that proves nothing, in words. They speak only of rows found to break."""

from typing import TYPE_CHECKING

import numpy as np

from fannet.arrays import Flags
from fannet.certifying.figures import Figures
from fannet.certifying.result import ToleranceResult
from fannet.data.names import counted
from fannet.regions.levels import Levels
from fannet.report import skipped
from fannet.report.document import Block, Grid, Text
from fannet.report.tolerance import closing_blocks, weakest_blocks
from fannet.report.wording import out_of, percent, sampled_text, warning_blocks

if TYPE_CHECKING:
    from fannet.auditing.result import AuditResult

CAVEAT = (
    "This is a search. Each row found to break has an example that the model was run on. Any "
    "other row may break too, and at a lower level than was found."
)
_FEATURES_SHOWN = 20


def tolerance_blocks(result: ToleranceResult) -> list[Block]:
    study = result.study
    return [
        Text(f"Search for counterexamples of {study.model.name} on {study.table.name}", "title"),
        *_opening_blocks(result),
        *weakest_blocks(study, result.outcomes, result.figures),
        *closing_blocks(result),
    ]


def audit_blocks(result: "AuditResult") -> list[Block]:
    """Totals only, so that the page may be handed on. The title and the verdict are left out."""
    study, found = result.study, result.certification
    blocks = _opening_blocks(found)
    for group in result.groups:
        sides = {
            f"{name}, class {label}": (group.grouping.codes == g) & (study.labels == k)
            for k, label in enumerate(study.model.classes)
            for g, name in enumerate(group.grouping.names)
        }
        blocks += [
            Text(f"Groups by {group.grouping.title}", "heading"),
            _grid(found, "Group", sides),
        ]
    blocks += skipped.group_blocks(result)
    return [*blocks, *_random_blocks(result), *_feature_blocks(result), *closing_blocks(found)]


def _opening_blocks(result: ToleranceResult) -> list[Block]:
    study, figures, levels = result.study, result.figures, result.study.levels
    found = f"{_broken(figures, levels.top)} rows, by noise up to {levels.phrase(levels.top)}"
    if figures.least and figures.least.high < levels.top:
        found += f"; the first at {levels.text(figures.least.high + 1)}"
    facts = [("Found to break", found)]
    if study.labelled:
        right = f"{out_of(figures.correct, len(figures))} rows are right without noise"
        facts.insert(0, ("Accuracy", f"{right} ({percent(figures.correct, len(figures))})"))
    sides = {label: study.labels == k for k, label in enumerate(study.model.classes)}
    rows = "Correct rows found to break, by true" if study.labelled else "Rows found to break, by"
    return [
        *warning_blocks(result.warnings),
        Grid((), facts, "<<"),
        Text(CAVEAT),
        Text(f"{rows} class", "heading"),
        _grid(result, "Class", sides | {"All rows": np.ones(len(study), bool)}),
    ]


def _broken(figures: Figures, level: int) -> str:
    return out_of(figures.correct - figures.certified(level).high, figures.correct)


def _first_break(figures: Figures, levels: Levels) -> str:
    """The level at which the median row was found to break."""
    if figures.median is None:
        return "undefined"
    level = figures.median.high + 1
    return levels.text(level) if level <= levels.top else "none found"


def _grid(result: ToleranceResult, title: str, sides: dict[str, Flags]) -> Grid:
    levels, at = result.study.levels, result.study.options.at_level
    shown = [at] if at else sorted({max(1, levels.top // part) for part in (8, 4, 2)})
    headers = [title, "Rows", *(f"At {levels.text(level)}" for level in shown), "Median break"]
    lines = []
    for name, rows in sides.items():
        own = result.figures.among(rows)
        broken = (_broken(own, level) for level in shown)
        lines.append([name, f"{len(own):,}", *broken, _first_break(own, levels)])
    return Grid(headers, lines, "<" + ">" * (len(headers) - 1))


def _random_blocks(result: "AuditResult") -> list[Block]:
    study, level, lines = result.study, result.focus, []
    for k, (label, figures) in enumerate(result.certification.by_class.items()):
        if figures.correct:
            shares = result.flips.mean_share(study.labels == k)
            low, share, high = (float(part[level - 1]) for part in shares)
            interval = f"{np.floor(1000 * low) / 10:g}% to {np.ceil(1000 * high) / 10:g}%"
            lines.append([label, _broken(figures, level), sampled_text(share), interval])
    headers = ["Class", "Found to break", "Random noise that breaks a row", "95% interval"]
    heading = f"The worst noise found, and random noise, at {study.levels.text(level)}"
    notes = [Text(note, "item") for note in filter(None, [study.plan.uncounted])]
    return [Text(heading, "heading"), Grid(headers, lines, "<>>>"), *notes]


def _feature_blocks(result: "AuditResult") -> list[Block]:
    levels, level, alone = result.study.levels, result.focus, result.sensitivity
    names = sorted(alone, key=lambda k: (alone[k].certified(level).high, alone[k].possible.sum()))
    lines = [[k, _broken(alone[k], level), _first_break(alone[k], levels)] for k in names]
    headers = ["Feature", f"Found to break at {levels.text(level)}", "Median break"]
    blocks: list[Block] = [
        Text("Each feature as the only noisy one, most harmful first", "heading"),
        Grid(headers, lines[:_FEATURES_SHOWN], "<>>"),
    ]
    if (hidden := len(lines) - _FEATURES_SHOWN) > 0:
        blocks.append(Text(f"For the other {counted(hidden, 'feature')}, use --json.", "item"))
    return blocks
