"""The errors as they were stated, and what each measurement's error does alone."""

from decimal import ROUND_DOWN, Context

from fannet.auditing.result import Audit
from fannet.certifying.outcomes import Between, Figures
from fannet.certifying.wording import breaking, first_break_text, tally_record, tolerance_text
from fannet.data.noise_file import StatedError
from fannet.report.document import Block, Text, TextTable
from fannet.reported import Record
from fannet.study.study import Study
from fannet.study.wording import noise_text, out_of, sheet_blocks, terms_of

_FEATURES_SHOWN = 60


def error_blocks(result: Audit) -> list[Block]:
    study, level = result.study, result.performance.level
    if errors := [error for _, error in study.plan.errors]:
        intro = (
            "These are the errors at 1×, as the error sheet states them; at 2× each is twice as "
            "large. A measurement's errors add up, and all may happen together."
        )
        if study.region.shared:
            intro += " Errors that move with the same name rise and fall as one."
        return [Text(intro), *sheet_blocks(errors, study.plan.max_events, study.plan.coverage)[1:]]
    blocks: list[Block] = [
        Text(
            "No error sheet was given, so these errors have no stated source. The levels tried "
            f"were {noise_text(study, folder=False)}."
        )
    ]
    if study.levels.kind in ("range", "std"):
        sizes = [[name, _in_units(study, name, level)] for name in study.features]
        headers = ["Measurement", f"Error at {study.levels.text(level)}, in its own units"]
        blocks.append(TextTable(headers, sizes[:_FEATURES_SHOWN]))
    return blocks


def _in_units(study: Study, name: str, level: int) -> str:
    """The error of one feature at `level`: `±3.5 ms`. Empty if the level says it already."""
    scale = study.levels[level] / 100
    if study.levels.kind in ("range", "std"):
        return f"±{_amount(scale * study.noise_sizes[name].size)}"
    errors = (error for j, error in study.plan.errors if study.inputs.names[j] == name)
    return " and ".join(_scaled(error, scale) for error in errors if error.moves)


def _scaled(error: StatedError, scale: float) -> str:
    told = []
    for role, (percent, amount) in error.sizes.items():
        sizes = [f"{_amount(scale * abs(percent))}%"] if percent else []
        if amount:
            sizes.append(f"{_amount(scale * abs(amount))} {error.unit}".strip())
        sign = {"both": "±", "up": "+", "down": "\N{MINUS SIGN}"}
        way = error.direction if role == "noise" else "up" if percent + amount > 0 else "down"
        start = {"noise": sign[way], "sd": "SD ", "bias": f"bias {sign[way]}"}[role]
        told.append(start + " or ".join(sizes))
    return " and ".join(told) + (f" if {error.when}" if error.when else "")


def _amount(size: float) -> str:
    """To four digits, rounded down: it may be a proven tolerance."""
    return f"{Context(4, ROUND_DOWN).create_decimal(f'{size:.12g}').normalize():f}"


def _tolerance(study: Study, name: str, bounds: Between | None) -> str:
    """`0.5× (±2 ms)`, where the units are those of the proven end."""
    told = tolerance_text(bounds, study.levels).replace(" the stated error", "")
    if bounds is None or bounds.low == study.levels.top:
        return told
    if not (units := _in_units(study, name, max(bounds.low, 1))):
        return told
    if bounds.low == bounds.high == 0:
        return f"{told} (under {units})"
    return f"{told} ({units})" if bounds.low else told


def _first_break(study: Study, name: str, bounds: Between | None) -> str:
    if bounds is None or bounds.high == study.levels.top:
        return "none found"
    units = _in_units(study, name, bounds.high + 1)
    return first_break_text(bounds, study.levels) + (f" ({units})" if units else "")


def features_by_harm(result: Audit) -> list[str]:
    """The noisy features, from that which breaks most rows, and breaks them soonest."""
    level, alone = result.performance.level, result.sensitivity
    return sorted(alone, key=lambda k: (alone[k].certified(level).high, alone[k].possible.sum()))


def feature_blocks(result: Audit) -> list[Block]:
    study, level = result.study, result.performance.level
    terms, at, proves = terms_of(study), study.levels.short(level), study.options.traits.proves
    intro = "Each measurement in turn as the only one in error, most harmful first."
    if proves:
        headers = [
            f"Can {terms.harm} at {at}",
            "Tolerance, every patient",
            "Tolerance, half of them",
        ]
        intro += f" Its tolerance is the largest error at which {terms.answer}s provably hold."
    else:
        headers = [f"Found to break at {at}", "First break found", "Half found to break"]
    limit = _tolerance if proves else _first_break

    def line(name: str, own: Figures) -> list[str]:
        broken = breaking(own, level)
        count = out_of(broken if proves else broken.low, own.correct)
        return [name, count, limit(study, name, own.least), limit(study, name, own.median)]

    names = features_by_harm(result)
    lines = [line(name, result.sensitivity[name]) for name in names[:_FEATURES_SHOWN]]
    blocks: list[Block] = [Text(intro), TextTable(["Measurement", *headers], lines)]
    if (hidden := len(names) - len(lines)) > 0:
        blocks.append(Text(f"The other {hidden:,} are in the JSON.", "item"))
    return blocks


def feature_keys(result: Audit) -> Record:
    study, lean = result.study, result.bias.lean
    features = [
        {"feature": name, **tally_record(figures, study), "lean": lean[name]._asdict()}
        for name, figures in result.sensitivity.items()
    ]
    return {"sensitivity": features}
