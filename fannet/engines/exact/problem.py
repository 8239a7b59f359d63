"""What is left of a query for a solver, once the ReLUs with a known state are folded away."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats
from fannet.engines.exact.bounds import ExactBounds
from fannet.engines.exact.boxes import output_allowance
from fannet.engines.exact.network import ExactNetwork, Form
from fannet.engines.protocol import Query, Unsafe
from fannet.errors import InputError
from fannet.regions.box import Box

OVERFLOW = "the model's values could overflow"


class Neuron(NamedTuple):
    """Unit number `unit` is `max(total, 0)`. `span` holds the ends of `total`, if it is bounded."""

    unit: int
    total: Form
    span: tuple[Fraction, Fraction] | None


class Problem(NamedTuple):
    """Has `box` a point at which all the forms of one of `clauses` are at most zero?

    A form reads the inputs that move, and the `neurons` before it. A clause has at least one form.
    """

    box: Box
    neurons: list[Neuron]
    clauses: list[list[Form]]

    def is_answered_by(self, point: Floats) -> bool:
        values = dict(enumerate(map(Fraction, point.tolist())))

        def value(form: Form) -> Fraction:
            return form.constant + sum(c * values[unit] for unit, c in form.terms.items())

        for neuron in self.neurons:
            values[neuron.unit] = max(value(neuron.total), Fraction(0))
        return any(all(value(form) <= 0 for form in clause) for clause in self.clauses)


def clause_ranges(unsafe: Unsafe) -> list[range]:
    """The constraints of each clause."""
    return list(map(range, unsafe.starts[:-1].tolist(), unsafe.starts[1:].tolist()))


def limits_for_proof(network: ExactNetwork, query: Query) -> list[Fraction] | None:
    """The query's limits, raised by `output_allowance`. None if the values could overflow."""
    with np.errstate(all="ignore"):
        allowance = np.abs(query.unsafe.matrix) @ output_allowance(network.source, query.box)
    if not np.isfinite(allowance).all():
        return None
    return [Fraction(a) + Fraction(b) for a, b in zip(query.unsafe.limit, allowance, strict=True)]


def pose(
    bounds: ExactBounds,
    unsafe: Unsafe,
    limits: Sequence[Fraction],
    clauses: Sequence[range],
    *,
    spans: bool = True,
) -> Problem:
    """Some `clauses` of `unsafe`, with other `limits`. Neurons that nothing reads are left out."""
    margins = bounds.folded(bounds.outputs(unsafe.matrix))
    forms = [
        [Form(margins[k].terms, margins[k].constant - limits[k]) for k in clause]
        for clause in clauses
    ]
    needed = {unit for clause in forms for form in clause for unit in form.terms}
    neurons: list[Neuron] = []
    for layer in reversed(bounds.network.hidden):
        units = [unit for unit in range(layer.own.start, layer.own.stop) if unit in needed]
        totals = bounds.folded(bounds.sums(layer, np.array(units, int) - layer.own.start))
        needed.update(unit for total in totals for unit in total.terms)
        neurons[:0] = (
            Neuron(unit, total, bounds.span(layer, unit) if spans else None)
            for unit, total in zip(units, totals, strict=True)
        )
    return Problem(bounds.box, neurons, forms)


def whole_problem(network: ExactNetwork, query: Query, *, bounded: bool) -> Problem:
    """A query as one problem. Unless it is `bounded`, every ReLU stays, and no bound is used."""
    limits = limits_for_proof(network, query)
    if limits is None:
        raise InputError(f"{OVERFLOW}.")
    bounds = ExactBounds.over(network, query.box) if bounded else ExactBounds(network, query.box)
    return pose(bounds, query.unsafe, limits, clause_ranges(query.unsafe), spans=bounded)
