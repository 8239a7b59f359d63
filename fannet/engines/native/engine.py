"""The network engine's face: it hands each call of the protocol to the right kernel."""

from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.driver import CompiledEngine, Noise
from fannet.engines.fallback import WithFallback
from fannet.engines.native.heuristics.points import Walk, lowest_breaks
from fannet.engines.native.multiplied import MultipliedEngine
from fannet.engines.native.trusted.state import prepare
from fannet.engines.native.trusted.tasks import Crew, Tasks
from fannet.engines.native.trusted.workspace import (
    NetworkWorkspace,
    contiguous,
    most_constraints,
    new_probe,
    screening_kernel,
)
from fannet.engines.protocol import (
    Answer,
    Decided,
    Engine,
    Queries,
    Replies,
    UnsafeSets,
)
from fannet.model.graph.graph import Graph
from fannet.model.graph.multiplying import multiplied_out
from fannet.regions.region import Region

_SCREENING_WORK = 8_000_000
"""The work that `screen` may spend on one query: about two milliseconds. `decide` starts again
from the root, so more would be wasted on hard queries."""


class NativeEngine(CompiledEngine[NetworkWorkspace]):
    """Bounds and branching in compiled loops, sound for the model as it is deployed."""

    def __init__(self, network: Graph, *, jobs: int = 1) -> None:
        self.program = prepare(network)
        make = partial(NetworkWorkspace, self.program)
        super().__init__(network, screening_kernel(self.program), make, jobs)
        self._tasks = Tasks(network, self.program.layers)

    def _size(self, queries: Queries) -> tuple[int, ...]:
        return most_constraints(queries.unsafe), queries.record

    def attack(
        self, region: Region, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        layers, noise = self.program.layers, Noise.of(region)
        levels, points = np.array(below, np.int64), np.array(starts, float, order="C")
        lower, upper, stride = np.zeros((3, layers.starts[1]))
        walk = Walk(levels, points, lower, upper, stride, stop)
        lowest_breaks(layers, contiguous(unsafe), noise, walk, new_probe(len(layers.bias)))
        return levels, points

    def _screen(self, space: NetworkWorkspace, queries: Queries, stop: Ints) -> Replies:
        return space.screen(queries, _SCREENING_WORK, stop)

    def decide(self, queries: Queries) -> Decided:
        left = np.arange(len(queries))
        if self.program.linear and len(left):  # so that the search is seldom compiled for one
            replies = self.screen(queries, np.zeros(1, np.int64))
            settled = replies.answer != Answer.TIMEOUT
            if settled.any():
                yield left[settled], replies.take(settled)
            left, queries = left[~settled], queries.take(~settled)
        if not len(left):
            return
        with ExitStack() as lent:
            size = self._size(queries)
            spaces = [
                lent.enter_context(self._workspaces.borrowed(*size)) for _ in range(self.jobs)
            ]
            with closing(Crew(queries, spaces, self._tasks).run()) as decided:
                for positions, replies in decided:
                    yield left[positions], replies


def engine_for(network: Graph, *, jobs: int = 1) -> Engine:
    general = NativeEngine(network, jobs=jobs)
    if multiplied := multiplied_out(network):
        special = MultipliedEngine(multiplied, NativeEngine(multiplied, jobs=jobs))
        return WithFallback(special, general)
    return general
