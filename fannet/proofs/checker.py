"""Checks that a record proves that a box keeps its class. It searches for nothing.

`walk` checks the proof's logic, and `intervals` and `lagrangian` the arithmetic of each claim.
Every comparison is written so that a NaN fails it.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats
from fannet.model.network.steps import Network
from fannet.proofs.intervals import Intervals
from fannet.proofs.lagrangian import lower_bounds
from fannet.proofs.walk import Claim, ProofError, walk
from fannet.regions.box import Box

_BATCH = 1_024  # claims, and uses of cuts, that are checked together


class _Proof(NamedTuple):
    key: int
    label: int
    blur: Floats


class Checker:
    """Checks proofs about one network as it is deployed, and so also over the reals.

    Claims of several proofs are checked together, so nothing is known until `finish`.
    """

    def __init__(self, network: Network) -> None:
        self.intervals = Intervals(network)
        self.layers = self.intervals.layers
        self.claims = 0
        self._faults: dict[int, str] = {}
        self._waiting: dict[int, list[tuple[_Proof, Claim]]] = defaultdict(list)
        self._load = 0

    def add(self, key: int, box: Box, label: int, pieces: Iterable[bytes]) -> None:
        """Take a record that is to show that output `label` beats all others throughout `box`.

        Its clause `k` says that the `k`th other output is at least as high.
        """
        with np.errstate(all="ignore"):
            proof = _Proof(key, label, box.rounding)
            try:
                for claim in walk(self.layers, box, pieces):
                    self._waiting[claim.top].append((proof, claim))
                    self._load += 1 + len(claim.cuts)
                    if self._load >= _BATCH and key in self.finish():
                        return
            except ProofError as error:
                self._faults.setdefault(key, str(error))

    def finish(self) -> dict[int, str]:
        """The key of each record so far that is no proof, with the reason."""
        for top, batch in sorted(self._waiting.items()):
            with np.errstate(all="ignore"):
                holds = self._hold(top, *zip(*batch, strict=True))
            for proof, claim in (batch[k] for k in np.flatnonzero(~holds)):
                self._faults.setdefault(proof.key, _described(claim))
            self.claims += len(batch)
        self._waiting.clear()
        self._load = 0
        return self._faults

    def _hold(self, top: int, proofs: tuple[_Proof, ...], claims: tuple[Claim, ...]) -> Flags:
        keys, labels, blur = map(np.array, zip(*proofs, strict=True))
        units, signs, least, bounds = map(np.array, list(zip(*claims, strict=True))[2:6])
        # Neighbouring claims mostly share the bounds that an enclosure reads.
        read = bounds[:, :, : self.layers.starts[top]]
        changed = (keys[1:] != keys[:-1]) | (read[1:] != read[:-1]).any(axis=(1, 2))
        fresh = np.concatenate([[True], changed])
        enclosure = self.intervals.enclose(read[fresh], blur[fresh], top)
        node = np.cumsum(fresh) - 1

        each = np.arange(len(claims))
        known = np.where(signs > 0, bounds[each, 0, units], -bounds[each, 1, units])
        enclosed = np.where(signs > 0, enclosure.lower[node, units], -enclosure.upper[node, units])
        known = np.where(units < self.layers.starts[1], known, np.maximum(known, enclosed))
        holds = (signs != 0) & (known >= least)
        if len(rest := np.flatnonzero(~holds)):
            error, mass = enclosure.error[node[rest]], enclosure.mass[node[rest]]
            found = lower_bounds(self.layers, [claims[k] for k in rest], labels[rest], error, mass)
            holds[rest] = (found > least[rest]) & np.isfinite(found)

        # A claim that uses a constraint involves every layer. So the first such claim on the way
        # to each leaf rules out overflow at all points there, and not only at unsafe ones.
        empty = (bounds[:, 0] > bounds[:, 1]).any(axis=1)
        return empty | (holds & ~enclosure.overflow[node])


def _described(claim: Claim) -> str:
    if not claim.sign:
        return f"entry {claim.entry:,} closes a leaf, but its multipliers do not show it to be safe"
    side, number = "lower" if claim.sign > 0 else "upper", claim.sign * claim.least
    return (
        f"entry {claim.entry:,} gives unit {claim.unit} the {side} bound {number:.9g}, "
        "which does not follow"
    )
