"""Checks proofs about a `KernelSum`, by a quadratic that lies under each of its margins.

Let a node be `centre + radius * d`, with each `d` in [-1, 1].

1. Exponentials share one convex decay `Q(x)`. Multiplying the margin by `exp(Q(x) - t @ d)` keeps
   its sign, for any `t`, and makes their exponents linear. The constant becomes one more such term,
   with `Q` at its tangent if that term helps, and at its greatest if it harms.
2. A term `w f(y)` now has `y` linear in `d`. The parabola that touches it at one point, and meets
   it at the end of `y`'s range where `w f'''` leaves it lowest, lies under it on all that range.
3. The parabolas are added up before anything is bounded, so that they cancel.
4. In their sum, `H d_j d_k >= -|H| + m (d_j + sign(H) d_k)` for any `|m| <= |H|`, as in McCormick's
   planes. What remains is a sum of parabolas in one input each.

A record has one tree for each margin, depth first. `LOWER` and `UPPER` claim that the bound is
above 0 wherever an input is beyond their number. They are about the node as it was before the
first of them, and are followed by `BELOW` or `BOUND_AGAIN`.
"""

from itertools import chain
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.proofs import record
from fannet.proofs.kernels.form import KernelSum
from fannet.proofs.kernels.margins import MarginMaker, Margins
from fannet.proofs.protocol import Checker, Findings, Records, UnsafeSets, check_parts
from fannet.regions.box import Box
from fannet.threads import parts_of

TOUCH = 1 / 8
"""A parabola touches its term this far from the middle of the range, away from where they meet."""
SWEEPS, SATURATION = 3, 3.0
"""How the multipliers `m` are chosen. Any choice is sound, and the search makes the same one."""
SHORTEST_SPAN = 1e-6
"""Where a parabola meets an exponential is moved out to this far from where it touches."""

_ENTRIES_AT_ONCE = 2**19  # of the slopes [nodes, terms, inputs]


class _Node(NamedTuple):
    """The claim is that the `margin` is above 0 wherever an input is outside its range in `kept`.

    kept [2, inputs]: None for a leaf, where it is claimed of the whole node.
    """

    margin: int
    ends: Floats
    kept: Floats | None


class KernelChecker:
    """A record that does not end in `CLOSE_BY_PARABOLAS` goes to the `general` checker."""

    def __init__(self, form: KernelSum, general: Checker) -> None:
        self._form, self._general = form, general
        self._maker = MarginMaker(form)
        self._at_once = max(1, _ENTRIES_AT_ONCE // form.maps.on_inputs.size)

    def check(self, boxes: Box, unsafe: UnsafeSets, records: Records, stop: Ints) -> Findings:
        lasts = np.append(-1, records.operations)[records.starts[1:]]
        own = (lasts == record.CLOSE_BY_PARABOLAS) & (np.diff(records.starts) > 0)
        batch = np.where(own, (np.cumsum(own) - 1) // self._at_once, -1)
        batches = ((self._check, boxes, batch == k) for k in np.unique(batch[own]))
        return check_parts(
            chain([(self._general.check, boxes, ~own)], batches), unsafe, records, stop
        )

    def _check(self, boxes: Box, unsafe: UnsafeSets, records: Records, stop: Ints) -> Findings:
        margins, faults, nodes = self._maker.margins(boxes, unsafe), {}, []
        for place in range(len(records.starts) - 1):
            entries = (
                own[slice(*records.starts[place : place + 2])].tolist() for own in records[:3]
            )
            roots = [(k, margins.root[k]) for k in np.flatnonzero(margins.owner == place).tolist()]
            if (own := _nodes(roots, *entries)) is None:
                faults[place] = "its splits and leaves do not cover the box"
            nodes += own or []
        for part in parts_of(len(nodes), self._at_once):
            own_margins = Margins._make(
                each[[node.margin for node in nodes[part]]] for each in margins
            )
            holds = np.zeros(len(nodes[part]), bool)
            if not stop[0]:
                holds = _hold(self._form, own_margins, nodes[part])
            failed = own_margins.owner[~holds].tolist()
            faults |= dict.fromkeys(failed, "the parabolas do not close one of its parts")
        return Findings(faults, len(nodes))


def _nodes(
    roots: list[tuple[int, Floats]], operations: list[int], indices: list[int], numbers: list[float]
) -> list[_Node] | None:
    """The nodes at which a record claims something, or None if it leaves a part uncovered."""
    pending, nodes, kept = roots[::-1], [], None
    for operation, axis, number in zip(operations, indices, numbers, strict=True):
        if not pending or not 0 <= axis < pending[-1][1].shape[1]:
            return None
        margin, ends = pending[-1]
        now = ends if kept is None else kept
        narrows = operation in (record.LOWER, record.UPPER)
        if (narrows or operation == record.BELOW) and not now[0, axis] <= number <= now[1, axis]:
            return None
        if narrows:
            if kept is None:
                kept = ends.copy()
                nodes.append(_Node(margin, ends, kept))
            kept[int(operation == record.UPPER), axis] = number
            continue
        pending.pop()
        if operation == record.CLOSE_BY_PARABOLAS:
            nodes.append(_Node(margin, ends, None))
        elif operation == record.BOUND_AGAIN:
            pending.append((margin, now))
        elif operation == record.BELOW:
            above, below = now.copy(), now.copy()
            above[0, axis] = below[1, axis] = number
            pending += [(margin, above), (margin, below)]
        else:
            return None
        kept = None
    return None if pending else nodes


@np.errstate(all="ignore")
def _hold(form: KernelSum, margins: Margins, nodes: list[_Node]) -> Flags:
    lower, upper = np.stack([node.ends for node in nodes], axis=1)
    kept = np.stack([node.ends if node.kept is None else node.kept for node in nodes], axis=1)
    moving = (lower < upper).any(axis=0)
    constant, slope, curve = bound(form, margins, lower, upper, moving)
    least = _least(slope, curve, -1.0, 1.0)
    total = constant + least.sum(axis=1)

    lower, upper, (low, high) = lower[:, moving], upper[:, moving], kept[..., moving]
    others, width = total[:, np.newaxis] - least, upper - lower
    below = others + _least(slope, curve, -1.0, 2 * (low - lower) / width - 1)
    above = others + _least(slope, curve, 1 - 2 * (upper - high) / width, 1.0)
    narrowed = ((low == lower) | (below > 0)) & ((high == upper) | (above > 0))
    is_leaf = np.array([node.kept is None for node in nodes])
    return np.isfinite(total) & np.where(is_leaf, total > 0, narrowed.all(axis=1))


def _least(slope: Floats, curve: Floats, start: Floats | float, end: Floats | float) -> Floats:
    """Of `slope * d + curve * d**2 / 2`, for `d` from `start` to `end`."""
    vertex = np.clip(np.where(curve > 0, -slope / curve, start), start, end)
    return np.min([d * (slope + curve * d / 2) for d in (start, end, vertex)], axis=0)


def bound(
    form: KernelSum, margins: Margins, lower: Floats, upper: Floats, moving: Flags
) -> tuple[Floats, Floats, Floats]:
    """A margin holds wherever `constant + sum(slope * d + curve * d**2 / 2)` is above 0."""
    maps, centre, radius = form.maps, lower / 2 + upper / 2, (upper / 2 - lower / 2)[:, moving]
    z = centre @ maps.on_inputs.T + maps.offsets
    slopes = maps.on_inputs[:, moving] * radius[:, np.newaxis]
    if form.power:
        weights, power = margins.weights, form.power
        constant = margins.constant - margins.on_constant + (margins.linear * centre).sum(axis=1)
    else:
        weights = np.column_stack([margins.weights, margins.constant])
        z, slopes = _multiplied(form, weights, z, slopes, centre, radius, moving)
        constant = np.zeros(len(z))

    reach = np.abs(slopes).sum(axis=2)
    to_end = np.where(weights > 0, -reach, reach)
    touch = z - TOUCH * to_end
    span = (1 + TOUCH) * to_end
    if form.power:
        value, first = touch**power, power * touch ** (power - 1)
        second = 3 * touch + span if power == 3 else np.ones(z.shape)
        worst = np.abs(z) + reach + margins.drift
        constant -= (
            worst ** (power - 1) * (power * margins.on_slope + worst * margins.on_size)
        ).sum(axis=1)
    else:
        span = np.where(weights > 0, -1, 1) * np.maximum(np.abs(span), SHORTEST_SPAN)
        value = first = np.exp(touch)
        second = (np.exp(touch + span) - value * (1 + span)) / span**2
        worst = np.exp(z + reach)
        allowed = (margins.on_slope + margins.on_size) * np.exp(margins.drift)
        constant -= (np.column_stack([allowed, margins.on_constant]) * worst).sum(axis=1)

    back = z - touch
    constant += (weights * (value + back * (first + back * second))).sum(axis=1)
    gradient = np.einsum("bi,bij->bj", weights * (first + 2 * back * second), slopes)
    gradient += margins.linear[:, moving] * radius
    hessian = slopes.swapaxes(1, 2) @ (slopes * (2 * weights * second)[..., np.newaxis])
    curve = np.einsum("bjj->bj", hessian).copy()
    pairs = np.triu(hessian, 1) + np.triu(hessian, 1).swapaxes(1, 2)
    slope = gradient + _multipliers(gradient, curve, pairs).sum(axis=2)
    return constant - np.abs(pairs).sum(axis=(1, 2)) / 2, slope, curve


def _multiplied(
    form: KernelSum,
    weights: Floats,
    z: Floats,
    slopes: Floats,
    centre: Floats,
    radius: Floats,
    moving: Flags,
) -> tuple[Floats, Floats]:
    """Step 1: the exponents and their slopes, with the constant's last. `t` is their mean slope."""
    axes, decay = form.maps.axes[:, moving], form.decay
    u = centre @ form.maps.axes.T + form.maps.shifts
    beyond_tangent = (radius @ np.abs(axes.T)) ** 2 @ decay
    own = np.where(weights[:, -1] > 0, 0.0, beyond_tangent)
    z = z - (u**2 @ decay)[:, np.newaxis]
    slopes = np.hstack([slopes, ((2 * decay * u) @ axes * radius)[:, np.newaxis]])
    sizes = np.abs(weights) * np.exp(np.column_stack([z, np.zeros(len(z))]))
    mean = np.einsum("bi,bij->bj", sizes, slopes) / sizes.sum(axis=1, keepdims=True)
    return np.column_stack([z, own]), slopes - mean[:, np.newaxis]


def _multipliers(gradient: Floats, curve: Floats, pairs: Floats) -> Floats:
    """[nodes, j, k]: the `m` of step 4 in the slope of `d_j`, from a `lean` for each input."""
    sizes, lean = np.abs(pairs), np.zeros(gradient.shape)
    convex = np.maximum(curve, 0) / SATURATION
    stiffness = sizes.sum(axis=2) + convex + 1e-300
    for j in list(range(gradient.shape[1])) * SWEEPS:
        own = np.clip(sizes[:, j] * lean[:, [j]] + pairs[:, j] * lean, -sizes[:, j], sizes[:, j])
        slope = gradient[:, j] + own.sum(axis=1) + convex[:, j] * lean[:, j]
        lean[:, j] = np.clip(lean[:, j] - slope / stiffness[:, j], -SATURATION, SATURATION)
    return sizes * np.clip(lean[..., np.newaxis] + np.sign(pairs) * lean[:, np.newaxis], -1, 1)
