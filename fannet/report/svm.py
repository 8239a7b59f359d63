"""A robust fair SVM's figures, in words and as JSON."""

import math
from dataclasses import asdict

from fannet.data.names import counted, listed
from fannet.mitigation.svm.figures import L2Figures
from fannet.mitigation.svm.problem import LEAST_EPSILON
from fannet.mitigation.svm.result import Corner, SvmResult, corner_name
from fannet.mitigation.svm.selection import FOLDS, Setting
from fannet.report.document import Block, Grid, Text
from fannet.report.records import FORMATS
from fannet.reported import Record, as_blocks, as_record

_TOO_FEW = "too few rows to say: the bound is"


@as_record.register(SvmResult)
def svm_record(result: SvmResult) -> Record:
    return {
        "format": FORMATS["fair-svm"],
        **_corner_record(result.corners[-1]),
        "class_weight": result.options.class_weight,
        "measure": result.options.measure,
        "constraint": result.options.constraint,
        "constraint_value": result.constraint_value,
        "least_feasible_epsilon": LEAST_EPSILON[result.options.constraint],
        "positive": result.positive,
        "negative": result.negative,
        "inputs": list(result.rows.names),
        "groups": dict(zip(result.grouping.names, result.grouping.sizes.tolist(), strict=True)),
        "training": result.training.to_dict(),
        "constant_error": result.constant_error,
        "corners": [_corner_record(corner) for corner in result.corners],
        "bounds": asdict(result.bounds),
        "warnings": result.warnings,
    }


def _corner_record(corner: Corner) -> Record:
    norm, radius, epsilon, _ = corner.setting
    return {
        "name": corner_name(corner.setting),
        "H": norm,
        "B": radius,
        "epsilon": epsilon if epsilon < math.inf else None,
        "held_out": corner.held_out.to_dict(),
    }


@as_record.register(L2Figures)
def l2_record(figures: L2Figures) -> Record:
    return {"norm": "L2", **asdict(figures)}


@as_blocks.register(SvmResult)
def svm_summary(result: SvmResult) -> list[Block]:
    setting = result.corners[-1].setting
    size = (
        f"{counted(len(result.rows.labels), 'row')} and {counted(len(result.rows.names), 'input')}"
    )
    lines = [_line(corner_name(own), own, figures) for own, figures in result.corners]
    headers = ("Model", "H", "B", "ε", "Error", "Robust error", "DRDP", "DREO")
    return [
        Text(f"A {corner_name(setting)} linear SVM, on {size}", "title"),
        Text(f"L2 figures at B = {result.options.radius:g} standard deviations", "heading"),
        Text(f"On held-out rows ({FOLDS} folds). The last model is the one trained.", "item"),
        Grid(
            headers,
            [*lines, _line("  on its training rows", None, result.training)],
            "<" + ">" * 7,
        ),
        *_recalls(result),
        *(Text(f"Warning: {warning}", "warning") for warning in result.warnings),
        Text("What was solved", "heading"),
        Grid((), _facts(result), "<<"),
        *_theorem(result),
    ]


def _recalls(result: SvmResult) -> list[Block]:
    def line(name: str, figures: L2Figures) -> list[str]:
        cells = [
            f"{own.recall:.1%} ({own.robust_recall:.1%})" if own else "undefined"
            for own in (figures.positive, figures.negative)
        ]
        return [name, *cells]

    lines = [line(corner_name(setting), figures) for setting, figures in result.corners]
    lines.append(line("  on its training rows", result.training))
    return [
        Text("Recall of each class (and robust recall, under the noise)", "heading"),
        Grid(("Model", result.positive, result.negative), lines, "<>>"),
    ]


def _facts(result: SvmResult) -> list[tuple[str, str]]:
    options, grouping = result.options, result.grouping
    weights = "each class weighs the same" if options.balanced else "each row weighs the same"
    facts = [("Positive", result.positive), ("Loss", weights)]
    if result.constraint_value is not None:
        sizes = (f"{n} ({k:,})" for n, k in zip(grouping.names, grouping.sizes, strict=True))
        read = any(term.column in result.rows.columns for term in grouping.terms)
        facts.append(
            ("Groups", f"{grouping.title}: {listed(sizes)}; {'an' if read else 'no'} input")
        )
    if result.constraint_value is not None and options.epsilon != math.inf:
        met = f"{options.constraint}, for {options.measure}; met at {result.constraint_value:.3f}"
        if options.constraint == "paper":
            met += f", a slack of {max(result.constraint_value - 1, 0):.3f} above the least, 1"
        facts.append(("Constraint", f"{met}. It does not promise a small true gap."))
    chosen = [n for n, given in (("H", options.norm), ("ε", options.epsilon)) if given is None]
    if chosen:
        facts.append(("Chosen", f"{' and '.join(chosen)}, on those folds, which flatters them"))
    noise = "an L2 ball on the standardised inputs; `fannet audit` checks a box on the raw ones"
    return [*facts, ("Noise", noise)]


def _theorem(result: SvmResult) -> list[Block]:
    bounds = result.bounds
    named = {
        "Robust error": bounds.robust_error,
        result.options.measure: bounds.gap,
        "Excess robust error": bounds.excess_error,
    }
    lines = [
        (name, f"at most {bound:.1%}" if bound < 1 else f"{_TOO_FEW} {bound:.0%}")
        for name, bound in named.items()
        if bound is not None
    ]
    return [
        Text(f"Theorem 1: the population, with {bounds.confidence:.0%} confidence", "heading"),
        Grid((), lines, "<<"),
        Text("Its assumptions", "heading"),
        *(Text(assumption, "item") for assumption in bounds.assumptions),
    ]


def _line(name: str, setting: Setting | None, figures: L2Figures) -> list[str]:
    numbers = [f"{n:g}" if n < math.inf else "none" for n in setting[:3]] if setting else [""] * 3
    shares = (figures.error, figures.robust_error, figures.drdp, figures.dreo)
    return [name, *numbers, *("undefined" if s is None else f"{s:.1%}" for s in shares)]
