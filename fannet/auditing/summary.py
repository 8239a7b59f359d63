"""An audit in words and tables. The terminal, a notebook and the report share these sections."""

from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from fannet.auditing.gaps import Comparison
from fannet.auditing.groups import GroupBias
from fannet.auditing.judgement import FEWEST_COMPARED, Question, State
from fannet.auditing.phrases import (
    gap_text,
    holding_text,
    levels_text,
    member,
    sampled_text,
    share_text,
    why_undefined,
)
from fannet.auditing.verdict import WORDS
from fannet.certifying.figures import Between, Figures
from fannet.counting.examples import MOST_WANTED
from fannet.counting.flips import BiasFigure, Lean, Method, Shares
from fannet.data.names import counted, listed
from fannet.regions.levels import Levels
from fannet.report.document import Block, Grid, Text
from fannet.report.tolerance import class_blocks, headline
from fannet.report.wording import out_of, percent, scope_blocks, tolerance_text, warning_blocks

if TYPE_CHECKING:
    from fannet.auditing.result import AuditResult

_FEATURES_SHOWN = 10
_MOST_CLASSES_LEANING = 3

COUNTS_ARE = {
    Method.EXACT: "counted exactly",
    Method.BOUNDED: "counted, with proven bounds where time ran out",
    Method.SAMPLED: "estimated by sampling, with 95% intervals, and not proven",
}


def audit_summary(result: "AuditResult") -> list[Block]:
    study, certified = result.study, result.certification
    blocks: list[Block] = [
        Text(f"Robustness audit of {study.model.name} on {study.table.name}", "title"),
        *warning_blocks(study.warnings),
        Grid((), headline(study, certified.outcomes, certified.figures), "<<"),
        *class_blocks(study, certified.figures),
        Grid((), class_gap_facts(result), "<<"),
    ]
    for group in result.groups:
        blocks += [
            Text(f"Groups by {group.grouping.title}", "heading"),
            group_grid(result, group),
            Grid((), group_gap_facts(result, group), "<<"),
            parity_grid(result, group),
        ]
    hidden = len(result.sensitivity) - _FEATURES_SHOWN
    features = sensitivity_grid(result)
    return [
        *blocks,
        Text("The worst noise beside random noise, on the correct rows", "heading"),
        breaking_grid(result),
        Text(f"Random noise is on whole steps, and {COUNTS_ARE[result.flips.method]}.", "item"),
        Text("Robustness bias between the classes (0 is none)", "heading"),
        b_r_grid(result),
        *(Text(note, "item") for note in weaker_class_notes(result)),
        Text("Which class flips into which", "heading"),
        *([flip_grid(result)] if result.bias.counterexamples else []),
        *(Text(note, "item") for note in example_notes(result)),
        Text("Each feature as the only noisy one, most harmful first", "heading"),
        features._replace(rows=features.rows[:_FEATURES_SHOWN]),
        *[Text(f"For the other {hidden:,}, use --out or --json.", "item")] * (hidden > 0),
        *scope_blocks(study, certified.arithmetic),
        *([] if certified.cross_check is None else certified.cross_check.summary()),
        *verdict_blocks(result),  # last, where a terminal leaves it in view
    ]


def verdict_blocks(result: "AuditResult") -> list[Block]:
    verdict = result.verdict
    if result.only_class is not None:
        finding = verdict.findings[0]
        return [Text(finding.headline, "warning"), Text(finding.detail, "item")]
    blocks: list[Block] = []
    for question, prefix, findings in [
        (Question.LOSS, "Verdict", verdict.findings),
        (Question.BASELINE, "Baseline", verdict.baseline),
    ]:
        blocks.append(Text(WORDS[question].question, "title"))
        for finding in findings:
            told, biased = f"{prefix}: {finding.headline}", finding.state is State.BIASED
            blocks += [Text(told, "warning" if biased else "plain"), Text(finding.detail, "item")]
    return blocks


def shown_level(result: "AuditResult", comparison: Comparison) -> int:
    """The level that tells most about one of the result's comparisons: that of its finding."""
    loss = result.losses[result.comparisons.index(comparison)]
    found = loss.quoted or loss.measured.widest() or comparison.widest()
    return found.level if found else comparison.judged[0]


def _widest_text(
    comparison: Comparison, levels: Levels, kind: str = "", worst: str = "is lowest"
) -> str:
    gap = comparison.widest()
    if gap is None:
        return f"undefined: {why_undefined(comparison, kind=kind)}"
    if not gap.size.high:
        return gap_text(gap)
    where = f"{'largest ' * (len(comparison.judged) > 1)}at {levels.text(gap.level)}"
    if len(comparison.strata) > 1:
        where += f" in class {comparison.strata.names[gap.stratum]}"
    told = f"{gap_text(gap)}, {where}; {member(comparison, gap.weaker)} {worst}"
    if gap.size.low < gap.size.high:
        told += ", depending on the open rows"
    smaller = min(gap.weaker, gap.stronger, key=lambda k: comparison.patients[gap.stratum, k])
    if comparison.patients[gap.stratum, smaller] < FEWEST_COMPARED:
        rows = counted(comparison.rows[gap.stratum, smaller], f"{kind}row")
        told += f". That rests on only {rows} of {member(comparison, smaller)}"
    return told


def _loss_text(certified: Comparison, levels: Levels) -> str:
    return _widest_text(certified.among_correct, levels, "correct ", "loses most")


def class_gap_facts(result: "AuditResult") -> list[tuple[str, str]]:
    levels, among = result.study.levels, result.class_gap_among_correct
    only_correct = _loss_text(result.class_gap, levels)
    left_out = np.flatnonzero((among.rows[0] == 0) & (result.class_gap.rows[0] > 0))
    if len(left_out) and among.comparable:
        only_correct += f"; {listed(member(among, int(k)) for k in left_out)} has no correct row"
    return [
        ("Class gap", _widest_text(result.class_gap, levels)),
        ("Gap in loss to noise", only_correct),
    ]


def group_gap_facts(result: "AuditResult", group: GroupBias) -> list[tuple[str, str]]:
    facts = [
        ("Group gap", _widest_text(group.gap, result.study.levels)),
        ("Gap in loss to noise", _loss_text(group.gap, result.study.levels)),
    ]
    if len(never := np.flatnonzero(group.gap.possible[..., 0].sum(axis=0) == 0)):
        names = listed(member(group.gap, int(k)) for k in never)
        facts.append(("Tolerance", f"undefined for {names}: no row is right without noise"))
    return facts


def group_grid(result: "AuditResult", group: GroupBias) -> Grid:
    gap, level = group.gap, shown_level(result, group.gap)
    lines = []
    for k, (name, size) in enumerate(zip(gap.groups.names, gap.groups.sizes.tolist(), strict=True)):
        own = [name, f"{size:,}", share_text(group.frozen[k])]
        for stratum in np.flatnonzero(gap.rows.any(axis=1)).tolist():
            rows = int(gap.rows[stratum, k])
            right = out_of(gap.holding(stratum, k, 0), rows) if rows else "no rows"
            counts = percent(rows, size), right, holding_text(gap, stratum, k, level)
            loss = _loss_cell(gap.among_correct, stratum, k, level)
            lines.append([*own, gap.strata.names[stratum], *counts, loss])
            own = ["", "", ""]
    headers = ["Group", "Rows", "Immovable", "Class", "Prevalence", "No noise"]
    at = result.study.levels.text(level)
    return Grid([*headers, f"At {at}", "Loss to noise"], lines, "<>><>>>>")


def _loss_cell(correct: Comparison, stratum: int, group: int, level: int) -> str:
    rows = int(correct.rows[stratum, group])
    return out_of(correct.failing(stratum, group, level), rows) if rows else "undefined"


def parity_grid(result: "AuditResult", group: GroupBias) -> Grid:
    level, lines = shown_level(result, group.gap), []
    for label, parity in group.parity.items():
        figures = [
            (parity.drdp, parity.drdp.gap(level), None),
            (parity.base_rates, parity.base_rate_gap, None),
            (group.gap, group.gap.gap(level, parity.positive), parity.positive),
        ]
        cells = (
            gap_text(gap) if gap else f"undefined: {why_undefined(comparison, stratum)}"
            for comparison, gap, stratum in figures
        )
        lines.append([label, *(cell.replace(" points (interval ", " (") for cell in cells)])
    at = result.study.levels.text(level)
    headers = ["Positive class", f"DRDP at {at}", "Base-rate gap", f"DREO at {at}"]
    return Grid(headers, lines, "<>>>")


def _broken(figures: Figures, level: int) -> str:
    safe, correct = figures.certified(level), figures.correct
    return out_of(Between(correct - safe.high, correct - safe.low), correct)


def breaking_grid(result: "AuditResult") -> Grid:
    """Rows that some noise can break, beside how often random noise does."""
    study, levels = result.study, result.study.levels
    indices, lines = sorted({shown_level(result, result.class_gap), levels.top}), []
    for k, (label, figures) in enumerate(result.certification.by_class.items()):
        if not figures.correct:
            lines.append([label, "", "undefined", f"no {'correct ' * bool(len(figures))}rows"])
            continue
        shares = result.flips.mean_share(study.labels == k)
        for level in indices:
            random = _random_text(shares, level, result.flips.methods[level - 1])
            name = label * (level == indices[0])
            lines.append([name, levels.text(level), _broken(figures, level), random])
    headers = [
        "Class",
        "Noise",
        "Rows that can be broken",
        "Share of random noise that breaks them",
    ]
    return Grid(headers, lines, "<>>>")


def _random_text(shares: Shares, level: int, method: Method) -> str:
    low, _, high = (share_text(float(part[level - 1])) for part in shares)
    if method is Method.SAMPLED and shares.high[level - 1]:
        return f"{sampled_text(shares.estimate[level - 1])} ({low} to {high}, sampled)"
    return low if low == high else f"{low} to {high}"


def b_r_grid(result: "AuditResult") -> Grid:
    bias, levels = result.bias, result.study.levels

    def line(name: str, figure: BiasFigure) -> list[str]:
        noise = " to ".join(
            dict.fromkeys(levels.text(levels.index_of(end)) for end in figure.noise)
        )
        return [name, noise, figure.text, figure.weaker or "none"]

    indices = sorted({result.focus, levels.top})
    replayed = "B_R, replayed" + " (FGSM)" * (bias.detector == "fgsm")
    lines = [
        line("B_R, all levels", bias.b_r),
        *(line("B_R, one level", bias.b_r_by_level[level - 1]) for level in indices),
        line(replayed, bias.b_r_replay),
    ]
    return Grid(["Figure", "Noise", "Value", "Weaker class"], lines, "<<<<")


def weaker_class_notes(result: "AuditResult") -> list[str]:
    """Say if the weaker class is not the same at every level, by either measure."""
    levels, classes = result.study.levels, result.study.model.classes
    gaps = (result.class_gap_among_correct.gap(level) for level in range(1, levels.top + 1))
    measures = {
        "rows that can be broken": [classes[g.weaker] if g and g.size.low else None for g in gaps],
        "random noise": [figure.weaker for figure in result.bias.b_r_by_level],
    }
    notes = []
    for measure, weaker in measures.items():
        named = [(level, label) for level, label in enumerate(weaker, 1) if label is not None]
        runs = [list(run) for _, run in groupby(named, key=lambda pair: pair[1])]
        if len(runs) > 1:
            told = (
                f"class {run[0][1]} {levels_text(run[0][0], run[-1][0], levels)}" for run in runs
            )
            notes.append(
                f"By {measure}, the weaker class changes with the level: {listed(told, 4)}."
            )
    return notes


def flip_grid(result: "AuditResult") -> Grid:
    """Each true class's collected counterexamples, by the class that they get."""
    classes, lines = result.bias.classes, []
    for k, counts in enumerate(result.bias.matrix.tolist()):
        total = sum(counts)
        shares = [share_text(count / total) if total else "0%" for count in counts]
        shares[k] = "–"
        lines.append([classes[k], f"{total:,}", *shares])
    headers = ["True class", "Examples", *(f"→ {label}" for label in classes)]
    return Grid(headers, lines, "<" + ">" * (len(classes) + 1))


def example_notes(result: "AuditResult") -> list[str]:
    """Say if no counterexample was collected, and if collecting them took a short cut."""
    bias, short_cuts = result.bias, []
    if bias.detector == "verifier" and bias.per_level < MOST_WANTED:
        short_cuts.append(f"number at most {bias.per_level} a row and level, not {MOST_WANTED}")
    if bias.source_rows is not None:
        short_cuts.append(f"were sought in only {counted(bias.source_rows, 'random row')}")
    if not bias.uniform:
        short_cuts.append("are only roughly uniform where flips are rare")
    notes = [] if bias.counterexamples else [_no_examples_text(result)]
    if short_cuts:
        notes.append(
            f"The examples, also behind the replayed B_R and the lean, {listed(short_cuts)}."
        )
    return notes


def _no_examples_text(result: "AuditResult") -> str:
    """Only the counts can prove that there are none: a detector or a sample may miss them."""
    study = result.study
    if not study.correct.any():
        return "No row is right without noise, so there is none to flip."
    if result.flips.shares.high[study.correct].any():
        who = "FGSM" if result.bias.detector == "fgsm" else "The search"
        return f"{who} found no example on whole steps. That is no proof that no row flips."
    top = study.levels.text(study.levels.top)
    return f"Up to {top}, no noise on whole steps flips a correct row."


def features_by_harm(result: "AuditResult") -> list[str]:
    """The noisy features, from that which breaks most rows, and breaks them soonest."""
    level, alone = result.focus, result.sensitivity
    return sorted(alone, key=lambda k: (alone[k].certified(level).high, alone[k].possible.sum()))


def sensitivity_grid(result: "AuditResult") -> Grid:
    levels, bias = result.study.levels, result.bias
    level = result.focus
    leans = {f"Lean, {label}": lean for label, lean in bias.lean_by_class.items()}
    if len(leans) > _MOST_CLASSES_LEANING:
        leans = {"Lean": bias.lean}
    lines = []
    for name in features_by_harm(result):
        figures = result.sensitivity[name]
        tolerances = [tolerance_text(own, levels) for own in (figures.least, figures.median)]
        lean = (_lean_text(own[name]) for own in leans.values())
        lines.append([name, *tolerances, _broken(figures, level), *lean])
    headers = ["Feature", "Tolerance", "Median", f"Broken at {levels.text(level)}", *leans]
    return Grid(headers, lines, "<" + ">" * (len(headers) - 1))


def _lean_text(lean: Lean) -> str:
    """`82% up`: the share of counterexamples that move a feature its commoner way."""
    if lean.positive is None or lean.negative is None:
        return "undefined"
    way = "up" if lean.positive >= lean.negative else "down"
    return f"{max(lean.positive, lean.negative):.0%} {way}"
