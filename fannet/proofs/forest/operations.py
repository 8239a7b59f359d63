"""The operations in the `record` of a proof about a forest.

The record takes each rival of the label in order. For each it walks a tree of boxes depth first,
from the whole box, and shows that the rival's lead over the label stays negative.
"""

MULTIPLIER = 0
"""The next `CLOSE` has this multiplier on side `index % 2` (0 is left) of node `index // 2`.

It holds for every node of that tree with the same feature and cut.
"""
RAISE, LOWER = 1, 2
"""Claim: the lead is greatest somewhere with input `index` at or above, or else below, this cut."""
CLOSE = 3
"""Claim: the lead is negative throughout the box. The next pending box, or rival, is taken."""
BELOW, ABOVE = 4, 5
"""Split input `index` at this cut, go on with the named side, and leave the other pending."""
