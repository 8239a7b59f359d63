"""The proof of a region with events or shared errors: a proof for each piece of a cover.

It is one record. For each piece it has two entries, and then the record of the proof of its box:

    the scenario as the index, with the piece's number (see `fannet.regions.pieces`)
    the length of that record, in entries; -1 if the proof is a bound of `certifying.shared_bounds`

No box is stored. The checker derives each from the sheet, and confirms that they leave no gap.
"""

import numpy as np

from fannet.arrays import Ints
from fannet.certifying.shared_bounds import bound_for
from fannet.model.scorer import Scorer
from fannet.proofs import record
from fannet.proofs.certificate import CELLS_AT_ONCE
from fannet.proofs.protocol import Checker, Findings, Records
from fannet.regions.pieces import MAX_DEPTH, Pieces
from fannet.regions.region import Region
from fannet.threads import parts_of

_BY_BOUND = -1
_HEADER = 2


def pack_piece(scenario: int, number: int, proof: bytes | None) -> bytes:
    """One piece of a cover. With no `proof`, it rests on a `SharedBound`."""
    length = _BY_BOUND if proof is None else len(proof) // record.ENTRY_BYTES
    codes = np.array([scenario * record.OPERATIONS, 0])
    return record.pack(codes, np.array([number, length], float)) + (proof or b"")


class CoverChecker:
    """Checks proofs about `region`, with `checker` for their boxes. A plain one needs no cover."""

    def __init__(self, checker: Checker, scorer: Scorer, region: Region) -> None:
        self.checker, self.scorer, self.region = checker, scorer, region
        self.bound = bound_for(scorer) if region.shared else None

    def check(
        self, rows: Ints, levels: Ints, labels: Ints, records: Records, stop: Ints
    ) -> Findings:
        """As `Checker.check`, for the regions of `rows` at their `levels`."""
        if self.region.plain:
            return self.checker.check(self.region.boxes(rows, levels), labels, records, stop)
        listed, faults, claims = [], {}, 0
        for owner in range(len(rows)):
            own = self._listed_pieces(records, owner)
            listed += own or []
            if own is None:
                faults[owner] = "its list of pieces cannot be read"
        owners, scenarios, numbers, firsts, lengths = np.array(listed, np.int64).reshape(-1, 5).T
        pieces = Pieces(owners, rows[owners], levels[owners], scenarios, numbers)
        for owner in np.flatnonzero(~pieces.cover(self.region, rows, levels)).tolist():
            faults.setdefault(owner, "its boxes do not cover every event and shared error")

        size = max(1, CELLS_AT_ONCE // self.scorer.inputs)
        boxed, by_bound = np.flatnonzero(lengths >= 0), np.flatnonzero(lengths < 0)
        for part in parts_of(len(boxed), size):
            chosen = boxed[part]
            boxes = pieces.take(chosen).boxes(self.region)
            proofs = _excerpts(records, firsts[chosen], lengths[chosen])
            found = self.checker.check(boxes, labels[owners[chosen]], proofs, stop)
            claims += found.claims
            for place, reason in found.faults.items():
                faults.setdefault(int(owners[chosen[place]]), reason)
        for part in parts_of(len(by_bound), size):
            for owner in self._unproven(pieces.take(by_bound[part]), labels).tolist():
                faults.setdefault(owner, "the bound under its shared errors is too low")
        return Findings(faults, claims + len(by_bound))

    def _listed_pieces(self, records: Records, owner: int) -> list[tuple[int, ...]] | None:
        """Each piece's owner, scenario and number, and the start and length of its record."""
        listed: list[tuple[int, ...]] = []
        place, end = records.starts[owner : owner + 2].tolist()
        while place < end:
            if place + _HEADER > end:
                return None
            scenario = int(records.indices[place])
            number, length = records.numbers[place : place + _HEADER].tolist()
            place += _HEADER
            if not (
                0 <= scenario < len(self.region.scenarios)
                and 1 <= number < 2 << MAX_DEPTH
                and _BY_BOUND <= length <= end - place
                and number.is_integer()
                and length.is_integer()
            ):
                return None
            listed.append((owner, scenario, int(number), place, int(length)))
            place += max(int(length), 0)
        return listed

    def _unproven(self, pieces: Pieces, labels: Ints) -> Ints:
        """The owners of the pieces that the `SharedBound` does not prove."""
        if self.bound is None:
            return pieces.owner
        shifts = pieces.shifts(self.region)
        proven = self.bound.keeps(shifts, *pieces.fractions(shifts), labels[pieces.owner])
        return pieces.owner[~proven]


def _excerpts(records: Records, firsts: Ints, lengths: Ints) -> Records:
    starts = np.append(0, np.cumsum(lengths))
    entries = np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
    return Records(
        records.operations[entries], records.indices[entries], records.numbers[entries], starts
    )
