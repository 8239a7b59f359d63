"""Puts a combination's queries to the engine of its traced graph, wherever that covers the box."""

from contextlib import closing

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engine_traits import DEFAULT_ENGINE
from fannet.engines.combination.engine import CombinationEngine
from fannet.engines.protocol import Answer, Decided, Engine, Queries, Replies, UnsafeSets
from fannet.engines.registry import open_engine
from fannet.model.graph.graph import Graph
from fannet.proofs import record
from fannet.proofs.combination.entries import TRACED
from fannet.proofs.combination.tracing import Traced, trace_cuts
from fannet.regions.box import Box
from fannet.regions.region import Region

_HEADING = record.pack(np.array([TRACED]), np.zeros(1))


def engine_for(scorer: Graph, *, jobs: int = 1) -> Engine:
    whole, traced = CombinationEngine(scorer, jobs=jobs), trace_cuts(scorer)
    return TracedEngine(whole, traced) if traced else whole


class TracedEngine(Engine):
    """Any other box goes to the engine of the `whole` graph."""

    attack_first = True

    def __init__(self, whole: Engine, traced: Traced) -> None:
        self.jobs, self._whole, self._traced = whole.jobs, whole, traced
        self._quick = open_engine(DEFAULT_ENGINE, traced.graph, jobs=whole.jobs)

    def warm_up(self) -> None:
        self._quick.warm_up()
        self._whole.warm_up()

    def attack(
        self, region: Region, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        levels, points = self._quick.attack(region, unsafe, below, starts, stop)
        low, high = self._traced.domain
        if len(rows := np.flatnonzero(((points < low) | (points > high)).any(axis=1))):
            own = region.take(rows), unsafe.take(rows), below[rows], starts[rows]
            levels[rows], points[rows] = self._whole.attack(*own, stop)
        return levels, points

    def screen(self, queries: Queries, stop: Ints) -> Replies:
        covered = self._traced.covers(queries.boxes)
        if covered.all():
            return self._about_whole(self._quick.screen(queries, stop))
        replies = Replies.open(*queries.boxes.centre.shape)
        replies.put(~covered, self._whole.screen(queries.take(~covered), stop))
        if covered.any():
            replies.put(covered, self.screen(queries.take(covered), stop))
        return replies

    def decide(self, queries: Queries) -> Decided:
        covered = self._traced.covers(queries.boxes)
        if len(own := np.flatnonzero(covered)):
            with closing(self._quick.decide(queries.take(own))) as decided:
                yield from ((own[places], self._about_whole(found)) for places, found in decided)
        if len(own := np.flatnonzero(~covered)):
            with closing(self._whole.decide(queries.take(own))) as decided:
                yield from ((own[places], found) for places, found in decided)

    def _about_whole(self, replies: Replies) -> Replies:
        """A record says which graph it is about. A point in a band is only a close call."""
        for k, proof in enumerate(replies.proof):
            if proof is not None:
                replies.proof[k] = _HEADING + proof
        clear = self._traced.covers(Box.between(replies.point, replies.point))
        unsafe = (replies.answer == Answer.WITNESS) | (replies.answer == Answer.TIE)
        replies.answer[unsafe & ~clear] = Answer.CLOSE
        return replies
