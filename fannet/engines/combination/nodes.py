"""The nodes of a depth-first search, and the record of its proof.

A node holds the ends of each scalar. Those of a continuous input include the box's margin for
rounding, and a split at `cut` parts the floats below it from the rest. Those of a stepped input
are points of its grid, and get their margin when they are bounded. A computed scalar starts with
no ends.
"""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints, Table, named_fields
from fannet.compiled import inner
from fannet.proofs.combination.entries import ABOVE, BELOW, MOST_ENTRIES
from fannet.proofs.record import OPERATIONS
from fannet.regions.box import Box
from fannet.regions.steps import proof_margin, step_below, step_value

DEEPEST = 512
NODE_ENTRIES = MOST_ENTRIES
"""The most entries that the claims about one node may take."""

_SPLIT = named_fields("scalar second", "low high next_low next_high")
_STATE = named_fields(
    "query depth entries first_entry nodes work answer patience random ascents member_tied",
    "slack nearest lowest",
)


class Path(NamedTuple):
    """ends [2, scalars]: the node's.

    splits [depth]: those above it. Each has its scalar's ends before it, and on the `second` side.
    codes, numbers: the entries of the record that are not yet handed over.
    """

    ends: Floats
    splits: Table
    codes: Ints
    numbers: Floats
    state: Table


def blank_path(scalars: int) -> Path:
    codes, numbers = np.empty(2 * NODE_ENTRIES, np.int64), np.empty(2 * NODE_ENTRIES)
    splits, state = np.zeros(DEEPEST, _SPLIT), np.zeros(1, _STATE)
    return Path(np.empty((2, scalars)), splits, codes, numbers, state)


@inner
def write(path: Path, operation: int, index: int, number: float) -> None:
    state = path.state[0]
    path.codes[state.entries] = index * OPERATIONS + operation
    path.numbers[state.entries] = number
    state.entries += 1


@inner
def has_room(path: Path, entries: int) -> bool:
    """Whether the node's claims may take this many more entries."""
    return path.state[0].entries + entries < path.state[0].first_entry + NODE_ENTRIES


@inner
def start_at_root(path: Path, box: Box) -> None:
    path.state[0].depth = 0
    for place in range(path.ends.shape[1]):
        path.ends[0, place], path.ends[1, place] = -np.inf, np.inf
    for place in range(len(box.lower)):
        lower, upper = box.lower[place], box.upper[place]
        margin = 0.0 if box.stride[place] > 0 else proof_margin(lower, upper, box.whole[place])
        path.ends[0, place], path.ends[1, place] = lower - margin, upper + margin


@inner
def load(into: Floats, box: Box, place: int, low: float, high: float) -> None:
    """Set what is to be bounded of an input that has these ends."""
    margin = 0.0
    if box.stride[place] > 0:
        margin = proof_margin(box.lower[place], box.upper[place], box.whole[place])
    into[0, place], into[1, place] = low - margin, high + margin


@inner
def sides(box: Box, place: int, cut: float) -> tuple[float, float, float]:
    """A cut's number in the record, the end of its lower side, and the start of its upper one."""
    end = np.nextafter(cut, -np.inf)
    if place >= len(box.stride) or box.stride[place] == 0:
        return cut, end, cut
    number = step_below(box, place, end)
    return number, step_value(box, place, number), step_value(box, place, number + 1)


@inner
def split(path: Path, box: Box, place: int, cut: float, below_first: bool) -> None:
    number, end, start = sides(box, place, cut)
    write(path, BELOW if below_first else ABOVE, place, number)
    own = path.splits[path.state[0].depth]
    path.state[0].depth += 1
    own.scalar, own.second, own.low, own.high = place, 0, path.ends[0, place], path.ends[1, place]
    if below_first:
        path.ends[1, place], own.next_low, own.next_high = end, start, own.high
    else:
        path.ends[0, place], own.next_low, own.next_high = start, own.low, end


@inner
def next_node(path: Path) -> None:
    """Leave the node for the next pending one. If there is none, the depth becomes -1."""
    state = path.state[0]
    while state.depth > 0:
        own = path.splits[state.depth - 1]
        if not own.second:
            own.second = 1
            path.ends[0, own.scalar], path.ends[1, own.scalar] = own.next_low, own.next_high
            return
        path.ends[0, own.scalar], path.ends[1, own.scalar] = own.low, own.high
        state.depth -= 1
    state.depth = -1
