"""A network in the form that the kernels read."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fannet.engines.native.kernels.lanes import LANES
from fannet.engines.native.kernels.state import Rounding
from fannet.model.network.activations import expand
from fannet.model.network.layers import Layers, depths, first_units, merge
from fannet.model.network.steps import Affine, Network


class Program(NamedTuple):
    layers: Layers
    rounding: Rounding


@lru_cache(maxsize=1)
def prepare(network: Network) -> Program:
    """Merge the network's steps, and keep the unmerged ones for the rounding allowance."""
    expanded = expand(network)
    layers = merge(expanded)
    units, width = layers.weight.shape
    weight = np.zeros((units, padded(width)))
    weight[:, :width] = layers.weight
    return Program(layers._replace(weight=weight), _rounding(expanded, units))


def padded(count: int) -> int:
    """`count`, rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def _rounding(expanded: Network, units: int) -> Rounding:
    depth, widths, first = depths(expanded), expanded.widths, first_units(expanded)
    output = len(expanded.steps)
    order = sorted(range(output + 1), key=depth.__getitem__)
    ends = np.cumsum([widths[value] for value in order])
    place = {
        value: np.arange(end - widths[value], end) for value, end in zip(order, ends, strict=True)
    }

    count = int(ends[-1])
    unit, lengths = np.full(count, -1, np.int64), np.zeros(count, np.int64)
    terms, source = np.zeros((count, 3)), np.zeros(units, np.int64)
    columns, weights = [], []
    for value in order:
        own, step = place[value], expanded.steps[value - 1] if value else None
        if isinstance(step, Affine):
            rows, read = np.nonzero(step.weight)
            columns.append(np.concatenate([place[v] for v in step.sources])[read])
            weights.append(step.matrix[rows, read])
            lengths[own] = np.bincount(rows, minlength=len(own))
            terms[own, 0], terms[own, 1] = step.offset, step.relative_error
            terms[own, 2] = step.absolute_error
            continue
        own_units = first[value] + np.arange(len(own))
        unit[own] = own_units
        if step:
            source[own_units] = place[step.sources[0]]
    source[first[output] :] = place[output]

    by_depth = np.bincount(depth, weights=widths).astype(np.int64)
    return Rounding(
        sites=np.concatenate([[0], np.cumsum(by_depth)]),
        unit=unit,
        rows=np.concatenate([[0], np.cumsum(lengths)]),
        columns=np.concatenate(columns),
        weights=np.concatenate(weights),
        terms=terms,
        source=source,
        # No sum in the merging or in a bound has more terms than a few times the sites.
        slop=(count + 64) * 2.0**-47,
        largest=expanded.largest,
    )
