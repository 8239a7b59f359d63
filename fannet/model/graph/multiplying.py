"""The pass that takes the division out of a layer normalisation, by multiplying all that follows.

Let `s` be the deviation that the model divides by, with its rounding. If `s > 0`, then

    (x / s) * s = x        (W y + b) * s = W (y s) + b s        relu(y) * s = relu(y s)

and an error `e` in `y` is an error `e s` in `y s`. So the scores times `s` are a network with no
product, which reads `s` in place of each constant. A later normalisation goes the same way: its
squares are multiplied by the square of `s`, and their root by `s` again.

The multiplier is `s` times a power of two. A *guard* is an output that is above 0 only if the root
is defined, `s` is over `_LEAST_DEVIATION`, and the multiplier is over 1. Then no value is smaller
than the one that it stands for, so a proof that none overflows holds for the model too.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats
from fannet.model.graph.graph import Builder, Graph
from fannet.model.graph.passes import expand
from fannet.model.graph.steps import Affine, Function, Product, Relu, Step
from fannet.roundoff import GAMMA_HEADROOM, PER_TERM

_LEAST_DEVIATION = 2.0**-10


def multiplied_out(graph: Graph) -> Graph | None:
    """A network whose outputs are the scores times a multiplier, that multiplier, and the guards.

    Whatever `graph` may give as deployed, this may give its multiple, or else a guard of 0 or less.
    None if the rule does not apply: `graph` divides by no root, or what follows does not scale,
    such as a curve or a connection that skips the division.
    """
    try:
        return _Writer(expand(graph, whole=(Product,))).graph() if normalises(graph) else None
    except _NoRuleError:
        return None


def normalises(graph: Graph) -> bool:
    """Whether it divides by one square root, as layer normalisation does."""
    inverts = any(_is(step, "reciprocal") for step in graph.steps)
    return inverts and bool(_deviations(expand(graph, whole=(Product,))))


def _deviations(graph: Graph) -> dict[int, int]:
    """The values that are inverted and are one square root, slightly rounded, with that root."""
    found = {}
    for value in (step.sources[0] for step in graph.steps if _is(step, "reciprocal")):
        step = graph.steps[value - 1]
        if not (value and isinstance(step, Affine) and step.weight.shape == (1, 1)):
            continue
        copies = step.weight.item() == 1 and np.all(step.divisor == 1) and not step.bias.any()
        slight = max(step.relative_error, np.max(step.absolute_error)) < _LEAST_DEVIATION
        (root,) = step.sources
        if copies and slight and root and _is(graph.steps[root - 1], "sqrt"):
            found[value] = root
    return found


class _NoRuleError(Exception):
    pass


class _Scale(NamedTuple):
    """The new value `multiplier` to this `power`. With a power of 0 it is 1."""

    multiplier: int
    power: int


_UNSCALED = _Scale(0, 0)


class _Scaled(NamedTuple):
    """An old value is the new `value`, divided by the `scale`."""

    value: int
    scale: _Scale


class _Inverse(NamedTuple):
    """An old value is within `error` of `factor`, over the deviation `s`.

    The scale `after` is `boost * s` times the scale `before`.
    """

    factor: Floats
    error: Floats
    before: _Scale
    after: _Scale
    boost: float


def _is(step: Step, name: str) -> bool:
    return isinstance(step, Function) and step.name == name


def _boost(before: _Scale) -> float:
    """The first multiplier is made large, and later ones inherit that."""
    return 1 / _LEAST_DEVIATION if before == _UNSCALED else 1.0


class _Writer(Builder):
    def __init__(self, old: Graph) -> None:
        super().__init__(old.inputs)
        self._old = old
        self._written: list[_Scaled | _Inverse] = [_Scaled(0, _UNSCALED)]
        self._guards: list[int] = []
        self._squares: dict[int, int] = {}
        self._root_of = _deviations(old)

    def graph(self) -> Graph:
        for value, step in enumerate(self._old.steps, 1):
            self._written.append(self._rewrite(step, value))
        scores = self._written[-1]
        if isinstance(scores, _Inverse) or scores.scale.power != 1:
            raise _NoRuleError
        sources = (scores.value, scores.scale.multiplier, *self._guards)
        self._linear(sources, np.eye(sum(self.widths[source] for source in sources)))
        return Graph(self._old.inputs, tuple(self.steps), self._old.precision)

    def _rewrite(self, step: Step, value: int) -> _Scaled | _Inverse:
        given = [self._written[source] for source in step.sources]
        match step, given:
            case Affine(), [_Inverse() as inverse]:
                return self._weighted(step, inverse)
            case (Product(), [_Scaled() as x, _Inverse() as inverse]) | (
                Product(),
                [_Inverse() as inverse, _Scaled() as x],
            ):
                return self._ratio(x, inverse)
        scaled = [own for own in given if isinstance(own, _Scaled)]
        if len(scaled) < len(given) or len({own.scale for own in scaled}) > 1:
            raise _NoRuleError
        moved, scale = replace(step, sources=tuple(own.value for own in scaled)), scaled[0].scale
        if _is(step, "reciprocal") and step.sources[0] in self._root_of:
            return self._inverse(scaled[0])
        if value in self._root_of.values() and scale.power != 1:
            return self._root(scaled[0])
        if scale == _UNSCALED or _is(step, "relu"):
            return _Scaled(self.add(moved), scale)
        if isinstance(moved, Affine):
            return _Scaled(self._affine(moved, self._value_of(scale)), scale)
        if _is(step, "square") and scale.power == 1:
            return _Scaled(self.add(moved), scale._replace(power=2))
        raise _NoRuleError

    def _affine(self, step: Affine, scale: int) -> int:
        """The step with its bias and its absolute error multiplied by the value `scale`."""
        zero = np.zeros(len(step.bias))
        bare = Affine(
            sources=(*step.sources, scale),
            weight=np.column_stack([step.weight, step.bias]),
            bias=zero,
            divisor=step.divisor,
            relative_error=step.relative_error,
        )
        return self._with_error(self.add(bare), (zero + step.absolute_error)[:, None], scale)

    def _root(self, variance: _Scaled) -> _Scaled:
        """Bounds on a variance may reach below 0, so it is held to a floor that fails the guard."""
        scale = variance.scale._replace(power=variance.scale.power // 2)
        floor = (0.5 / _boost(scale)) ** 2
        excess = self.add(Relu(sources=(self.sum("", [(1.0, variance.value)], -floor),)))
        floored = self.sum("", [(1.0, excess)], floor)
        return _Scaled(self.add(Function(sources=(floored,), name="sqrt")), scale)

    def _inverse(self, deviation: _Scaled) -> _Inverse:
        """Write the new multiplier, and its guard."""
        first = deviation.scale == _UNSCALED
        boost = _boost(deviation.scale)
        multiplier = self.sum("", [(boost, deviation.value)])
        least = [] if first else [(-_LEAST_DEVIATION, deviation.scale.multiplier)]
        self._guards.append(self.sum("", [(1.0, multiplier), *least], -1.0))
        return _Inverse(np.ones(1), np.zeros(1), deviation.scale, _Scale(multiplier, 1), boost)

    def _weighted(self, step: Affine, inverse: _Inverse) -> _Inverse:
        """Keras weighs the inverse before it multiplies by it. Underflow there becomes a share of
        the inverse, since the deviation is the root of a value that does not overflow."""
        weights, largest = np.abs(step.matrix), self._old.largest
        size = weights @ (np.abs(inverse.factor) + inverse.error)
        error = weights @ inverse.error + step.absolute_error * 2 * np.sqrt(largest)
        error += (step.relative_error + (len(inverse.factor) + 1) * PER_TERM) * size
        if step.bias.any() or not (size + error).max() < largest * _LEAST_DEVIATION:
            raise _NoRuleError
        return inverse._replace(factor=step.matrix @ inverse.factor, error=GAMMA_HEADROOM * error)

    def _ratio(self, x: _Scaled, inverse: _Inverse) -> _Scaled:
        if x.scale != inverse.before:
            raise _NoRuleError
        result = self.sum("", [(inverse.boost * inverse.factor, x.value)])
        shares = np.diag(inverse.boost * inverse.error)
        return _Scaled(self._with_error(result, shares, x.value), inverse.after)

    def _value_of(self, scale: _Scale) -> int:
        multiplier = scale.multiplier
        if scale.power == 2 and multiplier not in self._squares:
            self._squares[multiplier] = self.add(Function(sources=(multiplier,), name="square"))
        return self._squares[multiplier] if scale.power == 2 else multiplier

    def _with_error(self, value: int, shares: Floats, of: int) -> int:
        """`value`, which as deployed may be off by `shares @ |of|`: it gains terms that cancel."""
        if not shares.any():
            return value
        nothing = self._linear((of, of), np.hstack([shares, -shares]), relative_error=0.5)
        return self.sum("", [(1.0, value), (1.0, nothing)])

    def _linear(self, sources: tuple[int, ...], weight: Floats, relative_error: float = 0) -> int:
        bias = np.zeros(len(weight))
        return self.add(
            Affine(sources=sources, weight=weight, bias=bias, relative_error=relative_error)
        )
