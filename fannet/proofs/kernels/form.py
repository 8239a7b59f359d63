"""Recognises a graph that is a sum of exponentials, cubes or squares, and bounds its rounding.

Its terms are large and nearly cancel. Bounding each by itself loses that.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats
from fannet.model.forest.forest import LEAF, Forest
from fannet.model.graph.graph import Graph
from fannet.model.graph.passes import expand
from fannet.model.graph.steps import Affine, Function, Product, Step, kind_of
from fannet.model.graph.structure import proven_as
from fannet.model.network.functions import function_of
from fannet.model.network.layers import Layers, first_units, merge
from fannet.model.scorer import Scorer
from fannet.roundoff import KERNEL_HEADROOM

POWERS = {"exp": 0, "square": 2, "cube": 3}
"""The terms' functions. The exponential stands as the power 0."""


class Maps(NamedTuple):
    """The merged affine steps between the inputs `x` and the sums.

    squares = (axes @ x + shifts) ** 2
    terms = function(on_inputs @ x + on_squares @ squares + offsets)
    sums = linear @ x + weights @ terms + constants
    """

    axes: Floats
    shifts: Floats
    on_inputs: Floats
    on_squares: Floats
    offsets: Floats
    linear: Floats
    weights: Floats
    constants: Floats


class Slip(NamedTuple):
    """An input `x` is off by at most `relative * |x| + absolute`."""

    relative: float
    absolute: Floats | float


class KernelSum(NamedTuple):
    """A graph in three parts: the `body` computes the sums, and the `tail` is affine.

    slip: the error with which the inputs reach the body, whose first steps leave it out.
    head: between them, the tanh of a single sum, a vote by the sides of sums, or nothing.
    power: one of `POWERS`. Only exponentials read squares, and their sums have no `linear` part.
    decay: `-on_squares` for any one term. It is not negative, and the squares that any other term
        reads add up to the same.
    """

    slip: Slip
    body: Graph
    head: Function | Forest | None
    tail: Graph
    power: int
    maps: Maps
    decay: Floats


def kernel_sum(scorer: Scorer) -> KernelSum | None:
    """The scorer in this form, if it has it. A formula has better bounds of its own."""
    if not isinstance(scorer, Graph):
        return None
    if not any(isinstance(step, Product) or _name(step) in POWERS for step in scorer.steps):
        return None
    if any(step.jumps and not _is_vote(step, scorer.inputs) for step in scorer.steps):
        return None
    if proven_as(scorer) != scorer.family or not (parts := _parted(expand(scorer))):
        return None
    body, head, tail = parts
    if not all(isinstance(step, Affine) or _name(step) in POWERS for step in body.steps):
        return None
    layers = merge(body)
    hidden = np.split(layers.kind, layers.starts[1:-1])[1:-1]
    names = ["+".join(function_of(kind).name for kind in np.unique(own)) for own in hidden]
    if names not in (["square", "exp"], ["cube"], ["square"]):
        return None
    # No sum may read a square, even by weights that cancel, since their rounding does not.
    if len(hidden) == 2 and _block(rounded(body, 0.0, deployed=False).absolute, 3, 1).any():
        return None
    maps = _maps(layers)
    if names[-1] == "exp" and (maps.linear.any() or not _decay_alike(maps)):
        return None
    return KernelSum(
        *_scaling_apart(body), head, tail, POWERS[names[-1]], maps, -maps.on_squares[0]
    )


def _name(step: Step) -> str:
    return function_of(kind_of(step)).name if isinstance(step, Function) else ""


def _is_vote(step: Step, inputs: int) -> bool:
    """Whether it is trees of one split each, on a single computed value."""
    if not isinstance(step, Forest) or len(step.sources) != 2 or step.sources[0]:
        return False
    if (step.feature[step.roots] < inputs).any():
        return False
    children = np.append(step.left[step.roots], step.right[step.roots])
    return bool((step.feature[children] == LEAF).all())


def _parted(expanded: Graph) -> tuple[Graph, Function | Forest | None, Graph] | None:
    """The body, the head and the tail. None if a step reads past the head."""
    steps, widths = expanded.steps, expanded.widths
    bends = [value for value, step in enumerate(steps, 1) if not isinstance(step, Affine)]
    if not bends:
        return None
    value, head = bends[-1], steps[bends[-1] - 1]
    if not isinstance(head, Function | Forest):
        return None
    if _name(head) in POWERS:
        same = Affine(sources=(0,), weight=np.eye(widths[-1]), bias=np.zeros(widths[-1]))
        return expanded, None, Graph(widths[-1], (same,), expanded.precision)
    if isinstance(head, Function) and (_name(head), widths[value]) != ("tanh", 1):
        return None
    body, after = steps[: value - 1], steps[value:]
    if not body or head.sources[-1] != len(body) or not isinstance(body[-1], Affine):
        return None
    if any(min(step.sources) < value for step in after):
        return None
    tail = [replace(step, sources=tuple(own - value for own in step.sources)) for step in after]
    return (
        replace(expanded, steps=body),
        head,
        Graph(widths[value], tuple(tail), expanded.precision),
    )


def _scaling_apart(body: Graph) -> tuple[Slip, Graph]:
    """Take the errors out of the first steps that only cast or scale each input.

    As deployed, those give `scale * y + shift` exactly, for some `y` near the input. Such an error
    moves all terms alike, so its effects cancel as theirs do.
    """
    steps, relative = list(body.steps), 0.0
    absolute, scale, shift = np.zeros(body.inputs), np.ones(body.inputs), np.zeros(body.inputs)
    for value, step in enumerate(body.steps[:-1]):
        readers = [own for own in body.steps if value in own.sources]
        if not isinstance(step, Affine) or step.sources != (value,) or len(readers) > 1:
            break
        factor = step.matrix.diagonal()
        if not (factor.all() and np.array_equal(step.matrix, np.diag(factor))):
            break
        absolute = absolute + step.relative_error * (absolute + np.abs(shift / scale))
        relative += step.relative_error * (1 + relative)
        scale, shift = factor * scale, factor * shift + step.offset
        absolute += step.absolute_error / np.abs(scale)
        steps[value] = replace(step, relative_error=0.0, absolute_error=0.0)
    error = Slip(KERNEL_HEADROOM * relative, KERNEL_HEADROOM * absolute)
    return error, replace(body, steps=tuple(steps))


def _block(layers: Layers, layer: int, source: int) -> Floats:
    """The weights of one layer on another."""
    first, end, read = layers.starts[layer], layers.starts[layer + 1], layers.reads[layer]
    whole = np.hstack([np.zeros((end - first, read)), layers.weight[first:end, : first - read]])
    return whole[:, layers.starts[source] : layers.starts[source + 1]]


def _maps(layers: Layers) -> Maps:
    sums, inputs = len(layers.starts) - 2, layers.starts[1]
    shifts, offsets, constants = _by_layer(layers, layers.bias)
    has_squares = len(shifts) > 0
    return Maps(
        axes=_block(layers, 1, 0) if has_squares else np.zeros((0, inputs)),
        shifts=shifts,
        on_inputs=_block(layers, sums - 1, 0),
        on_squares=_block(layers, 2, 1) if has_squares else np.zeros((len(offsets), 0)),
        offsets=offsets,
        linear=_block(layers, sums, 0),
        weights=_block(layers, sums, sums - 1),
        constants=constants,
    )


def _by_layer(layers: Layers, units: Floats) -> list[Floats]:
    """The entries of the squares, of the terms and of the sums."""
    return np.split(units, layers.starts[[1, -3, -2]])[1:]


def _decay_alike(maps: Maps) -> bool:
    """Each machine of a one-against-rest model has its own copy of the same squares."""
    squares = np.column_stack([maps.axes, maps.shifts])
    _, same = np.unique(squares, axis=0, return_inverse=True)
    copies = same.reshape(-1, 1) == np.arange(same.max() + 1)
    read = (maps.on_squares != 0).astype(float) @ copies
    pooled = maps.on_squares @ copies
    return bool((read <= 1).all() and (pooled == pooled[0]).all() and (pooled <= 0).all())


# The rounding of the affine steps, gathered on the units of the merged layers.


class Rounded(NamedTuple):
    """For the sum `z` of each unit, which reads values of size `s` that are off by `e`:

        error(z) <= floor + |W| @ (e + share * (s + e))

    absolute: the layers that have `|W|`, which is merged from the sizes of the steps' weights.
    growth: no value on the way is larger than this times the largest `s`, or times 1.
    """

    absolute: Layers
    share: Floats
    floor: Floats
    growth: float

    def of_maps(self) -> tuple[Maps, list[Floats], list[Floats]]:
        """A body's absolute `Maps`, and the shares and floors of its squares, terms and sums."""
        layers = self.absolute
        return _maps(layers), _by_layer(layers, self.share), _by_layer(layers, self.floor)


def rounded(expanded: Graph, roundoff: float, deployed: bool) -> Rounded:
    """Each step is off by `roundoff` of its magnitudes, and by its own errors if `deployed`."""
    first, growth = first_units(expanded), 1.0
    absolute: list[Step] = []
    share, floor = np.zeros((2, first[len(expanded.steps)] + expanded.outputs))

    # For each value: its constant part's size and error, its size if all units are 1, its share.
    def afresh(width: int) -> Floats:
        return np.tile([[0.0], [0.0], [1.0], [0.0]], width)

    found = [afresh(expanded.inputs)]
    for value, step in enumerate(expanded.steps, 1):
        size, error, at_ones, before = np.hstack([found[source] for source in step.sources])
        if isinstance(step, Affine):
            weight, bias = np.abs(step.matrix), np.abs(step.offset)
            own = roundoff + deployed * step.relative_error * (1 + roundoff)
            size, error, at_ones = weight @ size + bias, weight @ error, weight @ at_ones + bias
            error = error + own * (size + error) + deployed * step.absolute_error * (1 + roundoff)
            before = np.full(len(bias), before.max() + own * (1 + before.max()))
            found.append(np.array([size, error, at_ones, before]))
            growth = np.maximum(growth, ((at_ones + error) * (1 + before)).max())
            absolute.append(Affine(sources=step.sources, weight=weight, bias=bias))
        else:
            found.append(afresh(len(size)))
            absolute.append(step)
        if value in first:
            units = slice(first[value], first[value] + len(size))
            share[units], floor[units] = before, error
    return Rounded(merge(replace(expanded, steps=tuple(absolute))), share, floor, float(growth))
