"""Figures and settings in plain words. A proven figure is never rounded up."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fannet.data.names import counted, listed
from fannet.data.noise_file import StatedError
from fannet.model.formula.derivation import derivation_of
from fannet.model.model import Model
from fannet.regions.levels import Levels
from fannet.report.document import Block, Text, TextTable
from fannet.study.inputs import Inputs
from fannet.study.noise_plan import USUAL_COVERAGE, NoisePlan
from fannet.study.options import Options
from fannet.study.study import Study

NAMED_IN_SCOPE = 12

_ARITHMETIC = {
    "real": "the stored weights in exact arithmetic, without the rounding of a deployed model",
    "float32": "the model as it runs in float32, rounding included",
    "float64": "the model as it runs in float64, rounding included",
}
_ROWS_SHOWN = 60
_WAYS = {"both": "either way", "up": "too high only", "down": "too low only"}
_EVENTS = {
    "missing": "may be lost",
    "switch": "may be any other code",
    "swap": "may be any other code",
}


class Terms(NamedTuple):
    """The words that depend on whether there are true classes, and proofs.

    kind: goes before "row", for a row that noise can harm: "correct ", or nothing.
    answer, harm: what noise puts at risk, and what it does to that: "right answer", "turn wrong".
    holding: said of a row that noise does not harm, such as "provably right".
    """

    kind: str
    answer: str
    harm: str
    holding: str


def terms_for(labelled: bool, proves: bool) -> Terms:
    if labelled:
        holding = "provably right" if proves else "right and not found to break"
        return Terms("correct ", "right answer", "turn wrong", holding)
    return Terms("", "answer", "change", "provably stable" if proves else "not found to break")


def terms_of(study: Study) -> Terms:
    return terms_for(study.labelled, study.options.traits.proves)


def table_levels(study: Study) -> list[int]:
    """The levels that a table by class shows: the expected one, or else three examples."""
    if at := study.options.at_level:
        return [at]
    return sorted({max(1, study.levels.top // part) for part in (8, 4, 2)})


def at_text(level: int, levels: Levels) -> str:
    """`At ±5% noise`, or `At 1× the stated error`."""
    return f"At {levels.text(level)}" + ("" if levels.kind == "file" else " noise")


def percent(part: int, whole: int) -> str:
    return f"{1000 * part // whole / 10:g}%"


def out_of(count: tuple[int, int] | int, total: int) -> str:
    """`12 of 14`, or `12 to 13 of 14` while a row is open."""
    low, high = count if isinstance(count, tuple) else (count, count)
    if high > low:
        return f"{low:,} to {high:,} of {total:,}"
    return f"{low:,} of {total:,}"


def size_of(rows: int, patients: int) -> str:
    """`40 patients`, or `52 rows from 40 patients`."""
    told = counted(patients, "patient")
    return f"{counted(rows, 'row')} from {told}" if rows > patients else told


def share_text(share: float) -> str:
    """A share that may be tiny, or nearly whole, and never reads 0% or 100% unless it is."""
    if 0 < share < 1e-5:
        return "under 0.001%"
    return "over 99.9%" if 0.999 < share < 1 else f"{100 * share:.3g}%"


def sampled_text(share: float) -> str:
    """A share that is only an estimate."""
    text = share_text(share)
    return f"about {text}" if text[0].isdigit() else f"probably {text}"


def levels_text(first: int, last: int, levels: Levels) -> str:
    """`±5%`, or `±5% to ±8%`."""
    if last > first:
        return f"{levels.short(first)} to {levels.text(last)}"
    return levels.text(first)


def grid_text(grid: bool) -> str:
    """What every claim about a grid must add, since it is the weaker one."""
    return ", on whole steps only" if grid else ""


def decision_text(model: Model) -> str:
    """How scores become a label, and who chose that."""
    threshold = model.threshold
    if bands := model.bands:
        of = "risk" if bands.of_risk else "score"
        return f"the band of the {of}: {', '.join(bands.names)}; an edge is in the band above"
    if threshold is None:
        return "the class with the highest score; there is no threshold"
    return (
        f"class {model.classes[1]} when its score is above {threshold.value:g} "
        f"(threshold: {threshold.source})"
    )


def columns_text(inputs: Inputs) -> str:
    how = {"name": "matched by name", "position": "matched by position", "--inputs": "as listed"}
    unread = f"; not read: {listed(inputs.match.unread)}" if inputs.match.unread else ""
    column = inputs.roles.label
    labels = "no true classes"
    if column is not None:
        labels = f"true classes from {inputs.table.names[column]!r}"
    inputs_found = f"{counted(len(inputs.names), 'input')} {how[inputs.match.by]}"
    return f"{inputs_found}; {labels}{unread}"


def noise_text(study: Study, *, folder: bool = True) -> str:
    """A page that is handed on names the noise's table without its `folder`."""
    levels, source = study.levels, study.plan.source
    steps = levels.phrase(levels.top)
    if levels.top > 1:
        steps = f"{levels.short(1)} to {steps}"
    if source is not None:
        steps += f" (from {source.name if folder else Path(source.name).name})"
    elif levels.kind in ("range", "std"):
        steps += " (in this table)"
    return steps + (grid_text(study.options.grid) or ", in any combination")


def scope_blocks(
    study: Study,
    arithmetic: str,
    *,
    folder: bool = True,
    sheet: bool = True,
    decision: str | None = None,
    noise: str | None = None,
) -> list[Block]:
    """What the proofs cover, and the notes on it. `decision` and `noise` replace those facts."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in study.fixed.items():
        by_reason.setdefault(reason, []).append(name)
    fixed = "; ".join(
        f"{listed(names, NAMED_IN_SCOPE)} ({reason})" for reason, names in by_reason.items()
    )
    facts = [
        ("Noise", noise or noise_text(study, folder=folder)),
        ("Noisy", listed(study.features, NAMED_IN_SCOPE)),
        ("Held fixed", fixed or "no input"),
        ("Columns", columns_text(study.inputs)),
        ("Decision", decision or decision_text(study.model)),
    ]
    if steps := derivation_of(study.model):
        lines = filter(None, map(str.strip, steps.formula.text.splitlines()))
        facts += [("" if k else "Derived", line) for k, line in enumerate(lines)]
    if study.inputs.scaler:
        name = study.inputs.scaler.name
        facts.append(
            ("Scaler", f"{name if folder else Path(name).name}, in float64 before the model")
        )
    if study.options.traits.proves:
        facts.append(("Proofs", f"these rows only, for {_ARITHMETIC[arithmetic]}"))
    errors = [error for _, error in study.plan.errors if sheet]
    return [
        Text("What was checked", "heading"),
        TextTable((), facts, "<<"),
        *sheet_blocks(errors, study.plan.max_events, study.plan.coverage),
        *note_blocks(study.notes),
    ]


def table_digests(study: Study) -> list[tuple[str, str]]:
    """The name, without its folder, and the SHA-256 of the table and of the noise's table."""
    tables = filter(None, [study.table, study.plan.source])
    return [(Path(table.name).name, table.digest) for table in tables]


def note_blocks(notes: tuple[str, ...]) -> list[Block]:
    return [Text("Notes", "heading"), *(Text(note, "item") for note in notes)] if notes else []


def warning_blocks(warnings: tuple[str, ...]) -> list[Block]:
    return [Text(f"Warning: {warning}", "warning") for warning in warnings]


def median_title(study: Study) -> str:
    """A wrong answer has no tolerance, so the median leaves out rows that the counts include."""
    return "Median tolerance of right rows" if study.labelled else "Median tolerance"


def time_text(options: Options) -> str:
    """The limits on the search's time."""
    limits = {"seconds a row": options.timeout, "seconds for the hard rows": options.budget}
    told = [f"{seconds:g} {what}" for what, seconds in limits.items() if math.isfinite(seconds)]
    return " and ".join(told) or "no time limit"


def time_option(options: Options) -> str:
    """The option to raise, for rows that ran out of time."""
    limits = {"--budget": options.budget, "--timeout": options.timeout}
    flags = [flag for flag, seconds in limits.items() if math.isfinite(seconds)]
    return " or ".join(flags) or "--budget"


def sheet_blocks(
    errors: Sequence[StatedError],
    max_events: int,
    coverage: float = USUAL_COVERAGE,
    reached: Sequence[int] | None = None,
) -> list[Block]:
    """A table of `errors`. `reached` says how many rows each applies to."""
    if not errors:
        return []
    columns = {
        "Feature": [error.feature for error in errors],
        "Error at 1×": list(map(_error_text, errors)),
        "Reported in steps of": [f"{e.resolution:g}" if e.resolution else "" for e in errors],
        "When": [error.when for error in errors],
        "Rows": [f"{count:,}" for count in reached or ()],
        "Moves with": [error.shared for error in errors],
        "Limits": list(map(_limits_text, errors)),
        "Source": [error.source for error in errors],
        "Note": [error.note for error in errors],
    }
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    lines = list(zip(*columns.values(), strict=True))
    blocks: list[Block] = [
        Text("The stated errors", "heading"),
        TextTable(list(columns), lines[:_ROWS_SHOWN], "<"),
    ]
    if len(lines) > _ROWS_SHOWN:
        blocks.append(Text(f"and {len(lines) - _ROWS_SHOWN:,} more: see --json", "item"))
    if any("sd" in error.sizes for error in errors):
        covered = f"Proofs cover {coverage:g} SD either way, beyond any limit and bias."
        blocks.append(Text(f"{covered} A normal error sometimes goes farther.", "item"))
    if any(error.event for error in errors):
        events = counted(max_events, "event")
        blocks.append(
            Text(f"At every level above 0, up to {events} may come with the noise.", "item")
        )
    return blocks


def _error_text(error: StatedError) -> str:
    if error.event:
        return _EVENTS[error.event]
    told = []
    for role, (share, amount) in error.sizes.items():
        sign = "+" if role == "bias" else ""
        sizes = [f"{share:{sign}.12g}%"] if share else []
        if amount:
            sizes.append(f"{amount:{sign}.12g} {error.amount_unit}".strip())
        elif error.in_percent:
            sizes[0] += " of the value"
        size = sizes[0] if len(sizes) == 1 else f"the greater of {' and '.join(sizes)}"
        forms = {"noise": f"{size}, {_WAYS[error.direction]}", "sd": f"SD {size}"}
        told.append(forms.get(role, f"bias {size}"))
    return "; ".join(told) or "none"


def distribution_text(plan: NoisePlan) -> str:
    """How random errors are drawn."""
    parts = []
    if plan.normal:
        parts.append("each SD is that of a normal error")
    if not plan.errors or any("noise" in error.sizes for _, error in plan.errors):
        parts.append(f"every {'other ' * plan.normal}error is drawn evenly from its range")
    if plan.biased:
        parts.append("each bias is added in full")
    if any(error.resolution for _, error in plan.errors):
        parts.append("values are rounded as they are reported")
    return ", ".join(parts) or "every error is drawn evenly from its range"


def _limits_text(error: StatedError) -> str:
    ends = zip(("from", "up to"), error.limits, strict=True)
    return " ".join(f"{word} {limit:g}" for word, limit in ends if math.isfinite(limit))
