"""A trained network's figures, in words and as JSON."""

from dataclasses import asdict

import numpy as np

from fannet.data.names import counted, listed
from fannet.mitigation.training.run import TrainResult
from fannet.report.document import Block, Grid, Text
from fannet.report.records import FORMATS
from fannet.report.wording import note_blocks, out_of
from fannet.reported import Record, as_blocks, as_record


@as_record.register(TrainResult)
def training_record(result: TrainResult) -> Record:
    return {
        "format": FORMATS["train"],
        "features": list(result.features),
        "classes": list(result.data.classes),
        "seed": result.seed,
        "recipe": asdict(result.recipe),
        "rows": int((~result.held_out).sum()),
        "accuracy": result.accuracy,
        "validation_rows": np.flatnonzero(result.held_out).tolist(),
        "validation_accuracy": result.validation_accuracy,
    }


@as_blocks.register(TrainResult)
def training_summary(result: TrainResult) -> list[Block]:
    data, held = result.data, result.held_out
    shape = "-".join(map(str, (len(result.features), *result.recipe.hidden, len(data.classes))))
    parts = {"Training rows right": ~held} | ({"Held-out rows right": held} if held.any() else {})
    groups = [(label, data.labels == k) for k, label in enumerate(data.classes)]
    lines = [
        [
            label,
            *(
                out_of(int(result.right[own & p].sum()), int((own & p).sum()))
                for p in parts.values()
            ),
        ]
        for label, own in [*groups, ("All", np.ones_like(held))]
    ]
    facts = [
        ("Inputs", listed(result.features, 12)),
        ("Label", data.table.names[data.label_column]),
        ("Training", f"{counted(result.recipe.epochs or 0, 'epoch')}, seed {result.seed}"),
    ]
    return [
        Text(f"Trained a {shape} ReLU network on {data.table.name}", "title"),
        Grid((), facts, "<<"),
        Grid(("Class", *parts), lines, "<" + ">" * len(parts)),
        *note_blocks(data.table.notes),
    ]
