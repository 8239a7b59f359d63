"""What a gate asks for, and each way in which it is not met."""

import math

from fannet.auditing.gaps import Comparison, Gap, Span
from fannet.auditing.verdict import GapCheck, GapFault, GapGate
from fannet.certifying.figures import Figures
from fannet.certifying.result import CertifiedGate, Gate, UnprovenGate
from fannet.report.document import Block, Text
from fannet.report.gaps import (
    almost_none_text,
    holding_text,
    judged_text,
    pair_text,
    sides_text,
    size_text,
    who_text,
    why_undefined,
)
from fannet.report.wording import at_text, grid_text, terms_for, terms_of
from fannet.reported import Record, as_blocks, as_record, as_text


@as_text.register(Gate)
def gate_text(gate: Gate) -> str:
    return " ".join([f"{'Passed' if gate else 'FAILED'}: {gate.requirement}", *gate.failures])


@as_blocks.register(Gate)
def gate_summary(gate: Gate) -> list[Block]:
    return [Text(str(gate), "plain" if gate else "warning")]


@as_record.register(UnprovenGate)
def unproven_gate_record(gate: UnprovenGate) -> Record:
    failure = "A search gives none. Use another --engine, with a model that it takes."
    return {"passed": False, "requirement": "this gate asks for proofs.", "failures": [failure]}


@as_record.register(CertifiedGate)
def certified_gate_record(gate: CertifiedGate) -> Record:
    options = gate.options
    holding = terms_for(gate.labelled, proves=True).holding
    requirement = (
        f"{float(gate.share * 100):g}% of each class must be {holding} at "
        f"{options.levels.phrase(gate.level)}{grid_text(options.grid)}."
    )
    failures = [_shortfall_text(gate, label, figures) for label, figures in gate.short.items()]
    return {"passed": bool(gate), "requirement": requirement, "failures": failures}


def _shortfall_text(gate: CertifiedGate, label: str, figures: Figures) -> str:
    """What a class lacks, and how much of that it lacks before any noise."""
    if not len(figures):
        return f"Class {label} has no rows in the table."
    needed, (low, high) = math.ceil(gate.share * len(figures)), figures.certified(gate.level)
    told = f"Class {label} has {low:,} of {len(figures):,}"
    if high > low:
        told += f", and {high - low:,} more still open"
    told += f". That is {needed - low:,} too few"
    if figures.correct >= needed:
        return f"{told}; without noise it has enough."
    return f"{told}; even without noise it has {needed - figures.correct:,} too few."


@as_record.register(GapGate)
def gap_gate_record(gate: GapGate) -> Record:
    study = gate.study
    requirement = (
        f"no gap in these rows may pass {float(gate.allowed * 100):g} points "
        f"{judged_text(gate.checks[0].whole, study.levels)}{grid_text(study.options.grid)}."
    )
    left_out = [
        sides_text(whole, small)
        for whole, gated, _ in gate.checks
        if (small := whole.rows > gated.rows).any()
    ]
    if left_out:
        fewest = gate.min_group
        requirement += f" Left out, having under {fewest:,} patients: {'; '.join(left_out)}."
    failures = dict.fromkeys(_fault_text(gate, check) for check in gate.checks if check.fault)
    return {"passed": bool(gate), "requirement": requirement, "failures": list(failures)}


def _fault_text(gate: GapGate, check: GapCheck) -> str:
    gated, levels = check.gated, gate.study.levels
    who, gap = who_text(gated), gated.widest()
    if check.fault is GapFault.GROUPS_TOO_SMALL:
        return (
            f"The gap between {who} is undefined: no class has two groups of "
            f"{gate.min_group:,} patients. Lower --min-group."
        )
    if gap is None:
        return f"The gap between {who} is undefined: {why_undefined(gated)}."
    if check.fault is GapFault.ALMOST_NONE_HOLD:
        return almost_none_text(gated, levels)
    rows = f"the {terms_of(gate.study).holding} rows"
    pair = pair_text(gated, gap, at_text(gap.level, levels), rows, holding_text)
    told = f"The gap between {who} is {size_text(gated, gap)}. {pair}"
    return f"{told} {_without_noise_text(gated, gap)}" if gate.study.labelled else told


def _without_noise_text(comparison: Comparison, gap: Gap) -> str:
    """How much of `gap` lies between the same two sides before any noise."""
    before = comparison.exactly(gap._replace(level=0))
    if before <= 0:
        return "None of that gap is there without noise."
    size = size_text(comparison, gap._replace(level=0, size=Span(0, 0)))
    if before >= comparison.exactly(gap):
        return f"All of that gap is there without noise, where it is {size}."
    return f"Of that gap, {size} are there without noise."
