"""The entries of a combination's record, which is a tree of splits, depth first.

Scalars are numbered through all the values of `structure.as_combination`, and the inputs come
first. Tree nodes are numbered through all its forests. Constraints are those of the unsafe set.
"""

from fannet.proofs import record

BELOW, ABOVE = record.BELOW, record.ABOVE
"""Split scalar `index`, as it is deployed, and go on with the named side.

The number is the first float of the upper side. On a stepped input it is a step `k`, and the sides
end at `Box.at(k)` and `Box.at(k + 1)`."""
CLOSE = record.CLOSE
"""Claim: no point of the node is unsafe. The node's other claims come just before it."""

APART = 6
"""Claim: constraint `index` never holds in the node, as the `SLICE`s just before it show."""
SLICE = 7
"""Input `index` is cut at this number, which is read as a split's is."""

JOINTLY = 8
"""Claim: constraint `index` never holds in the node. Its margin has this weight in the sum that
is bounded, and the entries just before it give the other duals."""
WEIGHT, SLOPE, MULTIPLIER = 9, 10, 11
"""Scalar `index` has this weight in the sum; function `index` is bounded by a line of this slope;
side `index % 2` of tree node `index // 2` has this multiplier, where 0 is the left."""

TRACED = 12
"""As a record's first entry: the rest is a record about the graph that `tracing` makes."""

DETAILS = (SLICE, WEIGHT, SLOPE, MULTIPLIER)
"""The entries that belong to the next claim."""
MOST_ENTRIES, MOST_SLICES = 2**17, 32
"""How many of those a claim may have, and how many times it may cut one input."""
