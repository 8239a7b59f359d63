"""The allowances for fannet's own rounding, derived from the unit roundoff.

An engine and its checker compute one bound in different orders, and each subtracts its allowance.
Either allowance alone makes the bound true. The engine's is several times the checker's, so that
it also pays for both errors and for the checker's allowance, and what it proves is then confirmed.

The deployed model's rounding is apart from all this: the reader stores it in the graph's steps.
"""

UNIT_ROUNDOFF = {"float32": 2.0**-24, "float64": 2.0**-53}
"""One operation is off by at most this share of its result, short of underflow."""
ROUNDOFF = UNIT_ROUNDOFF["float64"]
SMALLEST_NORMAL = {"float32": 2.0**-126, "float64": 2.0**-1022}
SMALLEST = 2 * ROUNDOFF * SMALLEST_NORMAL["float64"]
"""The least float64 above 0. A product that underflows loses less than this."""
LARGEST = {"float32": 2.0**64, "float64": 1e100}
"""No allowance holds past this magnitude, so nothing is proven where a value may reach it."""

PER_TERM = 2 * ROUNDOFF
"""A sum of `n` products, in any order, is off by at most `n u / (1 - n u)` of their magnitudes,
where `u` is `ROUNDOFF` (Higham 2002, section 3.1). That is less than `n * PER_TERM`."""

# Short formulas, which engines and checkers share.

SHORT_FORMULA = 16 * PER_TERM
"""Covers 16 operations. A library's `exp`, `log` or `tanh` counts as a few."""
BOX_ROUNDING = SHORT_FORMULA
"""How far a `Box`'s numbers may lie from the exact ones, as a share of its largest magnitude.
An end is a level times the sum of a few sizes, added to the centre."""
BOX_INWARD = BOX_ROUNDING / 8
"""A real end is drawn in by this share, so that a corner lies in the exact box too. The rest of
`BOX_ROUNDING` is left for the end's own error."""
MEMBER_ROUNDING = 256 * BOX_ROUNDING
"""How far a point with shared errors may lie from the exact set, as a share of its size. Float64
holds hardly any point of a slanted line, and the point's fractions are solved for."""
GAMMA_HEADROOM = 1 + 256 * SHORT_FORMULA
"""Rounds `n u / (1 - n u)` upwards, with room for the few operations that then compound it."""

# Underflow. These are amounts, and all others here are shares of the magnitudes summed.

CHECKER_UNDERFLOW = 1e-205
"""Over 10**18 times `SMALLEST`, even when a magnitude up to `LARGEST` then multiplies each loss."""
ENGINE_UNDERFLOW = 1e-200
CHECKER_QUADRATIC_UNDERFLOW = 1e-120
"""In a quadratic form two such magnitudes may multiply a loss, which makes 5e-124."""
ENGINE_QUADRATIC_UNDERFLOW = 1e-100
EXACT_UNDERFLOW = 2.0**-200
"""The exact engines round only their margin, which this keeps above 0 and a short fraction."""

# Networks. The checker counts the terms of each sum, and allows `PER_TERM` for each in a step, and
# twice that in a bound: some 6 `ROUNDOFF` in all for each value of the network.


def layers_engine_rounding(values: int) -> float:
    """The engine counts no terms, and allows about ten times that for each of the `values`.

    The 64 more are for what does not grow with the network, such as an activation's formula.
    """
    return 32 * PER_TERM * (values + 64)


LAYERS_HEADROOM = 1 + 2.0**-10
"""Multiplies the engine's whole allowance, most of which is the deployed model's. That is itself a
rounded sum, in the engine and in the checker, and this covers 2**42 terms."""
PATTERNS_ROUNDING = 32 * 2**11 * PER_TERM
"""A pattern's form comes of under 2**11 row operations. It has the same 32 times their need."""
QUADRATIC_ENGINE_PER_TERM = 4 * PER_TERM
"""In the semidefinite bound, where the checker allows `PER_TERM`."""

# Sums of kernels.


def kernel_rounding(values: int) -> float:
    """No sum has more terms than there are `values`. The numbers of a term's parabola come to under
    ten times the term's greatest size, and each has a few rounded factors."""
    return 32 * PER_TERM * (values + 64)


KERNEL_HEADROOM = 1.001
"""As `LAYERS_HEADROOM`."""
KERNEL_SEARCH_HEADROOM = 1.02
"""The search starts from the checker's own margins, since the parabolas depend on them. It raises
only their allowances, and the two bounds differ by far less than the worst case of rounding."""

# Trees and combinations.

TREES_ENGINE_ROUNDING = 2**24 * PER_TERM
"""Covers 2**24 terms. The checker counts its own, a few for each tree and each multiplier."""
COMBINATION_CHECKER_ROUNDING = 2**16 * PER_TERM
"""Covers 2**16 terms. No sum has more, by `MAX_VALUES` and `MAX_TREES` of `model.limits`."""
COMBINATION_ENGINE_ROUNDING = 4 * COMBINATION_CHECKER_ROUNDING
