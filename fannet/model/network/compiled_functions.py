"""The table of scalar functions, for compiled loops. Proofs rest on this file.

Each function takes a unit's `kind`, and raises `ValueError` for one that the table lacks. The
identity and ReLU are written out, so that they compile to a few instructions.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fannet.compiled import inner
from fannet.compiled_switch import switch
from fannet.model.network.functions import FUNCTIONS, LINEAR, RELU

_MOST_SECANTS = 64  # about six are needed, but more where a function is nearly straight
_NEAR_ENOUGH = 1e-12  # how far a bound may lie under the least, as a share of the weight
_KINDS = len(FUNCTIONS)


def _by_kind(formulas: Sequence[Callable[..., float] | None]) -> Any:
    """A compiled `f(kind, arguments)`, which is NaN for a smooth kind that has no formula."""
    cases = {kind: inner(own) for kind, own in enumerate(formulas) if own and kind > RELU}
    return switch(cases, _no_formula)


@inner
def _no_formula(kind: int, arguments: tuple[float, ...]) -> float:
    if not 0 <= kind < _KINDS:
        raise ValueError("The table of scalar functions has no such kind.")
    return math.nan


def _stacked(rows: Sequence[Sequence[Any]], filler: Any) -> Any:
    longest = max(map(len, rows)) + 1
    return np.array([[*row, *[filler] * (longest - len(row))] for row in rows], float)


_value = _by_kind([function.value for function in FUNCTIONS])
_slope = _by_kind([function.slope for function in FUNCTIONS])
_local_minimum = _by_kind([function.local_minimum for function in FUNCTIONS])
_PIECE_ENDS = _stacked([function.inflections for function in FUNCTIONS], math.inf)
_DOMAINS = _stacked([function.domain for function in FUNCTIONS], (math.inf, -math.inf))
_CANCELLATION = np.array([function.cancellation for function in FUNCTIONS])


@inner
def value(kind: int, z: float) -> float:
    if kind == RELU:
        return max(z, 0.0)
    return z if kind == LINEAR else _value(kind, (z,))


@inner
def slope(kind: int, z: float) -> float:
    if kind == RELU:
        return 1.0 if z > 0.0 else 0.0
    return 1.0 if kind == LINEAR else _slope(kind, (z,))


@inner
def chord(kind: int, low: float, high: float) -> float:
    """The slope of the line between the function's values at `low` and `high`."""
    if high - low <= 1e-6 * max(abs(low), abs(high)) + 1e-150:
        return slope(kind, low / 2 + high / 2)
    return (value(kind, high) - value(kind, low)) / (high - low)


@inner
def inflection_within(kind: int, low: float, high: float) -> float:
    """The first inflection above `low`, or `high` if that comes sooner."""
    for piece in range(_PIECE_ENDS.shape[1]):
        if _PIECE_ENDS[kind, piece] > low:
            return min(_PIECE_ENDS[kind, piece], high)
    return high


@inner
def least(kind: int, a: float, b: float, low: float, high: float) -> tuple[float, float]:
    """A tight lower bound on `a * value(z) - b * z` over [low, high], and a `z` that nears it.

    This is the linear relaxation: with `a` of 1 or -1, it gives the offset of the best line of any
    slope under or over the function. It is minus infinity if the range leaves the domain.
    """
    at_low = a * value(kind, low) - b * low
    at_high = a * value(kind, high) - b * high
    defined = False
    for part in range(_DOMAINS.shape[1]):
        defined |= _DOMAINS[kind, part, 0] <= low and high <= _DOMAINS[kind, part, 1]
    if not (defined and abs(at_low) + abs(at_high) < math.inf):
        return -math.inf, low
    best = (at_low, low) if at_low <= at_high else (at_high, high)

    known = 0.0 if kind <= RELU else _local_minimum(kind, (a, b))
    if not math.isnan(known):
        z = min(max(known, low), high)
        inside = a * value(kind, z) - b * z
        return (inside, z) if inside < best[0] else best

    # On each convex or concave piece, the least is at an end unless the slope rises through zero.
    start, at_start = low, a * slope(kind, low) - b
    while start < high:
        end = inflection_within(kind, start, high)
        z, overshoot, at_end = end, 0.0, a * slope(kind, end) - b
        if at_start < 0.0 < at_end:
            z, overshoot = _near_minimum(kind, a, b, start, end, at_start, at_end)
        inside = a * value(kind, z) - b * z - overshoot
        if math.isnan(inside):
            return -math.inf, z
        if inside < best[0]:
            best = (inside, z)
        start, at_start = end, at_end
    return best


@inner
def _near_minimum(
    kind: int, a: float, b: float, left: float, right: float, falls: float, rises: float
) -> tuple[float, float]:
    """A `z` near the least of `a * value(z) - b * z`, and the most by which that lies lower.

    The term is convex here, with the slopes `falls` at `left` and `rises` at `right`. The least
    stays between those two, and above the tangent at `z`. Each step follows the secant through the
    last two slopes, or halves the bracket if that leads outside.
    """
    earlier, before, z, here = left, falls, right, rises
    for _ in range(_MOST_SECANTS):
        ahead = z - here * (z - earlier) / (here - before) if here != before else z
        earlier, before = z, here
        z = ahead if left < ahead < right else left / 2 + right / 2
        here = a * slope(kind, z) - b
        left, right = (z, right) if here < 0.0 else (left, z)
        if abs(here) * (right - left) <= _NEAR_ENOUGH * abs(a):
            break
    return z, abs(here) * (right - left)


@inner
def image(kind: int, low: float, high: float) -> tuple[float, float, float]:
    """The least and greatest value on a range, and the magnitude to which rounding is relative.

    All three are infinite if the range leaves the domain.
    """
    if kind == RELU:
        return max(low, 0.0), max(high, 0.0), max(high, 0.0)
    if kind == LINEAR:
        return low, high, max(-low, high)
    bottom = least(kind, 1.0, 0.0, low, high)[0]
    top = -least(kind, -1.0, 0.0, low, high)[0]
    return bottom, top, max(1.0, -bottom, top) + _CANCELLATION[kind] * max(-low, high)
