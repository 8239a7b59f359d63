"""Intervals on the steps of a graph in which each scalar is a curve: a function of one input.

Each end of a range has its own allowance for rounding. So a bound on a monotone curve stays tight
at one end of a range, however far away the other is.
"""

from dataclasses import dataclass, replace

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.model.graph.graph import Graph
from fannet.model.graph.steps import Affine, Clip, Function, Piecewise, Step
from fannet.roundoff import CHECKER_UNDERFLOW, PER_TERM, SHORT_FORMULA

NO_INPUT = -1
"""The owner of a constant."""

_TURN_ONLY_AT_ZERO = ("cube", "exp", "log", "reciprocal", "relu", "sqrt", "square", "tanh")
_POWERS = 2.0 ** (np.arange(-240, 241) / 4)
_LADDER = np.concatenate([-_POWERS[::-1], [0.0], _POWERS])
"""The values at which a domain may end."""
_OUTWARDS = np.array([-1.0, 1.0]).reshape(2, 1, 1)


def needed_for(graph: Graph, values: list[int]) -> set[int]:
    """These values, and all that they are computed from."""
    needed = set(values)
    for value in range(len(graph.steps), 0, -1):
        if value in needed:
            needed.update(graph.steps[value - 1].sources)
    return needed


@dataclass(frozen=True, eq=False)
class Curves:
    """Some `steps` of a graph, by their values. Scalars are numbered through the inputs and those.

    origins: for each value, its scalars, or the earlier ones of which they are exact copies.
    owners [scalars]: the input that each depends on.
    pinned [inputs]: those that are taken to be 0, since a step adds them to another input's curve.
        An imputer does that with the indicator of a blank.
    """

    steps: dict[int, Step]
    origins: dict[int, Ints]
    owners: Ints
    pinned: Flags
    largest: float

    @classmethod
    def of(cls, graph: Graph, values: list[int]) -> "Curves | None":
        """The steps behind `values`. None if they compute anything but curves."""
        steps, origins = {}, {0: np.arange(graph.inputs)}
        owners, pinned = np.arange(graph.inputs), np.zeros(graph.inputs, bool)
        for value in sorted(needed_for(graph, values) - {0}):
            step, origin = graph.steps[value - 1], len(owners) + np.arange(graph.widths[value])
            read = np.concatenate([origins[source] for source in step.sources])
            owner = owners[read]
            if isinstance(step, Affine) and step.relative_error < 0.5:
                terms = (step.weight != 0) & (owner != NO_INPUT)
                first = np.where(terms, owner, graph.inputs).min(axis=1)
                others = terms & (owner != first[:, np.newaxis])
                if (added := read[others.any(axis=0)]).max(initial=0) >= graph.inputs:
                    return None
                pinned[added], owner = True, np.where(first < graph.inputs, first, NO_INPUT)
                step = replace(step, weight=np.where(others, 0.0, step.weight))
                origin = np.where(_copies(step), read[(step.weight != 0).argmax(axis=1)], origin)
            elif not _has_bounds(step):
                return None
            steps[value], origins[value], owners = step, origin, np.append(owners, owner)
        return cls(steps, origins, owners, pinned, graph.largest)

    def bounds(self, ends: Floats, scalars: Ints) -> tuple[Floats, Flags]:
        """The ends [2, boxes, scalars] of some scalars as deployed, given those of the inputs.

        Also flags [boxes, all scalars] those that may fail or overflow. What follows them is void.
        """
        values, fails = {0: ends}, [np.zeros(ends.shape[1:], bool)]
        for value, step in self.steps.items():
            found, size = _after(step, np.concatenate([values[s] for s in step.sources], axis=2))
            fails.append(~(size[0] + size[1] < self.largest))
            values[value] = np.where(fails[-1], 0.0, found)  # A NaN would spread to other inputs.
        return np.concatenate(list(values.values()), axis=2)[..., scalars], np.hstack(fails)

    def may_fail(self, domain: Floats) -> bool:
        """Whether a step may fail or overflow between the ends `domain` [2, inputs]."""
        return bool(self.bounds(domain[:, np.newaxis], self.owners[:0])[1].any())

    def domain(self, scalars: Ints) -> tuple[Floats, Flags]:
        """A guess at ends [2, inputs] between which no step fails, and `scalars` are monotone.

        Also guesses whether each of those rises. Of several such ranges, it takes the highest.
        """
        points = np.outer(_LADDER, ~self.pinned)
        (low, high), fails = self.bounds(np.array([points, points]), scalars)
        domain, rises = np.empty((2, len(self.pinned))), np.ones(len(scalars), bool)
        for j in range(len(self.pinned)):
            failed = np.asarray(fails[:, self.owners == j].any(axis=1))
            top = np.flatnonzero(~failed).max(initial=0)
            bottom = np.flatnonzero(failed[:top]).max(initial=-1) + 1
            for k in np.flatnonzero(self.owners[scalars] == j):
                below, above = slice(bottom, top), slice(bottom + 1, top + 1)
                changes = low[above, k] > high[below, k], high[above, k] < low[below, k]
                last_rise, last_fall = (np.flatnonzero(own).max(initial=-1) for own in changes)
                rises[k], bottom = last_rise >= last_fall, bottom + min(last_rise, last_fall) + 1
            domain[:, j] = points[[bottom, top], j]
        return domain, rises


def _has_bounds(step: Step) -> bool:
    if isinstance(step, Function):
        return step.name in _TURN_ONLY_AT_ZERO
    if isinstance(step, Piecewise):  # Its bounds are tight only if it all but never falls.
        return _falls(step) < 1e-9 * step.size
    return isinstance(step, Clip)


def _copies(step: Affine) -> Flags:
    """[entries]: whether each is, as deployed too, one of the numbers that the step reads."""
    lone = (np.count_nonzero(step.weight, axis=1) == 1) & (step.weight.sum(axis=1) == 1)
    errors = step.relative_error + step.absolute_error + step.bias_error
    return np.asarray(lone & (step.divisor == 1) & (step.bias == 0) & (errors == 0))


def _after(step: Step, ends: Floats) -> tuple[Floats, Floats]:
    """The ends of a step's result, and the summed magnitudes of the terms of each."""
    if isinstance(step, Affine):
        # With a relative error under 1, each term and its error still move with what it reads.
        rising, falling = np.maximum(step.matrix, 0).T, np.minimum(step.matrix, 0).T
        terms = np.abs(ends) @ rising - np.abs(ends[::-1]) @ falling
        error = step.relative_error * terms + (step.absolute_error + step.bias_error)
        size = terms + np.abs(step.offset) + error
        own = PER_TERM * (np.count_nonzero(step.weight, axis=1) + 8) * size + CHECKER_UNDERFLOW
        found = ends @ rising + ends[::-1] @ falling + step.offset
        return found + _OUTWARDS * (error + own) * ~_copies(step), size
    if isinstance(step, Piecewise):
        own = SHORT_FORMULA * len(step.height) * step.size + CHECKER_UNDERFLOW
        found = step.evaluate(ends) + _OUTWARDS * (_falls(step) + own)
        return found, np.abs(found)
    reached = step.evaluate(np.array([*ends, np.clip(0.0, *ends)]))
    found = np.array([reached.min(axis=0), reached.max(axis=0)])
    if isinstance(step, Function) and step.name != "relu":
        found += _OUTWARDS * (SHORT_FORMULA * np.abs(found) + CHECKER_UNDERFLOW)
    return found, np.abs(found)


def _falls(step: Piecewise) -> float:
    """The sum of all that it falls by, along its pieces and at its jumps."""
    before = step.height[:-1] + step.slope[:-1] * (step.knots - step.origin[:-1])
    heights = np.column_stack([before, step.evaluate(step.knots)]).ravel()
    return float(np.maximum(-np.diff(heights), 0).sum())
