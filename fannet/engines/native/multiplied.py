"""The engine for a network with layer normalisation, which searches its multiplied form."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from fannet.arrays import Ints
from fannet.engines.protocol import WITH_POINT, Answer, Decided, Engine, Queries, Replies
from fannet.model.graph.graph import Graph
from fannet.proofs.multiplied import multiplied_sets


class MultipliedEngine(Engine):
    """`engine` searches the `multiplied` network, which has the same inputs.

    It makes no attack, since the multiplier would draw a descent to wherever it is small. A query
    over the reals is left `UNKNOWN`.
    """

    def __init__(self, multiplied: Graph, engine: Engine) -> None:
        self._multiplied, self._engine, self.jobs = multiplied, engine, engine.jobs

    def screen(self, queries: Queries, stop: Ints) -> Replies:
        if queries.real:
            return Replies.open(*queries.boxes.centre.shape, answer=Answer.UNKNOWN)
        return self._guarded(queries, self._engine.screen(self._asked(queries), stop))

    def decide(self, queries: Queries) -> Decided:
        if queries.real:
            yield (
                np.arange(len(queries)),
                Replies.open(*queries.boxes.centre.shape, answer=Answer.UNKNOWN),
            )
            return
        with closing(self._engine.decide(self._asked(queries))) as decided:
            for positions, replies in decided:
                yield positions, self._guarded(queries, replies)

    def _asked(self, queries: Queries) -> Queries:
        return replace(queries, unsafe=multiplied_sets(queries.unsafe, self._multiplied.outputs))

    @np.errstate(all="ignore")
    def _guarded(self, queries: Queries, replies: Replies) -> Replies:
        """A point that may only have failed a guard says nothing."""
        if len(found := np.flatnonzero(np.isin(replies.answer, WITH_POINT))):
            network, points = self._multiplied, replies.point[found]
            least = network.evaluate(points) - 2 * network.rounding_reach(points)
            guards = least[:, queries.unsafe.clauses.matrix.shape[1] + 1 :]
            replies.answer[found[~(guards > 0).all(axis=1)]] = Answer.UNKNOWN
        return replies
