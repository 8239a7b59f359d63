"""Which inputs each value of a graph depends on, and what that means for its proofs."""

import numpy as np

from fannet.arrays import Flags
from fannet.model.forest.forest import Forest
from fannet.model.graph.graph import Graph, is_network
from fannet.model.graph.multiplying import multiplied_out, normalises
from fannet.model.graph.passes import expand
from fannet.model.graph.steps import Affine, Clip, Function, Product, Relu, Rounding
from fannet.model.scorer import MAX_VALUES, Family, Scorer

_MOST_PRODUCTS = 24
"""A formula has a few. More come of a polynomial, whose terms are better bounded as one sum."""


def as_combination(graph: Graph) -> Graph:
    """The form in which a combination is bounded. Its products and clips stay whole."""
    return expand(graph, whole=(Product, Clip))


def dependence(graph: Graph) -> list[Flags]:
    """For each value, flags [entries, inputs + 1]: the inputs that reach it, and then any trees.

    The inputs that reach it only through trees are left out.
    """
    found = [np.eye(graph.inputs, graph.inputs + 1, dtype=bool)]
    for step, width in zip(graph.steps, graph.widths[1:], strict=True):
        given = [found[source] for source in step.sources]
        if isinstance(step, Affine):
            found.append((step.weight != 0).astype(np.float32) @ np.vstack(given) > 0)
        elif isinstance(step, Forest):
            found.append(np.tile(np.arange(graph.inputs + 1) == graph.inputs, (width, 1)))
        else:
            found.append(np.logical_or.reduce(given))
    return found


def proven_as(scorer: Scorer) -> Family:
    """The family whose engine and checker take `scorer`. It is its own, but for some networks."""
    if is_network(scorer) and (_is_formula(scorer) or _keeps_its_division(scorer)):
        return "combination" if as_combination(scorer).values_per_row <= MAX_VALUES else "network"
    return scorer.family


def _keeps_its_division(network: Graph) -> bool:
    """Whether it has a layer normalisation whose products remain. They are tighter left whole."""
    return normalises(network) and multiplied_out(network) is None


def _is_formula(network: Graph) -> bool:
    """Whether it has a few products and no hidden layer, or is a sum of one-input curves.

    A network's bounds would take a product as two squares, and each part of a curve by itself.
    """
    steps = list(zip(network.steps, network.widths[1:], strict=True))
    products = sum(width for step, width in steps if isinstance(step, Product))
    curves = any(isinstance(step, Function) and not isinstance(step, Relu) for step, _ in steps)
    if products > _MOST_PRODUCTS or not (products or curves):
        return False
    joins = [own.sum(axis=1).max() > 1 for own in dependence(network)]
    after_layer = [False]
    for value, step in enumerate(network.steps, 1):
        is_layer = isinstance(step, Affine) and step.trained and joins[value]
        after_layer.append(is_layer or any(after_layer[source] for source in step.sources))
        if not isinstance(step, Affine | Rounding) and (after_layer if products else joins)[value]:
            return False
    return True
