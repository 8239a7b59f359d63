"""The engine for a network with layer normalisation, which searches its multiplied form."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.protocol import WITH_POINT, Answer, Decided, Engine, Queries, Replies
from fannet.model.graph.graph import Graph
from fannet.proofs.multiplied import multiplied_sets
from fannet.proofs.protocol import UnsafeSets
from fannet.regions.region import Region


class MultipliedEngine(Engine):
    """`engine` searches the `multiplied` network, which has the same inputs.

    The network's `own` engine attacks, since the multiplier would draw a descent to wherever it is
    small. It also takes what the multiplied form cannot settle, and queries over the reals.
    """

    attack_first = True

    def __init__(self, multiplied: Graph, engine: Engine, own: Engine) -> None:
        self._multiplied, self._engine, self._own, self.jobs = multiplied, engine, own, own.jobs

    def warm_up(self) -> None:
        self._own.warm_up()

    def attack(
        self, region: Region, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        return self._own.attack(region, unsafe, below, starts, stop)

    def screen(self, queries: Queries, stop: Ints) -> Replies:
        if queries.real:
            return self._own.screen(queries, stop)
        replies = self._engine.screen(self._asked(queries), stop)
        if len(left := self._unsettled(queries, replies)):
            replies.put(left, self._own.screen(queries.take(left), stop))
        return replies

    def decide(self, queries: Queries) -> Decided:
        left, spent = np.full(len(queries), queries.real), np.zeros(len(queries))
        if not queries.real:
            with closing(self._engine.decide(self._asked(queries))) as decided:
                for positions, replies in decided:
                    left[positions[self._unsettled(queries, replies)]] = True
                    spent[positions] = replies.seconds
                    if (settled := ~left[positions]).any():
                        yield positions[settled], replies.take(settled)
        places = np.flatnonzero(left)
        rest = replace(queries, seconds=np.maximum(queries.seconds - spent, 0)).take(places)
        with closing(self._own.decide(rest)) as decided:
            for positions, replies in decided:
                replies.seconds += spent[places[positions]]
                yield places[positions], replies

    def _asked(self, queries: Queries) -> Queries:
        return replace(queries, unsafe=multiplied_sets(queries.unsafe, self._multiplied.outputs))

    @np.errstate(all="ignore")
    def _unsettled(self, queries: Queries, replies: Replies) -> Ints:
        """The replies that are unknown, or whose point may only have failed a guard."""
        unsettled = replies.answer == Answer.UNKNOWN
        if (found := np.isin(replies.answer, WITH_POINT)).any():
            network, points = self._multiplied, replies.point[found]
            least = network.evaluate(points) - 2 * network.rounding_reach(points)
            guards = least[:, queries.unsafe.clauses.matrix.shape[1] + 1 :]
            unsettled[found] = ~(guards > 0).all(axis=1)
        return np.flatnonzero(unsettled)
