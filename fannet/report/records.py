"""The format numbers of results, the parts that their JSON shares, and how it is written."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

import fannet
from fannet.arrays import Flags, Floats
from fannet.certifying.figures import Figures
from fannet.certifying.outcomes import STATUSES, Outcomes
from fannet.data.noise_file import NoiseSize
from fannet.data.table import Table
from fannet.files import replacing
from fannet.model.model import Model
from fannet.report.document import to_html
from fannet.reported import Record, Reported, as_html, as_json, as_record
from fannet.study.inputs import Inputs
from fannet.study.options import Options
from fannet.study.study import Study

FORMATS = {
    "audit": 2,
    "check": 1,
    "compare": 1,
    "cross-check": 1,
    "diversify": 1,
    "fair-svm": 1,
    "inspect": 1,
    "predict": 1,
    "rebalance": 2,
    "reproduce": 1,
    "tolerance": 1,
    "train": 1,
    "verify": 1,
}
"""The `format` of each result's JSON. It rises when a key goes, or changes its meaning."""

ROWS_AT_ONCE = 4096

encode = json.JSONEncoder(allow_nan=False).encode


@as_json.register(Reported)
def write_record(result: Reported, file: TextIO, added: Record) -> None:
    """Write one line of JSON. A list that comes as an iterator is encoded a part at a time."""
    file.write("{")
    for position, (key, value) in enumerate((as_record(result) | added).items()):
        file.write(f"{', ' if position else ''}{encode(key)}: ")
        if not isinstance(value, Iterator):
            file.write(encode(value))
            continue
        file.write("[")
        separator = ""
        while part := list(islice(value, ROWS_AT_ONCE)):
            file.write(separator + encode(part)[1:-1])
            separator = ", "
        file.write("]")
    file.write("}\n")


@as_html.register(Reported)
def summary_html(result: Reported) -> str | None:
    """None for a result with no summary, so that a notebook shows its `repr`."""
    try:
        return to_html(result.summary())
    except NotImplementedError:
        return None


def gate_keys(gate: Reported | None) -> Record:
    """What a gate, if there is one, adds to a result's JSON."""
    return {} if gate is None else {"gate": gate.to_dict()}


def save_json(
    result: Reported, path: Path, inputs: Iterable[Path], gate: Reported | None = None
) -> None:
    """Write the JSON of a result and its gate to `path`, which may not be one of `inputs`."""
    with replacing(path, inputs) as scratch, scratch.open("w", encoding="utf-8") as file:
        result.write_json(file, **gate_keys(gate))


def study_record(study: Study) -> Record:
    """What was asked: the model, the table, the noise, and what was held fixed."""
    options, levels, model = study.options, study.levels, study.model
    return {
        "fannet": fannet.__version__,
        "engine": options.engine,
        "noise": levels.kind,
        "step": levels[1],
        "max_noise": levels[levels.top],
        "levels": levels.values,
        "at": None if options.at_level is None else levels[options.at_level],
        "grid": options.grid,
        "features": list(study.features),
        "noise_sizes": {name: _size(size) for name, size in study.noise_sizes.items()},
        "error_sheet": [error.record() for _, error in study.plan.errors],
        "max_events": study.plan.max_events if study.region.events else 0,
        "noise_source": None if study.plan.source is None else study.plan.source.name,
        "fixed": dict(study.fixed),
        "missing_cells": int(study.missing.sum()),
        "frozen_cells": int(study.frozen.sum()),
        "immovable_rows": study.table.row_numbers[study.frozen.all(axis=1)].tolist(),
        **intake_keys(study.inputs, options),
        "threshold": model.threshold and asdict(model.threshold),
        "model": model_record(model),
        "data": table_record(study.table),
        "columns": columns_record(study.inputs),
        "timeout": finite(options.timeout),
        "budget": finite(options.budget),
        "seed": options.seed,
        "warnings": list(study.warnings),
        "notes": list(study.notes),
    }


def intake_keys(inputs: Inputs, options: Options) -> Record:
    """What `--scaler`, `--relabel` and `--skip-incomplete` did, if they were given."""
    keys: Record = {}
    if inputs.scaler:
        keys["scaler"] = inputs.scaler.record()
    if options.relabel:
        keys["relabel"] = list(options.relabel)
    if skipped := inputs.skipped:
        rows = np.flatnonzero(skipped.rows).tolist()
        keys["skipped"] = {"rows": rows, "by_class": skipped.by_class}
    return keys


def finite(value: float | None) -> float | None:
    """JSON has no infinity and no NaN: they become null."""
    return value if value is not None and math.isfinite(value) else None


def _size(size: NoiseSize) -> Record:
    limits = {"min": finite(size.minimum), "max": finite(size.maximum)}
    return {"size": size.size, "percent": size.percent, **limits}


def model_record(model: Model) -> Record:
    return {"name": model.name, "sha256": dict(model.digests)}


def table_record(table: Table) -> Record:
    return {"name": table.name, "sha256": table.digest}


def columns_record(inputs: Inputs) -> Record:
    names, roles = inputs.table.names, inputs.roles
    return {
        "matched_by": inputs.match.by,
        "inputs": list(inputs.names),
        "label": None if roles.label is None else names[roles.label],
        "id": None if roles.id is None else names[roles.id],
        "unread": list(inputs.match.unread),
    }


def figures_record(study: Study, figures: Figures, rows: Flags) -> Record:
    """The figures of some `rows`, together and class by class."""
    return {
        **tally_record(figures.among(rows), study),
        "classes": [
            {
                "label": label,
                **tally_record(figures.among(rows & (study.labels == k)), study),
            }
            for k, label in enumerate(study.model.classes)
        ],
    }


def tally_record(figures: Figures, study: Study) -> Record:
    """A figure with no rows behind it is None. `certified` is a [low, high] count per level."""
    levels, least, median = study.levels, figures.least, figures.median
    return {
        "tolerance": least and levels[least.low],
        "tolerance_at_most": levels[least.high] if least and least.high < levels.top else None,
        "median_tolerance": median and [levels[level] for level in median],
        "count": len(figures),
        "correct": figures.correct,
        "accuracy": figures.correct / len(figures) if len(figures) and study.labelled else None,
        "certified": figures.certified_by_level()[1:].tolist(),
    }


def row_records(study: Study, outcomes: Outcomes) -> Iterator[Record]:
    """The record of each row. Only `ROWS_AT_ONCE` of them exist at a time."""
    for start in range(0, len(outcomes), ROWS_AT_ONCE):
        part = np.arange(start, min(start + ROWS_AT_ONCE, len(outcomes)))
        yield from _some_row_records(study, outcomes.take(part))


def _some_row_records(study: Study, outcomes: Outcomes) -> list[Record]:
    classes, levels = study.model.classes, [study.levels[0], *study.levels.values]
    statuses, rows = [status.value for status in STATUSES], outcomes.row.tolist()
    labels, predicted = study.labels[rows].tolist(), study.predicted[rows].tolist()
    status, proven = outcomes.status.tolist(), outcomes.proven.tolist()
    unsafe = outcomes.first_unsafe().tolist()
    numbers = study.table.row_numbers[rows].tolist()
    records: list[Record] = [
        {
            "row": numbers[k],
            **({} if study.ids is None else {"id": study.ids[row]}),
            "label": classes[labels[k]] if study.labelled else None,
            "predicted": classes[predicted[k]],
            "status": statuses[status[k]],
            "tolerance": None if proven[k] < 0 else levels[proven[k]],
            "tolerance_at_most": levels[unsafe[k] - 1] if unsafe[k] else None,
            "reason": outcomes.reason[k],
            "counterexample": None,
            "close_call": None,
        }
        for k, row in enumerate(rows)
    ]

    def named(places: list[int], points: Floats) -> Iterator[tuple[int, Record]]:
        inputs = study.inputs.named([rows[k] for k in places], points) if places else []
        return zip(places, inputs, strict=True)

    broken, rivals = outcomes.broken.tolist(), outcomes.predicted.tolist()
    places = np.flatnonzero(outcomes.broken).tolist()
    for k, values in named(places, outcomes.point[places]):
        records[k]["counterexample"] = {
            "level": levels[broken[k]],
            "predicted": classes[rivals[k]],
            "input": values,
        }
    if study.plan.errors:
        told = study.causes(outcomes.row[places], outcomes.broken[places], outcomes.point[places])
        for k, cause in zip(places, told, strict=True):
            records[k]["counterexample"]["cause"] = cause
    places = [k for k, point in enumerate(outcomes.close) if point is not None]
    for k, values in named(places, np.array(outcomes.close[places].tolist())):
        records[k]["close_call"] = {"level": levels[proven[k] + 1], "input": values}
    return records
