"""A comparison in words and tables. Whatever the verdict, those who lose are named first."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fannet.auditing.report.gaps import harm_share
from fannet.certifying.outcomes import Between
from fannet.comparing.changes import CONFIDENCE, Change, ComparedModel, Holding, Pair, Side
from fannet.data.names import counted, listed
from fannet.model.formula.derivation import derivation_of
from fannet.report.document import Block, Text, TextTable
from fannet.study.study import Study
from fannet.study.wording import (
    grid_text,
    out_of,
    percent,
    terms_of,
)

if TYPE_CHECKING:
    from fannet.comparing.result import ModelComparison

_MODELS_ACROSS = 3
_MOST_NAMED = 4
_MOST_FAULTS = 8


def side_text(side: Side) -> str:
    """`class ill`, `sex F`, or `class ill in sex F`."""
    label = side.label and f"class {side.label}"
    group = side.group and f"{side.grouping} {side.group}".removeprefix(_crossed(side))
    return " in ".join(filter(None, [label, group])) or "all patients"


def _crossed(side: Side) -> str:
    """The name of a crossed group already holds its columns' names."""
    return f"{side.grouping} " if " × " in (side.grouping or "") else ""


def _difference_text(change: Change) -> str:
    """Rounded towards harm, as every share is."""
    low, high = np.floor(1000 * change.interval[0]) / 10, np.ceil(1000 * change.interval[1]) / 10
    tenths = (math.floor(1000 * end + 1e-9) for end in change.difference_range)
    ends = dict.fromkeys(f"{end / 10:+.1f}" for end in tenths)
    return f"{' to '.join(ends)} ({low + 0:+.1f} to {high + 0:+.1f})"


def _count_text(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def verdict(pair: Pair) -> list[str]:
    """A headline, and then who is lost, who is gained and what that comes to."""
    overall = pair.changes[0]
    lost = _count_text(overall.lost, overall.lost_at_most)
    gained = _count_text(overall.gained, overall.gained_at_most)
    total = (
        f"Of all {counted(overall.rows, 'row')} it loses {lost} and gains {gained}. In percentage "
        f"points, with the {CONFIDENCE:.0%} interval, that is {_difference_text(overall)}."
    )
    if overall.open:
        total += f" The figures allow for {counted(overall.open, 'row')} whose proof is still open."
    told = [headline(pair), *losses(pair), *_gains(pair), total]
    if pair.first.study.labelled:
        told += _newly_wrong(pair)
    else:
        apart = int((pair.first.study.predicted != pair.other.study.predicted).sum())
        told.append(
            f"Each model is held to its own bands, which differ for {counted(apart, 'row')} "
            f"without noise. Rows are sorted by the bands of {pair.first.name}."
        )
    return told


def headline(pair: Pair) -> str:
    first, other = pair.first.name, pair.other.name
    holding = terms_of(pair.first.study).holding
    worse = listed(map(side_text, pair.worse_off), _MOST_NAMED)
    if pair.state == "worse":
        clearly = worse and f", and clearly worse for {worse}"
        return f"{other} is {holding} for fewer patients than {first}{clearly}."
    if pair.state == "better":
        clearly = worse and f", but clearly worse for {worse}"
        return f"{other} is {holding} for more patients than {first}{clearly}."
    if pair.state == "mixed":
        classes = (side_text(side) for side in pair.clearly(1) if side.is_class)
        better = listed(classes, _MOST_NAMED) or "the table as a whole"
        worse = worse or "the table as a whole"
        return f"{other} is worse than {first} for {worse}, and better for {better}."
    if worse:
        return f"{other} is worse than {first} for {worse}. Overall, these rows cannot tell."
    return f"These rows cannot tell whether {other} or {first} is better overall."


def losses(pair: Pair) -> Iterator[str]:
    """By class, and then by each grouping. Groups are told within a class, as mixes differ."""
    losing = [own for own in zip(pair.sides, pair.changes, strict=True) if own[1].lost_at_most]
    if not losing:
        yield f"It loses none of the patients that {pair.first.name} certifies."
        return
    by_grouping: dict[str | None, list[str]] = {}
    worse_off = set(map(side_text, pair.worse_off))
    losing.sort(key=lambda own: (side_text(own[0]) not in worse_off, -_harm(own[1])))
    for side, _ in losing:
        if side.label is not None or side_text(side) in worse_off:
            by_grouping.setdefault(side.grouping, []).append(
                _patients_text(pair, side, pair.lost_rows)
            )
    yield f"It loses {_some(by_grouping.pop(None), 'class', 'classes')}."
    for title, texts in by_grouping.items():
        yield f"By {title}, that includes {_some(texts, 'group', 'groups')}."


def _newly_wrong(pair: Pair) -> Iterator[str]:
    """These are harmed too, though only those that the first model certifies count as lost."""
    wrong = pair.first.study.correct & ~pair.other.study.correct
    texts = [
        _patients_text(pair, side, Holding(wrong, wrong))
        for side in pair.sides
        if side.is_class and wrong[side.rows].any()
    ]
    if texts:
        yield (
            f"Without noise, it is wrong where {pair.first.name} is right for "
            f"{_some(texts, 'class', 'classes')}."
        )


def _harm(change: Change) -> float:
    """Orders sides by the share lost. Rows are added, so that 1 of 1 comes after 40 of 80."""
    return change.lost_at_most / (change.rows + 10)


def _some(texts: list[str], one: str, many: str) -> str:
    if len(texts) > _MOST_NAMED + 1:
        rest = counted(len(texts) - _MOST_NAMED, f"more {one}", f"more {many}")
        texts = [*texts[:_MOST_NAMED], f"others in {rest}"]
    return listed(texts)


def _patients_text(pair: Pair, side: Side, chosen: Holding) -> str:
    """`5 of 40 patients of class ill`. Where a patient has several rows, both are counted."""
    masks = [*(side.rows & rows for rows in chosen), side.rows]
    least, most, patients = (len(np.unique(pair.first.study.patients[own])) for own in masks)
    told = f"{out_of((least, most), patients)} patients of {side_text(side)}"
    least, most, rows = (int(own.sum()) for own in masks)
    return told if patients == rows else f"{told} (in {out_of((least, most), rows)} rows)"


def _gains(pair: Pair) -> Iterator[str]:
    texts = [
        _patients_text(pair, side, pair.gained_rows)
        for side, change in zip(pair.sides, pair.changes, strict=True)
        if side.is_class and change.gained_at_most
    ]
    if texts:
        yield f"It gains {_some(texts, 'class', 'classes')}."


def differences(result: "ModelComparison") -> Iterator[str]:
    """How the models differ whose files or types have one name."""
    namesakes: dict[str, list[ComparedModel]] = {}
    for model in result.models:
        namesakes.setdefault(Path(model.study.model.name).name, []).append(model)
    for name, models in namesakes.items():
        if len(models) == 1 or not all(name in model.name for model in models):
            continue  # The user's own names tell them apart.
        settings = zip(*(_settings(model.study) for model in models), strict=True)
        differing = [own for own in settings if len(set(own)) > 1]
        if not differing:
            yield f"{listed(model.name for model in models)} are the same model."
            continue
        yield " ".join(
            f"{model.name} {listed(own)}." for model, *own in zip(models, *differing, strict=True)
        )


def _settings(study: Study) -> tuple[str, ...]:
    """All that can tell two models apart, each worded to follow the model's name."""
    model, scaler, derived = study.model, study.inputs.scaler, derivation_of(study.model)
    decision = "gives the class with the highest score"
    if model.threshold:
        decision = f"gives class {model.classes[1]} above a score of {model.threshold.value}"
    return (
        f"has a SHA-256 that starts with {_short(model.digests)}",
        decision,
        f"reads {listed(study.inputs.names, len(study.inputs.names))}",
        f"has a scaler whose SHA-256 starts with {_short(scaler.digests)}"
        if scaler
        else "has no scaler",
        f"derives {'; '.join(derived.formula.text.strip().splitlines())}"
        if derived
        else "derives no input",
    )


def _short(digests: dict[str, str]) -> str:
    return "+".join(digest[:8] for digest in digests.values())


def ranking_blocks(result: "ModelComparison") -> list[Block]:
    """Nothing for two models, since their verdict says more."""
    if len(result.models) < 3:
        return []
    everyone, lost = result.sides[0], [pair.changes[0] for pair in result.pairs]
    counts = ["", *(_count_text(change.lost, change.lost_at_most) for change in lost)]
    lines = []
    for k in np.argsort(result.ranks, kind="stable"):
        model = result.models[k]
        weakest = model.weakest(result.sides)
        shares = (
            _share_text(model.certified(own), int(own.rows.sum())) for own in (weakest, everyone)
        )
        lines.append([f"{result.ranks[k]}. {model.name}", weakest.label or "", *shares, counts[k]])
    headers = ["Model", "Weakest class", "In that class", "In all", "Lost"]
    holding = terms_of(result.study).holding
    return [
        Text(f"Ranked by the share that is {holding} in the weakest class", "heading"),
        TextTable(headers, lines, "<<>"),
        Text(
            f"Lost counts rows that {result.models[0].name} certifies. Close places may be chance.",
            "item",
        ),
    ]


def fault_blocks(faults: tuple[tuple[Pair, Side, Change], ...]) -> list[Block]:
    """The worst faults of each model that fails a gate. Classes come before groups."""
    by_model: dict[str, list[tuple[Side, Change]]] = {}
    for pair, side, change in faults:
        if side.label or side.group:  # All patients fail only where a class does.
            by_model.setdefault(pair.other.name, []).append((side, change))
    lines, most = [], max(2, _MOST_FAULTS // len(by_model))
    for name, own in by_model.items():
        own.sort(key=lambda fault: (not fault[0].is_class, -_harm(fault[1])))
        for k, (side, change) in enumerate(own[:most]):
            lost = out_of((change.lost, change.lost_at_most), change.rows)
            share = harm_share((change.lost_at_most, change.lost_at_most), change.rows)
            open_rows = change.lost < change.lost_at_most
            lines.append(["" if k else name, side_text(side), lost, "up to " * open_rows + share])
    blocks: list[Block] = [TextTable(["Model", "Patients", "Rows lost", "Share"], lines, "<<>")]
    if rest := sum(map(len, by_model.values())) - len(lines):
        blocks.append(
            Text(
                f"It also fails in {counted(rest, 'other case')}. The JSON lists them all.", "item"
            )
        )
    return blocks


def _recall_name(result: "ModelComparison", label: str) -> str:
    if result.positive == label:
        return f"Sensitivity (class {label})"
    two = len(result.study.model.classes) == 2
    return f"Specificity (class {label})" if two else f"Recall of class {label}"


def _share_text(count: Between | int, total: int) -> str:
    proven = count.low if isinstance(count, Between) else count
    return f"{percent(proven, total)} ({out_of(count, total)})"


def models_tables(result: "ModelComparison", grouping: str | None = None) -> list[TextTable]:
    """Each model's figures for all patients, or for each group of one `grouping`.

    A table has one group, and no more models than fit across a sheet or a terminal.
    """
    count = len(result.models)
    parts = np.array_split(range(count), math.ceil(count / _MODELS_ACROSS))
    tables = []
    for whole in (own for own in result.sides if own.grouping == grouping and own.label is None):
        sides = [
            own for own in result.sides if (own.grouping, own.group) == (grouping, whole.group)
        ]
        for part in parts:
            models = [result.models[k] for k in part]
            lines = [line for side in sides for line in _side_lines(result, models, side)]
            caption = side_text(whole) if grouping else ""
            tables.append(TextTable(["", *(own.name for own in models)], lines, "<>", caption))
    return tables


def _side_lines(
    result: "ModelComparison", models: list[ComparedModel], side: Side
) -> list[list[str]]:
    count = int(side.rows.sum())
    if not result.study.labelled:
        name = "Provably stable" if side.label is None else f"… in the band {side.label}"
        return [[name, *(_share_text(m.certified(side), count) for m in models)]]
    name = "Accuracy" if side.label is None else _recall_name(result, side.label)
    lines = [
        [name, *(_share_text(int(m.study.correct[side.rows].sum()), count) for m in models)],
        ["… in the worst case", *(_share_text(m.certified(side), count) for m in models)],
    ]
    if side.label is None:
        figures = [result.performance(model, side.rows) for model in models]
        lines.append(["AUC", *(_decimal(own.auc) for own in figures)])
        lines.append(["Brier score", *(_decimal(own.brier) for own in figures)])
        observed = next((own.observed for own in figures if own.observed is not None), None)
        if observed is not None:
            risks = ("none" if own.mean_risk is None else f"{own.mean_risk:.1%}" for own in figures)
            lines.append([f"Mean risk of {result.positive} (true share {observed:.1%})", *risks])
    return lines


def _decimal(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def changes_table(pair: Pair) -> TextTable:
    lines = [
        [
            side_text(side),
            f"{change.rows:,}",
            _count_text(change.lost, change.lost_at_most),
            _count_text(change.gained, change.gained_at_most),
            _difference_text(change),
        ]
        for side, change in zip(pair.sides, pair.changes, strict=True)
    ]
    headers = [
        "Patients",
        "Rows",
        "Lost",
        "Gained",
        f"Change in points ({CONFIDENCE:.0%} interval)",
    ]
    return TextTable(headers, lines)


def level_text(result: "ModelComparison") -> str:
    levels, level = result.study.levels, result.models[0].level
    return levels.phrase(level) + grid_text(result.options.grid)


def warnings_of(result: "ModelComparison") -> tuple[str, ...]:
    skipped = result.study.inputs.skipped
    own = (f"{one.name}: {text}" for one in result.models for text in one.certification.warnings)
    return (*([skipped.note] if skipped else []), *own)


def noisy_table(result: "ModelComparison") -> TextTable:
    """A model that reads fewer noisy inputs has less to fear from noise."""
    lines = [
        [model.name, listed(model.study.features, 12), listed(model.study.fixed, 12) or "none"]
        for model in result.models
    ]
    if all(
        own.study.features == result.study.features and own.study.fixed == result.study.fixed
        for own in result.models
    ):
        lines = [["Each", *lines[0][1:]]]
    return TextTable(["Model", "Noisy inputs", "Held fixed"], lines, "<<<")


def notes_of(result: "ModelComparison") -> tuple[str, ...]:
    """Each note once, with the models that it is about unless that is all of them."""
    about: dict[str, list[str]] = {}
    for model in result.models:
        for note in model.study.notes:
            about.setdefault(note, []).append(model.name)
    told = warnings_of(result)
    return tuple(
        note if len(names) == len(result.models) else f"{listed(names)}: {note}"
        for note, names in about.items()
        if note not in told
    )
