"""A comparison of models: its gate, its JSON and the files of `--out`."""

from dataclasses import dataclass
from datetime import date
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fannet.arrays import Flags
from fannet.auditing.diagnostic import Performance
from fannet.auditing.grouping import Grouping, group_columns
from fannet.certifying.result import Gate, ToleranceResult, read_share
from fannet.comparing.changes import CONFIDENCE, Change, ComparedModel, Pair, Side
from fannet.comparing.options import CompareOptions
from fannet.comparing.wording import (
    changes_table,
    differences,
    fault_blocks,
    level_text,
    models_tables,
    noisy_table,
    notes_of,
    ranking_blocks,
    side_text,
    verdict,
    warnings_of,
)
from fannet.data.writing import write_table
from fannet.files import write_file
from fannet.report.document import Block, Text
from fannet.report.pages import Chart, Series, line_chart, render
from fannet.reported import FORMATS, Record, Reported, save_json
from fannet.study.records import study_record
from fannet.study.study import Study
from fannet.study.wording import (
    note_blocks,
    out_of,
    scope_blocks,
    size_of,
    table_digests,
    terms_of,
    warning_blocks,
)

if TYPE_CHECKING:
    import pandas as pd

FILES = ("comparison.html", "comparison.json", "changed.csv")
_MOST_CHARTS = 10
_SHARED_KEYS = ("fannet", "engine", "noise", "step", "max_noise", "levels", "at", "grid", "data")


@dataclass(frozen=True, eq=False, repr=False)
class LossGate(Gate):
    """No side may lose over `share` of its rows. `faults` lists those that do.

    A group's side counts only if it has at least `smallest` patients.
    """

    comparison: "ModelComparison"
    share: Fraction
    smallest: int
    faults: tuple[tuple[Pair, Side, Change], ...]

    @property
    def requirement(self) -> str:
        small = f" of {self.smallest:,} patients or more" if self.smallest > 1 else ""
        return (
            f"no class, and no group{small}, may lose more than {float(self.share * 100):g}% of "
            f"its rows at {level_text(self.comparison)}."
        )

    @property
    def failures(self) -> tuple[str, ...]:
        def failure(pair: Pair, side: Side, change: Change) -> str:
            lost = out_of((change.lost, change.lost_at_most), change.rows)
            return f"{pair.other.name} loses {lost} rows of {side_text(side)}."

        return tuple(failure(*fault) for fault in self.faults)

    def summary(self) -> list[Block]:
        if self:
            return super().summary()
        return [Text(f"FAILED: {self.requirement}", "warning"), *fault_blocks(self.faults)]


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(Reported):
    """Two or more `models` on one table. `positive` is the class whose recall is sensitivity."""

    options: CompareOptions
    models: tuple[ComparedModel, ...]
    groupings: tuple[Grouping, ...]
    positive: str | None

    @property
    def study(self) -> Study:
        """The first model's."""
        return self.models[0].study

    def performance(self, model: ComparedModel, rows: Flags) -> Performance:
        """A model's figures without noise. The risk is that of the `positive` class."""
        own = model.risks.performance(rows)
        first_is_positive = self.positive == self.study.model.classes[0]
        if not first_is_positive or own.mean_risk is None or own.observed is None:
            return own
        return own._replace(mean_risk=1 - own.mean_risk, observed=1 - own.observed)

    @cached_property
    def sides(self) -> tuple[Side, ...]:
        """All rows, then each class; then each group in the same way. None is empty."""
        groups = [(None, None, np.ones(len(self.study), bool))] + [
            (grouping.title, name, grouping.codes == code)
            for grouping in self.groupings
            for code, name in enumerate(grouping.names)
        ]
        sides = []
        for title, name, rows in groups:
            sides.append(Side(title, name, None, rows))
            for k, label in enumerate(self.study.model.classes):
                sides.append(Side(title, name, label, rows & (self.study.labels == k)))
        return tuple(side for side in sides if side.rows.any())

    @cached_property
    def pairs(self) -> tuple[Pair, ...]:
        """The first model with each other one."""
        return tuple(Pair.of(self.models[0], other, self.sides) for other in self.models[1:])

    @cached_property
    def ranks(self) -> tuple[int, ...]:
        """Each model's place from 1: by its weakest class, and then by all rows. Ties share one.

        All rows alone would favour a model that calls everyone healthy.
        """
        standings = [
            (model.share(model.weakest(self.sides)), model.share(self.sides[0]))
            for model in self.models
        ]
        return tuple(1 + sum(other > own for other in standings) for own in standings)

    def require_lost(self, share: float | str) -> LossGate:
        """Whether no class or group loses over that share of its rows. Gains offset nothing."""
        most, smallest = read_share(share, "--require-lost"), self.options.min_group or 1
        patients = self.study.patients
        faults = tuple(
            (pair, side, change)
            for pair in self.pairs
            for side, change in zip(pair.sides, pair.changes, strict=True)
            if change.lost_at_most > most * change.rows
            and (side.group is None or len(np.unique(patients[side.rows])) >= smallest)
        )
        return LossGate(self, most, smallest, faults)

    def record(self) -> Record:
        asked = study_record(self.study)
        return {
            "format": FORMATS["compare"],
            **{key: asked[key] for key in _SHARED_KEYS},
            "count": len(self.study),
            "positive": self.positive,
            "confidence": CONFIDENCE,
            "models": [_model_record(self, model) for model in self.models],
            "pairs": [_pair_record(pair) for pair in self.pairs],
        }

    def summary(self) -> list[Block]:
        blocks: list[Block] = [
            Text(f"Models compared on {self.study.table.name}, at {level_text(self)}", "title"),
            *warning_blocks(warnings_of(self)),
            *map(Text, differences(self)),
            *ranking_blocks(self),
        ]
        for pair in self.pairs:
            headline, *details = verdict(pair)
            blocks += [Text(headline, "heading"), *(Text(detail, "item") for detail in details)]
            blocks.append(changes_table(pair))
        blocks += [Text("Each model", "heading"), *models_tables(self), noisy_table(self)]
        return [*blocks, *note_blocks(notes_of(self))]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        columns = _row_columns(self)
        for model in self.models:
            columns |= {f"{key}.{model.name}": own for key, own in _model_columns(model).items()}
        return pd.DataFrame(columns)

    def write(self, folder: str | Path, gate: Gate | None = None) -> Path:
        """Write the page, the JSON and the changed rows into `folder`. Returns the page's path."""
        page, record, changed = (Path(folder).expanduser() / name for name in FILES)
        inputs = [path for model in self.models for path in model.study.files]
        save_json(self, record, inputs, gate)
        lines: list[tuple[Any, ...]] = []
        for pair in self.pairs:
            first, other = _model_columns(pair.first), _model_columns(pair.other)
            still_open = first["open"] | other["open"]
            columns = {
                **_row_columns(self),
                "model": np.full(len(self.study), pair.other.name, object),
                "change": np.select([still_open, first["certified"]], ["open", "lost"], "gained"),
                **{f"first_{key}": own for key, own in first.items() if key != "certified"},
                **{key: own for key, own in other.items() if key != "certified"},
            }
            differing = still_open | (first["certified"] != other["certified"])
            lines += zip(*(own[differing].tolist() for own in columns.values()), strict=True)
        write_table(changed, list(columns), lines, inputs)
        write_file(page, _page(self, gate), inputs, public=True)
        return page

    def __repr__(self) -> str:
        return f"ModelComparison({', '.join(repr(model.name) for model in self.models)})"


def _side_keys(side: Side) -> Record:
    return {"grouping": side.grouping, "group": side.group, "label": side.label}


def _model_record(result: ModelComparison, model: ComparedModel) -> Record:
    def figures(side: Side) -> Record:
        count, correct = int(side.rows.sum()), int(model.study.correct[side.rows].sum())
        certified = model.certified(side)
        if not result.study.labelled:
            return {"count": count, "certified": list(certified)}
        ranking = {} if side.label else result.performance(model, side.rows)._asdict()
        return {
            "count": count,
            "correct": correct,
            "accuracy": correct / count,
            "certified": list(certified),
            "certified_accuracy": certified.low / count,
            **ranking,
        }

    def recall(positive: bool) -> float | None:
        if result.positive is None:
            return None
        truly = result.study.labels == result.study.model.classes.index(result.positive)
        rows = truly if positive else ~truly
        return float(model.holding(model.level).proven[rows].mean()) if rows.any() else None

    asked = {k: v for k, v in study_record(model.study).items() if k not in _SHARED_KEYS}
    return {
        "name": model.name,
        "rank": result.ranks[result.models.index(model)],
        "arithmetic": model.certification.arithmetic,
        **asked,
        **figures(result.sides[0]),
        "certified_sensitivity": recall(True),
        "certified_specificity": recall(False),
        "sides": [_side_keys(side) | figures(side) for side in result.sides[1:]],
    }


def _change_record(change: Change) -> Record:
    keys = ("lost", "gained", "lost_at_most", "gained_at_most", "open", "difference")
    return {
        "count": change.rows,
        **{key: getattr(change, key) for key in keys},
        "interval": [*change.interval],
    }


def _pair_record(pair: Pair) -> Record:
    sides = zip(pair.sides[1:], pair.changes[1:], strict=True)
    return {
        "first": pair.first.name,
        "other": pair.other.name,
        "state": pair.state,
        "verdict": " ".join(verdict(pair)),
        **_change_record(pair.changes[0]),
        "without_noise": _change_record(pair.accuracy) if pair.first.study.labelled else None,
        "sides": [_side_keys(side) | _change_record(change) for side, change in sides],
    }


def _row_columns(result: ModelComparison) -> dict[str, Any]:
    study, classes = result.study, np.array(result.study.model.classes, object)
    return {
        "row": study.table.row_numbers,
        **({} if study.ids is None else {"id": np.array(study.ids, object)}),
        "label": classes[study.labels],
        **group_columns(result.groupings),
    }


def _model_columns(model: ComparedModel) -> dict[str, Any]:
    levels, holding = model.study.levels, model.holding(model.level)
    return {
        "predicted": np.array(model.study.model.classes, object)[model.study.predicted],
        "tolerance": np.array([0, *levels.values, np.nan])[model.certification.figures.proven],
        "certified": holding.proven,
        "open": holding.possibly & ~holding.proven,
    }


def _page(result: ModelComparison, gate: Gate | None) -> str:
    """`comparison.html`, to hand on. It holds totals only."""
    study = result.study
    classes = [side for side in result.sides if side.is_class]
    digests = [
        (model.name if len(files) == 1 else f"{model.name}: {name}", digest)
        for model in result.models
        for files in [model.study.model.digests]
        for name, digest in files.items()
    ]
    return render(
        "comparison.html",
        study.model.name,
        study.table.name,
        today=date.today().isoformat(),
        size=size_of(len(study), int(study.patients.max()) + 1),
        level=level_text(result),
        warnings=warnings_of(result),
        multiples=study.levels.kind == "file",
        differences=list(differences(result)),
        ranking=ranking_blocks(result),
        pairs=[(pair, verdict(pair), changes_table(pair)) for pair in result.pairs],
        gate=gate,
        labelled=study.labelled,
        models=models_tables(result),
        groups=[(own.title, models_tables(result, own.title)) for own in result.groupings],
        charts=[_chart(result, side) for side in classes[:_MOST_CHARTS]],
        noisy=noisy_table(result),
        scopes=[(model.name, _scope(model.certification)) for model in result.models],
        hashes=[*digests, *table_digests(study)],
    )


def _scope(result: ToleranceResult) -> list[Block]:
    return scope_blocks(result.study, result.arithmetic, folder=False)[1:]


def _chart(result: ModelComparison, side: Side) -> Chart:
    series = []
    for style, model in enumerate(result.models):
        counts = model.certification.figures.among(side.rows).certified_by_level()
        low, high = counts.T / side.rows.sum()
        series.append(Series(model.name, style, low, low, high))
    title = f"{terms_of(result.study).holding.capitalize()}, {side_text(side)}"
    return line_chart(title, series, result.study.levels, result.models[0].level, top=1, steps=True)
