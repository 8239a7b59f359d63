"""The network engine's face: it hands each call of the protocol to the right kernel."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.driver import CompiledEngine, Noise
from fannet.engines.native.heuristics.points import Walk, lowest_breaks
from fannet.engines.native.multiplied import MultipliedEngine
from fannet.engines.native.trusted import taylor
from fannet.engines.native.trusted.state import prepare
from fannet.engines.native.trusted.tasks import Crew, Tasks
from fannet.engines.native.trusted.taylor import Margin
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
    Reply,
    UnsafeSets,
    batched,
)
from fannet.model.graph.graph import Graph
from fannet.model.graph.multiplying import multiplied_out
from fannet.model.network.layers import KernelSum, kernel_sum, layers_of
from fannet.regions.region import Region
from fannet.threads import each_part, one_blas_thread, parts_of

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


# The native engine, with Taylor bounds first for a network that is one sum of kernels.


def engine_for(network: Graph, *, jobs: int = 1) -> Engine:
    if multiplied := multiplied_out(network):
        engines = (NativeEngine(graph, jobs=jobs) for graph in (multiplied, network))
        return MultipliedEngine(multiplied, *engines)
    form = kernel_sum(layers_of(network))
    return KernelEngine(network, form, jobs=jobs) if form else NativeEngine(network, jobs=jobs)


class KernelEngine(NativeEngine):
    """What Taylor bounds cannot take goes on to the general search, with the time that is left."""

    def __init__(self, network: Graph, form: KernelSum, *, jobs: int = 1) -> None:
        super().__init__(network, jobs=jobs)
        self._margin = Margin(network, form)

    def screen(self, queries: Queries, stop: Ints) -> Replies:
        """Bounding the terms one by one costs more than `decide`, unless they are very few."""
        form = self._margin.form
        if form.function == "square" and len(form.offsets) <= form.on_inputs.shape[1]:
            return super().screen(queries, stop)
        return Replies.open(*queries.boxes.centre.shape)

    def decide(self, queries: Queries) -> Decided:
        def attempt(part: slice, stop: Ints) -> Reply:
            query, started = queries[part.start], perf_counter()
            reply = Reply(Answer.UNKNOWN)
            if len(query.unsafe.limit) == 1:
                reply = taylor.search(self._margin, query, stop)
            if reply.point is not None and query.box.stride.any():  # It may lie between steps.
                reply = Reply(Answer.UNKNOWN)
            return reply._replace(seconds=perf_counter() - started)

        left, spent, inputs = [], np.zeros(len(queries)), queries.boxes.centre.shape[1]
        parts = parts_of(len(queries), 1)
        with one_blas_thread, closing(each_part(attempt, parts, self.jobs)) as attempts:
            for part, reply in attempts:
                if reply.answer == Answer.UNKNOWN:
                    left.append(part.start)
                    spent[part] = reply.seconds
                else:
                    yield batched([(part.start, reply)], inputs)

        places = np.array(sorted(left), np.int64)
        rest = replace(queries, seconds=np.maximum(queries.seconds - spent, 0)).take(places)
        with closing(super().decide(rest)) as decided:
            for positions, replies in decided:
                replies.seconds += spent[places[positions]]
                yield places[positions], replies
