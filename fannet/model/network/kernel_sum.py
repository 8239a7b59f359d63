"""Recognises a network that is one sum of exponentials, cubes or squares, as kernel machines are.

Its terms are large and nearly cancel. Bounding each alone loses that, and a Taylor expansion of
the whole sum does not.
"""

from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats
from fannet.model.network.functions import TANH, function_of
from fannet.model.network.layers import Layers


class KernelSum(NamedTuple):
    """A network's units in their order: the inputs `x`, the squares, the terms, and any tanh.

        squares = (axes @ x + shifts) ** 2
        terms = function(on_inputs @ x + on_squares @ squares + offsets)
        sums = linear @ x + weights @ terms + constants

    Without a `head`, the sums are the outputs. With one, there is a single sum, and the outputs
    are `head[0] * tanh(sum) + head[1]`.
    """

    function: str
    axes: Floats
    shifts: Floats
    on_inputs: Floats
    on_squares: Floats
    offsets: Floats
    linear: Floats
    weights: Floats
    constants: Floats
    head: tuple[Floats, Floats] | None


def kernel_sum(layers: Layers) -> KernelSum | None:
    """The network in this form, if it has it and has two outputs."""
    spans = [slice(*ends) for ends in zip(layers.starts[:-1], layers.starts[1:], strict=True)]
    inputs, *hidden, outputs = spans
    names = ["+".join(function_of(k).name for k in np.unique(layers.kind[own])) for own in hidden]

    def block(rows: slice, columns: slice) -> Floats:
        layer, whole = spans.index(rows), np.zeros((rows.stop - rows.start, rows.start))
        whole[:, layers.reads[layer] :] = layers.weight[rows, : rows.start - layers.reads[layer]]
        return whole[:, columns]

    sums, head = outputs, None
    if hidden and layers.kind[hidden[-1]].tolist() == [TANH]:
        sums, names = hidden.pop(), names[:-1]
        if block(outputs, slice(sums.start)).any():
            return None
        head = block(outputs, sums)[:, 0], layers.bias[outputs]
    if outputs.stop - outputs.start != 2 or names not in (["square", "exp"], ["cube"], ["square"]):
        return None
    terms, squares = hidden[-1], slice(inputs.stop, hidden[-1].start)
    if block(sums, squares).any():
        return None
    return KernelSum(
        function=names[-1],
        axes=block(squares, inputs) if len(hidden) > 1 else np.zeros((0, inputs.stop)),
        shifts=layers.bias[squares],
        on_inputs=block(terms, inputs),
        on_squares=block(terms, squares),
        offsets=layers.bias[terms],
        linear=block(sums, inputs),
        weights=block(sums, terms),
        constants=layers.bias[sums],
        head=head,
    )
