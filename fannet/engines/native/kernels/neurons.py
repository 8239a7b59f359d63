"""What the engine knows of one neuron whose sum `z` lies in [low, high]."""

import math

from fannet.compiled import inner
from fannet.model.network.layers import RELU, TANH
from fannet.proofs.record import STEEP


@inner
def activate(kind: int, z: float) -> float:
    if kind == RELU:
        return max(z, 0.0)
    return math.tanh(z) if kind == TANH else z


@inner
def is_curved(kind: int, low: float, high: float) -> bool:
    """Whether the neuron is not linear on its range, so that bounding it leaves a gap."""
    return low < 0.0 < high if kind == RELU else kind == TANH


@inner
def relu_slope(pull: float, low: float, high: float) -> float:
    """The slope of a good line under `pull * max(z, 0)`, per unit of `pull`."""
    above, below = max(high, 0.0), max(-low, 0.0)
    chord = above / max(above + below, 1e-300)
    return chord if pull < 0.0 else (1.0 if above > STEEP * below else 0.0)


@inner
def relu_least(pull: float, push: float, low: float, high: float) -> float:
    """The least `pull * max(z, 0) - push * z`, which is at an end or at the kink."""
    kink = min(max(low, 0.0), high)
    ends = min(pull * max(low, 0.0) - push * low, pull * max(high, 0.0) - push * high)
    return min(ends, pull * max(kink, 0.0) - push * kink)


@inner
def tanh_chord(low: float, high: float) -> float:
    if high - low < 1e-5:
        return 1.0 - math.tanh(low) ** 2
    return (math.tanh(high) - math.tanh(low)) / (high - low)


@inner
def tanh_turn(slope: float) -> float:
    """The `z >= 0` at which tanh has this slope, for `0 < slope <= 1`."""
    return math.log((1.0 + math.sqrt(1.0 - slope)) / math.sqrt(slope))


@inner
def tanh_least(pull: float, push: float, low: float, high: float) -> float:
    """The least `pull * tanh(z) - push * z`: at an end, or where its derivative is zero."""
    least = min(pull * math.tanh(low) - push * low, pull * math.tanh(high) - push * high)
    if 0.0 < push / pull < 1.0:
        turn = min(max(math.copysign(tanh_turn(push / pull), -pull), low), high)
        least = min(least, pull * math.tanh(turn) - push * turn)
    return least


@inner
def tanh_support(z: float, low: float, high: float) -> float:
    """The slope of the highest line at `z` that stays under tanh on the range."""
    top, touch, slope = math.tanh(high), max(min(z, 0.0), low), 0.0
    if z <= 0.0:
        tangent = 1.0 - math.tanh(z) ** 2
        if math.tanh(z) + tangent * (high - z) <= top:
            return tangent
    # Else the line ends at `high`. Each round moves its other end towards where it touches.
    for _ in range(3):
        slope = min(max(tanh_chord(touch, high), 1e-300), 1.0)
        touch = max(-tanh_turn(slope), low)
    return slope


@inner
def slope_under(kind: int, pull: float, low: float, high: float) -> float:
    if kind == RELU:
        return relu_slope(pull, low, high)
    return tanh_chord(low, high) if kind == TANH else 1.0


@inner
def least(kind: int, pull: float, push: float, low: float, high: float) -> float:
    """The least `pull * h - push * z` over the neuron's range."""
    if kind == TANH:
        return tanh_least(pull, push, low, high)
    return relu_least(pull, push, low, high)
