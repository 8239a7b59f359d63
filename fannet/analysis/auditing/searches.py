"""The searches that an audit adds to the tolerance search."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from fannet.analysis.figures import Figures
from fannet.analysis.replaying import refuse_refuted
from fannet.analysis.result import ToleranceResult
from fannet.analysis.searcher import Searcher
from fannet.analysis.tolerance import Progress
from fannet.arrays import Ints
from fannet.noise import Ladder

_CELLS_STACKED = 2**20


def kept_labels(
    result: ToleranceResult, searcher: Searcher, progress: Progress | None = None
) -> Figures:
    """How far every row keeps the label that the model gives it, even where that is wrong."""
    study, figures = result.study, result.figures
    proven, possible = figures.proven.copy(), figures.possible.copy()
    wrong = np.flatnonzero(~study.correct)
    found = _search(searcher, study.ladder, study.predicted, wrong)
    for done, (row, low, high) in enumerate(found, 1):
        proven[row], possible[row] = low, high
        if progress:
            progress(done, len(wrong))
    return Figures(proven, possible, figures.rungs)


def sensitivity(
    result: ToleranceResult, searcher: Searcher, progress: Progress | None = None
) -> dict[str, Figures]:
    """For each noisy feature, the rows' tolerances when it alone is noisy."""
    study, together = result.study, result.figures
    columns, top = np.array(list(study.plan.sizes)), together.rungs
    if len(columns) == 1:
        return {study.features[0]: together}
    proven = np.tile(np.where(study.correct, top, -1), (len(columns), 1))
    possible = proven.copy()
    # A proof for all features at once covers each alone, and a frozen cell changes nothing.
    unsettled = study.correct & (together.proven < top)
    rows, features = np.nonzero(unsettled[:, np.newaxis] & ~study.frozen)
    size, done = max(1, _CELLS_STACKED // study.ladder.centre.shape[1]), 0
    for start in range(0, len(rows), size):
        own, moving = rows[start : start + size], features[start : start + size]
        ladder = _one_feature_each(study.ladder, own, columns[moving])
        for k, low, high in _search(searcher, ladder, study.labels[own], np.arange(len(own))):
            proven[moving[k], own[k]], possible[moving[k], own[k]] = low, high
            done += 1
            if progress:
                progress(done, len(rows))
    refuse_refuted(study, np.flatnonzero((possible < together.proven).any(axis=0)))
    proven = np.minimum(np.maximum(proven, together.proven), possible)
    return {name: Figures(proven[k], possible[k], top) for k, name in enumerate(study.features)}


def _one_feature_each(ladder: Ladder, rows: Ints, columns: Ints) -> Ladder:
    unit = np.zeros((len(rows), ladder.unit.shape[1]))
    unit[np.arange(len(rows)), columns] = ladder.unit[rows, columns]
    return replace(ladder, centre=ladder.centre[rows], unit=unit)


def _search(
    searcher: Searcher, ladder: Ladder, targets: Ints, rows: Ints
) -> Iterator[tuple[int, int, int]]:
    """Each row, its proven rung, and the highest with no known counterexample."""
    with closing(searcher.search(ladder, targets, rows, points=False)) as search:
        for outcome in search:
            possible = outcome.broken.rung - 1 if outcome.broken else ladder.rungs
            yield outcome.row, outcome.proven, possible
