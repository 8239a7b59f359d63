"""Counts of counterexamples and the B_R figures, as JSON and in words."""

from fannet.counting.flips import CONFIDENCE, BiasFigure, Flips, Lean, Method, RobustnessBias
from fannet.report.records import finite
from fannet.reported import Record, as_record, as_text


@as_record.register(Flips)
def counts_record(flips: Flips) -> Record:
    """What holds for all counts, and how many rows have each method as their weakest."""
    return {
        "method": flips.method.value,
        "arithmetic": "real",
        "confidence": CONFIDENCE if flips.method is Method.SAMPLED else None,
        "draws": flips.draws if flips.method is not Method.EXACT else None,
        "grid_sizes": flips.grid_sizes,
        "rows": {method.value: count for method, count in flips.rows_by_method.items()},
    }


def row_counts_record(flips: Flips, row: int) -> Record:
    """The keys `flips` ([low, high] per level), `flips_method` and `flips_estimate`.

    Where the rows' grids differ in size, each row has its own `grid_sizes` too.
    """
    if (counts := flips.of(row)) is None:
        return dict.fromkeys(["flips", "flips_method", "flips_estimate"])
    record: Record = {
        "flips": [[count.low, count.high] for count in counts],
        "flips_method": [count.method.value for count in counts],
        "flips_estimate": [count.estimate for count in counts],
    }
    if flips.grid_sizes is None:
        record["grid_sizes"] = flips.grid_sizes_of(row)
    return record


@as_record.register(RobustnessBias)
def bias_record(bias: RobustnessBias) -> Record:
    """A figure is a number or null, and `figures` has the rest of each."""
    return {
        "method": bias.method.value,
        "arithmetic": "real",
        "b_r": bias.b_r.value,
        "b_r_by_level": [figure.value for figure in bias.b_r_by_level],
        "b_r_replay": bias.b_r_replay.value,
        "figures": {
            "b_r": b_r_record(bias.b_r),
            "b_r_by_level": [b_r_record(figure) for figure in bias.b_r_by_level],
            "b_r_replay": b_r_record(bias.b_r_replay),
        },
        "detector": bias.detector,
        "counterexamples": bias.counterexamples,
        "uniform": bias.uniform,
        "per_level": bias.per_level,
        "source_rows": bias.source_rows,
        "flip_matrix": {
            label: dict(zip(bias.classes, counts, strict=True))
            for label, counts in zip(bias.classes, bias.matrix.tolist(), strict=True)
        },
        "lean": _lean_record(bias.lean),
        "lean_by_class": {label: _lean_record(lean) for label, lean in bias.lean_by_class.items()},
    }


def _lean_record(lean: dict[str, Lean]) -> Record:
    return {feature: found._asdict() for feature, found in lean.items()}


@as_record.register(BiasFigure)
def b_r_record(figure: BiasFigure) -> Record:
    return {
        "state": figure.state,
        "value": figure.value,
        "interval": figure.interval and [finite(end) for end in figure.interval],
        "method": figure.method.value,
        "noise": list(figure.noise),
        "weaker": figure.weaker,
        "shares": dict(figure.shares),
        "reason": figure.reason,
    }


@as_text.register(BiasFigure)
def b_r_text(figure: BiasFigure) -> str:
    """`0.0128`, `about 0.0128 (0.0121 to 0.0135, sampled)`, or `undefined: ...`."""
    if figure.value is None:
        return f"{figure.state}: {figure.reason}"
    if figure.interval is None:
        return f"{figure.value:.3g}"
    ends = "{:.3g} to {:.3g}".format(*figure.interval).replace("inf", "infinity")
    if figure.method is Method.BOUNDED:
        return f"{ends} (proven bounds)"
    return f"about {figure.value:.3g} ({ends}, sampled)"
