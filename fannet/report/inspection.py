"""What fannet reads in a model and a table, in words and as JSON."""

from dataclasses import asdict

from fannet.data.names import listed
from fannet.model.model import Column
from fannet.report.document import Block, Grid, Text
from fannet.report.records import FORMATS, columns_record, model_record, table_record
from fannet.report.sheet import sheet_blocks
from fannet.report.wording import (
    columns_text,
    decision_text,
    note_blocks,
    out_of,
    percent,
    warning_blocks,
)
from fannet.reported import Record, as_blocks, as_record
from fannet.study.inspection import Inspection, MatchedTable, Sheet

_INPUTS_SHOWN = 100


@as_record.register(Inspection)
def inspection_record(found: Inspection) -> Record:
    model, rows = found.model, found.rows
    record: Record = {
        "format": FORMATS["inspect"],
        "model": model_record(model),
        "arithmetic": model.scorer.precision,
        "inputs": [asdict(column) for column in model.columns],
        "layers": found.layers,
        "classes": list(model.classes),
        "threshold": model.threshold and asdict(model.threshold),
        "engines": {
            name: {"usable": reason is None, "reason": reason}
            for name, reason in found.engines.items()
        },
    }
    if sheet := found.sheet:
        record["error_sheet"] = [error.record() for error in sheet.errors]
        record |= {"error_sheet_rows": sheet.reached, "error_sheet_notes": list(sheet.notes)}
    if rows is None:
        return record
    return record | {
        "data": table_record(rows.inputs.table),
        "columns": columns_record(rows.inputs),
        "count": len(rows.labels),
        "correct": rows.correct,
        "accuracy": rows.correct / len(rows.labels) if rows.inputs.labelled else None,
        "predicted": [model.classes[k] for k in rows.predicted.tolist()],
        "warnings": list(rows.warnings),
        "notes": list(rows.notes),
    }


@as_blocks.register(Inspection)
def inspection_summary(found: Inspection) -> list[Block]:
    model, rows = found.model, found.rows
    classes = listed(model.classes, 20)
    if not model.named_classes:
        classes += " (the model has no names for them: see --classes)"
    facts = [
        ("Classes", classes),
        ("Decision", decision_text(model)),
        ("Arithmetic", model.scorer.precision),
    ]
    engines = [(name, f"no: {why}" if why else "yes") for name, why in found.engines.items()]
    return [
        Text(model.name, "title"),
        *warning_blocks(rows.warnings if rows else ()),
        Grid((), facts, "<<"),
        Text("Inputs", "heading"),
        *_input_blocks(found),
        Text("Layers that decide the label", "heading"),
        _layer_grid(found),
        Text("Engines that can take it", "heading"),
        Grid((), engines, "<<"),
        *(_table_blocks(rows) if rows else ()),
        *(_sheet_blocks(found.sheet) if found.sheet else ()),
    ]


def _sheet_blocks(sheet: Sheet) -> list[Block]:
    notes = [Text(note, "item") for note in sheet.notes]
    return [*sheet_blocks(sheet.errors, sheet.max_events, sheet.reached), *notes]


def _input_blocks(found: Inspection) -> list[Block]:
    columns = found.model.columns
    lines = [[str(j), c.name or "(no name)", _kind_text(c)] for j, c in enumerate(columns, 1)]
    headers = ["", "In the model", "Takes"]
    if found.rows:
        headers.append("From column")
        names = found.rows.inputs.table.names
        for line, column in zip(lines, found.rows.inputs.match.columns, strict=True):
            line.append("(none)" if column is None else names[column])
    blocks: list[Block] = [Grid(headers, lines[:_INPUTS_SHOWN], "><<<"[: len(headers)])]
    if len(lines) > _INPUTS_SHOWN:
        blocks.append(Text(f"and {len(lines) - _INPUTS_SHOWN:,} more: see --json", "item"))
    return blocks


def _layer_grid(found: Inspection) -> Grid:
    lines = [
        (
            str(number),
            _operator_text(layer),
            f"{layer['width']:,}",
            listed(source or "the inputs" for source in layer["reads"]),
        )
        for number, layer in enumerate(found.layers, 1)
    ]
    return Grid(("", "Operator", "Width", "Reads"), lines, "><><")


def _operator_text(layer: Record) -> str:
    if "trees" not in layer:
        return str(layer["operator"])
    return f"{layer['operator']} (trees: {layer['trees']:,}, leaves: {layer['leaves']:,})"


def _kind_text(column: Column) -> str:
    if not column.used:
        return "anything: it cannot affect the label"
    kinds = {"real": "a number", "integer": "a whole number"}
    takes = kinds.get(column.kind, f"one of {listed(column.categories)}")
    return f"{takes}, or nothing" if column.may_be_missing else takes


def _table_blocks(rows: MatchedTable) -> list[Block]:
    total = len(rows.labels)
    accuracy = f"{out_of(rows.correct, total)} rows ({percent(rows.correct, total)})"
    facts = [
        ("Columns", columns_text(rows.inputs)),
        ("Accuracy", accuracy if rows.inputs.labelled else "unknown, with no true classes"),
    ]
    word = "right" if rows.inputs.labelled else "given this class"
    for k, label in enumerate(rows.inputs.model.classes):
        given = rows.predicted[rows.labels == k]
        right = f"{out_of(int((given == k).sum()), len(given))} {word}" if len(given) else "no rows"
        facts.append((f"Class {label}", right))
    return [
        Text(rows.inputs.table.name, "heading"),
        Grid((), facts, "<<"),
        *note_blocks(rows.notes),
    ]
