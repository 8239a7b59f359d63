"""The record of one proof: a list of entries, each an operation, an index and a number.

A proof walks a tree depth first. At each node it holds a lower and an upper bound on the sum `z`
of every unit (see `fannet.model.network.layers`), and the clauses of the unsafe set that are still
live. The bounds speak only of points of the node that satisfy a live clause. At the root the
inputs have the box's bounds, the other units have none, and every clause is live.
"""

import numpy as np

from fannet.arrays import Floats, Ints

MULTIPLIER = 0
"""The next claim uses this multiplier on a neuron, constraint or cut, numbered in that order."""
LOWER, UPPER = 1, 2
"""Claim: this number bounds unit `index`."""
CLOSE = 3
"""Claim: no point satisfies clause `index`. With no clause left, the next pending node is taken."""
BELOW, ABOVE = 4, 5
"""Split unit `index` at this number, go on with the named side, and leave the other pending.

On a stepped input the number is a step `k`, and the sides end at `Box.at(k)` and `Box.at(k + 1)`.
"""
FOCUS = 6
"""Go on with clause `index` alone, and leave the other live clauses pending."""
CUT = 7
"""Cut `index` is now on the first-layer ReLU with this number, and has a share of 0 in each input.

A cut says `h <= sum(share * weight * x) + constant`, with the least constant that makes it true.
"""
WHOLE_SHARES, SHARE = 8, 9
"""The last cut has a share of 1 in input `index + bit` for each set bit of this number; or it has
this share in input `index`."""
FACTOR = 10
"""Three of these in a row define the next factor `a * z + b * h + c` on unit `index`, by giving
`a`, `b` and `c`. The unit is an unstable neuron, or an input that moves, which is its own `h`."""
PRODUCT = 11
"""This number weighs the product of the factors `divmod(index, MAX_FACTORS)`."""
CLOSE_BY_PRODUCTS = 12
"""Claim: the margin of clause `index` exceeds the weighted products just before it, none of which
is negative. So the clause is closed, as by `CLOSE`. Its factors are then forgotten."""
BOUND_AGAIN, CLOSE_BY_PARABOLAS = 13, 14
"""Only for a sum of kernels, whose records `fannet.proofs.kernels.checker` describes."""

MAX_FACTORS = 8192
MAX_VARIABLES = 1200
"""A claim by products is for a node with at most this many moving inputs and unstable neurons."""
MAX_UNITS = 2048
"""And for a network with at most this many units."""

SHARE_BITS = 48
OPERATIONS = 16
"""An entry's code is `index * OPERATIONS + operation`."""

STEEP = 1.0009765625
"""Without a multiplier, a ReLU is bounded below by `z` if `upper > -STEEP * lower`, else by 0."""

_ENTRY = np.dtype([("code", "<i4"), ("number", "<f8")])
ENTRY_BYTES = _ENTRY.itemsize


def pack(codes: Ints, numbers: Floats) -> bytes:
    """Entries as bytes. Records can be joined end to end."""
    entries = np.empty(len(codes), _ENTRY)
    entries["code"], entries["number"] = codes, numbers
    return entries.tobytes()


def unpack(record: bytes) -> tuple[Ints, Ints, Floats]:
    """The operations, indices and numbers of a record."""
    entries = np.frombuffer(record, _ENTRY)
    indices, operations = np.divmod(entries["code"].astype(np.int64), OPERATIONS)
    return operations, indices, entries["number"].copy()
