"""One thread's memory for the kernels."""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.native.kernels.lanes import LANES
from fannet.engines.native.kernels.search import explore
from fannet.engines.native.kernels.state import (
    DEPTH,
    FOUND,
    LOGGED,
    RECORDING,
    STOP,
    Dual,
    Log,
    Node,
    Probe,
    Scratch,
)
from fannet.engines.native.kernels.tableau import Tableau
from fannet.engines.native.program import Program, padded
from fannet.engines.protocol import Query, Unsafe
from fannet.proofs import record
from fannet.regions.box import Box

_DEPTH = 128  # a deeper search hands its nodes back, and goes on as new pieces
_CELLS = 2**25  # the largest tableau; memory is touched only as far as it is used
_CUTS = 512


class Explored(NamedTuple):
    """What came of one node.

    found: the worst finding. best: the point of least margin, then that margin.
    pending [nodes, node]: what is left to search, in the order of the proof.
    """

    found: int
    best: Floats
    pending: Floats
    proof: bytes


def new_probe(units: int) -> Probe:
    size = padded(units) + LANES
    value, slope, best, factors = np.zeros((4, size))
    return Probe(value, slope, best, factors, _whole(size))


def contiguous(unsafe: Unsafe) -> Unsafe:
    """`unsafe` in the array types that the kernels are compiled for."""
    matrix, limit = np.array(unsafe.matrix, float, order="C"), np.array(unsafe.limit, float)
    return Unsafe(matrix, limit, np.array(unsafe.starts, np.int64))


def _whole(*shape: int) -> Ints:
    return np.zeros(shape, np.int64)


class Workspace:
    """Serves queries with up to `constraints` constraints, and their proofs if `recording`."""

    def __init__(self, program: Program, constraints: int, recording: bool) -> None:
        starts = program.layers.starts.tolist()
        inputs, units, cuts = starts[1], starts[-1], min(3 * (starts[2] - starts[1]), _CUTS)
        slots = padded(units + constraints + cuts + 1) + LANES

        whole = np.zeros(3 * slots + padded(constraints))
        lower, upper, error, live = np.split(whole, [slots, 2 * slots, 3 * slots])
        lower[:-1], upper[:units], lower[-1], upper[-1] = -np.inf, np.inf, -1.0, 1.0
        self._program, self._root = program, whole.copy()
        self._node = Node(lower, upper, error, live, whole)

        centre, lower, upper, stride = np.zeros((4, inputs))
        self._box = Box(centre, lower, upper, stride, np.zeros(inputs, bool))
        on_z, on_h, pull, push, terms, factors = np.zeros((6, slots))
        owner, recorded, shares = _whole(cuts), _whole(cuts), np.zeros((cuts, inputs))
        self._dual = Dual(
            on_z, on_h, pull, push, terms, factors, _whole(slots), owner, recorded, shares
        )
        self._probe = new_probe(units)

        longest_claim = slots + cuts * (3 + inputs // record.SHARE_BITS)
        entries = 2**19 + 8 * longest_claim * (constraints + 4) if recording else 1
        self._log = Log(np.empty(entries, np.int64), np.empty(entries), _whole(FOUND + 1))

        items, columns = 2 * slots, padded(2 * units + 1)
        cells = min((2 * items + LANES) * columns, _CELLS)
        self._lp = Tableau(
            cells=np.empty(cells),
            items=_whole(items, 4),
            scale=np.empty(items),
            shape=_whole(8),
            seen=np.zeros((items, 2)),
            scratch=np.zeros(2 * columns),
            order=_whole(inputs),
        )
        self._scratch = Scratch(
            pending=np.empty((_DEPTH, len(whole))),
            sites=np.empty((len(program.rounding.unit), 4)),
            blur=np.empty(inputs),
            lean=np.zeros((units, inputs)),
            blame=np.zeros(slots),
            forms=np.empty(cells),
        )

    def halt(self, halted: bool = True) -> None:
        """Make `explore` hand back its nodes at once. Another thread may call this."""
        self._log.counters[STOP] = halted

    def explore(self, query: Query, start: Floats | None, seed: int, budget: int) -> Explored:
        """Search below the pending node `start`, or below the query's root."""
        node, box, log, inputs = self._node, self._box, self._log, len(query.box.lower)
        for own, given in zip(box, query.box, strict=True):
            own[:] = given
        node.whole[:] = self._root if start is None else start
        if start is None:
            node.lower[:inputs], node.upper[:inputs] = box.lower, box.upper
            node.live[: len(query.unsafe.starts) - 1] = 1.0
        log.counters[RECORDING] = query.record

        problem = (*self._program, contiguous(query.unsafe), box, bool(query.real), seed, budget)
        explore(*problem, node, self._dual, log, self._probe, self._lp, self._scratch)

        logged, best = log.counters[LOGGED], self._probe.best[: inputs + 1].copy()
        proof = record.pack(log.codes[:logged], log.numbers[:logged]) if query.record else b""
        pending = self._scratch.pending[: log.counters[DEPTH]][::-1].copy()
        return Explored(int(log.counters[FOUND]), best, pending, proof)

    def warm_up(self, query: Query) -> None:
        """Compile or load the search now, so that no query's time is spent on it."""
        self.halt()
        self.explore(query, None, 0, 0)
