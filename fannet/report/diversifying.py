"""The account of a diversified table, in words and as JSON."""

import math

from fannet.data.names import counted
from fannet.mitigation.unbiasednets.account import Account, Validation
from fannet.mitigation.unbiasednets.result import DiversifyResult
from fannet.report.document import Block, Grid, Text, to_html
from fannet.report.records import FORMATS, finite
from fannet.report.wording import noise_text, note_blocks, tolerance_text, warning_blocks
from fannet.reported import Record, as_blocks, as_html, as_record


@as_record.register(DiversifyResult)
def diversify_record(result: DiversifyResult) -> Record:
    detection, bias = result.detection, result.detection.b_r_replay
    return {
        "format": FORMATS["diversify"],
        "rows_before": len(result.inputs.table),
        "rows_after": len(result.synthetic),
        "added": len(result.rows.labels),
        "validated": result.validated,
        "detected_on": detection.study.table.name,
        "noise": noise_text(detection.study),
        "tolerance": detection.certification.tolerance,
        "counterexamples": detection.counterexamples,
        "b_r_replay": finite(bias),
        "seed": result.options.seed,
        "parameters": result.options.parameters,
        "classes": [_account_record(account) for account in result.accounts],
        "warnings": list(_warnings(result)),
        "notes": _notes(result),
    }


@as_blocks.register(DiversifyResult)
def diversify_summary(result: DiversifyResult) -> list[Block]:
    study, bias = result.detection.study, result.detection.b_r_replay
    before, kept = len(result.inputs.table), len(result.rows.kept)
    title = f"{counted(len(result.rows.labels), 'synthetic row')} added to {before:,}"
    if kept < before:
        title += f", of which {before - kept:,} were removed"
    facts = [
        ("Detected on", f"{study.table.name}, {counted(len(study), 'row')}"),
        ("Noise", noise_text(study)),
        ("Tolerance", tolerance_text(result.detection.certification.figures.least, study.levels)),
        ("Replayed B_R", "undefined" if math.isnan(bias) else f"about {bias:.3g}"),
    ]
    headers = ("Class", "Misclassified", "Rows", "Drawn", "Added", "Removed", "Validation")
    lines = [
        [
            own.label,
            f"{own.share:.2%}",
            *(f"{count:,}" for count in (own.rows, own.drawn, own.added, own.removed)),
            _validation_text(own.validation) if own.drawn else "no rows",
        ]
        for own in result.accounts
    ]
    return [
        Text(title, "title"),
        Grid((), facts, "<<"),
        Grid(headers, lines, "<>>>>><"),
        *note_blocks(tuple(_notes(result))),
    ]


@as_html.register(DiversifyResult)
def diversify_html(result: DiversifyResult) -> str:
    """With the warnings, which a terminal has already had from the log."""
    return to_html([*diversify_summary(result), *warning_blocks(_warnings(result))])


def _warnings(result: DiversifyResult) -> tuple[str, ...]:
    return tuple(text for account in result.accounts for text in account.warnings)


def _notes(result: DiversifyResult) -> list[str]:
    detection = result.detection
    if detection.shares.any():
        return [note for account in result.accounts for note in account.notes]
    figures = detection.certification.figures
    if figures.certified(figures.top).low == figures.correct:
        return ["No noise up to the highest level misclassifies a row. Raise --max-noise."]
    return [
        "Not every row is proven to hold, but none of the noise that was tried, on whole steps "
        "and with no event, misclassifies one. Raise --max-noise, or lower --step."
    ]


def _validation_text(validation: Validation) -> str:
    if validation.coverage and not validation.covered:
        return (
            f"failed: coverage {validation.coverage.distance:.2f} > {validation.coverage.limit:.2f}"
        )
    if validation.limit is None or validation.change is None:
        return "not possible"
    word, sign = ("passed", "≤") if validation.passed else ("failed", ">")
    return f"{word}: {validation.change.size:.3g} {sign} {validation.limit:.3g}"


def _account_record(account: Account) -> Record:
    attempts, limit, change, measure, coverage = account.validation
    counts = ("label", "share", "rows", "wanted", "drawn", "added", "removed")
    intervals = (pieces.tolist() for pieces in account.bounds.intervals)
    return {
        **{name: getattr(account, name) for name in counts},
        "bounds": dict(zip(account.names, intervals, strict=True)),
        "not_tightened": [account.names[j] for j in account.bounds.emptied],
        "narrowed": [account.names[j] for j in account.bounds.narrowed],
        "validation": {
            "passed": account.validation.passed,
            "attempts": attempts,
            "measure": measure,
            "limit": finite(limit),
            "change": change and finite(change.size),
            "features": change and [account.names[j] for j in change.pair],
            "coverage": coverage
            and coverage._asdict() | {"feature": account.names[coverage.feature]},
        },
    }
