"""The product of two values, which engines see as a difference of two squares."""

from dataclasses import dataclass, replace

import numpy as np

from fannet.arrays import Floats
from fannet.model.network.activations import Activation, Append, Elementwise
from fannet.model.network.backward import gather
from fannet.model.network.steps import Affine, Network, Step

_LAYERS = ("Gemm", "MatMul", "Conv", "LinearClassifier", "SVMClassifier")
_POWERS = {"square": 2.0, "cube": 3.0, "sqrt": 0.5, "reciprocal": -1.0}
_ALIKE = 3  # Sizes within this power of 2 of each other are left as they are.


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Activation):
    """`a * b`, entry by entry and exactly, as `((k a + b / k) / 2)^2 - ((k a - b / k) / 2)^2`.

    balance: each `k`, a power of 2. Any is sound. Bounds are tightest if `k a` and `b / k` move
        over ranges of like size.
    """

    balance: Floats | float = 1.0

    def evaluate(self, x: Floats) -> Floats:
        first, second = np.split(x, 2, axis=-1)
        return first * second

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        first, second = np.split(x, 2, axis=-1)
        return np.concatenate([gradient * second, gradient * first], axis=-1)

    def carry_error(self, x: Floats, error: Floats) -> Floats:
        first, second = np.split(np.abs(x), 2, axis=-1)
        on_first, on_second = np.split(error, 2, axis=-1)
        return first * on_second + (second + on_second) * on_first

    def expand(self, append: Append, width: int) -> int:
        one, zero = np.eye(width), np.zeros(2 * width)
        first, second = one * self.balance / 2, one / self.balance / 2
        weight = np.block([[first, second], [first, -second]])
        halves = Affine(operator=self.operator, sources=self.sources, weight=weight, bias=zero)
        squares = Elementwise(operator=self.operator, sources=(append(halves),), name="square")
        difference = np.hstack([one, -one])
        return append(
            replace(halves, sources=(append(squares),), weight=difference, bias=zero[:width])
        )


def balanced(network: Network) -> Network:
    """The same function, with each `Product` balanced by a guess at the sizes of its factors."""
    if not any(isinstance(step, Product) for step in network.steps):
        return network
    with np.errstate(all="ignore"):
        sizes, steps = _sizes_before_layers(network), []
        for value, step in enumerate(network.steps, 1):
            given = gather(sizes, step.sources)
            if isinstance(step, Product):
                step = replace(step, balance=_balance(given, sizes[value]))
            sizes[value] = np.where(np.isnan(sizes[value]), _size_after(step, given), sizes[value])
            steps.append(step)
    return replace(network, steps=tuple(steps))


def _sizes_before_layers(network: Network) -> list[Floats]:
    """The size of each value that is scaled and then read by a layer, and NaN for any other.

    A trained layer is taken to read numbers near 1, so a scaler tells how large its inputs are.
    """
    factors = [np.zeros(width) for width in network.widths]
    for value, step in reversed(list(enumerate(network.steps, 1))):
        if not isinstance(step, Affine):
            continue
        weights = np.abs(step.matrix)
        found = (weights * factors[value][:, None]).max(axis=0)
        if step.operator in _LAYERS and np.count_nonzero(weights, axis=1).max() > 1:
            found = weights.any(axis=0) * 1.0
        ends = np.cumsum([network.widths[source] for source in step.sources])
        for source, part in zip(step.sources, np.split(found, ends[:-1]), strict=True):
            factors[source] = np.maximum(factors[source], part)
    return [np.where(factor > 0, 1 / factor, np.nan) for factor in factors]


def _size_after(step: Step, given: Floats) -> Floats | float:
    if isinstance(step, Affine):
        return np.where(step.matrix == 0, 0.0, np.abs(step.matrix) * given).sum(axis=1)
    if isinstance(step, Elementwise) and step.name in _POWERS:
        return given ** _POWERS[step.name]
    return step.evaluate(given) if isinstance(step, Product) else 1.0


def _balance(factors: Floats, product: Floats) -> Floats:
    first, second = np.split(factors, 2)
    first = np.where(np.isnan(first), product / second, first)
    second = np.where(np.isnan(second), product / first, second)
    apart = np.nan_to_num(np.log2(second / first), nan=0.0, posinf=0.0, neginf=0.0)
    return 2.0 ** np.where(np.abs(apart) > _ALIKE, np.clip(apart / 2, -20, 20).round(), 0.0)
