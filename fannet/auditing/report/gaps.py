"""Gaps between classes and between groups: in phrases, tables, charts and JSON."""

import math
from collections.abc import Callable

import numpy as np

from fannet.arrays import Flags
from fannet.auditing.gaps import Gap, GroupGaps, Span
from fannet.auditing.grouping import Grouping
from fannet.auditing.result import Audit, GroupBias, Parity
from fannet.certifying.summary import class_blocks, headline, search_blocks
from fannet.certifying.wording import figures_record
from fannet.data.names import counted, listed
from fannet.regions.levels import Levels
from fannet.report.document import Block, Text, TextTable
from fannet.report.pages import MOST_LINES, Chart, Charts, Series, line_chart
from fannet.reported import Record
from fannet.study.wording import out_of, percent, share_text, terms_of


def points(share: float) -> str:
    """A difference of shares in percentage points, with no unit: `48.6`."""
    return f"{round(100 * share, 1):g}"


def size_text(comparison: GroupGaps, gap: Gap) -> str:
    """`48.6 points`, or `40 to 48.6 points` while rows are open.

    An exact gap is the difference of the two shares as they are printed.
    """
    if gap.size.low < gap.size.high:
        return " to ".join(dict.fromkeys(map(points, gap.size))) + " points"
    proven, rows = comparison.proven[gap.stratum, :, gap.level], comparison.rows[gap.stratum]
    first, second = (1000 * int(proven[k]) // int(rows[k]) for k in (gap.stronger, gap.weaker))
    tenths = abs(first - second)
    return "1 point" if tenths == 10 else f"{tenths / 10:g} points"


def interval_text(interval: Span) -> str:
    """`2 to 75`, rounded outwards, though never to a 0 that the interval excludes."""
    low, high = 100 * interval.low, math.ceil(100 * interval.high - 1e-9)
    return f"{f'{low:.1g}' if 0 < low < 1 else math.floor(low)} to {high}"


def holding_text(comparison: GroupGaps, stratum: int, group: int, level: int) -> str:
    """`6 of 14 (42.8%)`."""
    rows = int(comparison.rows[stratum, group])
    if not rows:
        return "no rows"
    count = comparison.holding(stratum, group, level)
    return f"{out_of(count, rows)} ({percent(count.low, rows)})"


def harm_share(count: tuple[int, int], rows: int) -> str:
    """`57.2%`, or `57.2% to 64.3%` while rows are open. A share of harm is rounded up."""
    return " to ".join(dict.fromkeys(f"{-(-1000 * end // rows) / 10:g}%" for end in count))


def harm_text(count: tuple[int, int], rows: int) -> str:
    """`8 of 14 (57.2%)`."""
    return f"{out_of(count, rows)} ({harm_share(count, rows)})"


def failing_text(comparison: GroupGaps, stratum: int, group: int, level: int) -> str:
    rows = int(comparison.rows[stratum, group])
    return harm_text(comparison.failing(stratum, group, level), rows)


def pair_text(
    comparison: GroupGaps,
    gap: Gap,
    when: str,
    rows: str,
    count_text: Callable[[GroupGaps, int, int, int], str],
) -> str:
    """`WHEN, within class a, ROWS are 1 of 9 for “sex F”, against 8 of 9 for “sex M”.`"""
    if len(comparison.strata) > 1:
        when += f", within {stratum_name(comparison, gap.stratum)}"
    weaker, stronger = (
        f"{count_text(comparison, gap.stratum, group, gap.level)} for {member(comparison, group)}"
        for group in (gap.weaker, gap.stronger)
    )
    return f"{when}, {rows} are {weaker}, against {stronger}."


def almost_none_text(comparison: GroupGaps, levels: Levels, kind: str = "") -> str:
    level, rows = comparison.judged[0], counted(comparison.rows.sum(), f"{kind}row")
    return (
        f"Only {comparison.proven[..., level].sum():,} of {rows} can be proven to hold at "
        f"{levels.text(level)}, so a small gap shows nothing."
    )


def who_text(comparison: GroupGaps) -> str:
    return f"the groups by {comparison.groups.title}" if comparison.groups.terms else "the classes"


def stratum_name(comparison: GroupGaps, stratum: int) -> str:
    return group_name(comparison.strata, comparison.strata.names[stratum])


def side(comparison: GroupGaps, stratum: int | None, group: int) -> str:
    """`class benign`, or `“sex F” in class benign`."""
    if stratum is None or len(comparison.strata) == 1:
        return member(comparison, group)
    return f"{member(comparison, group)} in {stratum_name(comparison, stratum)}"


def sides_text(comparison: GroupGaps, chosen: Flags, kind: str = "") -> str:
    """The `chosen` [strata, groups] with their sizes: `“sex F” in class benign (3 rows)`."""
    sides = (
        f"{side(comparison, stratum, group)} "
        f"({counted(comparison.rows[stratum, group], f'{kind}row')})"
        for stratum, group in np.argwhere(chosen).tolist()
    )
    return listed(sides, 6)


def group_name(groups: Grouping, name: str) -> str:
    """`class benign`, `age under 50` or `sex F, age under 50`."""
    return f"{groups.title} {name}" if len(groups.terms) < 2 else name


def member(comparison: GroupGaps, group: int) -> str:
    """`group_name` within a sentence, where a group's is quoted."""
    name = group_name(comparison.groups, comparison.groups.names[group])
    return f"“{name}”" if comparison.groups.terms else name


def judged_text(comparison: GroupGaps, levels: Levels) -> str:
    """`at ±5%`, or `at any level up to ±40%`."""
    highest = levels.text(comparison.judged[-1])
    return f"at any level up to {highest}" if len(comparison.judged) > 1 else f"at {highest}"


def why_undefined(comparison: GroupGaps, stratum: int | None = None, kind: str = "") -> str:
    """Why there is no gap, in one stratum or any. `kind` qualifies the rows, as in `correct `."""
    rows = comparison.rows.sum(axis=0) if stratum is None else comparison.rows[stratum]
    if (rows > 0).sum() > 1:
        return f"no class has {kind}rows in two of the groups"
    within = "" if stratum is None else f" of {stratum_name(comparison, stratum)}"
    found = listed(member(comparison, k) for k, count in enumerate(rows) if count)
    return f"only {found} has {kind}rows{within}" if found else f"there are no {kind}rows{within}"


def shown_level(result: Audit, comparison: GroupGaps) -> int:
    """The level of the first screen, unless a gap in loss to noise is shown at another."""
    evidence = result.losses[result.comparisons.index(comparison)].compared.evidence
    return evidence.level if evidence else result.performance.level


def _widest_text(comparison: GroupGaps, levels: Levels) -> str:
    if (gap := comparison.widest()) is None:
        return f"undefined: {why_undefined(comparison)}"
    return f"{size_text(comparison, gap)}, at {levels.text(gap.level)}"


def group_table(result: Audit, group: GroupBias) -> TextTable:
    """Each group's rows by class, at the level of its finding. Idle columns are left out."""
    study, gap, level = result.study, group.gap, shown_level(result, group.gap)
    at, correct = study.levels.short(level), gap.among_correct
    lost = f"Can {terms_of(study).harm}" if study.options.traits.proves else "Found to break"
    lines = []
    for k, name in enumerate(gap.groups.names):
        frozen = share_text(group.frozen[k])
        for stratum in np.flatnonzero(gap.rows[:, k]).tolist():
            rows, right = int(gap.rows[stratum, k]), int(correct.rows[stratum, k])
            line = {gap.groups.title + " ": name, "Class": gap.strata.names[stratum]}
            if study.labelled:
                line["Right without noise"] = f"{out_of(right, rows)} ({percent(right, rows)})"
            line[f"{lost} at {at}"] = (
                failing_text(correct, stratum, k, level) if right else "undefined"
            )
            if any(group.frozen):
                line["Immovable"] = frozen
            lines.append(line)
            name = frozen = ""
    headers = [header.strip() for header in lines[0]]
    return TextTable(headers, [list(line.values()) for line in lines], "<<>")


def _parity_table(result: Audit, group: GroupBias) -> TextTable:
    level, lines, labelled = shown_level(result, group.gap), [], result.study.labelled

    def cell(comparison: GroupGaps, level: int, stratum: int | None = None) -> str:
        if (gap := comparison.gap(level, stratum)) is None:
            return f"undefined: {why_undefined(comparison, stratum)}"
        size = size_text(comparison, gap).rpartition(" ")[0]
        return f"{size} ({interval_text(gap.interval)})"

    for label, parity in group.parity.items():
        lines.append([label, cell(parity.drdp, level)])
        if labelled:
            lines[-1] += [cell(parity.base_rates, 1), cell(group.gap, level, parity.positive)]
    at = result.study.levels.short(level)
    headers = ["Positive class", f"DRDP at {at}", "Base-rate gap", f"DREO at {at}"][: len(lines[0])]
    return TextTable(headers, lines, caption=f"By {group.grouping.title}")


def gap_blocks(result: Audit) -> list[Block]:
    """The gaps that a gate rests on, and those of Franco, Oneto and Anguita."""
    study = result.study
    names = ["Class gap", *(f"Group gap by {group.grouping.title}" for group in result.groups)]
    sizes = (_widest_text(each, study.levels) for each in result.comparisons)
    mixed = ", so ordinary errors count as well as loss to noise" if study.labelled else ""
    blocks: list[Block] = [
        Text("Class and group gaps", "heading"),
        Text(
            f"These are gaps in the share of all rows that are {terms_of(study).holding}{mixed}. "
            "A gate on the gap rests on them. They may be chance.",
            "item",
        ),
        TextTable((), list(zip(names, sizes, strict=True)), "<<"),
    ]
    if not result.groups:
        return blocks
    meaning = "DRDP is the gap between groups in the share that provably get the positive class."
    if study.labelled:
        meaning += (
            " The base-rate gap is that in the share that truly have it, which a perfect model's "
            "DRDP would equal. DREO is DRDP among those that truly have it."
        )
    return [
        *blocks,
        Text("DRDP and DREO" if study.labelled else "DRDP", "heading"),
        Text(f"{meaning} In points, with intervals.", "item"),
        *(_parity_table(result, group) for group in result.groups),
    ]


# Gaps between classes and between groups, as JSON.


def class_gap_keys(result: Audit) -> Record:
    levels, among_correct = result.study.levels, result.class_gap_among_correct
    return {
        "class_gap": _gaps_record(result.class_gap, levels),
        "class_gap_among_correct": _gaps_record(among_correct, levels, kind="correct "),
    }


def group_keys(result: Audit) -> Record:
    return {"groups": [_group_record(result, group) for group in result.groups]}


def _gaps_record(
    comparison: GroupGaps, levels: Levels, stratum: int | None = None, kind: str = ""
) -> Record:
    """The gap at `at`, or else the largest; then that with no noise, and that at each level."""
    widest = comparison.widest(stratum)
    gaps = [comparison.gap(level, stratum) for level in range(levels.top + 1)]
    by_level = [_gap_record(comparison, gap, levels) for gap in gaps]
    return {
        "state": "defined" if widest else "undefined",
        "reason": None if widest else why_undefined(comparison, stratum, kind),
        **_gap_record(comparison, widest, levels),
        "confidence": comparison.confidence,
        "without_noise": by_level[0],
        "by_level": by_level[1:],
    }


def _gap_record(comparison: GroupGaps, gap: Gap | None, levels: Levels) -> Record:
    names, strata = comparison.groups.names, comparison.strata
    differs = gap if gap and gap.size.high else None
    return {
        "level": gap and levels[gap.level],
        "gap": gap and list(gap.size),
        "interval": gap and list(gap.interval),
        "weaker": differs and names[differs.weaker],
        "stronger": differs and names[differs.stronger],
        **({"class": differs and strata.names[differs.stratum]} if len(strata) > 1 else {}),
    }


def _group_record(result: Audit, bias: GroupBias) -> Record:
    study, grouping = result.study, bias.grouping
    levels, classes = study.levels, study.model.classes
    members = []
    for k, name in enumerate(grouping.names):
        rows = grouping.codes == k
        prevalence = (bias.gap.rows[:, k] / rows.sum()).tolist()
        figures = figures_record(study, result.certification.figures, rows)
        members.append(
            {
                "name": name,
                "patients": len(np.unique(study.patients[rows])),
                "prevalence": dict(zip(classes, prevalence, strict=True)),
                "frozen_share": bias.frozen[k],
                "reason": None if figures["correct"] else "no row is right without noise",
                **figures,
            }
        )
    return {
        "name": grouping.title,
        "columns": [
            {"name": study.table.names[column], "cuts": list(cuts)}
            for column, cuts in grouping.terms
        ],
        "groups": members,
        "group_gap": _gaps_record(bias.gap, levels),
        "group_gap_among_correct": _gaps_record(bias.gap.among_correct, levels, kind="correct "),
        "parity": {label: _parity_record(bias, own, levels) for label, own in bias.parity.items()},
    }


def _parity_record(bias: GroupBias, parity: Parity, levels: Levels) -> Record:
    base_rate_gap = _gap_record(parity.base_rates, parity.base_rates.gap(1), levels)
    del base_rate_gap["level"]
    return {
        "drdp": _gaps_record(parity.drdp, levels),
        "base_rate_gap": base_rate_gap,
        "dreo": _gaps_record(bias.gap, levels, parity.positive),
    }


# An audit's classes and groups as the noise grows: their charts and their tables.


_MOST_CHARTS = 10


def class_section(result: Audit) -> list[Block | Charts]:
    study, certified, terms = result.study, result.certification, terms_of(result.study)
    charts = [_chart(result, result.class_gap, 0, f"{terms.holding.capitalize()}, of all rows")]
    intro = f"The share of each class that is {terms.holding} as the error grows."
    if study.labelled:
        among = result.class_gap_among_correct
        charts.append(_chart(result, among, 0, "The same, of the correct rows only"))
        intro += (
            " A line that starts lower has more ordinary errors. What a line of the second chart "
            "falls by is its loss to noise."
        )
    if not study.options.traits.proves:
        return [Text(intro), Charts(charts), *search_blocks(study, certified.figures)]
    # The first screen counts the open and tied rows, at its own level.
    facts = dict(headline(study, certified.outcomes, certified.figures))
    return [
        Text(intro),
        Charts(charts),
        TextTable((), [("Tolerance", facts["Tolerance"])], "<<"),
        *class_blocks(study, certified.figures),
    ]


def group_section(result: Audit) -> list[Block | Charts]:
    if not result.groups:
        return []
    terms = terms_of(result.study)
    holding = "that hold" if result.study.options.traits.proves else "not found to break"
    blocks: list[Block | Charts] = [
        Text(
            "Groups are compared within each class, so that a class being commoner in one group is "
            "not taken for bias."
        )
    ]
    for group in result.groups:
        correct = group.gap.among_correct
        charts = [
            _chart(result, correct, k, f"Class {label}: {terms.kind}rows {holding}")
            for k, label in enumerate(correct.strata.names)
            if correct.rows[k].any()
        ]
        blocks += [
            Text(f"By {group.grouping.title}", "heading"),
            Charts(charts[:_MOST_CHARTS]),
            group_table(result, group),
        ]
    if any(any(group.frozen) for group in result.groups):
        blocks.append(
            Text(
                "“Immovable” is the share of a group's noisy values that this noise cannot change, "
                "such as zeros and blanks. They make a group look more robust.",
                "item",
            )
        )
    return blocks


def _chart(result: Audit, gap: GroupGaps, stratum: int, title: str) -> Chart:
    rows = gap.rows[stratum]
    shown = present = np.flatnonzero(rows).tolist()
    if len(present) > MOST_LINES:
        found = gap.evidence or gap.widest(stratum)
        named = (found.weaker, found.stronger) if found else ()
        shown = sorted(sorted(present, key=lambda k: (k not in named, -rows[k]))[:MOST_LINES])
    series = []
    for place, k in enumerate(shown):
        proven, possible = gap.proven[stratum, k] / rows[k], gap.possible[stratum, k] / rows[k]
        name = f"{group_name(gap.groups, gap.groups.names[k])} ({counted(rows[k], 'row')})"
        style = k if len(rows) <= MOST_LINES else place
        series.append(Series(name, style, proven, proven, possible))
    note = ""
    if any((line.high > line.low).any() for line in series):
        note += "Shading marks rows that are still open. "
    if len(shown) < len(present):
        note += f"{len(shown)} of {len(present)} are drawn."
    return line_chart(title, series, result.study.levels, gap.at, top=1, steps=True, note=note)
