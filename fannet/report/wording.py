"""Figures and settings in plain words. A proven figure is never rounded up."""

from fannet.certifying.figures import Between
from fannet.data.names import counted, listed
from fannet.model.model import Model
from fannet.regions.levels import Levels
from fannet.report.document import Block, Grid, Text
from fannet.study.inputs import Inputs
from fannet.study.study import Study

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
    return f"{low:,}{f' to {high:,}' * (high > low)} of {total:,}"


def tolerance_text(bounds: Between | None, levels: Levels) -> str:
    if bounds is None:
        return "undefined"
    if bounds.high == levels.top:
        return f"{levels.text(bounds.low)} or more"
    if bounds.high == 0:
        return f"under {levels.text(1)}"
    return levels.text(bounds.low) + f" to {levels.text(bounds.high)}" * (bounds.high > bounds.low)


def grid_text(grid: bool) -> str:
    """What every claim about a grid must add, since it is the weaker one."""
    return ", on whole steps only" * grid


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
    unread = f"; not read: {listed(inputs.match.unread)}" * bool(inputs.match.unread)
    label = inputs.table.names[inputs.roles.label]
    inputs_found = f"{counted(len(inputs.names), 'input')} {how[inputs.match.by]}"
    return f"{inputs_found}; true classes from {label!r}{unread}"


def noise_text(study: Study) -> str:
    levels, source = study.levels, study.plan.source
    steps = f"{levels.text(1)} to " * (levels.top > 1) + levels.phrase(levels.top)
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
    fixed = "; ".join(f"{listed(names, 12)} ({reason})" for reason, names in by_reason.items())
    facts = [
        ("Noise", noise_text(study)),
        ("Noisy", listed(study.features, 12)),
        ("Held fixed", fixed or "no input"),
        ("Columns", columns_text(study.inputs)),
        ("Decision", decision_text(study.model)),
        ("Proofs", f"these rows only, for {_ARITHMETIC[arithmetic]}"),
    ]
    return [Text("What was checked", "heading"), Grid((), facts, "<<"), *note_blocks(study.notes)]


def note_blocks(notes: tuple[str, ...]) -> list[Block]:
    return [Text("Notes", "heading"), *(Text(note, "item") for note in notes)] if notes else []


def warning_blocks(warnings: tuple[str, ...]) -> list[Block]:
    return [Text(f"Warning: {warning}", "warning") for warning in warnings]
