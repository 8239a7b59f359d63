"""The bound on a margin of a sum of kernels in one node, as `proofs.kernels.checker` derives it."""

import math
from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints, floats
from fannet.compiled import inner
from fannet.engines.native.trusted.lanes import add_row, dot
from fannet.model.network.layers import padded
from fannet.proofs.kernels.checker import SATURATION, SHORTEST_SPAN, SWEEPS, TOUCH
from fannet.proofs.kernels.form import KernelSum
from fannet.proofs.kernels.margins import Margins
from fannet.roundoff import KERNEL_SEARCH_HEADROOM


class Terms(NamedTuple):
    """A `KernelSum` as the loops read it. Rows of terms are padded, with room for the constant's.

    size: the number of terms. on_inputs [inputs, padded], offsets [padded].
    """

    power: int
    size: int
    on_inputs: Floats
    offsets: Floats
    axes: Floats
    shifts: Floats
    decay: Floats

    @staticmethod
    def of(form: KernelSum) -> "Terms":
        maps, count = form.maps, len(form.maps.offsets)
        room = (0, padded(count + 1) - count)
        on_inputs, offsets = np.pad(maps.on_inputs.T, ((0, 0), room)), np.pad(maps.offsets, room)
        arrays = on_inputs, offsets, maps.axes, maps.shifts, form.decay
        return Terms(form.power, count, *map(floats, arrays))


class Quadratic(NamedTuple):
    """What `bound` leaves, for the first of the node's inputs that are `moving`.

    The margin is at least `gradient @ d + d @ hessian @ d / 2`, and at least
    `sum(slope * d + diagonal(hessian) * d**2 / 2)`, each plus a constant. The rest is scratch.
    """

    moving: Ints
    centre: Floats
    radius: Floats
    gradient: Floats
    hessian: Floats
    slope: Floats
    lean: Floats
    slopes: Floats
    z: Floats
    reach: Floats
    first: Floats
    second: Floats

    @staticmethod
    def blank(terms: Terms) -> "Quadratic":
        inputs, width = terms.on_inputs.shape
        centre, radius, gradient, slope, lean = np.zeros((5, inputs))
        hessian, slopes = np.zeros((inputs, inputs)), np.zeros((inputs, width))
        moving, rows = np.zeros(inputs, np.int64), np.zeros((4, width))
        return Quadratic(moving, centre, radius, gradient, hessian, slope, lean, slopes, *rows)


@inner
def bound(
    terms: Terms, margins: Margins, own: int, relief: float, ends: Floats, found: Quadratic
) -> tuple[int, float]:
    """The number of moving inputs, and the least of margin `own` plus `relief` within `ends`."""
    moving, width = 0, len(terms.offsets)
    for j in range(ends.shape[1]):
        found.centre[j] = ends[0, j] / 2 + ends[1, j] / 2
        if ends[0, j] < ends[1, j]:
            found.moving[moving], found.radius[moving] = j, ends[1, j] / 2 - ends[0, j] / 2
            for i in range(width):
                found.slopes[moving, i] = terms.on_inputs[j, i] * found.radius[moving]
            moving += 1
    _arguments(terms, found.centre, found.z)
    constant, least = margins.constant[own] + relief, 0.0
    if terms.power:
        least = constant + _product(margins.linear[own], found.centre)
    else:
        _multiply(terms, margins.weights[own], constant, moving, found)

    found.reach[:] = 0.0
    for j in range(moving):
        for i in range(width):
            found.reach[i] += abs(found.slopes[j, i])
    found.first[:], found.second[:] = 0.0, 0.0
    allowance, last = margins.on_constant[own], terms.size
    if not terms.power:
        least += _parabola(0, constant, last, found)
        allowance *= math.exp(found.z[last] + found.reach[last])
    for i in range(last):
        least += _parabola(terms.power, margins.weights[own, i], i, found)
        allowance += _allowance(terms.power, margins, own, i, found.z[i], found.reach[i])
    least -= KERNEL_SEARCH_HEADROOM * allowance

    for j in range(moving):
        found.gradient[j] = dot(found.first, 0, found.slopes, j * width, width)
        found.gradient[j] += margins.linear[own, found.moving[j]] * found.radius[j]
        for i in range(width):
            found.reach[i] = found.second[i] * found.slopes[j, i]
        for k in range(j + 1):
            found.hessian[j, k] = dot(found.reach, 0, found.slopes, k * width, width)
            found.hessian[k, j] = found.hessian[j, k]
    return moving, least + _separate(moving, found)


@inner
def at_point(
    terms: Terms, margins: Margins, own: int, point: Floats, z: Floats
) -> tuple[float, float]:
    """Margin `own` at a point, and its allowance there. `z` is scratch."""
    _arguments(terms, point, z)
    value = margins.constant[own] + _product(margins.linear[own], point)
    allowance = margins.on_constant[own]
    for i in range(terms.size):
        value += margins.weights[own, i] * (z[i] ** terms.power if terms.power else math.exp(z[i]))
        allowance += _allowance(terms.power, margins, own, i, z[i], 0.0)
    return value, allowance


@inner
def least_of(slope: float, curve: float) -> float:
    """Of `slope * d + curve * d**2 / 2`, for `d` in [-1, 1]."""
    return -slope * slope / (2 * curve) if curve > abs(slope) else curve / 2 - abs(slope)


@inner
def _product(left: Floats, right: Floats) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@inner
def _arguments(terms: Terms, point: Floats, z: Floats) -> None:
    decayed, width = 0.0, len(z)
    for s in range(len(terms.decay)):
        decayed += terms.decay[s] * (_product(terms.axes[s], point) + terms.shifts[s]) ** 2
    for i in range(width):
        z[i] = terms.offsets[i] - decayed
    for j in range(len(point)):
        add_row(z, 0, point[j], terms.on_inputs, j * width, width)


@inner
def _multiply(
    terms: Terms, weights: Floats, constant: float, moving: int, found: Quadratic
) -> None:
    """Give the constant its exponent, and take the terms' mean slope from each."""
    last, width, beyond_tangent = terms.size, len(found.z), 0.0
    for s in range(len(terms.decay)):
        rate = 2 * terms.decay[s] * (_product(terms.axes[s], found.centre) + terms.shifts[s])
        reach = 0.0
        for j in range(moving):
            move = terms.axes[s, found.moving[j]] * found.radius[j]
            found.slopes[j, last] += rate * move
            reach += abs(move)
        beyond_tangent += terms.decay[s] * reach * reach
    found.z[last] = 0.0 if constant > 0 else beyond_tangent

    sizes, total = found.first, abs(constant)
    sizes[:] = 0.0
    sizes[last] = total
    for i in range(last):
        sizes[i] = abs(weights[i]) * math.exp(found.z[i])
        total += sizes[i]
    for j in range(moving):
        mean = dot(sizes, 0, found.slopes, j * width, width) / total
        for i in range(last + 1):
            found.slopes[j, i] -= mean


@inner
def _parabola(power: int, weight: float, i: int, found: Quadratic) -> float:
    """The value at the node's centre of the parabola under term `i`. It notes two derivatives."""
    direction = -1.0 if weight > 0 else 1.0
    back = TOUCH * direction * found.reach[i]
    touch, span = found.z[i] - back, (1 + TOUCH) * found.reach[i]
    if power == 2:
        value, first, second = touch * touch, 2 * touch, 1.0
    elif power == 3:
        value, first, second = (
            touch * touch * touch,
            3 * touch * touch,
            3 * touch + direction * span,
        )
    else:
        span = direction * max(span, SHORTEST_SPAN)
        value = first = math.exp(touch)
        second = (math.exp(touch + span) - value * (1 + span)) / (span * span)
    found.first[i], found.second[i] = weight * (first + 2 * back * second), 2 * weight * second
    return weight * (value + back * (first + back * second))


@inner
def _allowance(power: int, margins: Margins, own: int, i: int, z: float, reach: float) -> float:
    """For term `i`, whose argument is within `reach` of `z`."""
    on_slope, on_size = margins.on_slope[own, i], margins.on_size[own, i]
    if not power:
        return (on_slope + on_size) * math.exp(z + reach + margins.drift[own, i])
    worst = abs(z) + reach + margins.drift[own, i]
    return (worst * worst if power == 3 else worst) * (power * on_slope + worst * on_size)


@inner
def _separate(moving: int, found: Quadratic) -> float:
    """Put planes under the products of two inputs, and return the least of what results."""
    found.lean[:] = 0.0
    least = 0.0
    for sweep in range(SWEEPS + 1):
        for j in range(moving):
            slope, coupled, lean = found.gradient[j], 0.0, found.lean[j]
            for k in range(moving):
                pair = found.hessian[j, k] if k != j else 0.0
                size = abs(pair)
                slope += min(size, max(-size, size * lean + pair * found.lean[k]))
                coupled += size
            if sweep < SWEEPS:
                convex = max(found.hessian[j, j], 0.0) / SATURATION
                lean -= (slope + convex * lean) / (coupled + convex + 1e-300)
                found.lean[j] = min(SATURATION, max(-SATURATION, lean))
            else:
                found.slope[j] = slope
                least += least_of(slope, found.hessian[j, j]) - coupled / 2
    return least
