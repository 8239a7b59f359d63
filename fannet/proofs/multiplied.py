"""Proofs about a network whose layer normalisation is multiplied out (see `graph.multiplying`).

With a multiplier `m` above 0, `row @ scores <= limit` holds exactly if
`row @ (m * scores) - limit * m <= 0`. A guard of 0 or less is unsafe too.
"""

from functools import cached_property

import numpy as np

from fannet.arrays import Ints
from fannet.model.graph.graph import Graph
from fannet.model.graph.multiplying import multiplied_out
from fannet.proofs.network.checker import NetworkChecker
from fannet.proofs.protocol import Checker, Findings, Records, Unsafe, UnsafeSets, check_parts
from fannet.regions.box import Box


def multiplied_sets(unsafe: UnsafeSets, outputs: int) -> UnsafeSets:
    """The same sets, on the `outputs` of the multiplied network."""
    guards = np.eye(outputs)[unsafe.clauses.matrix.shape[1] + 1 :]

    def multiplied(one: Unsafe) -> Unsafe:
        own = np.column_stack([one.matrix, -one.limit, np.zeros((len(one.limit), len(guards)))])
        matrix = np.vstack([own, guards])
        starts = np.append(one.starts[:-1], np.arange(len(own), len(matrix) + 1))
        return Unsafe(matrix, np.zeros(len(matrix)), starts)

    spans = np.column_stack([unsafe.first, unsafe.end])
    _, distinct, same = np.unique(spans, axis=0, return_index=True, return_inverse=True)
    if not len(distinct):
        return unsafe
    return UnsafeSets.of([multiplied(unsafe.one(k)) for k in distinct]).take(same.ravel())


def checker_of_network(network: Graph) -> Checker:
    multiplied = multiplied_out(network)
    return MultipliedChecker(multiplied) if multiplied else NetworkChecker(network)


class MultipliedChecker:
    def __init__(self, multiplied: Graph) -> None:
        self._outputs, self._checker = multiplied.outputs, NetworkChecker(multiplied)

    def check(self, boxes: Box, unsafe: UnsafeSets, records: Records, stop: Ints) -> Findings:
        return self._checker.check(boxes, multiplied_sets(unsafe, self._outputs), records, stop)


class EitherChecker:
    """A record that the `usual` checker refuses may be about the `network` as it is.

    The engine falls back on such proofs, and earlier releases wrote no others.
    """

    def __init__(self, usual: Checker, network: Graph) -> None:
        self._usual, self._network = usual, network

    @cached_property
    def _other(self) -> Checker:
        return NetworkChecker(self._network)

    def check(self, boxes: Box, unsafe: UnsafeSets, records: Records, stop: Ints) -> Findings:
        found = self._usual.check(boxes, unsafe, records, stop)
        if not found.faults:
            return found
        left = np.isin(np.arange(len(unsafe.first)), list(found.faults))
        again = check_parts([(self._other.check, boxes, left)], unsafe, records, stop)
        return Findings({k: found.faults[k] for k in again.faults}, found.claims + again.claims)
