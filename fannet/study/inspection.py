"""What fannet reads in a model and a table, with no search."""

from dataclasses import asdict, dataclass
from typing import Any

from fannet.arrays import Ints
from fannet.data.names import listed
from fannet.data.reading import TableSource
from fannet.engines.registry import ENGINES, open_engine
from fannet.errors import FannetError
from fannet.model.loading import load_model
from fannet.model.model import Column, Model
from fannet.report.document import Block, Grid, Text
from fannet.report.records import Record, columns_record, model_record, table_record
from fannet.report.wording import (
    columns_text,
    decision_text,
    note_blocks,
    out_of,
    percent,
    warning_blocks,
)
from fannet.study import cautions
from fannet.study.agreement import ROWS_COMPARED
from fannet.study.inputs import Inputs, read_inputs
from fannet.study.options import Options
from fannet.study.study import labels_and_predictions

FORMAT = 1
_INPUTS_SHOWN = 100


@dataclass(frozen=True, eq=False)
class Rows:
    """A table as the model takes it. `labels` and `predicted` are class positions."""

    inputs: Inputs
    labels: Ints
    predicted: Ints

    @property
    def correct(self) -> int:
        return int((self.labels == self.predicted).sum())

    @property
    def warnings(self) -> tuple[str, ...]:
        return cautions.accuracy_warnings(self.labels, self.predicted)

    @property
    def notes(self) -> tuple[str, ...]:
        columns = self.inputs.model.columns
        numeric = [j for j, c in enumerate(columns) if c.used and c.kind != "category"]
        return (
            *self.inputs.table.notes,
            *cautions.code_notes(self.inputs, numeric),
            *cautions.category_notes(self.inputs),
        )


@dataclass(frozen=True, eq=False)
class Inspection:
    """engines: for each one, why it cannot take the model, or None if it can."""

    model: Model
    engines: dict[str, str | None]
    rows: Rows | None

    @property
    def layers(self) -> list[Record]:
        return self.model.scorer.outline()

    def to_dict(self) -> Record:
        model, rows = self.model, self.rows
        record: Record = {
            "format": FORMAT,
            "model": model_record(model),
            "arithmetic": model.scorer.precision,
            "inputs": [asdict(column) for column in model.columns],
            "layers": self.layers,
            "classes": list(model.classes),
            "threshold": model.threshold and asdict(model.threshold),
            "engines": {
                name: {"usable": reason is None, "reason": reason}
                for name, reason in self.engines.items()
            },
        }
        if rows is None:
            return record
        return record | {
            "data": table_record(rows.inputs.table),
            "columns": columns_record(rows.inputs),
            "count": len(rows.labels),
            "correct": rows.correct,
            "accuracy": rows.correct / len(rows.labels),
            "predicted": [model.classes[k] for k in rows.predicted.tolist()],
            "warnings": list(rows.warnings),
            "notes": list(rows.notes),
        }

    def summary(self) -> list[Block]:
        model, rows = self.model, self.rows
        unnamed = " (the model has no names for them: see --classes)"
        facts = [
            ("Classes", listed(model.classes, 20) + unnamed * (not model.named_classes)),
            ("Decision", decision_text(model)),
            ("Arithmetic", model.scorer.precision),
        ]
        engines = [(name, f"no: {why}" if why else "yes") for name, why in self.engines.items()]
        return [
            Text(model.name, "title"),
            *warning_blocks(rows.warnings if rows else ()),
            Grid((), facts, "<<"),
            Text("Inputs", "heading"),
            *self._input_blocks(),
            Text("Layers that decide the label", "heading"),
            self._layer_grid(),
            Text("Engines that can take it", "heading"),
            Grid((), engines, "<<"),
            *(_table_blocks(rows) if rows else ()),
        ]

    def _input_blocks(self) -> list[Block]:
        columns = self.model.columns
        lines = [[str(j), c.name or "(no name)", _kind_text(c)] for j, c in enumerate(columns, 1)]
        headers = ["", "In the model", "Takes"]
        if self.rows:
            headers.append("From column")
            names = self.rows.inputs.table.names
            for line, column in zip(lines, self.rows.inputs.match.columns, strict=True):
                line.append("(none)" if column is None else names[column])
        blocks: list[Block] = [Grid(headers, lines[:_INPUTS_SHOWN], "><<<"[: len(headers)])]
        if len(lines) > _INPUTS_SHOWN:
            blocks.append(Text(f"and {len(lines) - _INPUTS_SHOWN:,} more: see --json", "item"))
        return blocks

    def _layer_grid(self) -> Grid:
        lines = [
            (
                str(number),
                layer["operator"],
                f"{layer['width']:,}",
                listed(source or "the inputs" for source in layer["reads"]),
            )
            for number, layer in enumerate(self.layers, 1)
        ]
        return Grid(("", "Operator", "Width", "Reads"), lines, "><><")


def _kind_text(column: Column) -> str:
    if not column.used:
        return "anything: it cannot affect the label"
    kinds = {"real": "a number", "integer": "a whole number"}
    takes = kinds.get(column.kind, f"one of {listed(column.categories)}")
    return takes + ", or nothing" * column.may_be_missing


def _table_blocks(rows: Rows) -> list[Block]:
    total = len(rows.labels)
    facts = [
        ("Columns", columns_text(rows.inputs)),
        ("Accuracy", f"{out_of(rows.correct, total)} rows ({percent(rows.correct, total)})"),
    ]
    for k, label in enumerate(rows.inputs.model.classes):
        given = rows.predicted[rows.labels == k]
        right = f"{out_of(int((given == k).sum()), len(given))} right" if len(given) else "no rows"
        facts.append((f"Class {label}", right))
    return [
        Text(rows.inputs.table.name, "heading"),
        Grid((), facts, "<<"),
        *note_blocks(rows.notes),
    ]


def inspect_model(model: Any, data: "TableSource | None", options: Options) -> Inspection:
    if data is None:
        classifier = load_model(model, threshold=options.threshold, classes=options.classes)
        rows = None
    else:
        inputs = read_inputs(model, data, options)
        classifier, rows = inputs.model, Rows(inputs, *labels_and_predictions(inputs))
        classifier.check_agreement(inputs.points[:ROWS_COMPARED])
    return Inspection(classifier, {name: _refusal(name, classifier) for name in ENGINES}, rows)


def _refusal(engine: str, model: Model) -> str | None:
    try:
        open_engine(engine, model.scorer, jobs=1)
    except (FannetError, ImportError) as error:
        return str(error)
    return None
