"""A grid vector that flips each row, at as low a rung as can be found.

Sampling misses rare flips, so these keep such a row's count from reading 0.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fannet.analysis.outcome import Outcome
from fannet.analysis.search import search_rows
from fannet.analysis.study import Study
from fannet.arrays import Floats, Ints

_SECONDS = 10.0  # for all the rows that need the engine
_ROW_SECONDS = 1.0


class Witnesses:
    """vectors [rows, features]: each row's witness. rungs [rows]: its rung, or one past the top."""

    def __init__(self, study: Study, outcomes: Iterable[Outcome]) -> None:
        self.study, self.ladder = study, replace(study.ladder, grid=True)
        self.vectors = np.zeros((len(study), len(study.features)), np.int16)
        self.rungs = np.full(len(study), study.ladder.rungs + 1)
        self._broken = self.rungs.copy()
        self._take(outcomes)

    def seek(self, rows: Ints) -> None:
        """Search the grid itself, since a real-valued counterexample need not round to a flip."""
        from fannet.engines.native.attack import attack
        from fannet.engines.native.engine import NativeEngine

        study, ladder, options = self.study, self.ladder, self.study.options
        network, targets = study.classifier.network, study.labels
        if not len(rows):
            return
        # The gradient search also replaces witnesses of the same rung: unlike them, it repeats.
        above = np.minimum(self.rungs[rows], ladder.rungs) + 1
        start = ladder.centre[rows]
        rungs, points, _ = attack(
            network, ladder, rows, targets[rows], above, start, jobs=options.jobs
        )
        found = rungs < above
        self._offer(rows[found], rungs[found], points[found])

        if len(rows := rows[self.rungs[rows] > self._broken[rows]]):
            seconds = min(options.timeout, _ROW_SECONDS, _SECONDS * options.jobs / len(rows))
            engine = NativeEngine(network, jobs=options.jobs)
            self._take(
                search_rows(
                    study.classifier,
                    ladder,
                    targets,
                    rows,
                    engine,
                    seconds=seconds,
                    seed=options.seed,
                )
            )

    def _take(self, outcomes: Iterable[Outcome]) -> None:
        found = [(o.row, o.broken.rung, o.broken.point) for o in outcomes if o.broken]
        if found:
            rows, rungs, points = map(np.array, zip(*found, strict=True))
            self._broken[rows] = np.minimum(self._broken[rows], rungs)
            self._offer(rows, rungs, points)

    def _offer(self, rows: Ints, rungs: Ints, points: Floats) -> None:
        """Keep the grid vectors nearest to `points` that the model misclassifies."""
        ladder, reach = self.ladder, rungs[:, np.newaxis]
        unit = ladder.unit[rows]
        exact = (points - ladder.centre[rows]) / np.where(unit > 0, unit, np.inf)
        # A whole number is rounded towards its centre, so the nearest step may be the farther one.
        near, far = (
            np.clip(f(np.abs(exact)) * np.sign(exact), -reach, reach) for f in (np.floor, np.ceil)
        )
        misses = [np.abs(ladder.points(rows, steps) - points) for steps in (near, far)]
        steps = np.where(misses[0] <= misses[1], near, far)
        predicted = self.study.classifier.predict(ladder.points(rows, steps))
        rungs = np.abs(steps).max(axis=1).astype(np.int64)
        kept = (predicted != self.study.labels[rows]) & (predicted >= 0)
        kept &= (rungs > 0) & (rungs <= self.rungs[rows])
        self.rungs[rows[kept]] = rungs[kept]
        self.vectors[rows[kept]] = steps[kept][:, list(self.study.plan.sizes)]
