"""The combination engine's face: it runs the search of each query, and keeps the clock."""

from functools import partial
from time import perf_counter

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.combination.program import Workspace, blank_workspace, lay_out
from fannet.engines.combination.search import advance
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
from fannet.engines.side_by_side import Workspaces, decide_side_by_side
from fannet.model.combination.combination import Combination
from fannet.proofs import record
from fannet.regions.box import Box
from fannet.regions.region import Region

# Work is counted in terms and tree nodes. A millisecond holds about 300,000.
_WORK_BETWEEN_CLOCKS = 1_500_000
_MOST_NODES_AT_ONCE = 1024
_ATTACK_NODES = 32
_DEEPEST = 512

_FAILS = "the model may fail or overflow at a point of the box, as the logarithm of zero does"


class CombinationEngine(Engine):
    """Branch and bound over the inputs. It allows for rounding even in a query over the reals."""

    attack_first = True

    def __init__(self, scorer: Combination, *, jobs: int = 1) -> None:
        self._program = program = lay_out(scorer)
        self.jobs = jobs
        work = 20 * len(program.scalars) + 4 * len(program.terms) + len(program.nodes)
        self._nodes_at_once = int(np.clip(_WORK_BETWEEN_CLOCKS // work, 8, _MOST_NODES_AT_ONCE))
        self._workspaces = Workspaces(
            partial(blank_workspace, program, _DEEPEST, _MOST_NODES_AT_ONCE)
        )

    def warm_up(self) -> None:
        if not advance.signatures:  # type: ignore[attr-defined]
            point = np.zeros(self._program.inputs)
            unsafe = Unsafe(np.zeros((1, self._program.outputs)), np.zeros(1), np.arange(2))
            one = Queries.of([Query(Box.between(point, point), unsafe)])
            self.screen(one, np.zeros(1, np.int64))

    def attack(
        self, region: Region, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        """Bisect each row's levels, with a short search at each."""
        levels, points, held = np.array(below), np.array(starts), np.zeros(len(below), np.int64)
        region, nodes = region.independent, min(self._nodes_at_once, _ATTACK_NODES)
        while len(rows := np.flatnonzero(levels - held > 1)) and not stop[0]:
            tried, blank = (levels[rows] + held[rows]) // 2, np.zeros(len(rows), np.int64)
            queries = Queries(
                region.boxes(rows, tried), unsafe.take(rows), np.zeros(len(rows)), blank
            )
            replies = self._one_turn(queries, nodes, stop)
            found = replies.answer == Answer.WITNESS
            levels[rows[found]], points[rows[found]] = tried[found], replies.point[found]
            held[rows[~found]] = tried[~found]
        return levels, points

    def screen(self, queries: Queries, stop: Ints) -> Replies:
        return self._one_turn(queries, self._nodes_at_once, stop)

    def _one_turn(self, queries: Queries, nodes: int, stop: Ints) -> Replies:
        replies = Replies.open(*queries.boxes.centre.shape)
        with self._workspaces.borrowed() as space:
            for position in range(len(queries)):
                if not stop[0]:
                    self._search(space, queries, position, replies, nodes, -np.inf, stop)
        return replies

    def decide(self, queries: Queries) -> Decided:
        self.warm_up()
        replies = Replies.open(*queries.boxes.centre.shape)

        def search(space: Workspace, position: int, deadline: float, stop: Ints) -> None:
            self._search(space, queries, position, replies, self._nodes_at_once, deadline, stop)

        yield from decide_side_by_side(queries, replies, search, self._workspaces, self.jobs)

    def _search(
        self,
        space: Workspace,
        queries: Queries,
        position: int,
        replies: Replies,
        nodes: int,
        deadline: float,
        stop: Ints,
    ) -> None:
        """Reply to one query. It gets one turn of `nodes`, even past the `deadline`."""
        centre, lower, upper, stride = (np.array(s[position], float) for s in queries.boxes[:4])
        box = Box(centre, lower, upper, stride, np.array(queries.boxes.whole, bool))
        if centre.shape != (self._program.inputs,):
            raise ValueError(f"a box has {len(centre)} coordinates, not {self._program.inputs}")
        matrix, limit, starts = queries.unsafe.one(position)
        unsafe = Unsafe(np.array(matrix, float, order="C"), np.array(limit, float), starts)
        space.state.fill(0)
        state, pieces = space.state[0], []
        while True:
            answered = advance(self._program, space, box, unsafe, nodes)
            if queries.record:
                entries = state["entries"]
                pieces.append(record.pack(space.codes[:entries], space.numbers[:entries]))
            state["entries"] = 0
            if answered:
                break
            if stop[0] or perf_counter() >= deadline:
                return
        replies.answer[position], replies.point[position] = state["answer"], space.point
        if state["answer"] == Answer.UNKNOWN:
            replies.reason[position] = _FAILS
        elif state["answer"] == Answer.PROVEN and queries.record:
            replies.proof[position] = b"".join(pieces)
