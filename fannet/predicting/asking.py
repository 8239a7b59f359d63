"""Putting a batch of questions to the engine, quickly or for as long as the time allows."""

from contextlib import closing
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from fannet.arrays import Ints
from fannet.certifying.prover import Prover
from fannet.certifying.schedule import SHORTEST_SLICE
from fannet.engines.protocol import Answer, Engine, Replies, UnsafeSets
from fannet.regions.region import Region
from fannet.threads import all_parts, parts_of

_SCREENED_AT_ONCE = 128
_QUESTIONS_LEFT = 4  # a question gets this share of its time, since others follow it
_NO_STOP = np.zeros(1, np.int64)


@dataclass(frozen=True, eq=False)
class Asker:
    """Asks about regions at their top level.

    seconds: the time for one row. deadline: on `perf_counter`, for all of them.
    """

    engine: Engine
    seed: int
    seconds: float
    deadline: float

    @property
    def has_time(self) -> bool:
        return perf_counter() < self.deadline

    def with_half_the_time(self) -> "Asker":
        return replace(self, deadline=(perf_counter() + self.deadline) / 2)

    def screen(self, region: Region, unsafe: UnsafeSets) -> Replies:
        """The replies that take little work, one for each row of `region`."""
        prover, rows, levels = self._question(region, unsafe)
        if len(rows) <= _SCREENED_AT_ONCE:
            return prover.screen(rows, levels, _NO_STOP)

        def screen(part: slice, stop: Ints) -> Replies:
            return prover.screen(rows[part], levels[part], stop)

        parts = parts_of(len(rows), _SCREENED_AT_ONCE)
        return Replies.join(all_parts(screen, parts, self.engine.jobs))

    def decide(self, region: Region, unsafe: UnsafeSets) -> Replies:
        """As `screen`, but the questions that it leaves share some of the time.

        If they are too many for that, the first ones get enough to be answered, and the rest none.
        """
        replies = self.screen(region, unsafe)
        left = np.flatnonzero(replies.answer == Answer.TIMEOUT)
        if not (len(left) and self.has_time):
            return replies
        share = (self.deadline - perf_counter()) * min(self.engine.jobs / len(left), 1)
        each = min(max(share / _QUESTIONS_LEFT, SHORTEST_SLICE), self.seconds / _QUESTIONS_LEFT)
        seconds = np.full(len(left), min(each, self.deadline - perf_counter()))
        prover, _, levels = self._question(region, unsafe)
        with closing(prover.decide(left, levels[left], seconds)) as decided:
            for positions, found in decided:
                replies.put(left[positions], found)
                if not self.has_time:
                    break
        return replies

    def _question(self, region: Region, unsafe: UnsafeSets) -> tuple[Prover, Ints, Ints]:
        prover = Prover(self.engine, region, unsafe, self.seed)
        return prover, np.arange(len(region)), np.full(len(region), region.top)
