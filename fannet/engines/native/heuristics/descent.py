"""Points of a folded network, and descent on a margin from many starts at once."""

import numpy as np

from fannet.arrays import Floats
from fannet.engines.native.trusted.folding import Folded
from fannet.model.network.functions import RELU

_STEPS = 20


def run(folded: Folded, inputs: Floats) -> tuple[Floats, Floats]:
    """The variables, and each one's slope on its pre-activation, at scaled `inputs`.

    `inputs` is [moving inputs, points], and both results are [variables, points].
    """
    v, slope = np.zeros((2, len(folded.unit), inputs.shape[1]))
    v[0], v[1 : len(inputs) + 1] = 1.0, inputs
    for own in _layers(folded):
        z, radius = folded.z[own, : own.start] @ v[: own.start], folded.radius[own, None]
        relu = folded.kind[own, None] == RELU
        h = np.maximum(z, 0) if relu.all() else np.where(relu, np.maximum(z, 0), np.tanh(z))
        v[own] = (h - folded.middle[own, None]) / radius
        slope[own] = np.where(relu, z > 0, 1 - h * h) / radius
    return v, slope


def lowest_point(folded: Folded, margin: Floats, starts: Floats) -> Floats:
    """The scaled inputs of least margin that sign-gradient descent meets from any of `starts`."""
    points, best, lowest = starts, starts[:, 0], np.inf
    for step in range(_STEPS):
        v, slope = run(folded, points)
        margins = margin @ v
        if margins.min() < lowest:
            best, lowest = points[:, margins.argmin()], margins.min()
        gradient = np.tile(margin[:, None], points.shape[1])
        for own in _layers(folded)[::-1]:
            gradient[: own.start] += folded.z[own, : own.start].T @ (gradient[own] * slope[own])
        points = np.clip(points - 0.8**step * np.sign(gradient[1 : len(points) + 1]), -1, 1)
    return best


def _layers(folded: Folded) -> list[slice]:
    """The variables of each layer of neurons that has any."""
    firsts = (np.flatnonzero(np.diff(folded.layer)) + 1).tolist()
    return list(map(slice, firsts, [*firsts[1:], len(folded.layer)]))
