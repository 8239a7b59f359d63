"""A few steps of L-BFGS in float32. SciPy's takes longer to import than these take to run."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Singles = NDArray[np.float32]

_MEMORY = 4
_BACKTRACKS = 8
_NOISE = 2e-6  # float32 cannot tell a smaller relative rise from a fall


def minimise(
    function: Callable[[Singles], tuple[float, Singles]], start: Singles, steps: int, scale: float
) -> Singles:
    """`function` gives a value and its gradient. `scale` is a first guess at 1 / curvature."""
    point, (value, gradient) = start, function(start)
    history: deque[tuple[Singles, Singles, Any]] = deque(maxlen=_MEMORY)
    for _ in range(steps):
        move, shares = -gradient, []
        for moved, change, curvature in reversed(history):
            shares.append(np.vdot(moved, move) / curvature)
            move -= shares[-1] * change
        move *= scale
        for moved, change, curvature in history:
            move += (shares.pop() - np.vdot(change, move) / curvature) * moved

        for _ in range(_BACKTRACKS):
            next_value, next_gradient = function(next_point := point + move)
            if next_value <= value + _NOISE * (1 + abs(value)):
                break
            move *= 0.3
        else:
            break
        change = next_gradient - gradient
        if (curvature := np.vdot(move, change)) > 1e-12:
            history.append((move, change, curvature))
            scale = float(curvature / np.vdot(change, change))
        point, value, gradient = next_point, next_value, next_gradient
    return point
