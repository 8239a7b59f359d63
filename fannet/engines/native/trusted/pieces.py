"""Threads share out queries, and then the pieces of the last ones.

A piece is the search below one open node. A query is proven only once every piece of it is.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter

from fannet.arrays import Flags, Floats
from fannet.engines.native.trusted import state
from fannet.engines.native.trusted.workspace import REASONS, Explored, Workspace
from fannet.engines.protocol import Answer, Decided, Queries, Reply, batched
from fannet.threads import on_threads

_BUDGET = 40_000_000
"""The work after which a piece hands back its open nodes: about a hundredth of a second. It is not
measured by the clock, so the tree is the same for any number of jobs."""

_BROAD = 512
"""Up to this many open nodes the oldest goes first, which meets counterexamples sooner. Past it
the newest does, which keeps memory level."""

_Path = tuple[int, ...]
"""A piece's place in the tree of pieces. Sorted paths give the order of the proof."""


@dataclass(slots=True)
class _Task:
    """A query that has been started, as a batch of one.

    tied: whether the box's centre is an exact tie. No proof exists then, and the tie may fill the
        box, so the search for a clear witness ends with the piece that meets it.
    """

    position: int
    query: Queries
    started: float
    waiting: deque[tuple[_Path, Floats | None]]
    tied: bool
    running: int = 0
    found: int = state.PROVEN
    best: Floats | None = None
    proofs: dict[_Path, bytes] = field(default_factory=dict)

    @property
    def expired(self) -> bool:
        return bool(perf_counter() - self.started >= self.query.seconds[0])

    def absorb(self, path: _Path, piece: Explored) -> Reply | None:
        """Take in a finished piece. Returns the reply if that settles the query."""
        self.running -= 1
        if piece.found in (state.CLOSE, state.WITNESS) and (
            self.best is None or piece.found > self.found or piece.best[-1] < self.best[-1]
        ):
            self.best = piece.best
        self.found = max(self.found, piece.found)
        self.proofs[path] = piece.proof
        if not (self.tied and piece.found == state.CLOSE):
            self.waiting.extend(((*path, turn), node) for turn, node in enumerate(piece.pending))

        unfinished = self.found < state.OVERFLOW and (self.waiting or self.running)
        if unfinished and not self.expired:
            return None
        seconds = perf_counter() - self.started
        point = None if self.best is None else self.best[:-1]
        if self.found == state.WITNESS:
            return Reply(Answer.WITNESS, point, seconds=seconds)
        if unfinished:
            return Reply(Answer.TIMEOUT, seconds=seconds)
        if self.found == state.CLOSE:
            return Reply(Answer.CLOSE, point, seconds=seconds)
        if self.found != state.PROVEN:
            return Reply(Answer.UNKNOWN, reason=REASONS[self.found], seconds=seconds)
        proof = b"".join(map(self.proofs.pop, sorted(self.proofs))) if self.query.record else None
        return Reply(Answer.PROVEN, proof=proof, seconds=seconds)


class Crew:
    """The threads of one call of `decide`. The caller only watches, so Ctrl-C reaches it."""

    def __init__(self, queries: Queries, tied: Flags, spaces: list[Workspace]) -> None:
        self._spaces, self._tied = spaces, tied
        spaces[0].warm_up(queries.take(slice(1)))
        self._queries = queries
        self._unstarted, self._unsettled = deque(range(len(queries))), len(queries)
        self._active: dict[int, _Task] = {}
        self._working: dict[Workspace, _Task] = {}
        self._changed = threading.Condition()
        self._over = threading.Event()

    def run(self) -> Decided:
        workers = [partial(self._work, space) for space in self._spaces]
        with closing(on_threads(workers, self._finish)) as arrivals:
            for settled in arrivals:
                with self._changed:
                    self._interrupt()
                if settled:
                    yield batched(settled, len(self._queries.boxes.whole))

    def _finish(self) -> None:
        with self._changed:
            self._over.set()
            self._interrupt()
            self._changed.notify_all()

    def _interrupt(self) -> None:
        """Stop the pieces whose result is no longer wanted."""
        for space, task in self._working.items():
            if self._over.is_set() or task.position not in self._active or task.expired:
                space.halt()

    def _work(self, space: Workspace) -> Iterator[tuple[int, Reply]]:
        while (taken := self._take(space)) is not None:
            task, path, node = taken
            seed = hash((int(task.query.seeds[0]), path))
            piece = space.explore(task.query, node, seed, _BUDGET // 16 if task.tied else _BUDGET)
            if reply := self._hand_in(task, path, piece):
                yield task.position, reply

    def _take(self, space: Workspace) -> tuple[_Task, _Path, Floats | None] | None:
        with self._changed:
            while not self._over.is_set():
                task = self._choose(self._working.get(space))
                if task is None:
                    self._changed.wait()
                    continue
                self._working[space] = task
                space.halt(False)
                task.running += 1
                waiting = task.waiting
                return task, *(waiting.popleft() if len(waiting) < _BROAD else waiting.pop())
        return None

    def _choose(self, own: _Task | None) -> _Task | None:
        """A thread stays with its query, so that no query's time runs out unattended."""
        if own and own.waiting and own.position in self._active:
            return own
        if self._unstarted:
            position = self._unstarted.popleft()
            query = self._queries.take(slice(position, position + 1))
            task = _Task(position, query, perf_counter(), deque([((), None)]), self._tied[position])
            self._active[position] = task
            return task
        waiting = (task for task in self._active.values() if task.waiting)
        return min(waiting, key=lambda task: task.running, default=None)

    def _hand_in(self, task: _Task, path: _Path, piece: Explored) -> Reply | None:
        with self._changed:
            if task.position not in self._active:
                return None
            reply = task.absorb(path, piece)
            if reply is None:
                self._changed.notify_all()
                return None
            del self._active[task.position]
            self._unsettled -= 1
            if not self._unsettled:
                self._finish()
            return reply
