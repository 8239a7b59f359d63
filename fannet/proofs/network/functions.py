"""The checker's own account of each scalar function `h = f(z)`. It shares none with the search.

To add a function, write its two parts and list them in `CHECKS`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fannet.compiled import inner
from fannet.model.network.functions import RELU, TANH
from fannet.proofs.record import STEEP

ROUNDOFF = 2.0**-53
"""A float64 operation is off by at most this share. So a sum of `n` products, in any order, is
off by less than `2 * n * ROUNDOFF` times the sum of their magnitudes, short of underflow."""

Image = tuple[float, float, float, float]
Term = tuple[float, float]


class Check(NamedTuple):
    """What is known of a function while `low <= z <= high`. It need not be monotone.

    image(low, high): the least and the greatest `h`, how far each of those may be off, and a
        bound on `|h|`. That bound is NaN if the range leaves the function's domain.
    term(weight, dual, low, high): a dual, and the least `weight * h - dual * z` with that dual.
        A NaN `dual` asks for the default one. The least may be too high by 100 roundings of
        `|weight| * (the bound on |h|) + |dual * z|`, which the caller allows for.
    """

    image: Callable[[float, float], Image]
    term: Callable[[float, float, float, float], Term]


@inner
def lesser(first: float, second: float) -> float:
    """Unlike `min`, this is NaN if either is."""
    return first if first < second or math.isnan(first) else second


@inner
def _relu_image(low: float, high: float) -> Image:
    least, greatest = max(low, 0.0), max(high, 0.0)
    return least, greatest, 0.0, max(least, greatest)


@inner
def _relu_term(weight: float, dual: float, low: float, high: float) -> Term:
    """The term is least at an end, or at the kink."""
    above, below = max(high, 0.0), max(-low, 0.0)
    if math.isnan(dual):
        if weight < 0:
            dual = weight * (above / max(above + below, 1e-300))
        else:
            dual = weight if above > STEEP * below else 0.0
    least = lesser(weight * max(low, 0.0) - dual * low, weight * above - dual * high)
    if low < 0 < high:
        least = lesser(least, 0.0)
    return dual, least


@inner
def _tanh_image(low: float, high: float) -> Image:
    """The C library's tanh is within a few units in the last place."""
    return math.tanh(low), math.tanh(high), 16 * ROUNDOFF, 1.0


@inner
def _tanh_term(weight: float, dual: float, low: float, high: float) -> Term:
    """The term is least at an end, or where it is flat and convex.

    The flat point as computed is exact for a slightly different dual, which costs some tens of
    roundings of `weight`.
    """
    if math.isnan(dual):
        dual = 0.0
    least = lesser(weight * math.tanh(low) - dual * low, weight * math.tanh(high) - dual * high)
    if weight != 0:
        slope = min(max(dual / weight, 1e-300), 1.0)
        flat = math.copysign(math.acosh(1 / math.sqrt(slope)), -weight)
        if low < flat < high:
            least = lesser(least, weight * math.tanh(flat) - dual * flat)
    return dual, least


CHECKS = {
    RELU: Check(_relu_image, _relu_term),
    TANH: Check(_tanh_image, _tanh_term),
}


@inner
def _no_image(kind: int, ends: tuple[float, float]) -> Image:
    return math.nan, math.nan, math.nan, math.nan


@inner
def _no_term(kind: int, arguments: tuple[float, float, float, float]) -> Term:
    return math.nan, math.nan


def _with_case(others: Any, own_kind: int, function: Any) -> Any:
    """Compiled code cannot look a function up in a dict, so the table becomes a chain of `if`s."""

    @inner
    def by_kind(kind: int, arguments: tuple[float, ...]) -> Any:
        if kind == own_kind:
            return function(*arguments)
        return others(kind, arguments)

    return by_kind


image, term = _no_image, _no_term
for _kind, _check in CHECKS.items():
    image = _with_case(image, int(_kind), _check.image)
    term = _with_case(term, int(_kind), _check.term)
