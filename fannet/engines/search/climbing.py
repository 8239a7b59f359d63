"""One row's search for its lowest breaking level: coordinate descent on the margin, with restarts.

The search stays one level below the best counterexample so far. It tries each error alone, then
the helpful changes together, and a few random ones, which is all that works on a model with no
scores. Whenever a vector breaks the row, bisection finds how little of it is enough.

It is written as generators, which yield noise vectors [trials, errors] in levels, and are sent
their margins [trials, clauses]. So the trials of many rows can share each call of the model.
"""

from collections.abc import Generator
from typing import TypeVar

import numpy as np

from fannet.arrays import Floats

TRIALS = 900
"""About how many points a row may take. With over 100 errors, it is `_TRIALS_PER_ERROR` each."""
_TRIALS_PER_ERROR = 9
_FEW_ERRORS_TRIALS = 120  # for each error, where that comes to less
_MUTATION_RATES = np.array([0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 1.0, 1.0])[:, np.newaxis]
_RIVALS = 9  # the nearest clauses, each of which gets a corner of its own

_Result = TypeVar("_Result")
Trials = Generator[Floats, Floats, _Result]


class Climb:
    """After `run`, `vector` breaks the row at `level`, if that is under `below`."""

    def __init__(self, errors: int, below: int, *, grid: bool, seed: int = 0) -> None:
        self.level, self.vector = below, np.zeros(errors)
        self._errors, self._grid = errors, grid
        self._left = max(min(TRIALS, _FEW_ERRORS_TRIALS * errors), _TRIALS_PER_ERROR * errors)
        # Every row draws the same numbers, so that its result does not depend on its batch.
        self._random = np.random.default_rng(seed)

    @property
    def _reach(self) -> int:
        return self.level - 1

    def hurry(self) -> None:
        """End after the first corners, and the bisection of any vector that breaks the row."""
        self._left = 0

    def run(self) -> Trials[None]:
        if self._errors == 1:
            yield from self._scan()
            return
        started_at = None
        while self._reach and self._left > 0:
            if started_at != self._reach:
                started_at = self._reach
                vector, margin = yield from self._from_centre()
            else:
                corners = self._random.choice([-1.0, 1.0], (self._errors, self._errors))
                vector, margin = yield from self._best_of(corners[:32] * self._reach)
            yield from self._descend(vector, margin)

    def _scan(self) -> Trials[None]:
        """With one error, try both ends of every level."""
        ends = np.outer(np.arange(1.0, self.level), [1, -1]).reshape(-1, 1)
        broken = np.flatnonzero((yield ends).min(axis=1) <= 0)
        if len(broken):
            self.level, self.vector = int(abs(ends[broken[0], 0])), ends[broken[0]]

    def _from_centre(self) -> Trials[tuple[Floats, float]]:
        """Move each error alone to both its ends, and try the corners that this points to."""
        alone = self._reach * np.eye(self._errors)
        singles = np.vstack([alone, -alone])
        margins = yield from self._margins(singles)
        up, down = np.split(margins, 2)
        nearest = np.argsort(margins.min(axis=0), kind="stable")[:_RIVALS]
        corners = self._reach * np.where(up <= down, 1.0, -1.0).T[nearest]
        return (yield from self._best_of(np.vstack([corners, singles[margins.min(1).argmin()]])))

    def _descend(self, vector: Floats, margin: float) -> Trials[None]:
        """Go on until neither a far end nor a value in between lowers the margin."""
        stalls = 0
        while stalls < 2:
            if margin <= 0:
                yield from self._shrink(vector)
                if not self._reach:
                    return
                clipped = np.clip(vector, -self._reach, self._reach)
                (vector, margin), stalls = (yield from self._best_of(clipped[np.newaxis])), 0
                continue
            if self._left <= 0:
                return
            moved, lower = yield from self._step(vector, margin, inside=stalls > 0)
            stalls = 0 if lower < margin else stalls + 1
            if lower <= margin:
                vector, margin = moved, lower

    def _step(self, vector: Floats, margin: float, *, inside: bool) -> Trials[tuple[Floats, float]]:
        """Give each error another value: alone, and then with those that helped most."""
        reach, count, random = self._reach, self._errors, self._random
        values = np.where(vector > 0, -reach, reach).astype(float)
        if inside:
            values = random.uniform(-reach, reach, count)
            values = np.round(values) if self._grid else values
        singles = np.where(np.eye(count, dtype=bool), values, vector)
        alone = (yield from self._margins(singles)).min(axis=1)
        ranks, helpful = np.argsort(np.argsort(alone, kind="stable")), int((alone < margin).sum())
        sizes = np.unique(np.minimum(2 ** np.arange(count.bit_length() + 1), max(helpful, 1)))
        together = np.where(ranks < sizes[:, np.newaxis], values, vector)
        shape = (len(_MUTATION_RATES), count)
        ends = reach * random.choice([-1.0, 1.0], shape)
        mutants = np.where(random.random(shape) < _MUTATION_RATES, ends, vector)
        return (yield from self._best_of(np.vstack([mutants, together])))

    def _shrink(self, vector: Floats) -> Trials[None]:
        """Keep the lowest level to which a breaking `vector` can be clipped, by bisection."""
        held, self.level, self.vector = 0, max(1, int(np.ceil(np.abs(vector).max()))), vector
        while self.level - held > 1:
            level = (held + self.level) // 2
            clipped = np.clip(vector, -level, level)
            if (yield from self._margins(clipped[np.newaxis])).min() <= 0:
                self.level, self.vector = level, clipped
            else:
                held = level

    def _best_of(self, vectors: Floats) -> Trials[tuple[Floats, float]]:
        margins = (yield from self._margins(vectors)).min(axis=1)
        return vectors[margins.argmin()], float(margins.min())

    def _margins(self, vectors: Floats) -> Trials[Floats]:
        self._left -= len(vectors)
        return (yield vectors)
