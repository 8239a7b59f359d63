"""Robustness bias between classes, and what the counterexamples have in common."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.certifying.outcomes import Outcomes
from fannet.counting.examples import Pool, draw_pool, fgsm_pool
from fannet.counting.flips.counts import Flips, Method, Shares
from fannet.counting.flips.figure import BiasFigure, bias_figure
from fannet.counting.flips.intervals import binomial_interval
from fannet.counting.sampled import replay
from fannet.data.names import quoted
from fannet.errors import InputError
from fannet.reported import Reported
from fannet.study.study import Study

DETECTORS = ("verifier", "fgsm")

_REPLAY_WORK = 3e9  # roughly in nanoseconds
_LEAST_REPLAYED = 32  # vectors on each row


class Lean(NamedTuple):
    """The noise that some counterexamples put on one feature.

    counterexamples: those of rows in which the feature can move. If 0, the rest is None.
    positive, negative: the shares of them that raise and lower the feature.
    mean: their mean noise as a share of their level, from -1 to 1.
    """

    counterexamples: int
    positive: float | None
    negative: float | None
    mean: float | None


@dataclass(frozen=True, eq=False)
class RobustnessBias(Reported):
    """B_R in its three forms, and the counterexamples that `detector` collected.

    method: that of the counts behind `b_r`.
    b_r: from each class's misclassified share, averaged over the levels.
    b_r_by_level: from every grid vector of each level.
    b_r_replay: the paper's: all rows' counterexample vectors, pooled and replayed on every row.
    counterexamples: how many were collected.
    matrix [classes, classes]: how many of them take a row of class `i` to class `j`.
    lean: for each noisy feature, over all of them.
    lean_by_class: the same for the rows of each class, which tend to lean in opposite ways.
    uniform: False if some were too rare to draw exactly uniformly, and came from Markov chains.
    per_level: the most for one row and level: 100, or fewer on a large table.
    source_rows: None, or on a very large table the number of random rows that they come from.
    """

    report_module = "counts"

    classes: tuple[str, ...]
    detector: str
    method: Method
    b_r: BiasFigure
    b_r_by_level: tuple[BiasFigure, ...]
    b_r_replay: BiasFigure
    counterexamples: int
    matrix: Ints
    lean: dict[str, Lean]
    lean_by_class: dict[str, dict[str, Lean]]
    uniform: bool
    per_level: int
    source_rows: int | None


def robustness_bias(
    study: Study, outcomes: Outcomes, flips: Flips, *, detector: str = "verifier"
) -> RobustnessBias:
    """The B_R figures of `flips`, with counterexamples that `detector` collects.

    "verifier" draws up to 100 for each row and level. "fgsm" takes one gradient step for each.
    """
    if detector not in DETECTORS:
        raise InputError(f"The detector is one of {quoted(DETECTORS)}, not {detector!r}.")
    classes, top, grid = study.model.classes, study.levels.top, flips.grid
    if detector == "fgsm":
        unproven = outcomes.row[(outcomes.proven >= 0) & (outcomes.proven < top)]
        pool = fgsm_pool(grid, np.sort(unproven))
    else:
        rows = np.flatnonzero(flips.first_flips <= top)
        pool = draw_pool(grid, rows, flips.first_flips, flips.real_witnesses[1])
    sources, size = study.labels[pool.rows], len(classes)
    moves = np.bincount(sources * size + pool.rivals, minlength=size**2)
    by_level, sums = _class_shares(flips, over_levels=False), _lean_sums(flips, pool)
    return RobustnessBias(
        classes=classes,
        detector=detector,
        method=flips.method,
        b_r=bias_figure(study, _class_shares(flips, over_levels=True), flips.method, (1, top)),
        b_r_by_level=tuple(
            bias_figure(study, Shares(*(part[:, k] for part in by_level)), method, (k + 1, k + 1))
            for k, method in enumerate(flips.methods)
        ),
        b_r_replay=_replay_figure(flips, pool),
        counterexamples=len(pool.rows),
        matrix=moves.reshape(size, size),
        lean=_leans(study, sums.sum(axis=0)),
        lean_by_class={label: _leans(study, own) for label, own in zip(classes, sums, strict=True)},
        uniform=pool.uniform,
        per_level=pool.wanted,
        source_rows=pool.sources[0] if pool.sources[0] < pool.sources[1] else None,
    )


def _class_shares(flips: Flips, *, over_levels: bool) -> Shares:
    labels, classes = flips.study.labels, range(len(flips.study.model.classes))
    figures = len(np.unique(labels))
    found = [
        flips.mean_share(labels == k, over_levels=over_levels, figures=figures) for k in classes
    ]
    return Shares(*map(np.array, zip(*found, strict=True)))


def _replay_figure(flips: Flips, pool: Pool) -> BiasFigure:
    """Replay the pool on every correct row, or on each a part of it if the work demands that."""
    study, grid, count = flips.study, flips.grid, len(pool.rows)
    rows = np.flatnonzero(study.correct)
    size, top = len(study.model.classes), study.levels.top
    if not count:
        nothing = Shares(*np.full((3, size), np.nan))
        reason = f"no counterexample was found up to {study.levels.text(top)}"
        return bias_figure(
            study, nothing, Method.EXACT if pool.complete else Method.SAMPLED, (1, top), reason
        )
    each = min(count, max(int(_REPLAY_WORK / (len(rows) * grid.net.cost)), _LEAST_REPLAYED))
    hits = replay(grid, rows, flips.safe[rows], pool.vectors, each)
    tried = each * np.bincount(study.labels[rows], minlength=size)
    tried = np.where(tried > 0, tried, np.nan)
    share = np.bincount(study.labels[rows], hits, size) / tried
    if pool.complete and each == count:
        return bias_figure(study, Shares(share, share, share), Method.EXACT, (1, top))
    # Each stage of sampling adds at most the variance of so many coin tosses.
    searched, eligible = pool.sources
    trials = 1 / (1 / count + (each < count) / tried + 1 / searched - 1 / eligible)
    low, high = binomial_interval(share * trials, trials, len(np.unique(study.labels)))
    return bias_figure(study, Shares(low, share, high), Method.SAMPLED, (1, top))


def _lean_sums(flips: Flips, pool: Pool) -> Floats:
    """[classes, 4, features]: the sums behind the fields of `Lean`."""
    study = flips.study
    sums = np.zeros((len(study.model.classes), 4, len(study.features)))
    if len(pool.rows):
        starts = np.flatnonzero(np.diff(pool.rows, prepend=-1))
        rows, sizes = pool.rows[starts], np.diff(starts, append=len(pool.rows))
        shares = (1 / pool.levels).astype(np.float32)
        for axis, steps in enumerate(pool.vectors.T):
            steps = np.ascontiguousarray(steps)
            terms = (steps > 0, steps < 0, steps * shares)
            by_row = [sizes, *(np.add.reduceat(term, starts, dtype=float) for term in terms)]
            moving = flips.grid.moving[rows, axis]
            sums[:, :, axis].T[:] = [
                np.bincount(study.labels[rows], t * moving, len(sums)) for t in by_row
            ]
    return sums


def _leans(study: Study, sums: Floats) -> dict[str, Lean]:
    return {
        feature: Lean(int(count), *(part / count if count else None for part in parts))
        for feature, (count, *parts) in zip(study.features, sums.T.tolist(), strict=True)
    }
