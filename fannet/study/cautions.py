"""Sentences about what could make a study's figures mislead."""

import numpy as np

from fannet.arrays import Ints
from fannet.data.names import as_argument, counted, listed, quoted
from fannet.data.noise_file import NoiseSize
from fannet.regions.region import Region
from fannet.study.inputs import Inputs
from fannet.threads import row_parts

_MOST_CODES = 6
_LEAST_SKILL = 0.1
"""How far a model must get from guessing towards perfect, since luck gives a little."""


def accuracy_warnings(labels: Ints, predicted: Ints) -> tuple[str, ...]:
    """Judge by balanced accuracy: finding a rare class rightly costs plain accuracy."""
    rows, right = np.bincount(labels), np.bincount(labels, labels == predicted)
    recalls = right[rows > 0] / rows[rows > 0]
    # In a table of one class, guessing would otherwise count as perfect.
    balanced, guessing = recalls.mean(), 1 / max(len(recalls), 2)
    if balanced > guessing + _LEAST_SKILL * (1 - guessing):
        return ()
    return (
        f"The model's balanced accuracy is {balanced:.0%}, which is little or no better than "
        f"guessing ({guessing:.0%}). Its scaler may be missing from the file, or the columns or "
        "classes may be out of order.",
    )


def frozen_notes(inputs: Inputs, sizes: dict[int, NoiseSize], region: Region) -> list[str]:
    """Say which cells of the inputs in `sizes` cannot move: that makes their rows look robust."""
    noisy = list(sizes)
    percents = np.array([size.percent and size.size > 0 for size in sizes.values()], bool)
    missing, zeros, still, immovable = 0, 0, 0, np.zeros(len(region), bool)
    for part in row_parts(*inputs.cells.shape):
        cells, frozen = inputs.cells[part, noisy], ~region.take(part).movable()[:, noisy]
        missing += int(np.isnan(cells).sum())
        zeros += int((frozen & (cells == 0) & percents).sum())
        still += int(frozen.sum())
        immovable[part] = frozen.all(axis=1)
    if not still:
        return []
    held = still - zeros - missing
    causes = {
        "zero, and a percent of zero is zero": zeros,
        "missing": missing,
        "held by being whole numbers, by their limits, or by a 'when'": held,
    }
    notes = [
        f"{count:,} of the {len(region) * len(noisy):,} noisy cells cannot move: "
        f"{'it is' if count == 1 else 'they are'} {cause}."
        for cause, count in causes.items()
        if count
    ]
    if len(rows := inputs.table.row_numbers[immovable]):
        notes.append(
            f"Noise has nothing to move in {'row' if len(rows) == 1 else 'rows'} {listed(rows)}, "
            "so a high tolerance there says nothing about the model."
        )
    return notes


def code_notes(inputs: Inputs, noisy: list[int]) -> list[str]:
    """Hint at noisy inputs that hold only a few small whole numbers."""
    candidates = np.array(noisy, np.int64)
    for rows in row_parts(*inputs.cells.shape):
        cells = inputs.cells[rows, candidates]
        small = np.isnan(cells) | ((cells == np.trunc(cells)) & (np.abs(cells) < 10))
        candidates = candidates[small.all(axis=0)]
    most = min(_MOST_CODES, len(inputs.cells) // 3)
    names = [
        inputs.names[j]
        for j in candidates
        if 2 <= np.isfinite(np.unique(inputs.cells[:, j])).sum() <= most
    ]
    if not names:
        return []
    fix = f"--fixed {as_argument(names)}" if len(names) <= 12 else "--fixed"
    return [
        f"Noise is applied to {quoted(names)}, whose few whole values look like codes. "
        f"To keep noise off codes, use {fix}"
    ]


def category_notes(inputs: Inputs) -> list[str]:
    return [
        f"In {counted(count, 'row')}, {inputs.names[j]!r} holds a category that the model was not "
        "trained on."
        for j, column in enumerate(inputs.model.columns)
        if column.kind == "category" and column.used
        if (count := int((inputs.cells[:, j] < 0).sum()))
    ]
