"""The search engine. It only evaluates points, so its answer to every query is "unknown"."""

import copy
import math
from time import perf_counter

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.protocol import HURRIED, Answer, Decided, Engine, Queries, Replies, UnsafeSets
from fannet.engines.search.climbing import Climb
from fannet.model.scorer import Scorer
from fannet.regions.region import Region
from fannet.threads import parts_of

_VALUES_AT_ONCE = 2**21


def unproven(count: int, inputs: int, reason: str) -> Replies:
    """The answer "unknown" to each of `count` queries."""
    replies = Replies.open(count, inputs)
    replies.answer[:], replies.reason[:] = Answer.UNKNOWN, reason
    return replies


class SearchEngine(Engine):
    scorer: Scorer
    attack_first = slow_attack = True

    def __init__(self, scorer: Scorer, *, jobs: int = 1) -> None:
        self.scorer, self.jobs = scorer, jobs
        self._deadline, self.hurried = math.inf, False

    def within(self, seconds: float) -> "SearchEngine":
        limited = copy.copy(self)
        limited._deadline = perf_counter() + seconds
        return limited

    def attack(
        self, region: Region, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        levels, points = np.array(below), np.array(starts)
        for part in parts_of(len(region), _VALUES_AT_ONCE // self.scorer.inputs**2 // 2):
            found, vectors = self._climb(region.take(part), unsafe.take(part), below[part], stop)
            rows = part.start + np.flatnonzero(found < below[part])
            levels[rows] = found[rows - part.start]
            points[rows] = region.points(rows, vectors[rows - part.start])
        return levels, points

    def screen(self, queries: Queries, stop: Ints) -> Replies:
        return unproven(
            len(queries), self.scorer.inputs, HURRIED if self.hurried else "only searched"
        )

    def decide(self, queries: Queries) -> Decided:
        yield np.arange(len(queries)), self.screen(queries, np.zeros(1, np.int64))

    def _climb(
        self, region: Region, unsafe: UnsafeSets, below: Ints, stop: Ints
    ) -> tuple[Ints, Floats]:
        """Run the rows' searches in step. Returns their levels and their noise vectors."""
        inputs, moving = region.centre.shape[1], [np.flatnonzero(own) for own in region.movable()]
        climbs = {
            row: Climb(len(errors), int(below[row]), grid=region.grid, seed=self.seed)
            for row, errors in enumerate(moving)
            if len(errors) and below[row] > 1
        }
        runs = {row: climb.run() for row, climb in climbs.items()}
        asked = {row: next(run) for row, run in runs.items()}
        while asked and not stop[0]:
            if perf_counter() >= self._deadline:
                self.hurried = True
                for row in asked:
                    climbs[row].hurry()
            ends = np.cumsum([0, *map(len, asked.values())])
            spans = dict(zip(asked, map(slice, ends, ends[1:]), strict=True))
            vectors = np.zeros((ends[-1], inputs))
            for row, span in spans.items():
                vectors[span, moving[row]] = asked[row]
            points = region.points(np.repeat(list(asked), np.diff(ends)), vectors)
            margins = self._margins(points, unsafe)
            for row, span in spans.items():
                try:
                    asked[row] = runs[row].send(margins[span, unsafe.first[row] : unsafe.end[row]])
                except StopIteration:
                    del asked[row]
        levels, vectors = np.array(below), np.zeros(region.centre.shape)
        for row, climb in climbs.items():
            levels[row], vectors[row, moving[row]] = climb.level, climb.vector
        return levels, vectors

    def _margins(self, points: Floats, unsafe: UnsafeSets) -> Floats:
        """[points, clauses]. A point on which the model fails is no counterexample."""
        matrix, limit, starts = unsafe.clauses
        slack = self.scorer.evaluate(points) @ matrix.T - limit
        return np.maximum.reduceat(np.where(np.isnan(slack), np.inf, slack), starts[:-1], axis=1)
