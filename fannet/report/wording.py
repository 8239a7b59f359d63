"""Figures and settings in plain words. A proven figure is never rounded up."""

import math

from fannet.certifying.figures import Between
from fannet.data.names import counted, listed
from fannet.model.model import Model
from fannet.regions.levels import Levels
from fannet.report.document import Block, Grid, Text
from fannet.report.sheet import sheet_blocks
from fannet.study.inputs import Inputs
from fannet.study.options import Options
from fannet.study.study import Study

NAMED_IN_SCOPE = 12

_ARITHMETIC = {
    "real": "the stored weights in exact arithmetic, without the rounding of a deployed model",
    "float32": "the model as it runs in float32, rounding included",
    "float64": "the model as it runs in float64, rounding included",
}


def percent(part: int, whole: int) -> str:
    return f"{1000 * part // whole / 10:g}%"


def out_of(count: Between | int, total: int) -> str:
    """`12 of 14`, or `12 to 13 of 14` while a row is open."""
    low, high = count if isinstance(count, Between) else (count, count)
    if high > low:
        return f"{low:,} to {high:,} of {total:,}"
    return f"{low:,} of {total:,}"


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


def tolerance_text(bounds: Between | None, levels: Levels) -> str:
    if bounds is None:
        return "undefined"
    if bounds.high == levels.top:
        return f"{levels.text(bounds.low)} or more"
    if bounds.high == 0:
        return f"under {levels.text(1)}"
    return levels_text(bounds.low, bounds.high, levels)


def grid_text(grid: bool) -> str:
    """What every claim about a grid must add, since it is the weaker one."""
    return ", on whole steps only" if grid else ""


def decision_text(model: Model) -> str:
    """How scores become a label, and who chose that."""
    threshold = model.threshold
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


def noise_text(study: Study) -> str:
    levels, source = study.levels, study.plan.source
    steps = levels.phrase(levels.top)
    if levels.top > 1:
        steps = f"{levels.short(1)} to {steps}"
    if source is not None:
        steps += f" (from {source.name})"
    elif levels.kind in ("range", "std"):
        steps += " (in this table)"
    return steps + (grid_text(study.options.grid) or ", in any combination")


def scope_blocks(study: Study, arithmetic: str) -> list[Block]:
    """What the proofs cover, and the notes on it."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in study.fixed.items():
        by_reason.setdefault(reason, []).append(name)
    fixed = "; ".join(
        f"{listed(names, NAMED_IN_SCOPE)} ({reason})" for reason, names in by_reason.items()
    )
    facts = [
        ("Noise", noise_text(study)),
        ("Noisy", listed(study.features, NAMED_IN_SCOPE)),
        ("Held fixed", fixed or "no input"),
        ("Columns", columns_text(study.inputs)),
        ("Decision", decision_text(study.model)),
    ]
    if study.inputs.scaler:
        facts.append(("Scaler", f"{study.inputs.scaler.name}, in float64 before the model"))
    if study.options.traits.proves:
        facts.append(("Proofs", f"these rows only, for {_ARITHMETIC[arithmetic]}"))
    sheet = sheet_blocks([error for _, error in study.plan.errors], study.plan.max_events)
    return [
        Text("What was checked", "heading"),
        Grid((), facts, "<<"),
        *sheet,
        *note_blocks(study.notes),
    ]


def note_blocks(notes: tuple[str, ...]) -> list[Block]:
    return [Text("Notes", "heading"), *(Text(note, "item") for note in notes)] if notes else []


def warning_blocks(warnings: tuple[str, ...]) -> list[Block]:
    return [Text(f"Warning: {warning}", "warning") for warning in warnings]


def time_text(options: Options) -> str:
    """The limits on the search's time."""
    limits = {"seconds a row": options.timeout, "seconds for the hard rows": options.budget}
    told = [f"{seconds:g} {what}" for what, seconds in limits.items() if math.isfinite(seconds)]
    return " and ".join(told) or "no time limit"


def time_option(options: Options) -> str:
    """The option to raise, for rows that ran out of time."""
    limits = {"--budget": options.budget, "--timeout": options.timeout}
    return (
        " or ".join(flag for flag, seconds in limits.items() if math.isfinite(seconds))
        or "--budget"
    )
