"""The lower bound that a claim's multipliers give.

At a point of the node that satisfies the clause, each of these is at most zero:

    m * (z[label] - z[rival])                for a constraint, with m >= 0
    w * (h - c @ x - the most that can be)   for a cut, with w >= 0 and any c
    f * (W @ h + b - z) - |f| * error        for a unit, with any f

So `sign * z[target]` is at least itself plus all of them. That sum parts into a constant and one
term for each unit, `pull * h - push * z`, and each term is at least its minimum over its bounds.
"""

from collections.abc import Sequence

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.model.network.layers import TANH, Layers
from fannet.proofs.intervals import ROUNDOFF
from fannet.proofs.record import STEEP
from fannet.proofs.walk import Claim

_UNDERFLOW = 1e-205
"""More than all that products can lose, even when magnitudes up to 1e100 then multiply it."""


def lower_bounds(
    layers: Layers, claims: Sequence[Claim], labels: Ints, error: Floats, mass: Floats
) -> Floats:
    """For each claim, a number below `sign * z[unit]`. The claims have the same `top`.

    `labels` are [claims]; `error` and `mass` are [claims, units].

    Each `f` is whatever float64 makes of it, since any is sound. What rounds is the pulls and the
    terms, by a share of `size`: the summed magnitudes of all that goes into them.
    """
    _, (top, *_), units, signs, _, *stacked, cuts = zip(*claims, strict=True)
    starts, (bounds, given) = layers.starts, map(np.array, stacked)
    aim, pull = np.zeros((2, len(claims), starts[-1]))
    aim[np.arange(len(claims)), units] = signs
    value, size = np.zeros((2, len(claims)))
    reach = mass + error

    if top == len(starts) - 2:
        weights, outputs = given[:, starts[-1] :], pull[:, starts[top] :]
        rivals = np.arange(outputs.shape[1]) != labels[:, np.newaxis]
        outputs[rivals], outputs[~rivals] = -weights.ravel(), weights.sum(axis=1)
        size += _dot(np.abs(outputs), reach[:, starts[top] :])
    if any(cuts):
        _add_cuts(layers, claims, bounds, error, reach, pull, value, size)

    for layer in range(top, 0, -1):
        own, read = slice(*starts[layer : layer + 2]), slice(layers.reads[layer], starts[layer])
        push = pull[:, own]
        if layer < len(starts) - 2:
            low, high, curved = bounds[:, 0, own], bounds[:, 1, own], layers.kind[own] == TANH
            usual = np.where(curved, 0.0, pull[:, own] * _relu_slope(pull[:, own], low, high))
            push = np.where(np.isnan(given[:, own]), usual, given[:, own])
            value += _least(curved, pull[:, own], push, low, high).sum(axis=1)
            size += _dot(np.abs(push), _magnitudes(bounds[:, :, own]))
        factor = push + aim[:, own]
        value += factor @ layers.bias[own] - _dot(np.abs(factor), error[:, own])
        size += _dot(np.abs(factor), reach[:, own])
        pull[:, read] += factor @ layers.weight[own, : read.stop - read.start]

    inputs, ends = slice(starts[1]), bounds[:, :, : starts[1]]
    value += _least_linear(pull[:, inputs] + aim[:, inputs], ends)
    size += _dot(np.abs(aim[:, inputs]), _magnitudes(ends))
    # A product passes through a sum that makes a pull and a sum that makes the value.
    terms = starts[-1] + len(starts) + np.array([len(used) for used in cuts]) + 32
    return value - (4 * terms * ROUNDOFF * size + _UNDERFLOW)


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->i", first, second)


def _magnitudes(ends: Floats) -> Floats:
    return np.maximum(np.abs(ends[:, 0]), np.abs(ends[:, 1]))


def _least_linear(factors: Floats, ends: Floats) -> Floats:
    return np.minimum(factors * ends[:, 0], factors * ends[:, 1]).sum(axis=1)


def _relu_slope(pull: Floats, low: Floats, high: Floats) -> Floats:
    above, below = np.maximum(high, 0.0), np.maximum(-low, 0.0)
    return np.where(pull < 0, above / np.maximum(above + below, 1e-300), above > STEEP * below)


def _least(curved: Flags, pull: Floats, push: Floats, low: Floats, high: Floats) -> Floats:
    """The least `pull * h - push * z`: at an end, at a ReLU's kink, or where tanh's term is flat.

    The flat point as computed is exact for a slightly different `push`, which costs some tens of
    roundings of `pull`. The caller's margin covers that, since the mass of a tanh is 1.
    """
    if not curved.any():
        z = np.array([low, high, np.clip(0.0, low, high)])
        return (pull * np.maximum(z, 0.0) - push * z).min(axis=0)
    slope = np.clip(np.nan_to_num(push / pull), 1e-300, 1.0)
    flat = np.where(curved, -np.sign(pull) * np.arccosh(slope**-0.5), 0.0)
    z = np.array([low, high, np.clip(flat, low, high)])
    return (pull * np.where(curved, np.tanh(z), np.maximum(z, 0.0)) - push * z).min(axis=0)


def _add_cuts(
    layers: Layers,
    claims: Sequence[Claim],
    bounds: Floats,
    error: Floats,
    reach: Floats,
    pull: Floats,
    value: Floats,
    size: Floats,
) -> None:
    """Add the cuts' parts to `pull`, `value` and `size`. In each, `h` is either 0 or `z`."""
    uses = [(k, *cut) for k, claim in enumerate(claims) for cut in claim.cuts]
    owner, unit, shares, weight = map(np.array, zip(*uses, strict=True))
    inputs = layers.starts[1]
    ends, slopes = bounds[owner, :, :inputs], layers.weight[unit, :inputs]
    c = shares * slopes

    off, on = -_least_linear(c, ends), layers.bias[unit] - _least_linear(c - slopes, ends)
    constant = np.maximum(off, on) + error[owner, unit]
    magnitude = _dot(np.abs(c), _magnitudes(ends)) + reach[owner, unit]
    magnitude += np.abs(bounds[owner, 1, unit])
    np.add.at(value, owner, -weight * constant)
    np.add.at(size, owner, 2 * weight * (magnitude + 1e-290))  # the last for underflow
    np.add.at(pull, (owner, unit), weight)
    np.add.at(pull[:, :inputs], owner, -weight[:, np.newaxis] * c)
