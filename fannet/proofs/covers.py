"""The checker's front: is this record a proof that a row's region gives no unsafe scores?

A plain region is one box. The record of one with events or shared errors is a proof for each piece
of a cover. For each piece it has two entries, and then that piece's own record:

    the scenario as the index, with the piece's number (see `fannet.regions.region`)
    what the piece's record is about as the index, with that record's length in entries

No box is stored. The checker derives each from the region, and confirms that they leave no gap.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from fannet.arrays import Ints
from fannet.errors import InputError
from fannet.model.graph.graph import is_network
from fannet.model.graph.multiplying import normalises
from fannet.model.graph.structure import proven_as
from fannet.model.scorer import Family, Scorer
from fannet.proofs import record
from fannet.proofs.forest import ForestChecker
from fannet.proofs.kernels.checker import KernelChecker
from fannet.proofs.kernels.form import kernel_sum
from fannet.proofs.multiplied import EitherChecker, checker_of_network
from fannet.proofs.protocol import CELLS_AT_ONCE, Checker, Findings, Records, UnsafeSets
from fannet.proofs.shared import SharedChecker, shared_checker
from fannet.proofs.traced import checker_of_combination
from fannet.regions.box import Box
from fannet.regions.region import MAX_DEPTH, Pieces, Region
from fannet.threads import parts_of

# Which checker serves each family of scorer.


class ProvenWhereComplete(Protocol):
    """A scorer that equals `proven` wherever its coordinates `blanks` are all 0."""

    proven: Scorer
    blanks: tuple[int, ...]


class CompleteRowsChecker:
    """A box with a blank has no proof, since the scorer that is checked holds for no such box."""

    def __init__(self, scorer: ProvenWhereComplete) -> None:
        self._blanks, self._checker = list(scorer.blanks), checker_for(scorer.proven)

    def check(self, boxes: Box, unsafe: UnsafeSets, records: Records, stop: Ints) -> Findings:
        found = self._checker.check(boxes, unsafe, records, stop)
        ends = np.hstack([boxes.lower[:, self._blanks], boxes.upper[:, self._blanks]])
        blank = np.flatnonzero(ends.any(axis=1)).tolist()
        faults = dict.fromkeys(blank, "it has a blank, which the imputer fills from other values")
        return found._replace(faults=found.faults | faults)


CHECKERS: dict[Family, Callable[[Any], Checker]] = {
    "partial black box": CompleteRowsChecker,
    "network": checker_of_network,
    "forest": lambda graph: ForestChecker(graph.forest),
    "combination": checker_of_combination,
}


def checker_for(scorer: Scorer) -> Checker:
    if scorer.family not in CHECKERS:
        raise InputError(f"fannet check has no checker for a {scorer.family}.")
    general, form = CHECKERS[proven_as(scorer)](scorer), kernel_sum(scorer)
    if is_network(scorer) and normalises(scorer):
        general = EitherChecker(general, scorer)
    return KernelChecker(form, general) if form else general


# The checker's front: is this record a proof that a row's region gives no unsafe scores?


OF_BOX, OF_SHARED_ERRORS = 0, 1
"""A piece's record is about the box that holds it, or else follows the errors, as in `shared`."""
_HEADER = 2


def pack_piece(scenario: int, number: int, kind: int, proof: bytes) -> bytes:
    codes = np.array([scenario, kind]) * record.OPERATIONS
    return record.pack(codes, np.array([number, len(proof) // record.ENTRY_BYTES], float)) + proof


class RegionChecker:
    """Checks proofs about `scorer` over `region`. Building one is as for a `Checker`."""

    def __init__(self, scorer: Scorer, region: Region) -> None:
        self.checker, self.scorer, self.region = checker_for(scorer), scorer, region

    def check(
        self, rows: Ints, levels: Ints, unsafe: UnsafeSets, records: Records, stop: Ints
    ) -> Findings:
        """As `Checker.check`, for the regions of `rows` at their `levels`."""
        if self.region.plain:
            return self.checker.check(self.region.boxes(rows, levels), unsafe, records, stop)
        listed, faults, claims = [], {}, 0
        for owner in range(len(rows)):
            own = self._listed_pieces(records, owner)
            listed += own or []
            if own is None:
                faults[owner] = "its list of pieces cannot be read"
        table = np.array(listed, np.int64).reshape(-1, 6)
        owners, scenarios, numbers, kinds, firsts, lengths = table.T
        pieces = Pieces(owners, rows[owners], levels[owners], scenarios, numbers)
        for owner in np.flatnonzero(~pieces.cover(self.region, rows, levels)).tolist():
            faults.setdefault(owner, "its boxes do not cover every event and shared error")

        size = max(1, CELLS_AT_ONCE // self.scorer.inputs)
        for kind, check in ((OF_BOX, self._check_boxes), (OF_SHARED_ERRORS, self._check_shared)):
            alike = np.flatnonzero(kinds == kind)
            for chosen in (alike[part] for part in parts_of(len(alike), size)):
                proofs = excerpts(records, firsts[chosen], lengths[chosen])
                found = check(pieces.take(chosen), unsafe.take(owners[chosen]), proofs, stop)
                claims += found.claims
                for place, reason in found.faults.items():
                    faults.setdefault(int(owners[chosen[place]]), reason)
        return Findings(faults, claims)

    def _check_boxes(
        self, pieces: Pieces, unsafe: UnsafeSets, records: Records, stop: Ints
    ) -> Findings:
        return self.checker.check(pieces.boxes(self.region), unsafe, records, stop)

    def _check_shared(
        self, pieces: Pieces, unsafe: UnsafeSets, records: Records, stop: Ints
    ) -> Findings:
        proven = np.zeros(len(pieces), bool)
        if self._shared and not stop[0]:
            shifts = pieces.shifts(self.region)
            proven = self._shared.proves(shifts, *pieces.fractions(shifts), unsafe, records)
        reason = "the bound under its shared errors is too low"
        return Findings(dict.fromkeys(np.flatnonzero(~proven).tolist(), reason), len(pieces))

    @cached_property
    def _shared(self) -> SharedChecker | None:
        return shared_checker(self.scorer) if self.region.shared else None

    def _listed_pieces(self, records: Records, owner: int) -> list[tuple[int, ...]] | None:
        """Each piece's owner, scenario and number, and the kind, start and length of its record."""
        listed: list[tuple[int, ...]] = []
        place, end = records.starts[owner : owner + 2].tolist()
        while place < end:
            if place + _HEADER > end:
                return None
            scenario, kind = records.indices[place : place + _HEADER].tolist()
            number, length = records.numbers[place : place + _HEADER].tolist()
            place += _HEADER
            if not (
                0 <= scenario < len(self.region.scenarios)
                and 1 <= number < 2 << MAX_DEPTH
                and kind in (OF_BOX, OF_SHARED_ERRORS)
                and 0 <= length <= end - place
                and number.is_integer()
                and length.is_integer()
            ):
                return None
            listed.append((owner, scenario, int(number), kind, place, int(length)))
            place += int(length)
        return listed


def excerpts(records: Records, firsts: Ints, lengths: Ints) -> Records:
    """The records that start at the entries `firsts`."""
    starts = np.append(0, np.cumsum(lengths))
    entries = np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
    return Records(
        records.operations[entries], records.indices[entries], records.numbers[entries], starts
    )
