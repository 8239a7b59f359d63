"""The step in which a table's values are reported, and whether a result hangs on it.

XGBoost cuts exactly at recorded values. A sodium of 140 then changes sides at 139.999, which no
laboratory reports, so any error at all seems to break the row.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fannet.arrays import Flags, Floats, Ints, Selection
from fannet.data.names import counted, listed, quoted
from fannet.errors import InputError
from fannet.regions.region import Region
from fannet.regions.reporting import Reporting
from fannet.study.inputs import Inputs
from fannet.study.noise_plan import NoisePlan
from fannet.threads import row_parts

_STEPS = [float(f"{digit}e{power}") for power in range(3, -7, -1) for digit in (5, 2, 1)]
_ON_STEPS = 0.9  # of the different values; the rest may be imputed
_MOST_STEPS = 1e6  # past which any float32 would pass for a decimal
_FEWEST_FOR_ODD_STEP = 20  # different values, to show a step such as 0.5 or 10

_ROWS_TRIED = 1_000
_MIXED_NUDGES = 6
_MOST_SHARE, _MOST_ROWS = 0.03, 5
"""Cuts on recorded values may decide this share of the rows, or this many, unremarked."""
_ROWS_EXAMINED = 30


def resolution_of(inputs: Inputs, j: int) -> float:
    """The largest round step that input `j`'s values show; 0 if they show none."""
    cells = inputs.cells[:: 1 + len(inputs.cells) // (10 * _ROWS_TRIED), j]
    values = np.unique(cells[np.isfinite(cells) & (cells != 0)])[:, np.newaxis]
    dtypes = inputs.table.dtypes([inputs.match.columns[j]])
    for step in _STEPS if len(values) else ():
        if np.abs(values).max() > step * _MOST_STEPS:
            break
        if len(values) < _FEWEST_FOR_ODD_STEP and not (step <= 1 and f"{step:e}"[0] == "1"):
            continue
        between = Reporting.of(np.array([step]), dtypes, values).between_steps(values)
        if 1 - between.mean() >= _ON_STEPS:
            return step
    return 0.0


def between_steps_notes(inputs: Inputs, region: Region) -> Iterator[str]:
    if region.reporting is None:
        return
    counts = region.reporting.between_steps(region.centre).sum(axis=0)
    for j in np.flatnonzero(counts).tolist():
        yield (
            f"In {counted(int(counts[j]), 'row')}, {inputs.names[j]!r} is not a multiple of its "
            f"resolution, {region.reporting.step[j]:g}. Such a value is taken as it is, and "
            "rounded once an error moves it."
        )


def check_cuts(
    inputs: Inputs, plan: NoisePlan, region: Region, *, each_row: bool = False
) -> tuple[str, ...]:
    """Warnings, if answers change at the least move of inputs whose resolution is not stated.

    With a sheet, which could state it, the run stops instead. A few such answers go unremarked,
    unless `each_row` is read for itself, as in `predict`.
    """
    stated = {j for j, error in plan.errors if error.resolution is not None}
    rounded = region.whole | (region.reporting.step > 0 if region.reporting else False)
    silent = [j for j in plan.moving if j not in stated and not rounded[j]]
    if inputs.model.scorer.family == "network" or region.grid or not silent:
        return ()
    rows = np.arange(0, len(region), 1 + len(region) // _ROWS_TRIED)
    random = np.random.default_rng(0)
    mixed = random.choice([-1.0, 1.0], (_MIXED_NUDGES, len(silent)))
    ways = np.vstack([-np.ones(len(silent)), np.ones(len(silent)), mixed])
    nudger = _Nudger(inputs, region, silent, rows)
    decided = np.flatnonzero(nudger.changes_answer(ways))
    few = len(decided) <= max(_MOST_SHARE * len(rows), _MOST_ROWS)
    if not len(decided) or (few and not each_row):
        return ()
    on_cuts = nudger.inputs_on_cuts(decided[:_ROWS_EXAMINED])
    steps = {inputs.names[j]: step for j in on_cuts if (step := resolution_of(inputs, j))}
    if not steps:
        return ()
    if few:
        return (
            f"The model cuts {quoted(steps)} exactly at a recorded value, so the least error "
            f"changes the answer for {counted(len(decided), 'patient')}, on values that no "
            "laboratory reports. To leave those out, give a --noise-file with the column "
            "'resolution'.",
        )
    found = (
        f"The model cuts {quoted(steps)} exactly at recorded values, so about "
        f"{len(decided) / len(rows):.0%} of the answers change at the least error, on values that "
        "no laboratory reports."
    )
    shown = listed(f"{step:g} for {name!r}" for name, step in steps.items())
    if plan.errors and plan.source:
        raise InputError(
            f"{plan.source.name}: needs the column 'resolution'. {found} Give the step in which "
            f"each is reported, or 0 for none. The table suggests {shown}."
        )
    return (
        f"{found} These figures count such values. To leave them out, give a --noise-file with "
        f"the column 'resolution'. The table suggests {shown}.",
    )


class _Nudger:
    """Moves the inputs `columns` of `rows` by a few float32 roundings, where their errors can."""

    def __init__(self, inputs: Inputs, region: Region, columns: Sequence[int], rows: Ints) -> None:
        self._model, self._columns, centre = inputs.model, columns, region.centre[rows]
        hull = region.shifts(rows, np.full_like(rows, region.top), 0 * rows).widest()
        nudges = 2.0**-19 * np.maximum(np.abs(centre), np.abs(centre).mean(axis=0))
        self._lowered, self._kept, self._raised = (
            (centre + way * nudges).clip(hull.lower, hull.upper) for way in (-1, 0, 1)
        )
        (self._scores,) = self._scores_at(np.zeros((1, len(columns))), slice(None))

    def changes_answer(self, ways: Floats) -> Flags:
        """[rows]: whether any of `ways` [ways, columns], which are -1, 0 or 1, does."""
        answers = self._scores_at(ways, slice(None)).argmax(axis=2)
        return np.asarray((answers != self._scores.argmax(axis=1)).any(axis=0))

    def inputs_on_cuts(self, rows: Ints) -> list[int]:
        """Those whose nudge makes a score of these `rows` jump, and not just creep."""
        scores = self._scores[rows]
        jump = 1e-3 * np.abs(scores).mean()
        return [
            j
            for j, alone in zip(self._columns, np.eye(len(self._columns)), strict=True)
            if np.abs(self._scores_at(np.array([-alone, alone]), rows) - scores).max() > jump
        ]

    def _scores_at(self, ways: Floats, rows: Selection) -> Floats:
        """[ways, rows, classes]"""
        model, signs = self._model, np.zeros((len(ways), 1, self._kept.shape[1]))
        signs[:, 0, self._columns] = ways
        points = np.where(signs < 0, self._lowered[rows], self._kept[rows])
        np.copyto(points, self._raised[rows], where=signs > 0)
        flat = points.reshape(-1, points.shape[2])
        with np.errstate(all="ignore"):
            scores = [model.scorer.evaluate(flat[k]) for k in row_parts(len(flat), model.row_width)]
        return np.concatenate(scores).reshape(*points.shape[:2], -1)
