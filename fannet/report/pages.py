"""An audit's two HTML pages. Whatever is put into a template is escaped."""

from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

import fannet
from fannet.auditing.gaps import Comparison
from fannet.auditing.result import AuditResult
from fannet.auditing.verdict import Finding, Question
from fannet.certifying.figures import Between
from fannet.certifying.result import Gate, ToleranceResult
from fannet.counting import BiasFigure, Method
from fannet.data.names import counted
from fannet.report import audit, charts, counts, gaps, searched
from fannet.report.charts import Chart, Series, line_chart
from fannet.report.document import Block, Grid
from fannet.report.gaps import judged_text, member
from fannet.report.tolerance import class_blocks, headline
from fannet.report.verdicts import WORDS
from fannet.report.wording import (
    grid_text,
    sampled_text,
    scope_blocks,
    share_text,
    time_text,
    tolerance_text,
)
from fannet.reported import Record
from fannet.study.study import Study

_MOST_LINES = 10


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fannet.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def render(template: str, study: Study, **values: Any) -> str:
    """A page about `study`. It names files without their folders, since it may be handed on."""
    names = {"model": Path(study.model.name).name, "data": Path(study.table.name).name}
    return (
        _environment().get_template(template).render(version=fannet.__version__, **names, **values)
    )


def audit_page(result: AuditResult, gate: Gate | None = None) -> str:
    """`report.html`, for people to hand on. It is given totals only, and never a row."""
    study, certified, levels = result.study, result.certification, result.study.levels
    if not study.options.traits.proves:
        return render(
            "searched.html",
            study,
            today=date.today().isoformat(),
            verdict=[*result.verdict.summary(), *([] if gate is None else gate.summary())],
            blocks=searched.audit_blocks(result),
            hashes=_facts(_hashes(result)),
        )
    groups = [
        {
            "title": group.grouping.title,
            "charts": [
                _certified_chart(result, gap, k, f"{title}, class {label}")
                for k, label in enumerate(group.gap.strata.names)
                for gap, title in [
                    (group.gap, "Provably right"),
                    (group.gap.among_correct, "Of the correct rows only"),
                ]
                if gap.rows[k].any()
            ],
            "members": gaps.group_grid(result, group),
            "facts": _facts(gaps.group_gap_facts(result, group)),
            "parity": gaps.parity_grid(result, group),
        }
        for group in result.groups
    ]
    matrix, patients = result.bias.matrix, int(study.patients.max()) + 1
    size = counted(len(study), "row")
    if patients < len(study):
        size += f" from {counted(patients, 'patient')}"
    return render(
        "report.html",
        study,
        frame=charts,
        today=date.today().isoformat(),
        size=size,
        noise=levels.phrase(levels.top),
        judged=judged_text(result.class_gap, levels),
        on_grid=grid_text(study.options.grid),
        warnings=certified.warnings,
        answers=_answers(result),
        gate=gate,
        headline=_facts(headline(study, certified.outcomes, certified.figures)),
        class_charts=[
            _certified_chart(result, result.class_gap, 0, "Provably right, of all rows"),
            _certified_chart(result, result.class_gap_among_correct, 0, "Of the correct rows only"),
        ],
        class_blocks=class_blocks(study, certified.figures)[1:],
        class_facts=_facts(gaps.class_gap_facts(result)),
        groups=groups,
        random_charts=[_random_chart(result), _b_r_chart(result)],
        counts_are=counts.COUNTS_ARE[result.flips.method],
        breaking=counts.breaking_grid(result),
        b_r=counts.b_r_grid(result),
        weaker_notes=[*filter(None, [study.plan.uncounted]), *counts.weaker_class_notes(result)],
        flips=counts.flip_grid(result) if matrix.any() else None,
        flip_shades=(matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)).tolist(),
        example_notes=counts.example_notes(result),
        sensitivity=counts.sensitivity_grid(result),
        harm=_harm(result),
        sections=[own.blocks(result) for own in audit.SECTIONS if not own.in_template],
        scope=scope_of(result.certification),
        settings=_facts(_settings(result)),
        hashes=_hashes(result),
    )


def _answers(result: AuditResult) -> list[tuple[str | None, tuple[Finding, ...]]]:
    """Each question, and its findings. That there is no verdict is said once."""
    verdict = result.verdict
    if result.only_class is not None:
        return [(None, verdict.findings[:1])]
    return [
        (WORDS[Question.LOSS].question, verdict.findings),
        (WORDS[Question.BASELINE].question, verdict.baseline),
    ]


def _facts(facts: list[tuple[str, str]]) -> Grid:
    return Grid((), facts, "<<")


def _certified_chart(result: AuditResult, gap: Comparison, stratum: int, title: str) -> Chart:
    rows = gap.rows[stratum]
    shown = present = np.flatnonzero(rows).tolist()
    if len(present) > _MOST_LINES:
        found = gap.evidence or gap.widest(stratum)
        named = (found.weaker, found.stronger) if found else ()
        shown = sorted(sorted(present, key=lambda k: (k not in named, -rows[k]))[:_MOST_LINES])
    series = []
    for k in shown:
        proven, possible = gap.proven[stratum, k] / rows[k], gap.possible[stratum, k] / rows[k]
        name = gap.groups.names[k] if gap.groups.terms else member(gap, k)
        series.append(Series(f"{name} ({counted(rows[k], 'row')})", k, proven, proven, possible))
    note = ""
    if any((line.high > line.low).any() for line in series):
        note += "Shading marks rows that are still open. "
    if len(shown) < len(present):
        note += f"{len(shown)} of {len(present)} are drawn."
    return line_chart(title, series, result.study.levels, gap.at, top=1, steps=True, note=note)


def _band_note(result: AuditResult) -> str:
    notes = {Method.BOUNDED: "Shading: proven bounds.", Method.SAMPLED: "Sampled, not proven."}
    return notes.get(result.flips.method, "")


def _random_chart(result: AuditResult) -> Chart:
    study, series = result.study, []
    for k, (label, figures) in enumerate(result.certification.by_class.items()):
        if figures.correct:
            low, estimate, high = (
                np.r_[0.0, v] for v in result.flips.mean_share(study.labels == k)
            )
            series.append(Series(f"class {label}", k, estimate, low, high))
    title = "Share of random noise that breaks a correct row"
    return line_chart(title, series, study.levels, study.options.at_level, note=_band_note(result))


def _b_r_chart(result: AuditResult) -> Chart:
    def ends(figure: BiasFigure) -> tuple[float, float, float]:
        value = np.nan if figure.value is None else figure.value
        return value, *(figure.interval or (value, value))

    study, figures = result.study, result.bias.b_r_by_level
    values = np.array([(np.nan,) * 3, *map(ends, figures)]).T
    missing = next((f" Where no line is drawn, it is {f.text}." for f in figures if f.reason), "")
    return line_chart(
        "Robustness bias B_R",
        [Series("B_R at each level", 3, *values)],
        study.levels,
        study.options.at_level,
        percent=False,
        note=_band_note(result) + missing,
    )


def _harm(result: AuditResult) -> list[float]:
    """The rows that each feature breaks, as a share of those that the most harmful one does."""
    features = (result.sensitivity[name] for name in counts.features_by_harm(result))
    broken = [own.correct - own.certified(result.focus).high for own in features]
    return [count / max(broken[0], 1) for count in broken]


def scope_of(result: ToleranceResult) -> list[Block]:
    """What was checked, less its heading, and less the folder of the noise's table."""
    source = result.study.plan.source

    def bare(cell: str) -> str:
        return cell if source is None else cell.replace(source.name, Path(source.name).name)

    return [
        block._replace(rows=[list(map(bare, row)) for row in block.rows])
        if isinstance(block, Grid)
        else block
        for block in scope_blocks(result.study, result.arithmetic)[1:]
    ]


def _settings(result: AuditResult) -> list[tuple[str, str]]:
    study, options = result.study, result.study.options
    detector = {"verifier": "the verifier", "fgsm": "the fast gradient sign method (FGSM)"}
    return [
        ("Verdict", f"judged {judged_text(result.class_gap, study.levels)}"),
        ("Engine", f"{options.engine}, {time_text(options)}, seed {options.seed}"),
        ("Counts", f"{result.flips.method.value}; examples from {detector[result.bias.detector]}"),
    ]


def _hashes(result: AuditResult) -> list[tuple[str, str]]:
    study = result.study
    tables = filter(None, [study.table, study.plan.source])
    return [*study.model.digests.items(), *((Path(t.name).name, t.digest) for t in tables)]


def rows_page(
    result: AuditResult,
    records: list[Record],
    added: dict[str, list[Any]],
    originals: dict[int, Record],
) -> str:
    """`rows.html`: every row, with its counterexample beside its original.

    The page holds the rows as data and draws a hundred at a time, so a long table stays quick.
    `added` is from `row_columns`, and `originals` has the inputs of each row that breaks.
    """
    study, levels = result.study, result.study.levels
    figures, level = result.certification.figures, result.focus
    ends = list(map(Between, figures.proven.tolist(), figures.possible.tolist()))
    tolerances = {own: tolerance_text(own, levels) if own.low >= 0 else "" for own in set(ends)}
    shares = [share if share == share else None for share in added["flips_share"]]
    found = [record["counterexample"] for record in records]

    def column(title: str, cells: list[Any], keys: list[Any] | None = None) -> Record:
        return {"title": title, "cells": cells, "keys": keys}

    def of(key: str) -> list[Any]:
        return [record[key] for record in records]

    columns = [
        column("Row", of("row"), of("row")),
        *([] if study.ids is None else [column("Id", study.ids)]),
        *(column(k.removeprefix("group."), v) for k, v in added.items() if k.startswith("group.")),
        column("True class", of("label")),
        column("Predicted", of("predicted")),
        column("Status", of("status")),
        column("Tolerance", [tolerances[own] for own in ends], of("tolerance")),
        column(
            f"Random noise that breaks it at {levels.text(level)}",
            list(map(_random_text, shares, added["flips_method"], added["flips_high"])),
            shares,
        ),
    ]
    examples = [
        own
        and [
            f"class {own['predicted']} at {levels.text(levels.index_of(own['level']))}",
            list(originals[row].values()),
            list(own["input"].values()),
        ]
        for row, own in enumerate(found)
    ]
    inputs = list(next(iter(originals.values()), ()))
    table = {"columns": columns, "inputs": inputs, "examples": examples, "sorted": len(columns) - 2}
    return render("rows.html", study, table=table)


def _random_text(share: float | None, method: str | None, most: int | None) -> str:
    if share is None:
        return ""
    if method == Method.EXACT or not most:
        return share_text(share)
    return f"{sampled_text(share)} ({method})"
