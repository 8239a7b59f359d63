"""The linear relaxation of one neuron whose pre-activation `z` lies in [low, high].

ReLU has formulas without branches here. Every other kind comes from the table of scalar functions.
"""

import math

from fannet.compiled import inner
from fannet.model.network import compiled_functions as functions
from fannet.model.network.functions import LINEAR, RELU
from fannet.proofs.record import STEEP


@inner
def is_unstable(kind: int, low: float, high: float) -> bool:
    """Whether the neuron is not linear on its range, so that bounding it leaves a gap."""
    return low < 0.0 < high if kind == RELU else kind != LINEAR


@inner
def relu_slope(coefficient: float, low: float, high: float) -> float:
    """The slope of a good line under `coefficient * max(z, 0)`, per unit of `coefficient`."""
    above, below = max(high, 0.0), max(-low, 0.0)
    chord = above / max(above + below, 1e-300)
    return chord if coefficient < 0.0 else (1.0 if above > STEEP * below else 0.0)


@inner
def relu_least(coefficient: float, multiplier: float, low: float, high: float) -> float:
    """The least `coefficient * max(z, 0) - multiplier * z`, which is at an end or at the kink."""
    kink = min(max(low, 0.0), high)
    at_low = coefficient * max(low, 0.0) - multiplier * low
    at_high = coefficient * max(high, 0.0) - multiplier * high
    at_kink = coefficient * max(kink, 0.0) - multiplier * kink
    return min(at_low, at_high, at_kink)


@inner
def slope_under(kind: int, coefficient: float, low: float, high: float) -> float:
    """The slope of the default line under `coefficient * h`, per unit of `coefficient`."""
    if kind == RELU:
        return relu_slope(coefficient, low, high)
    slope = functions.chord(kind, low, high)
    return slope if math.isfinite(slope) else 0.0


@inner
def least(kind: int, coefficient: float, multiplier: float, low: float, high: float) -> float:
    """A lower bound on `coefficient * h - multiplier * z` over the neuron's range."""
    if kind == RELU:
        return relu_least(coefficient, multiplier, low, high)
    if coefficient == 0.0 and multiplier == 0.0:
        return 0.0
    return functions.least(kind, coefficient, multiplier, low, high)[0]
