"""Puts a combination's queries to the engine of its traced graph, wherever a box has a cover."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.compiled import kernel
from fannet.engine_traits import DEFAULT_ENGINE
from fannet.engines.combination.engine import CombinationEngine
from fannet.engines.protocol import (
    WITH_POINT,
    Answer,
    Decided,
    Engine,
    Queries,
    Replies,
    UnsafeSets,
)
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
        points = _out_of_bands(self._traced.bands, self._traced.first, points)
        low, high = self._traced.domain
        if len(rows := np.flatnonzero(((points < low) | (points > high)).any(axis=1))):
            own = region.take(rows), unsafe.take(rows), below[rows], starts[rows]
            levels[rows], points[rows] = self._whole.attack(*own, stop)
        return levels, points

    def screen(self, queries: Queries, stop: Ints) -> Replies:
        covers, covered = self._traced.covers(queries.boxes)
        if covered.all():
            replies = self._quick.screen(replace(queries, boxes=covers), stop)
            return self._about_whole(replies, queries.boxes)
        replies = Replies.open(*queries.boxes.centre.shape)
        replies.put(~covered, self._whole.screen(queries.take(~covered), stop))
        if covered.any():
            replies.put(covered, self.screen(queries.take(covered), stop))
        return replies

    def decide(self, queries: Queries) -> Decided:
        covers, covered = self._traced.covers(queries.boxes)
        if len(own := np.flatnonzero(covered)):
            with closing(self._quick.decide(replace(queries, boxes=covers).take(own))) as decided:
                for places, found in decided:
                    yield own[places], self._about_whole(found, queries.boxes.take(own[places]))
        if len(own := np.flatnonzero(~covered)):
            with closing(self._whole.decide(queries.take(own))) as decided:
                yield from ((own[places], found) for places, found in decided)

    def _about_whole(self, replies: Replies, boxes: Box) -> Replies:
        """A record says which graph it is about. A point that needs a band is only a close call."""
        for k, proof in enumerate(replies.proof):
            if proof is not None:
                replies.proof[k] = _HEADING + proof
        graph, _, bands, first = self._traced
        found = replies.point
        replies.point = np.clip(_out_of_bands(bands, first, found), boxes.lower, boxes.upper)
        moved = np.isin(replies.answer, WITH_POINT) & (replies.point != found).any(axis=1)
        close = (_out_of_bands(bands, first, replies.point) != replies.point).any(axis=1)
        if moved.any():
            changes = graph.evaluate(replies.point[moved]) - graph.evaluate(found[moved])
            close[moved] |= changes.any(axis=1)
        replies.answer[close & np.isin(replies.answer, WITH_POINT)] = Answer.CLOSE
        return replies


@kernel
def _out_of_bands(bands: Floats, first: Ints, points: Floats) -> Floats:
    """`points`, with each value in a band moved to its end on the same side of the traced cut."""
    moved = points.copy()
    for point in moved:
        for j, x in enumerate(point):
            band = first[j] + np.searchsorted(bands[1, first[j] : first[j + 1]], x, side="right")
            if band < first[j + 1] and bands[0, band] < x:
                point[j] = bands[0, band] if x < bands[2, band] else bands[1, band]
    return moved
