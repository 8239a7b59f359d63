"""The threads of an engine that asks an outside solver: one thread and one process for each job."""

import logging
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from time import perf_counter

from fannet.engines.exact.network import exact_network
from fannet.engines.exact.process import SolverError
from fannet.engines.exact.search import MOST_AXES_TO_SPLIT, Search, Solver
from fannet.engines.protocol import Answer, Decided, Engine, Queries, Query, Reply, batched
from fannet.errors import InputError
from fannet.model.network.steps import Network
from fannet.threads import on_threads


class SolverEngine(Engine):
    """Decides queries about the stored weights over the reals."""

    name: str

    def __init__(self, network: Network, *, jobs: int = 1) -> None:
        self.jobs, self._warned = jobs, False
        try:
            self.network = exact_network(network)
        except InputError as error:
            raise InputError(f"The {self.name} engine cannot be used: {error}") from None

    @abstractmethod
    def solver(self) -> Solver:
        """A solver for one thread."""

    def decide(self, queries: Queries) -> Decided:
        self._warn_if_wide(queries)
        waiting = deque(range(len(queries)))
        solvers = [self.solver() for _ in range(min(self.jobs, len(queries)))]

        def halt() -> None:
            waiting.clear()
            for solver in solvers:
                solver.process.cancel()

        workers = [partial(self._work, solver, queries, waiting) for solver in solvers]
        with closing(on_threads(workers, halt)) as arrivals:
            for settled in filter(None, arrivals):
                yield batched(settled, self.network.inputs)

    def _warn_if_wide(self, queries: Queries) -> None:
        widest = (queries.boxes.lower < queries.boxes.upper).sum(axis=1).max(initial=0)
        if widest > MOST_AXES_TO_SPLIT and self.network.hidden and not self._warned:
            self._warned = True
            logging.getLogger("fannet").warning(
                f"With {widest} noisy inputs, the {self.name} engine may use all of --timeout on "
                f"many rows. It suits up to {MOST_AXES_TO_SPLIT}: consider --features."
            )

    def _work(
        self, solver: Solver, queries: Queries, waiting: deque[int]
    ) -> Iterator[tuple[int, Reply]]:
        with closing(solver.process):
            while True:
                try:
                    position = waiting.popleft()
                except IndexError:
                    return
                yield position, self._reply(solver, queries[position])

    def _reply(self, solver: Solver, query: Query) -> Reply:
        started, calls = perf_counter(), solver.process.calls
        try:
            reply = Search(self.network, query, solver, started + query.seconds).decide()
        except TimeoutError:
            reply = Reply(Answer.TIMEOUT)
        except SolverError as error:
            reply = Reply(Answer.UNKNOWN, reason=str(error))
        seconds = perf_counter() - started
        return reply._replace(seconds=seconds, solver_calls=solver.process.calls - calls)
