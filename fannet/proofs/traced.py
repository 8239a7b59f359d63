"""The `Checker` for a combination whose records may be about its traced graph."""

import numpy as np

from fannet.arrays import Flags, Ints
from fannet.model.graph.graph import Graph
from fannet.proofs.combination.checker import CombinationChecker
from fannet.proofs.combination.entries import TRACED
from fannet.proofs.combination.tracing import Traced, trace_cuts
from fannet.proofs.forest import ForestChecker
from fannet.proofs.protocol import Checker, Findings, Records, UnsafeSets, check_parts
from fannet.regions.box import Box

_NOT_COVERED = "it relies on traced cuts, which do not hold throughout this box"


def checker_of_combination(scorer: Graph) -> Checker:
    whole, traced = CombinationChecker(scorer), trace_cuts(scorer)
    return TracedChecker(whole, traced) if traced else whole


class TracedChecker:
    """A record that does not start with `TRACED` goes to the checker of the `whole` graph."""

    def __init__(self, whole: Checker, traced: Traced) -> None:
        self._whole, self._traced, graph = whole, traced, traced.graph
        is_forest = graph.family == "forest"
        self._quick = ForestChecker(graph.forest) if is_forest else CombinationChecker(graph)

    def check(self, boxes: Box, unsafe: UnsafeSets, records: Records, stop: Ints) -> Findings:
        headed, records = _without_headings(records)
        covers, covered = self._traced.covers(boxes)
        parts = (self._check_traced, covers, headed & covered), (self._whole.check, boxes, ~headed)
        found = check_parts(parts, unsafe, records, stop)
        uncovered = dict.fromkeys(np.flatnonzero(headed & ~covered).tolist(), _NOT_COVERED)
        return found._replace(faults=uncovered | found.faults)

    def _check_traced(
        self, boxes: Box, unsafe: UnsafeSets, records: Records, stop: Ints
    ) -> Findings:
        """Another machine's logarithm may differ in its last bit, and so may its traced cuts."""
        found = self._quick.check(boxes, unsafe, records, stop)
        if not found.faults:
            return found
        return self._quick.check(boxes, unsafe, _on_own_cuts(self._traced, records), stop)


def _on_own_cuts(traced: Traced, records: Records) -> Records:
    """Each number that is in a band of input `index` becomes its cut. Any record may be checked."""
    numbers = records.numbers.copy()
    for j in np.flatnonzero(np.diff(traced.first)):
        low, high, cuts = traced.bands[:, traced.first[j] : traced.first[j + 1]]
        own = np.flatnonzero(records.indices == j)
        band = np.searchsorted(cuts[:-1] / 2 + cuts[1:] / 2, numbers[own])
        inside = (low[band] <= numbers[own]) & (numbers[own] <= high[band])
        numbers[own[inside]] = cuts[band[inside]]
    return records._replace(numbers=numbers)


def _without_headings(records: Records) -> tuple[Flags, Records]:
    """Which records start with `TRACED`, and all of them without that entry."""
    starts, headed = records.starts, np.diff(records.starts) > 0
    headed[headed] = records.operations[starts[:-1][headed]] == TRACED
    kept = np.delete(np.arange(starts[-1]), starts[:-1][headed])
    entries = records.operations[kept], records.indices[kept], records.numbers[kept]
    return headed, Records(*entries, starts - np.cumsum([0, *headed]))
