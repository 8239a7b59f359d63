"""The logic of a proof: its leaves cover the box, and each claim uses only what it may.

`walk` follows a record (see `record`) and hands on every claim with the bounds in force there.
If all those claims are true, no point of the box satisfies any clause.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.errors import FannetError
from fannet.model.network.layers import RELU, Layers
from fannet.proofs import record
from fannet.regions.box import Box

MAX_CUTS = 1_024
MAX_PENDING = 100_000
_BITS = 1 << np.arange(record.SHARE_BITS)


class ProofError(FannetError):
    """A record is not a proof. The message says where."""


class Cut(NamedTuple):
    """A cut on the first-layer ReLU `unit`, with `shares` [inputs] and the multiplier `weight`."""

    unit: int
    shares: Floats
    weight: float = 0.0


class Claim(NamedTuple):
    """`sign * z[unit] > least`. With `sign` 0 that says that no point satisfies clause `unit`.

    entry: its position in the record.
    top: the last layer that it involves.
    bounds [2, units]: the lower and the upper bounds in force.
    given [units + clauses]: its multipliers; NaN for a neuron that has none.
    """

    entry: int
    top: int
    unit: int
    sign: float
    least: float
    bounds: Floats
    given: Floats
    cuts: list[Cut]


def walk(layers: Layers, box: Box, pieces: Iterable[bytes]) -> Iterator[Claim]:
    """Yield the claims of a record that comes in `pieces` of whole entries.

    Clause `k` is the one constraint `k`.
    """
    tree, offset = _Tree(layers, box), 0
    for piece in pieces:
        operations, indices, numbers = record.unpack(piece)
        for at in np.flatnonzero((indices < 0) | ~np.isfinite(numbers))[:1]:
            raise ProofError(f"entry {offset + at:,} has a negative index, or no finite number")
        # Most entries are multipliers of neurons. Those are taken a whole run at a time.
        others = np.flatnonzero((operations != record.MULTIPLIER) | (indices >= tree.units))
        start, entries = 0, (part[others].tolist() for part in (operations, indices, numbers))
        for at, *entry in zip(others.tolist(), *entries, strict=True):
            if start < at:
                tree.steer(indices[start:at], numbers[start:at])
            start = at + 1
            try:
                claim = tree.take(offset + at, *entry)
            except ProofError as error:
                raise ProofError(f"entry {offset + at:,} {error}") from None
            if claim:
                yield claim
        if start < len(indices):
            tree.steer(indices[start:], numbers[start:])
        offset += len(operations)
    if tree.live:
        raise ProofError(f"it ends after {offset:,} entries, with part of the box not covered")


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ProofError(fault)


class _Tree:
    """The node at hand, and the nodes that are pending."""

    def __init__(self, layers: Layers, box: Box) -> None:
        self.box, self.kind = box, layers.kind
        self.inputs, self.units = int(layers.starts[1]), int(layers.starts[-1])
        self.clauses = self.units - int(layers.starts[-2]) - 1
        self.layer = np.repeat(np.arange(len(layers.reads)), np.diff(layers.starts)).tolist()

        self.bounds = np.repeat([[-np.inf], [np.inf]], self.units, axis=1)
        self.bounds[:, : self.inputs] = box.lower, box.upper
        self.live = frozenset(range(self.clauses))
        self.undo: list[tuple[int, int, float]] = []
        # For each: the length of `undo` then, its live clauses, and the bound that makes it.
        self.pending: list[tuple[int, frozenset[int], tuple[int, int, float]]] = []

        self.table: dict[int, Cut] = {}
        self.shares: Floats | None = None
        self.blank = np.concatenate([np.full(self.units, np.nan), np.zeros(self.clauses)])
        self._forget_multipliers()

    def _forget_multipliers(self) -> None:
        self.given, self.top = self.blank.copy(), 1
        self.constraints: set[int] = set()
        self.cuts: dict[int, Cut] = {}

    def steer(self, units: Ints, multipliers: Floats) -> None:
        """Any multiplier on a neuron is sound. Those on inputs and outputs are never read."""
        self.given[units] = multipliers
        self.top = max(self.top, self.layer[max(units.tolist())])

    def take(self, entry: int, operation: int, index: int, number: float) -> Claim | None:
        _require(self.live, "comes after the end of the proof")
        if operation == record.MULTIPLIER:
            self._weigh(index - self.units, number)
        elif operation in (record.LOWER, record.UPPER):
            return self._bound(entry, index, int(operation == record.UPPER), number)
        elif operation == record.CLOSE:
            return self._close(entry, index)
        elif operation in (record.BELOW, record.ABOVE):
            self._split(index, number, above=operation == record.ABOVE)
        elif operation == record.FOCUS:
            _require(index in self.live, "names a clause that is not live")
            if others := self.live - {index}:
                self._postpone(others, (0, 0, -np.inf))
            self.live = frozenset([index])
        else:
            self._define_cut(operation, index, number)
        return None

    def _weigh(self, index: int, weight: float) -> None:
        _require(weight >= 0, "gives a constraint or a cut a negative multiplier")
        self.top = self.layer[-1]
        if index < self.clauses:
            self.given[self.units + index] = weight
            self.constraints.add(index)
        else:
            _require(index - self.clauses in self.table, "uses a cut that is not defined")
            unit, shares, _ = self.table[index - self.clauses]
            self.cuts[index] = Cut(unit, shares, weight)

    def _claim(self, entry: int, unit: int, sign: float, least: float) -> Claim:
        cuts = list(self.cuts.values())
        found = Claim(entry, self.top, unit, sign, least, self.bounds.copy(), self.given, cuts)
        self._forget_multipliers()
        return found

    def _bound(self, entry: int, unit: int, side: int, number: float) -> Claim:
        _require(unit < self.units, "bounds a unit that the network does not have")
        allowed = not self.constraints or (len(self.live) == 1 and self.constraints == self.live)
        _require(allowed, "rests on a constraint that is not that of the only live clause")
        self.top, sign = max(self.top, self.layer[unit]), 1.0 - 2 * side
        found = self._claim(entry, unit, sign, sign * number)
        self._narrow(side, unit, number)
        return found

    def _close(self, entry: int, clause: int) -> Claim:
        _require(clause in self.live, "closes a clause that is not live")
        _require(self.constraints <= {clause}, "rests on the constraint of another clause")
        self.top = self.layer[-1]
        found = self._claim(entry, clause, 0.0, 0.0)
        self.live -= {clause}
        if not self.live and self.pending:
            length, self.live, bound = self.pending.pop()
            while len(self.undo) > length:
                side, unit, before = self.undo.pop()
                self.bounds[side, unit] = before
            self._narrow(*bound)
        return found

    def _narrow(self, side: int, unit: int, number: float) -> None:
        before = self.bounds.item(side, unit)
        if number < before if side else number > before:
            self.undo.append((side, unit, before))
            self.bounds[side, unit] = number

    def _split(self, unit: int, number: float, *, above: bool) -> None:
        _require(unit < self.units, "splits a unit that the network does not have")
        end = start = number
        if unit < self.inputs and self.box.stride[unit] > 0:
            _require(number.is_integer(), "splits a stepped input between its steps")
            end, start = self.box.at(np.array([[number], [number + 1]]))[:, unit]
        lower_part, upper_part = (1, unit, end), (0, unit, start)
        self._postpone(self.live, lower_part if above else upper_part)
        self._narrow(*(upper_part if above else lower_part))

    def _postpone(self, live: frozenset[int], bound: tuple[int, int, float]) -> None:
        _require(len(self.pending) < MAX_PENDING, "leaves too many nodes pending")
        self.pending.append((len(self.undo), live, bound))

    def _define_cut(self, operation: int, index: int, number: float) -> None:
        """A cut is true whatever its shares are, so only its shape is checked."""
        if operation == record.CUT:
            unit = int(number)
            known = 0 <= unit < self.units and self.layer[unit] == 1 and self.kind[unit] == RELU
            _require(known and unit == number, "cuts a unit that is no first-layer ReLU")
            _require(index < MAX_CUTS, "numbers a cut too high")
            self.shares = np.zeros(self.inputs)
            self.table[index] = Cut(unit, self.shares)
        elif operation not in (record.SHARE, record.WHOLE_SHARES):
            raise ProofError("has an unknown operation")
        elif self.shares is None or index >= self.inputs:
            raise ProofError("gives a share to no cut, or in no input")
        elif operation == record.SHARE:
            self.shares[index] = number
        else:
            own = self.shares[index : index + record.SHARE_BITS]
            _require(number.is_integer() and 0 <= number < 2 ** len(own), "is not a set of inputs")
            own[(_BITS[: len(own)] & int(number)) > 0] = 1.0
