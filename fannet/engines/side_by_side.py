"""Shared by the engines that give each query one thread: their workspaces, and their `decide`."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from time import perf_counter
from typing import Generic, TypeVar

import numpy as np

from fannet.arrays import Ints
from fannet.engines.protocol import Decided, Queries, Replies
from fannet.threads import on_threads

Space = TypeVar("Space")


class Workspaces(Generic[Space]):
    """Lends a workspace to each thread, and keeps it afterwards unless the thread has failed."""

    def __init__(self, make: Callable[[], Space]) -> None:
        self._make = make
        self._idle: list[Space] = []

    @contextmanager
    def borrowed(self) -> Iterator[Space]:
        try:
            space = self._idle.pop()
        except IndexError:
            space = self._make()
        yield space
        self._idle.append(space)


def decide_side_by_side(
    queries: Queries,
    replies: Replies,
    search: Callable[[Space, int, float, Ints], None],
    workspaces: Workspaces[Space],
    jobs: int,
) -> Decided:
    """`search` writes one of `replies`. It gets a workspace, a position, a deadline and `stop`."""
    unstarted, stop = iter(range(len(queries))), np.zeros(1, np.int64)

    def worker() -> Iterator[int]:
        with workspaces.borrowed() as space:
            for position in unstarted:
                if stop[0]:
                    return
                started = perf_counter()
                search(space, position, started + queries.seconds[position], stop)
                replies.seconds[position] = perf_counter() - started
                yield position

    workers = [worker] * min(jobs, len(queries))
    with closing(on_threads(workers, lambda: stop.fill(1))) as arrivals:
        for settled in filter(None, arrivals):
            positions = np.array(settled)
            yield positions, replies.take(positions)
