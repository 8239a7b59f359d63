"""A rebalancing in words and tables, and as JSON."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fannet.data.names import counted, listed
from fannet.mitigation.rebalancing.choice import FOLDS
from fannet.mitigation.rebalancing.result import RebalanceResult, Snapshot
from fannet.mitigation.rebalancing.sides import LEAST_ROWS
from fannet.report.document import Block, Grid, Text
from fannet.report.records import FORMATS, study_record
from fannet.report.wording import decision_text, noise_text, note_blocks, warning_blocks
from fannet.reported import (
    Record,
    as_blocks,
    as_frame,
    as_record,
)

if TYPE_CHECKING:
    import pandas as pd

_CHANGES_SHOWN = 20
_CHANGE_KEYS = ["row", "label", "before", "after"]


@as_record.register(RebalanceResult)
def rebalance_record(result: RebalanceResult) -> Record:
    study, sides = result.before.study, result.before.sides
    asked = study_record(study)
    del asked["timeout"]
    return {
        "format": FORMATS["rebalance"],
        "improved": result.improved,
        "obstacle": result.choice.obstacle,
        **asked,
        "group": sides.grouping and sides.grouping.title,
        "recall_allowance": result.recall_allowance,
        "rows": len(study),
        "rows_certified": len(result.before.rows),
        "before": _snapshot_record(result.before),
        "after": _snapshot_record(result.after),
        "changed": result.changed,
        "checkpoint": result.choice.checkpoint,
        "held_out": [
            {**score.standing._asdict(), "bias": score.bias, "right": score.right.tolist()}
            for score in result.choice.held_out
        ],
    }


def _snapshot_record(snapshot: Snapshot) -> Record:
    """A certified figure is [proven, at best], averaged over the judged levels."""
    return {
        "accuracy": snapshot.accuracy,
        "recall": snapshot.recall,
        "brier": snapshot.brier,
        "certified": dict(
            zip(snapshot.sides.names, snapshot.curves.mean(axis=2).T.tolist(), strict=True)
        ),
        "weakest": [snapshot.standing.weakest, snapshot.at_best.weakest],
        "gap": list(snapshot.gap),
        "open_rows": snapshot.open_rows,
    }


@as_frame.register(RebalanceResult)
def rebalance_frame(result: RebalanceResult) -> "pd.DataFrame":
    """The rows whose label changed."""
    import pandas as pd

    return pd.DataFrame(result.changed or None, columns=None if result.changed else _CHANGE_KEYS)


@as_blocks.register(RebalanceResult)
def rebalance_summary(result: RebalanceResult) -> list[Block]:
    study, sides = result.before.study, result.before.sides
    shown = [result.before, result.after] if result.improved else [result.before]
    headers = ("", "Before", "After") if result.improved else ("", "Your model")

    def grid(lines: dict[str, list[str]]) -> Grid:
        rows = [[name, *cells] for name, cells in lines.items()]
        return Grid(headers, rows, "<" + ">" * len(shown))

    def each(text: Callable[[Snapshot], str]) -> list[str]:
        return [text(own) for own in shown]

    word = "class" if sides.grouping is None else "group"
    certified = {
        f"{name} ({sides.sizes[k]:,})": [_share(*own.curves[:, k].mean(axis=1)) for own in shown]
        for k, name in enumerate(sides.names)
    }
    certified[f"Weakest {word}"] = each(_weakest)
    certified[f"{word.capitalize()} gap"] = each(lambda own: _points(*own.gap))
    plain = {"Accuracy": each(lambda own: f"{own.accuracy:.1%}")}
    for name in study.model.classes:
        plain[f"Recall of {name}"] = [f"{own.recall[name]:.1%}" for own in shown]
    plain["Brier score (lower is better)"] = each(lambda own: f"{own.brier:.4f}")

    first, last = (study.levels.text(sides.judged[k]) for k in (0, -1))
    levels = f"at {first}" if first == last else f"averaged over {first} to {last}"
    allowance = 100 * result.recall_allowance
    facts = [
        ("Noise", noise_text(study)),
        ("Decision", decision_text(study.model)),
        (
            "Allowance",
            f"no class's recall on these rows may fall by more than {allowance:g} points",
        ),
        *_held_out(result),
    ]
    return [
        *_verdict(result, word),
        *warning_blocks(study.warnings),
        Text(f"Certified accuracy on the training rows, {levels}", "heading"),
        grid(certified),
        Text("Without noise, on the training rows", "heading"),
        grid(plain),
        *(_changes(result) if result.improved else []),
        Text("What was checked", "heading"),
        Grid((), facts, "<<"),
        *note_blocks((*_notes(result), *study.notes)),
    ]


def _share(low: float, high: float) -> str:
    """What is proven is rounded down."""
    proven = f"{math.floor(1000 * low + 1e-9) / 10:.1f}%"
    return proven if high - low < 0.001 else f"{proven} to {high:.1%}"


def _weakest(snapshot: Snapshot) -> str:
    return _share(snapshot.standing.weakest, snapshot.at_best.weakest)


def _points(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(f"{100 * end:.1f}" for end in (low, high))) + " points"


def _verdict(result: RebalanceResult, word: str) -> list[Block]:
    if not result.improved:
        advice = ""
        if "recall" in (result.choice.obstacle or ""):
            advice = " A larger --recall-allowance would let it."
        return [
            Text("Found nothing better. The weights are unchanged.", "title"),
            Text(f"The most promising checkpoint {result.choice.obstacle}.{advice}", "item"),
        ]
    old, new = (_weakest(own) for own in (result.before, result.after))
    was, now = (_points(*own.gap) for own in (result.before, result.after))
    return [
        Text(f"Rebalanced. The {word} gap was {was}, and is {now}.", "title"),
        Text(f"The weakest {word}'s certified accuracy was {old}, and is {new}.", "item"),
    ]


def _changes(result: RebalanceResult) -> list[Block]:
    changed, study = result.changed, result.before.study
    if not changed:
        return [Text("No row's label changed.")]
    changed.sort(key=lambda row: row["before"] != row["label"])  # the lost rows come first
    lines = [
        [
            study.row_name(row["row"]),
            *(row[key] for key in ("label", "before", "after")),
            {row["before"]: "now wrong", row["after"]: "now right"}.get(
                row["label"], "still wrong"
            ),
        ]
        for row in changed[:_CHANGES_SHOWN]
    ]
    more = ""
    if len(changed) > _CHANGES_SHOWN:
        more = f" (the first {_CHANGES_SHOWN}; --json lists all)"
    return [
        Text(f"The label of {counted(len(changed), 'row')} changed{more}", "heading"),
        Grid(("Row", "True class", "Before", "After", ""), lines, "<<<<<"),
    ]


def _held_out(result: RebalanceResult) -> list[tuple[str, str]]:
    choice, study = result.choice, result.before.study
    if not result.improved:
        return []
    score, count = choice.held_out[choice.checkpoint], len(choice.held_out) - 1
    shares = score.right / np.bincount(study.labels)
    recalls = (f"{n} {share:.1%}" for n, share in zip(study.model.classes, shares, strict=True))
    return [
        (
            "Chosen",
            f"checkpoint {choice.checkpoint} of {count}, on {FOLDS} folds of held-out rows",
        ),
        (
            "Held out",
            f"by search, not proof: weakest {score.standing.weakest:.1%}, gap "
            f"{100 * score.standing.gap:.1f} points; recall {listed(recalls)}",
        ),
    ]


def _notes(result: RebalanceResult) -> list[str]:
    before, sides = result.before, result.before.sides
    small = [name for name, counts in zip(sides.names, sides.counted, strict=True) if not counts]
    notes = {
        "Both models have seen these rows. Audit the new one on test rows before you use it.": (
            result.improved
        ),
        "Use the new model with the same --threshold: the file does not hold it.": (
            result.improved and before.study.options.threshold is not None
        ),
        "A range means that some rows ran out of time. A larger --timeout narrows it.": (
            before.open_rows or result.after.open_rows
        ),
        f"Certified figures are for {len(before.rows):,} of the rows, drawn from every side.": (
            len(before.rows) < len(before.study)
        ),
        "The model gives no probabilities, so the Brier score is of the softmax of its scores.": (
            before.probabilities is None
        ),
        f"Not compared, for having under {LEAST_ROWS} rows: {'; '.join(small)}.": small,
    }
    return [note for note, applies in notes.items() if applies]
