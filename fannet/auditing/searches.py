"""The searches that an audit adds to the tolerance search."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from fannet.arrays import Ints
from fannet.certifying.figures import Figures
from fannet.certifying.replaying import refuse_refuted
from fannet.certifying.result import ToleranceResult
from fannet.certifying.searcher import Searcher
from fannet.certifying.tolerance import Progress
from fannet.regions.region import Region

_CELLS_STACKED = 2**20


def kept_labels(
    result: ToleranceResult, searcher: Searcher, progress: Progress | None = None
) -> Figures:
    """How far every row keeps the label that the model gives it, even where that is wrong."""
    study, figures = result.study, result.figures
    proven, possible = figures.proven.copy(), figures.possible.copy()
    wrong = np.flatnonzero(~study.correct)
    found = _search(searcher, study.region, study.predicted, wrong)
    done = 0
    for rows, low, high in found:
        proven[rows], possible[rows] = low, high
        done += len(rows)
        if progress:
            progress(done, len(wrong))
    return Figures(proven, possible, figures.top)


def sensitivity(
    result: ToleranceResult, searcher: Searcher, progress: Progress | None = None
) -> dict[str, Figures]:
    """For each noisy feature, the rows' tolerances when it alone is noisy."""
    study, together = result.study, result.figures
    columns, top = np.array(list(study.plan.sizes)), together.top
    if len(columns) == 1:
        return {study.features[0]: together}
    proven = np.tile(np.where(study.correct, top, -1), (len(columns), 1))
    possible = proven.copy()
    # A proof for all features at once covers each alone, and a frozen cell changes nothing.
    unsettled = study.correct & (together.proven < top)
    rows, features = np.nonzero(unsettled[:, np.newaxis] & ~study.frozen)
    size, done = max(1, _CELLS_STACKED // study.region.centre.shape[1]), 0
    for start in range(0, len(rows), size):
        own, moving = rows[start : start + size], features[start : start + size]
        region = _one_feature_each(study.region, own, columns[moving])
        for k, low, high in _search(searcher, region, study.labels[own], np.arange(len(own))):
            proven[moving[k], own[k]], possible[moving[k], own[k]] = low, high
            done += len(k)
            if progress:
                progress(done, len(rows))
    refuse_refuted(study, np.flatnonzero((possible < together.proven).any(axis=0)))
    proven = np.maximum(proven, together.proven)
    return {name: Figures(proven[k], possible[k], top) for k, name in enumerate(study.features)}


def _one_feature_each(region: Region, rows: Ints, columns: Ints) -> Region:
    return region.take(rows).only(np.arange(region.centre.shape[1]) == columns[:, np.newaxis])


def _search(
    searcher: Searcher, region: Region, targets: Ints, rows: Ints
) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Some rows, their proven levels, and their highest with no known counterexample."""
    with closing(searcher.search(region, targets, rows, points=False)) as search:
        for outcomes in search:
            yield outcomes.row, outcomes.proven, outcomes.possible(region.top)
