"""The form of a network that compiled loops read, with its runs of affine steps merged.

Units are numbered in one range: the inputs, then the neurons layer by layer, then the outputs.
Each unit `i` past the inputs has a pre-activation `z[i]`, and a value `h[i]`.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fannet.arrays import Flags, Floats, Ints
from fannet.model.graph.graph import Graph
from fannet.model.graph.passes import expand
from fannet.model.graph.steps import Affine, kind_of
from fannet.model.network.functions import LINEAR, RELU

LANES = 8
"""Compiled loops work on this many numbers at once, so their rows are padded with zeros."""


class Layers(NamedTuple):
    """`z[i] = weight[i, :n] @ h[reads[l]:starts[l]] + bias[i]` for unit `i` of layer `l`.

    starts [layers + 1]: layer `l` is units `starts[l]:starts[l + 1]`. Layer 0 is the inputs.
    reads [layers]: the first unit that a layer reads; skip connections move it back.
    weight [units, widest n], bias [units]: rounded to float64 by the merging.
    kind [units]: the entry of `FUNCTIONS` that gives `h`. Inputs and outputs are `LINEAR`.
    plain [layers]: whether a layer holds ReLUs only.
    """

    starts: Ints
    reads: Ints
    weight: Floats
    bias: Floats
    kind: Ints
    plain: Flags


@lru_cache(maxsize=1)
def layers_of(network: Graph) -> Layers:
    """The one form that compiled loops read: merged, with each row of weights `padded`."""
    layers = merge(expand(network))
    width = layers.weight.shape[1]
    return layers._replace(weight=np.pad(layers.weight, ((0, 0), (0, padded(width) - width))))


def padded(count: int) -> int:
    """`count`, rounded up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES


def depths(expanded: Graph) -> list[int]:
    """For each value, the most activations on a path from the input up to and including it."""
    found = [0]
    for step in expanded.steps:
        found.append(max(found[source] for source in step.sources) + (not isinstance(step, Affine)))
    return found


def first_units(expanded: Graph) -> dict[int, int]:
    """The first unit of the input (value 0), of each activation's value, and of the output."""
    depth = depths(expanded)
    neurons = [v for v, step in enumerate(expanded.steps, 1) if not isinstance(step, Affine)]
    first, count = {}, 0
    for value in [0, *sorted(neurons, key=depth.__getitem__), len(expanded.steps)]:
        first[value] = count
        count += expanded.widths[value]
    return first


def merge(expanded: Graph) -> Layers:
    """Merge the affine steps of a network that `passes.expand` returned."""
    first, widths, output = first_units(expanded), expanded.widths, len(expanded.steps)
    depth = depths(expanded)
    depth[output] = max(depth) + 1
    units = first[output] + widths[output]
    starts = [min(first[v] for v in first if depth[v] == d) for d in range(depth[output] + 1)]
    forms = _affine_forms(expanded)

    # What each unit sums: the source of an activation, or the output itself.
    sums = {v: forms[v if v == output else expanded.steps[v - 1].sources[0]] for v in first if v}
    reads = list(starts)
    for value, (blocks, _) in sums.items():
        reads[depth[value]] = min(reads[depth[value]], *(first[source] for source in blocks))

    weight = np.zeros((units, max(np.subtract(starts, reads))))
    bias, kind = np.zeros(units), np.full(units, LINEAR, dtype=np.int64)
    for value, (blocks, constant) in sums.items():
        own = slice(first[value], first[value] + widths[value])
        for source, block in blocks.items():
            column = first[source] - reads[depth[value]]
            weight[own, column : column + widths[source]] = (
                np.eye(widths[source]) if block is None else block
            )
        bias[own] = constant
        if value != output:
            kind[own] = kind_of(expanded.steps[value - 1])
    plain = np.logical_and.reduceat(kind == RELU, starts)
    edges = np.array([*starts, units], np.int64)
    return Layers(edges, np.array(reads, np.int64), weight, bias, kind, plain)


_Form = tuple[dict[int, Floats | None], Floats]
"""A value as a matrix on each input or activation value (None: the identity), plus a constant."""


def _affine_forms(expanded: Graph) -> list[_Form]:
    widths = expanded.widths
    forms: list[_Form] = [({0: None}, np.zeros(widths[0]))]
    for value, step in enumerate(expanded.steps, 1):
        if not isinstance(step, Affine):
            forms.append(({value: None}, np.zeros(widths[value])))
            continue
        blocks: dict[int, Floats] = {}
        constant, column = step.offset, 0
        for source in step.sources:
            part = step.matrix[:, column : column + widths[source]]
            column += widths[source]
            constant = constant + part @ forms[source][1]
            for origin, block in forms[source][0].items():
                blocks[origin] = blocks.get(origin, 0.0) + (part if block is None else part @ block)
        forms.append((dict(blocks), constant))
    return forms
