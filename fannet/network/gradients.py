"""The direction in which a network's input loses its class."""

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.network.steps import Network, gather


def loss_gradient(network: Network, points: Floats, targets: Ints) -> Floats:
    """The direction of the cross-entropy's gradient, scaled so that it cannot vanish."""
    values = network.trace(points)
    own = np.arange(network.outputs) == targets[:, np.newaxis]
    rivals = np.where(own, -np.inf, values[-1])
    weights = np.exp(rivals - rivals.max(axis=1, keepdims=True))
    gradients = {len(network.steps): weights / weights.sum(axis=1, keepdims=True) - own}
    for value, step in reversed(list(enumerate(network.steps, 1))):
        if value not in gradients:
            continue
        pulled = step.pull_back(gather(values, step.sources), gradients.pop(value))
        ends = np.cumsum([network.widths[source] for source in step.sources])
        for source, part in zip(step.sources, np.split(pulled, ends[:-1], axis=1), strict=True):
            gradients[source] = gradients[source] + part if source in gradients else part
    return gradients[0] if 0 in gradients else np.zeros_like(points)
