"""Turns a question about a `KernelSum` into margins that must all stay above 0.

The search and the checker both start here.
"""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.model.forest.forest import Forest
from fannet.model.graph.graph import Graph
from fannet.model.network.layers import merge
from fannet.proofs.kernels.form import KernelSum, Slip, rounded
from fannet.proofs.protocol import Unsafe, UnsafeSets
from fannet.regions.box import Box
from fannet.roundoff import BOX_ROUNDING, CHECKER_UNDERFLOW, KERNEL_HEADROOM, kernel_rounding


class Margins(NamedTuple):
    """Box `owner` is safe if, for each of its margins and everywhere in `root` [2, inputs],

        linear @ x + weights @ f(z) + constant
            > on_constant + on_slope @ f'(worst) + on_size @ f(worst)

    Here `z` is each term's argument over the reals. `worst` is `z + drift` for an exponential, and
    `|z| + drift` for a power. The right side allows for rounding, and so does the `constant`.

    doubt: a point may be safe unless the left side is below minus the right side by this much.
    """

    owner: Ints
    root: Floats
    linear: Floats
    weights: Floats
    constant: Floats
    on_constant: Floats
    on_slope: Floats
    on_size: Floats
    drift: Floats
    doubt: Floats


class _Conditions(NamedTuple):
    """The scores are safe if each `mix @ sums > level`, for the sums as they are deployed."""

    mix: Floats
    level: Floats
    doubt: Floats


class MarginMaker:
    """`deployed` is false for a question about the stored weights over the reals."""

    def __init__(self, form: KernelSum, deployed: bool = True) -> None:
        self._form, self._slip = form, form.slip if deployed else Slip(0.0, 0.0)
        self._roundoff = kernel_rounding(form.body.values_per_row + form.tail.values_per_row)
        body = rounded(form.body, self._roundoff, deployed)
        (self._sizes, self._shares, self._floors), self._growth = body.of_maps(), body.growth
        self._largest = form.body.largest / 2

        width, layers = form.tail.inputs, merge(form.tail)
        tail = rounded(form.tail, self._roundoff, deployed)
        self._tail = layers.weight[width:], layers.bias[width:]
        size, error = np.ones(width), np.full(width, self._roundoff)  # These are a tanh's.
        if isinstance(form.head, Forest):
            size, error = form.head.size, form.head.allowance
        weight, share = tail.absolute.weight[width:], tail.share[width:]
        self._tail_error = tail.floor[width:] + weight @ error + share * (weight @ (size + error))
        self._tail_fits = tail.growth * max(1.0, (size + error).max()) < self._largest

    @np.errstate(all="ignore")
    def margins(self, boxes: Box, unsafe: UnsafeSets) -> Margins:
        """A box has none if a value may overflow there, or if its unsafe set is of another kind."""
        maps, sizes = self._form.maps, self._sizes
        # A slip widens the range of an input that moves, and is an error in one that does not.
        x, moves = np.maximum(np.abs(boxes.lower), np.abs(boxes.upper)), boxes.lower < boxes.upper
        slip = self._slip.relative * x + self._slip.absolute
        root = np.stack([boxes.lower - slip * moves, boxes.upper + slip * moves], axis=1)
        x = x + slip
        x_error = 4 * BOX_ROUNDING * x + slip * ~moves
        drift, fits = self._drift(root, x, x_error)
        owner, (mix, level, doubt) = self._conditions_of(unsafe, fits)

        share, each = self._shares[2], KERNEL_HEADROOM * np.abs(mix)
        floor = self._floors[2] + (x @ sizes.linear.T) * share
        floor += (x_error @ sizes.linear.T) * (1 + share)
        floor = (each * floor[owner]).sum(axis=1) + self._roundoff * np.abs(level)
        linear, constant = mix @ maps.linear, mix @ maps.constants - level - floor
        size = (np.abs(linear) * x[owner]).sum(axis=1) + np.abs(constant) + np.abs(level)
        return Margins(
            owner=owner,
            root=root[owner],
            linear=linear,
            weights=mix @ maps.weights,
            constant=constant,
            on_constant=self._roundoff * size + CHECKER_UNDERFLOW,
            on_slope=(each * (1 + share)) @ sizes.weights * drift[owner],
            on_size=(each * share) @ sizes.weights,
            drift=drift[owner],
            doubt=doubt + 2 * floor,
        )

    def _drift(self, root: Floats, x: Floats, x_error: Floats) -> tuple[Floats, Flags]:
        """How far rounding can move each term's argument, and whether nothing can overflow."""
        form, maps, sizes = self._form, self._form.maps, self._sizes
        centre, radius = root[:, 0] / 2 + root[:, 1] / 2, root[:, 1] / 2 - root[:, 0] / 2

        def error(layer: int, read: Floats, carried: Floats) -> Floats:
            return self._floors[layer] + carried + self._shares[layer] * (read + carried)

        u = centre @ maps.axes.T + maps.shifts
        u_error = error(0, x @ sizes.axes.T, x_error @ sizes.axes.T)
        u_size = np.abs(u) + radius @ np.abs(maps.axes.T) + 2 * u_error
        carried = x_error @ sizes.on_inputs.T + (2 * u_size * u_error) @ sizes.on_squares.T
        drift = error(1, x @ sizes.on_inputs.T + u_size**2 @ sizes.on_squares.T, carried)

        z = centre @ maps.on_inputs.T + maps.offsets
        reach = radius @ np.abs(maps.on_inputs.T) + 2 * drift
        if form.power:
            terms = (np.abs(z) + reach) ** form.power
        else:  # An exponent is concave, so it lies under its tangent.
            slopes = maps.on_inputs - (2 * form.decay * u @ maps.axes)[:, np.newaxis]
            rise = np.einsum("bij,bj->bi", np.abs(slopes), radius) + 2 * drift
            terms = np.exp(z - (u**2 @ form.decay)[:, np.newaxis] + rise)
        largest = np.hstack([x, u_size**2, terms]).max(axis=1, initial=1.0)
        return drift, self._growth * largest < self._largest

    def _conditions_of(self, unsafe: UnsafeSets, wanted: Flags) -> tuple[Ints, _Conditions]:
        """The conditions of the `wanted` sets, in their order, and the set of each."""
        known: dict[tuple[int, int], _Conditions | None] = {}
        owners: list[int] = []
        found = [_Conditions(np.zeros((0, self._form.body.outputs)), np.zeros(0), np.zeros(0))]
        spans = list(zip(unsafe.first.tolist(), unsafe.end.tolist(), strict=True))
        for place in np.flatnonzero(wanted).tolist():
            if spans[place] not in known:
                known[spans[place]] = self._conditions(unsafe.one(place))
            if own := known[spans[place]]:
                owners += [place] * len(own.level)
                found.append(own)
        return np.array(owners, np.int64), _Conditions(
            *map(np.concatenate, zip(*found, strict=True))
        )

    def _conditions(self, unsafe: Unsafe) -> _Conditions | None:
        if len(unsafe.limit) != len(unsafe.starts) - 1 or not self._tail_fits:
            return None
        head, (weight, bias) = self._form.head, self._tail
        mix, level = unsafe.matrix @ weight, unsafe.limit - unsafe.matrix @ bias
        if head is None:
            return _Conditions(mix, level, np.zeros(len(level)))
        error = np.abs(unsafe.matrix) @ self._tail_error + self._roundoff * np.abs(unsafe.limit)
        error = KERNEL_HEADROOM * error + CHECKER_UNDERFLOW
        if isinstance(head, Forest):
            return _votes_kept(head, self._form.body, mix, level + error)
        highest, lowest = ((level + sign * error) / np.abs(mix[:, 0]) for sign in (1, -1))
        if not (highest < 1).all():
            return None
        highest, lowest = np.arctanh(np.maximum([highest, lowest], np.nextafter(-1, 0)))
        return _Conditions(np.sign(mix), highest, highest - lowest)


def _votes_kept(votes: Forest, body: Graph, mix: Floats, level: Floats) -> _Conditions | None:
    """Each vote that the class can win must go its way. None if that is not enough."""
    roots = votes.roots
    left, right = (
        mix @ votes.leaves[votes.left[own[roots]]].T for own in (votes.left, votes.right)
    )
    side = np.sign((right - left).sum(axis=0))
    least = np.select([side < 0, side > 0], [left, right], np.minimum(left, right))
    if not (side.any() and (mix @ votes.base + least.sum(axis=1) > level).all()):
        return None
    asked, side = roots[side != 0], side[side != 0]
    sums = np.eye(body.outputs)[votes.feature[asked] - body.inputs]
    return _Conditions(side[:, np.newaxis] * sums, side * votes.cut[asked], np.zeros(len(side)))
