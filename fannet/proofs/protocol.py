"""The scores that a proof rules out, what every checker is given, and what it answers."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fannet.arrays import Flags, Floats, Ints, Selection
from fannet.proofs import record
from fannet.regions.box import Box
from fannet.threads import parts_of

_MARGINS_AT_ONCE = 1024

# The scores that a proof rules out. Engines search for them, and checkers confirm the proofs.


class Unsafe(NamedTuple):
    """An OR of ANDs of constraints `matrix[k] @ scores <= limit[k]`. A tie is unsafe.

    Clause `c` is the AND of constraints `starts[c]:starts[c + 1]`, of which it has at least one.
    """

    matrix: Floats
    limit: Floats
    starts: Ints

    @classmethod
    def outscored(cls, target: int, classes: int) -> "Unsafe":
        """Some other class scores at least as high as `target`: one clause per rival, in order."""
        matrix = -np.delete(np.eye(classes), target, axis=0)
        matrix[:, target] = 1.0
        return cls(matrix, np.zeros(classes - 1), np.arange(classes, dtype=np.int64))

    def margin(self, scores: Floats) -> Floats:
        """Above zero exactly where `scores` [rows, outputs] are safe."""
        slack = scores @ self.matrix.T - self.limit
        return np.maximum.reduceat(slack, self.starts[:-1], axis=-1).min(axis=-1)


class UnsafeSets(NamedTuple):
    """An unsafe set for each of many queries: set `k` is the OR of `clauses` `first[k]:end[k]`."""

    clauses: Unsafe
    first: Ints
    end: Ints

    @classmethod
    def of(cls, sets: Sequence[Unsafe]) -> "UnsafeSets":
        """One or more sets, with their clauses laid end to end."""
        lengths = np.concatenate([np.diff(unsafe.starts) for unsafe in sets])
        clauses = Unsafe(
            np.concatenate([unsafe.matrix for unsafe in sets], dtype=float),
            np.concatenate([unsafe.limit for unsafe in sets], dtype=float),
            np.concatenate([[0], np.cumsum(lengths)], dtype=np.int64),
        )
        ends = np.cumsum([0, *(len(unsafe.starts) - 1 for unsafe in sets)])
        return cls(clauses, ends[:-1], ends[1:])

    @classmethod
    def outscored(cls, targets: Ints, classes: int) -> "UnsafeSets":
        """`Unsafe.outscored` for each of `targets`. Equal targets share their clauses."""
        present = np.flatnonzero(np.bincount(targets))
        sets = [Unsafe.outscored(target, classes) for target in present.tolist() or [0]]
        return cls.of(sets).take(np.searchsorted(present, targets))

    def take(self, chosen: Selection) -> "UnsafeSets":
        return UnsafeSets(self.clauses, self.first[chosen], self.end[chosen])

    def one(self, position: int) -> Unsafe:
        matrix, limit, starts = self.clauses
        own = starts[self.first[position] : self.end[position] + 1]
        return Unsafe(matrix[own[0] : own[-1]], limit[own[0] : own[-1]], own - own[0])

    def constraints(self) -> Ints:
        """[sets, clauses, constraints]: their numbers. A short list repeats its last entry."""
        starts, first, end = self.clauses.starts, self.first[:, np.newaxis], self.end[:, np.newaxis]
        clauses = np.minimum(first + np.arange((end - first).max()), end - 1)[..., np.newaxis]
        longest = np.arange((starts[clauses + 1] - starts[clauses]).max())
        return np.minimum(starts[clauses] + longest, starts[clauses + 1] - 1)

    def margins(self, scores: Floats) -> Floats:
        """`Unsafe.margin` of each set, for its own row of `scores`."""
        matrix, limit, _ = self.clauses
        margins = np.empty(len(scores))
        for part in parts_of(len(scores), _MARGINS_AT_ONCE):
            own = self.take(part).constraints()
            slack = np.einsum("rcko,ro->rck", matrix[own], scores[part]) - limit[own]
            margins[part] = slack.max(axis=2).min(axis=1)
        return margins

    def contiguous(self) -> "UnsafeSets":
        """The same, in the one layout that compiled loops take."""
        matrix, limit = (np.array(array, float, order="C") for array in self.clauses[:2])
        starts, first, end = (np.array(a, np.int64) for a in (self.clauses.starts, *self[1:]))
        return UnsafeSets(Unsafe(matrix, limit, starts), first, end)


# What every checker is given, and what it answers. Checkers know no tables and no labels.


CELLS_AT_ONCE = 2**15
"""How many inputs the boxes or rows of one batch have in all."""


class Records(NamedTuple):
    """Many records (see `record`) end to end. Record `k` is entries `starts[k]:starts[k + 1]`."""

    operations: Ints
    indices: Ints
    numbers: Floats
    starts: Ints

    @classmethod
    def of(cls, packed: Sequence[bytes]) -> "Records":
        lengths = [len(one) // record.ENTRY_BYTES for one in packed]
        return cls(*record.unpack(b"".join(packed)), np.cumsum([0, *lengths]))

    def only(self, kept: Flags) -> "Records":
        lengths = np.diff(self.starts)
        entries, starts = np.repeat(kept, lengths), np.append(0, np.cumsum(lengths[kept]))
        return Records(
            self.operations[entries], self.indices[entries], self.numbers[entries], starts
        )


class Findings(NamedTuple):
    """faults: the position of each record that is no proof, with the reason.

    claims: how many bounds and leaves were examined.
    """

    faults: dict[int, str]
    claims: int


class Checker(Protocol):
    """Checks proofs about one scorer as it is deployed, and so also over the reals.

    It searches for nothing. Building one compiles its loops, or raises `InputError` if it has no
    check for some part of the scorer.
    """

    def check(self, boxes: Box, unsafe: UnsafeSets, records: Records, stop: Ints) -> Findings:
        """Record `k` is to show that no point of box `k` gives scores in set `k` of `unsafe`.

        Several threads may call this at once. It returns soon once `stop[0]` is set, with a fault
        for each record that it has not finished.
        """


Check = Callable[[Box, UnsafeSets, Records, Ints], Findings]


def check_parts(
    parts: Iterable[tuple[Check, Box, Flags]], unsafe: UnsafeSets, records: Records, stop: Ints
) -> Findings:
    """Each part is a check, its boxes for all the records, and the records that it is to take."""
    faults: dict[int, str] = {}
    claims = 0
    for check, boxes, chosen in parts:
        if len(own := np.flatnonzero(chosen)):
            found = check(boxes.take(own), unsafe.take(own), records.only(chosen), stop)
            faults |= {int(own[place]): reason for place, reason in found.faults.items()}
            claims += found.claims
    return Findings(faults, claims)
