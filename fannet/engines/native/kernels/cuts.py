"""Cuts from the convex hull of a first-layer ReLU over the whole input box.

A ReLU's triangle forgets that a high sum needs most inputs near their ends. The hull (Anderson et
al., "Strong mixed-integer programming formulations for trained neural networks", 2020) does not:
it is exact at every corner of the box. Its facets are `h <= sum(share * weight * (x - worst))`,
where `worst` is the end of an input that lowers the sum, and each share is in [0, 1].
"""

from fannet.compiled import inner
from fannet.engines.native.kernels import lanes, tableau
from fannet.engines.native.kernels.state import WORK, Dual, Log, Node
from fannet.engines.native.kernels.tableau import (
    COLUMNS,
    FIRST_CUT,
    H_ROW,
    ITEMS,
    KIND,
    MOVABLE,
    SLOT,
    STRIDE,
    Z_ROW,
    Tableau,
)
from fannet.model.network.layers import LINEAR, RELU, Layers

_DEEP = 0.07  # the least that a cut removes, as a share of the height of the neuron's triangle
_SLACK = 0.01  # a cut with more slack, as a share of the neuron's range, is discarded


@inner
def separate(layers: Layers, first_slot: int, node: Node, dual: Dual, log: Log, lp: Tableau) -> int:
    """Add a cut for each neuron that is well above its hull at the vertex. Returns how many."""
    movable = lp.shape[MOVABLE]
    _place_inputs(node, lp)
    _discard_slack_cuts(lp, dual)

    added, cut = 0, 0
    for item in range(movable, lp.shape[FIRST_CUT]):
        i = lp.items[item, SLOT]
        low, high = node.lower[i], node.upper[i]
        if i >= layers.starts[2] or lp.items[item, KIND] != RELU or not low < 0.0 < high:
            continue
        worthwhile = tableau.read(lp, item, H_ROW) - _DEEP * high * low / (low - high)
        if worthwhile < max(tableau.read(lp, item, Z_ROW), 0.0):
            continue
        while cut < lp.shape[ITEMS] - lp.shape[FIRST_CUT] and dual.owner[cut] >= 0:
            cut += 1
        if cut == lp.shape[tableau.CUTS]:
            break
        log.counters[WORK] += 40 * movable
        if _fill_shares(layers, node, dual, lp, i, cut) < worthwhile:
            _add_cut(layers, node, dual, lp, item, cut, first_slot + cut)
            log.counters[WORK] += movable * lp.shape[COLUMNS] // 2
            added += 1
    return added


@inner
def _place_inputs(node: Node, lp: Tableau) -> None:
    """Put each input's place in its range, from -1/2 to 1/2, first in `lp.scratch`, and list the
    inputs in `lp.order`, those nearest an end first. Most are at one, so insertion is quick."""
    place, order = lp.scratch, lp.order
    for item in range(lp.shape[MOVABLE]):
        j, at = lp.items[item, SLOT], item
        above = tableau.read(lp, item, Z_ROW) - node.lower[j]
        place[item] = above / (node.upper[j] - node.lower[j]) - 0.5
        while at > 0 and abs(place[order[at - 1]]) < abs(place[item]) - 1e-9:
            order[at] = order[at - 1]
            at -= 1
        order[at] = item


@inner
def _discard_slack_cuts(lp: Tableau, dual: Dual) -> None:
    """Free the cuts that the vertex has left far behind. Their rows of zeros cost no pivoting."""
    stride = lp.shape[STRIDE]
    for item in range(lp.shape[FIRST_CUT], lp.shape[ITEMS]):
        at = lp.items[item, Z_ROW] * stride
        if lp.cells[at] < -_SLACK:
            lanes.clear(lp.cells, at, stride)
            dual.owner[item - lp.shape[FIRST_CUT]] = -1


@inner
def _fill_shares(layers: Layers, node: Node, dual: Dual, lp: Tableau, i: int, cut: int) -> float:
    """Find the hull's lowest facet at the vertex, and return its height.

    The shares must add up to the neuron's highest sum, and go first to the inputs that now
    raise the sum least.
    """
    movable, place, shares = lp.shape[MOVABLE], lp.scratch, dual.shares[cut]
    weights, left, height = layers.weight[i], layers.bias[i], 0.0
    for j in range(layers.starts[1]):
        left += max(weights[j] * node.lower[j], weights[j] * node.upper[j])
        shares[j] = 0.0
    for turn in range(2 * movable):
        item = lp.order[turn if turn < movable else 2 * movable - 1 - turn]
        j = lp.items[item, SLOT]
        raised = place[item] if weights[j] > 0.0 else -place[item]
        if (raised <= 0.0) == (turn < movable):
            size = abs(weights[j]) * (node.upper[j] - node.lower[j])
            height += min(size, left) * (raised + 0.5)
            if size >= left:
                shares[j] = max(left / size, 0.0) if size > 0.0 else 0.0
                break
            shares[j], left = 1.0, left - size
    return height


@inner
def _add_cut(
    layers: Layers, node: Node, dual: Dual, lp: Tableau, neuron: int, cut: int, slot: int
) -> None:
    """Give the cut an item, whose variable `h - facet` must not pass zero."""
    cells, stride, scale = lp.cells, lp.shape[STRIDE], lp.scale[neuron]
    item, i = lp.shape[FIRST_CUT] + cut, lp.items[neuron, SLOT]
    if item == lp.shape[ITEMS]:
        tableau.add_item(lp, cells, 0, slot, LINEAR, 0.0)
    at, rows, constant = lp.items[item, Z_ROW] * stride, 0, 0.0
    for source in range(lp.shape[MOVABLE]):
        j = lp.items[source, SLOT]
        factor = scale * dual.shares[cut, j] * layers.weight[i, j]
        constant += factor * (node.lower[j] if factor > 0.0 else node.upper[j])
        dual.factors[rows] = -factor / lp.scale[source]
        dual.starts[rows] = lp.items[source, Z_ROW] * stride
        rows += factor != 0.0
    lanes.copy(cells, at, cells, lp.items[neuron, H_ROW] * stride, stride)
    lanes.add_rows(cells, at, dual.factors, cells, dual.starts, rows, lp.shape[COLUMNS])
    cells[at] += constant
    lp.scale[item], dual.owner[cut], dual.recorded[cut] = scale, i, 0
