"""Traces the cuts on one-input functions, such as a logarithm, back to their inputs.

A library's function is known only to within its allowance, and need not be monotone in its last
bits. So such a cut has no exact place. It has a **band**: intervals show that the split goes one
way up to the band's lower end, and the other way from its upper end on. The traced graph has a cut
inside each band, in the order of the original cuts.

An input is traced only if it reaches the scores through the splits on one scalar alone. Whatever
that scalar is as deployed, the splits then go as the traced ones do at some value of the input: its
own, or another in a band that it lies in. So a box is safe if it stays where no step fails, and the
traced graph is safe on its **cover**: the box with the whole of each band that it meets.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.compiled import kernel
from fannet.model.forest.forest import LEAF, Forest
from fannet.model.graph.graph import Builder, Graph
from fannet.model.graph.steps import Step
from fannet.model.graph.structure import as_combination, dependence
from fannet.model.graph.summing import summed_trees
from fannet.proofs.combination.curves import NO_INPUT, Curves, needed_for
from fannet.regions.box import Box
from fannet.regions.steps import proof_margin, step_below, step_value

_OUTWARDS = np.array([[-1], [1]])
_GUESSES = 8
_NARROWEST, _WIDEST = 16, 2**36
"""A guessed band is kept only if it holds so many floats. Bisection finds an exact cut, and the
very ends of a flat stretch."""


class Traced(NamedTuple):
    """domain [2, inputs]: the ends between which no traced function fails or overflows.

    bands [3, bands]: their lower ends, upper ends and cuts. The ends are not part of them. Those of
        input `j` are `first[j]:first[j + 1]`, and rise.
    """

    graph: Graph
    domain: Floats
    bands: Floats
    first: Ints

    def covers(self, boxes: Box) -> tuple[Box, Flags]:
        """The cover of each box, and whether it has one.

        It has none if it leaves the domain, or if a stepped input has a step in a band.
        """
        own = boxes.contiguous()
        lower, upper = own.lower.copy(), own.upper.copy()
        covered = _widen(self.domain, self.bands, self.first, own, lower, upper)
        return own._replace(lower=lower, upper=upper), covered


@kernel
def _widen(
    domain: Floats, bands: Floats, first: Ints, boxes: Box, lowest: Floats, highest: Floats
) -> Flags:
    """Move `lowest` and `highest` out to the ends of the covers. Says which boxes have one."""
    covered = np.ones(len(boxes.lower), np.bool_)
    for k in range(len(covered)):
        box = Box(boxes.centre[k], boxes.lower[k], boxes.upper[k], boxes.stride[k], boxes.whole)
        for j in range(len(box.lower)):
            margin = 2 * proof_margin(box.lower[j], box.upper[j], box.whole[j])
            lower, upper = box.lower[j] - margin, box.upper[j] + margin
            covered[k] &= domain[0, j] <= lower and upper <= domain[1, j]
            start = np.searchsorted(bands[1, first[j] : first[j + 1]], lower, side="right")
            for band in range(first[j] + start, first[j + 1]):
                low, high = bands[0, band], bands[1, band]
                if low >= upper:
                    break
                if box.stride[j] > 0:
                    step = step_value(box, j, step_below(box, j, high + margin))
                    # The box's upper end is one of its values, even if it is no whole step.
                    covered[k] &= step <= low - margin and box.upper[j] > high + margin
                else:
                    lowest[k, j], highest[k, j] = min(lowest[k, j], low), max(highest[k, j], high)
    return covered


@lru_cache(maxsize=1)  # An engine and a checker are often made for one model in turn.
@np.errstate(all="ignore")
def trace_cuts(scorer: Graph) -> Traced | None:
    """None unless every split on a value that is computed without trees can be traced."""
    graph = as_combination(scorer)
    reach = dependence(graph)
    forests = {
        value: step
        for value, step in enumerate(graph.steps, 1)
        if isinstance(step, Forest)
        and step.sources[:-1] == (0,)
        and not reach[step.sources[1]][:, -1].any()
    }
    read = [forest.sources[1] for forest in forests.values()]
    if not read or (curves := Curves.of(graph, read)) is None:
        return None

    # Each split on a computed value, as the scalar that it tests and its cut.
    tests = []
    for forest in forests.values():
        own = forest.feature >= graph.inputs
        scalars = curves.origins[forest.sources[1]][forest.feature[own] - graph.inputs]
        tests.append(scalars + 1j * forest.cut[own])
    distinct, test_of = np.unique(np.concatenate(tests), return_inverse=True)
    tested, counts = np.unique(distinct.real.astype(np.int64), return_counts=True)
    inputs = curves.owners[tested]
    if not len(inputs) or NO_INPUT in inputs or len(np.unique(inputs)) < len(inputs):
        return None
    if _read_otherwise(graph, reach, forests)[inputs].any():
        return None
    domain, rises = curves.domain(tested)
    if curves.may_fail(domain):
        return None

    # A falling curve meets its cuts from the highest down.
    curve = np.repeat(np.arange(len(tested)), counts)
    order = np.lexsort((np.where(rises[curve], distinct.imag, -distinct.imag), inputs[curve]))
    curve, place = curve[order], np.argsort(order)[test_of]
    bands = _bands(curves, tested[curve], distinct.imag[order], rises[curve], domain)
    owners, cuts = inputs[curve], np.empty(len(curve), np.int64)
    for j in inputs:
        cuts[owners == j], bands[:, owners == j] = _cuts_in(*bands[:, owners == j])

    splits = np.split(place, np.cumsum([len(test) for test in tests])[:-1])
    for (value, forest), at in zip(forests.items(), splits, strict=True):
        forests[value] = _moved(forest, graph.inputs, owners[at], cuts[at], rises[curve[at]])
    wide = bands[0] + 1 < bands[1]
    first = np.searchsorted(owners[wide], np.arange(graph.inputs + 1))
    ends = _float_at(np.vstack([bands, cuts])[:, wide])
    return Traced(_with_forests(graph, forests), domain, ends, first)


def _read_otherwise(graph: Graph, reach: list[Flags], forests: dict[int, Forest]) -> Flags:
    """[inputs]: those that reach the scores other than through what `forests` compute on."""
    read = np.asarray(reach[-1][:, :-1].any(axis=0))
    for value, step in enumerate(graph.steps, 1):
        if isinstance(step, Forest):
            tested = np.unique(step.feature[step.feature != LEAF])
            if value in forests:
                tested = tested[tested < graph.inputs]
            read |= np.vstack([reach[source] for source in step.sources])[tested, :-1].any(axis=0)
    return read


def _rank_of(x: Floats) -> Ints:
    """Floats are ordered as their bits are, given a sign. Neighbours differ by 1."""
    return np.where(x < 0, -1, 1) * np.abs(x).view(np.int64)


def _float_at(rank: Ints) -> Floats:
    return np.ascontiguousarray(np.sign(rank) * np.abs(rank).view(np.float64))


def _middle(low: Ints, high: Ints) -> Ints:
    """Their mean, rounded up. Their sum may overflow."""
    return (low >> 1) + (high >> 1) + ((low | high) & 1)


def _bands(curves: Curves, scalars: Ints, cuts: Floats, rises: Flags, domain: Floats) -> Ints:
    """[2, cuts]: the ranks of the ends of each one's band. The cuts are in order of their inputs.

    An end is only put where all the domain beyond it is shown to be on one side. A good guess is
    tried first, and the other ends are found by bisection.
    """
    limits, is_below = domain[:, curves.owners[scalars]], np.array([rises, ~rises])

    def reached(chosen: Flags, ends: Floats) -> Floats:
        """[2, chosen]: how near to its cut a scalar comes, from the domain's ends up to `ends`."""
        owners = curves.owners[scalars[chosen]]
        tested, columns = np.unique(scalars[chosen], return_inverse=True)
        rows = np.arange(len(owners)) - np.searchsorted(owners, owners)  # Inputs go side by side.
        boxes = np.tile(domain[:, np.newaxis, np.newaxis], (1, 2, rows.max() + 1, 1))
        boxes[1, 0, rows, owners], boxes[0, 1, rows, owners] = ends.clip(*limits[:, chosen])
        found, fails = curves.bounds(boxes.reshape(2, -1, boxes.shape[-1]), tested)
        low, high = found.reshape(*boxes.shape[:3], -1)[:, :, rows, columns]
        return np.where(fails.any(), np.nan, np.where(is_below[:, chosen], high, low))

    def holds(chosen: Flags, ranks: Ints) -> Flags:
        found = reached(chosen, _float_at(ranks[:, chosen]))
        return np.where(is_below[:, chosen], found < cuts[chosen], found >= cuts[chosen])

    every, outside = np.ones(len(cuts), bool), _rank_of(limits) + _OUTWARDS
    guessed = _guessed_bands(partial(reached, every), scalars, cuts, rises, limits)
    good = holds(every, guessed).all(axis=0)
    good &= (guessed[0] + _NARROWEST < guessed[1]) & (guessed[1] < guessed[0] + _WIDEST)
    shown, unshown = np.where(good, guessed, outside), np.where(good, guessed, outside[::-1])
    while (searching := (shown + 1 < unshown) | (unshown + 1 < shown)).any():
        tried, chosen, held = _middle(shown, unshown), searching[0] | searching[1], ~searching
        held[:, chosen] = holds(chosen, tried)
        shown = np.where(searching & held, tried, shown)
        unshown = np.where(searching & ~held, tried, unshown)
    return shown


def _guessed_bands(
    reached: Callable[[Floats], Floats], scalars: Ints, cuts: Floats, rises: Flags, limits: Floats
) -> Ints:
    """Interpolate each curve between all the points tried so far. No proof rests on this."""
    members = [np.flatnonzero(scalars == scalar) for scalar in np.unique(scalars)]
    ends, signs = limits.copy(), np.where(rises, 1.0, -1.0)
    for own in members:
        low, high = np.arcsinh(limits[:, own[0]])
        ends[:, own] = np.sinh(np.linspace(low, high, len(own)))
    tried, values = [], []
    for _ in range(_GUESSES):
        tried.append(ends.copy())
        values.append(signs * reached(ends))
        for own, side in product(members, range(2)):
            x, y = (np.concatenate([each[side, own] for each in run]) for run in (tried, values))
            order = np.argsort(x)
            ends[side, own] = np.interp(signs[own] * cuts[own], y[order], x[order])
    ends += _OUTWARDS * (ends[1] - ends[0]) / 4
    return _rank_of(np.nan_to_num(ends).clip(*limits))


def _cuts_in(low: Ints, high: Ints) -> tuple[Ints, Ints]:
    """For one input's bands, in ranks: rising cuts, and bands that hold them and rise too.

    Two splits share a cut only if both turn exactly there. Else a scalar may lie between them.
    """
    is_exact = low + 1 == high
    shared = is_exact[1:] & is_exact[:-1] & (high[1:] == high[:-1])
    apart = np.cumsum(np.append(0, ~shared))
    cuts = np.maximum.accumulate(_middle(low, high) - apart) + apart
    low, high = np.minimum.accumulate(low[::-1])[::-1], np.maximum.accumulate(high)
    return cuts, np.array([low, np.maximum(high, cuts)])


def _moved(forest: Forest, inputs: int, owners: Ints, cuts: Ints, rises: Flags) -> Forest:
    """The forest on the inputs alone. The arrays are for its splits on computed values."""
    moved = np.flatnonzero(forest.feature >= inputs)
    feature, cut = forest.feature.copy(), forest.cut.copy()
    left, right = forest.left.copy(), forest.right.copy()
    feature[moved], cut[moved], falls = owners, _float_at(cuts), moved[~rises]
    left[falls], right[falls] = forest.right[falls], forest.left[falls]
    return replace(
        forest, sources=(0,), inputs=inputs, feature=feature, cut=cut, left=left, right=right
    )


def _with_forests(graph: Graph, forests: dict[int, Forest]) -> Graph:
    """The graph with these steps replaced, and without those that nothing reads any more."""
    steps = tuple(forests.get(value, step) for value, step in enumerate(graph.steps, 1))
    graph = replace(graph, steps=steps)
    needed = needed_for(graph, [len(steps)])

    def rule(builder: Builder, step: Step, value: int) -> int:
        return builder.add(step) if value in needed else 0

    return summed_trees(graph.rewritten(rule))
