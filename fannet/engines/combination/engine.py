"""The combination engine's face: it runs the search of each query in turns."""

from functools import partial

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.combination.search import (
    Answers,
    CombinationWorkspace,
    advance,
    blank_workspace,
)
from fannet.engines.driver import CompiledEngine, Expired
from fannet.engines.failures import failure_reason
from fannet.engines.protocol import Answer, Decided, Queries, Replies, UnsafeSets
from fannet.model.graph.graph import Graph
from fannet.model.graph.scalars import FUNCTION, Program, lay_out
from fannet.proofs import record
from fannet.regions.region import Region

# Work is counted in terms and tree nodes. A millisecond holds about 300,000.
_WORK_BETWEEN_CLOCKS = 600_000
# The most nodes and the most work for one query.
_ATTACKING, _SCREENING, _UNLIMITED = (32, 600_000), (1024, 3_000_000), (2**62, 2**62)


class CombinationEngine(CompiledEngine[CombinationWorkspace]):
    """Branch and bound. It allows for rounding even in a query over the reals."""

    def __init__(self, scorer: Graph, *, jobs: int = 1) -> None:
        self._program = lay_out(scorer)
        super().__init__(scorer, advance, partial(blank_workspace, self._program), jobs)

    def attack(
        self, region: Region, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        """Bisect each row's levels, with a short search at each."""
        levels, points, held = np.array(below), np.array(starts), np.zeros(len(below), np.int64)
        region = region.independent
        while len(rows := np.flatnonzero(levels - held > 1)) and not stop[0]:
            tried, blank = (levels[rows] + held[rows]) // 2, np.zeros(len(rows), np.int64)
            queries = Queries(
                region.boxes(rows, tried), unsafe.take(rows), np.zeros(len(rows)), blank
            )
            with self._workspaces.borrowed() as space:
                replies = self._briefly(space, queries, _ATTACKING, stop)
            found = replies.answer == Answer.WITNESS
            levels[rows[found]], points[rows[found]] = tried[found], replies.point[found]
            held[rows[~found]] = tried[~found]
        return levels, points

    def _screen(self, space: CombinationWorkspace, queries: Queries, stop: Ints) -> Replies:
        return self._briefly(space, queries, _SCREENING, stop)

    def _briefly(
        self, space: CombinationWorkspace, queries: Queries, limits: tuple[int, int], stop: Ints
    ) -> Replies:
        batch = _Batch(self._program, queries)
        if not stop[0]:
            batch.search(space, 0, len(queries), limits, lambda: bool(stop[0]))
        return batch.replies

    def decide(self, queries: Queries) -> Decided:
        batch = _Batch(self._program, queries)

        def search(space: CombinationWorkspace, position: int, expired: Expired) -> None:
            batch.search(space, position, position + 1, _UNLIMITED, expired)

        return self._side_by_side(queries, batch.replies, search)


class _Batch:
    """Queries as the search reads them, and their replies. Threads may search different ones."""

    def __init__(self, program: Program, queries: Queries) -> None:
        self.program, self.recording = program, queries.record
        self.boxes, self.sets = queries.boxes.contiguous(), queries.unsafe.contiguous()
        if (width := self.boxes.centre.shape[1]) != program.inputs:
            raise ValueError(f"a box has {width} coordinates, not {program.inputs}")
        self.replies = Replies.open(*self.boxes.centre.shape)
        entries = np.zeros(len(queries), np.int64)
        self.answers = Answers(self.replies.answer, self.replies.point, entries)

    def search(
        self,
        space: CombinationWorkspace,
        first: int,
        end: int,
        limits: tuple[int, int],
        expired: Expired,
    ) -> None:
        """Reply to the queries `first:end`. Those that are not finished stay time-outs."""
        path, pieces = space.path, []
        path.state.fill(0)
        state = path.state[0]
        state["query"] = first
        given = self.program, space, self.boxes, self.sets, self.answers
        while state["query"] < end:
            advance(*given, end, (*limits, _WORK_BETWEEN_CLOCKS))
            if self.recording:
                entries = state["entries"]
                pieces.append(record.pack(path.codes[:entries], path.numbers[:entries]))
            state["entries"] = 0
            if expired():
                break

        answers = self.replies.answer[first:end]
        if (failed := answers == Answer.UNKNOWN).any():
            scalars = self.program.scalars
            kinds = np.unique(scalars["kind"][scalars["operation"] == FUNCTION])
            self.replies.reason[first:end][failed] = failure_reason(kinds.tolist())
        if self.recording:
            self.replies.take_proofs(b"".join(pieces), self.answers.entries[first:end], first)
