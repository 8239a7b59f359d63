"""The native engine's face: it hands each call of the protocol to the right kernel."""

from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.compiled import compile_aside
from fannet.engines.native.heuristics.attack import Walk, lowest_breaks
from fannet.engines.native.trusted.pieces import Crew
from fannet.engines.native.trusted.program import prepare
from fannet.engines.native.trusted.tasks import Tasks
from fannet.engines.native.trusted.workspace import Workspaces, contiguous, new_probe
from fannet.engines.noise import Noise
from fannet.engines.protocol import (
    Answer,
    Decided,
    Engine,
    Queries,
    Query,
    Replies,
    Unsafe,
    UnsafeSets,
)
from fannet.model.network.steps import Network
from fannet.regions.box import Box
from fannet.regions.region import Region

_SCREENING_WORK = 8_000_000
"""The work that `screen` may spend on one query: about two milliseconds. `decide` starts again
from the root, so more would be wasted on hard queries."""


class NativeEngine(Engine):
    """Bounds and branching in compiled loops, sound for the model as it is deployed."""

    attack_first = True

    def __init__(self, network: Network, *, jobs: int = 1) -> None:
        self.program, self.jobs = prepare(network), jobs
        self._workspaces = Workspaces(self.program)
        self._tasks = Tasks(network, self.program.layers)
        self._warm = False

    def warm_up(self) -> None:
        if self._warm:
            return
        starts = self.program.layers.starts
        point, outputs = np.zeros(starts[1]), starts[-1] - starts[-2]
        unsafe = Unsafe(np.zeros((1, outputs)), np.zeros(1), np.arange(2))
        none = Queries.of([Query(Box.between(point, point), unsafe)]).take(slice(0))
        rows, stop = none.boxes.centre, np.zeros(1, np.int64)
        noise = Noise(rows, rows, rows, point, point, none.boxes.whole, False)
        attack = partial(self._attack, noise, none.unsafe, none.seeds, rows, stop)
        compile_aside([attack], self.jobs)
        with self._workspaces.lend(none) as space:
            space.screen(none, 0, stop)
        attack()
        self._warm = True

    def attack(
        self, region: Region, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        return self._attack(Noise.of(region), unsafe, below, starts, stop)

    def screen(self, queries: Queries, stop: Ints) -> Replies:
        with self._workspaces.lend(queries) as space:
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
            spaces = [lent.enter_context(self._workspaces.lend(queries)) for _ in range(self.jobs)]
            with closing(Crew(queries, spaces, self._tasks).run()) as decided:
                for positions, replies in decided:
                    yield left[positions], replies

    def _attack(
        self, noise: Noise, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        layers = self.program.layers
        levels, points = np.array(below, np.int64), np.array(starts, float, order="C")
        lower, upper, stride = np.zeros((3, layers.starts[1]))
        walk = Walk(levels, points, lower, upper, stride, stop)
        lowest_breaks(layers, contiguous(unsafe), noise, walk, new_probe(len(layers.bias)))
        return levels, points
