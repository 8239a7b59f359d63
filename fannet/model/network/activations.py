"""The non-linear steps. Each rewrites itself with the scalar functions that engines relax."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fannet.arrays import Floats
from fannet.model.network.functions import RELU, TANH, ScalarFunction, function_of, kind_named
from fannet.model.network.steps import Affine, Network, Step

Append = Callable[[Step], int]
"""Adds a step to the network being written, and returns the number of its value."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Activation(Step):
    """A non-linear step that reads one value (`Maximum` reads two)."""

    @abstractmethod
    def expand(self, append: Append, width: int) -> int:
        """Append steps that are affine or have a `kind_of`, with the same result and rounding."""

    def carry_error(self, x: Floats, error: Floats) -> Floats:
        """This serves a function whose slope is at most 1."""
        return error + getattr(self, "absolute_error", 0.0)

    def _mix(
        self,
        terms: list[tuple[float, int]],
        width: int,
        bias: Floats | float = 0.0,
        relative_error: float = 0.0,
        absolute_error: float = 0.0,
    ) -> Affine:
        """The step `bias + sum(factor * value)` over `terms` of (factor, value)."""
        return Affine(
            operator=self.operator,
            sources=tuple(value for _, value in terms),
            weight=np.hstack([factor * np.eye(width) for factor, _ in terms]),
            bias=np.zeros(width) + bias,
            relative_error=relative_error,
            absolute_error=absolute_error,
        )

    def _relu(self, append: Append, source: int) -> int:
        return append(Relu(operator=self.operator, sources=(source,)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Relu(Activation):
    """`max(x, 0)`, which never rounds."""

    def evaluate(self, x: Floats) -> Floats:
        return np.maximum(x, 0.0)

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        return gradient * (x > 0)

    def expand(self, append: Append, width: int) -> int:
        return append(self)


@dataclass(frozen=True, eq=False, kw_only=True)
class LeakyRelu(Activation):
    """`x` above zero and `slope * x` below. The errors are those of that product."""

    slope: float
    relative_error: float = 0.0
    absolute_error: float = 0.0

    def evaluate(self, x: Floats) -> Floats:
        return np.where(x > 0, x, self.slope * x)

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        return gradient * np.where(x > 0, 1.0, self.slope)

    def carry_error(self, x: Floats, error: Floats) -> Floats:
        rounded = error + self.relative_error * (np.abs(x) + error)
        return max(1.0, abs(self.slope)) * rounded + self.absolute_error

    def expand(self, append: Append, width: int) -> int:
        (x,) = self.sources
        above = self._relu(append, x)
        below = append(self._mix([(1.0, x), (-1.0, above)], width))
        leak = self._mix(
            [(self.slope, below)], width, 0.0, self.relative_error, self.absolute_error
        )
        return append(self._mix([(1.0, above), (1.0, append(leak))], width))


@dataclass(frozen=True, eq=False, kw_only=True)
class Clip(Activation):
    """`min(max(x, low), high)` with `low <= high`. Either limit may be infinite."""

    low: float
    high: float

    def evaluate(self, x: Floats) -> Floats:
        return np.clip(x, self.low, self.high)

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        return gradient * ((x > self.low) & (x < self.high))

    def expand(self, append: Append, width: int) -> int:
        (x,) = self.sources

        def excess(limit: float) -> int:
            return self._relu(append, append(self._mix([(1.0, x)], width, -limit)))

        floored = self.low > -np.inf
        terms = [(1.0, excess(self.low) if floored else x)]
        if self.high < np.inf:
            terms.append((-1.0, excess(self.high)))
        return append(self._mix(terms, width, self.low if floored else 0.0))


@dataclass(frozen=True, eq=False, kw_only=True)
class Maximum(Activation):
    """The larger of two values of one length, entry by entry. Max-pooling is a tree of these."""

    def evaluate(self, x: Floats) -> Floats:
        first, second = np.split(x, 2, axis=-1)
        return np.maximum(first, second)

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        first, second = np.split(x, 2, axis=-1)
        return np.concatenate([gradient * (first > second), gradient * (first <= second)], axis=-1)

    def carry_error(self, x: Floats, error: Floats) -> Floats:
        return self.evaluate(error)

    def expand(self, append: Append, width: int) -> int:
        first, second = self.sources
        lead = self._relu(append, append(self._mix([(1.0, first), (-1.0, second)], width)))
        return append(self._mix([(1.0, second), (1.0, lead)], width))


@dataclass(frozen=True, eq=False, kw_only=True)
class Tanh(Activation):
    """`tanh(x)`. As deployed it is an approximation, off by at most `absolute_error`."""

    absolute_error: float = 0.0

    def evaluate(self, x: Floats) -> Floats:
        return np.tanh(x)

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        return gradient * (1 - np.tanh(x) ** 2)

    def expand(self, append: Append, width: int) -> int:
        exact = append(replace(self, absolute_error=0.0))
        return append(self._mix([(1.0, exact)], width, absolute_error=self.absolute_error))


@dataclass(frozen=True, eq=False, kw_only=True)
class Sigmoid(Activation):
    """`1 / (1 + exp(-x))`, which is `(1 + tanh(x / 2)) / 2`. Approximated like `Tanh`."""

    absolute_error: float = 0.0

    def evaluate(self, x: Floats) -> Floats:
        return 0.5 + 0.5 * np.tanh(x / 2)

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        return gradient * (1 - np.tanh(x / 2) ** 2) / 4

    def expand(self, append: Append, width: int) -> int:
        half = append(self._mix([(0.5, self.sources[0])], width))
        exact = append(Tanh(operator=self.operator, sources=(half,)))
        return append(self._mix([(0.5, exact)], width, 0.5, absolute_error=self.absolute_error))


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Activation):
    """The entry of `functions.FUNCTIONS` with this `name`, applied to each number.

    As deployed, it is off by at most `relative_error * |value| + absolute_error`.
    """

    name: str
    relative_error: float = 0.0
    absolute_error: float = 0.0

    @property
    def function(self) -> ScalarFunction:
        return function_of(kind_named(self.name))

    @property
    def identity(self) -> str:
        return f"{super().identity} {self.name}"

    def evaluate(self, x: Floats) -> Floats:
        return self.function.values(x)

    def pull_back(self, x: Floats, gradient: Floats) -> Floats:
        return gradient * self.function.slopes(x)

    def carry_error(self, x: Floats, error: Floats) -> Floats:
        moved = np.where(error > 0, self.function.steepest(x - error, x + error), 0.0) * error
        rounded = self.relative_error * (np.abs(self.evaluate(x)) + moved) + self.absolute_error
        return np.where(np.isnan(rounded), np.inf, moved + rounded)

    def expand(self, append: Append, width: int) -> int:
        exact = append(replace(self, relative_error=0.0, absolute_error=0.0))
        errors = self.relative_error, self.absolute_error
        return append(self._mix([(1.0, exact)], width, 0.0, *errors))


def kind_of(step: Step) -> int:
    """The kind of an expanded network's activation. Any other step is an error."""
    if isinstance(step, Elementwise):
        return kind_named(step.name)
    if isinstance(step, Relu):
        return RELU
    if isinstance(step, Tanh):
        return TANH
    raise ValueError(f"A {type(step).__name__} step is not in the table of scalar functions.")


def expand(network: Network) -> Network:
    """The same network with only affine steps and exact scalar functions. The last is affine."""
    steps: list[Step] = []

    def append(step: Step) -> int:
        steps.append(step)
        return len(steps)

    renumbered = [0]
    for step, width in zip(network.steps, network.widths[1:], strict=True):
        sources = tuple(renumbered[source] for source in step.sources)
        moved = step if sources == step.sources else replace(step, sources=sources)
        renumbered.append(
            moved.expand(append, width) if isinstance(moved, Activation) else append(moved)
        )
    if not steps or not isinstance(steps[-1], Affine):
        identity, zero = np.eye(network.outputs), np.zeros(network.outputs)
        append(Affine(operator="Identity", sources=(len(steps),), weight=identity, bias=zero))
    return replace(network, steps=tuple(steps))
