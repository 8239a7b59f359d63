"""Multiplying out a layer normalisation keeps the answers, and allows for all of the rounding."""

from dataclasses import replace

import numpy as np
import pytest

from fannet.engines.native.engine import NativeEngine
from fannet.engines.protocol import Answer, Query, Unsafe
from fannet.engines.registry import open_engine
from fannet.importers.loading import load_network
from fannet.model.graph.multiplying import multiplied_out
from fannet.model.graph.steps import Affine, Product, Rounding
from fannet.model.graph.structure import proven_as
from fannet.model.network.backward import gather
from fannet.regions.box import Box
from tests.model.graphs import Graph
from tests.model.normalised import (
    ACTIVATIONS,
    FORMS,
    keras,
    normalised,
    operator,
    root_mean_square,
    scores,
)
from tests.proofs.checking import check_all, check_one

CLASSES = 3
each_form = pytest.mark.parametrize("form", FORMS)


def network_of(forms, **options):
    g = Graph()
    return load_network(g.model(scores(g, forms, **options)))[0]


def second(form):
    """The rule takes a root mean square only as the first normalisation."""
    return operator if form is root_mean_square else form


def points(count=20):
    random = np.random.default_rng(0)
    return random.normal(size=(count, 4)) * 10 ** random.uniform(-2, 2, (count, 1))


@each_form
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_scores_are_multiplied_by_a_number_over_one(form, activation):
    network = network_of([None, form, None, second(form)], activation=activation)
    multiplied = multiplied_out(network)
    assert not any(isinstance(step, Product) for step in multiplied.steps)
    found, multiplier, guards = np.split(multiplied.evaluate(points()), [CLASSES, CLASSES + 1], 1)
    assert np.allclose(found / multiplier, network.evaluate(points()), rtol=1e-8, atol=1e-8)
    assert (multiplier > 1).all()
    assert (guards > 0).all()


def first_order_reach(graph, weights):
    """How far rounding can move the weighted sum of the outputs at `points`, to first order."""
    values, reach = graph.values_at(points()), 0.0
    gradients = [*(0 * value for value in values[:-1]), weights]
    for value, step in reversed(list(enumerate(graph.steps, 1))):
        x = gather(values, step.sources)
        reach += (np.abs(gradients[value]) * step.carry_error(x, 0 * x)).sum(axis=1)
        ends = np.cumsum([graph.widths[source] for source in step.sources])[:-1]
        parts = np.split(step.pull_back(x, gradients[value]), ends, axis=1)
        for source, part in zip(step.sources, parts, strict=True):
            gradients[source] = gradients[source] + part
    return reach


def with_one_error(graph):
    """The graph with each of its errors alone."""
    none = {"relative_error": 0.0, "absolute_error": 0.0}
    rounding = [k for k, step in enumerate(graph.steps) if isinstance(step, Affine | Rounding)]
    exact = [replace(s, **none) if k in rounding else s for k, s in enumerate(graph.steps)]
    for k in rounding:
        for name in none:
            step = replace(exact[k], **{name: getattr(graph.steps[k], name)})
            yield replace(graph, steps=(*exact[:k], step, *exact[k + 1 :]))


@each_form
def test_each_rounding_is_multiplied_too(form):
    network = network_of([form, second(form)])
    row = np.tile([1.0, -2.0, 0.5], (len(points()), 1))
    margin = (network.evaluate(points()) * row).sum(axis=1)
    weights = np.column_stack([row, -margin, 0 * row[:, :2]])
    for graph in with_one_error(network):
        multiplied = multiplied_out(graph)
        multiplier = multiplied.evaluate(points())[:, CLASSES]
        needed = first_order_reach(graph, row) * multiplier
        allowed = first_order_reach(multiplied, weights)
        assert (allowed >= needed * (1 - 1e-3) - 1e-16 * multiplier).all()


@pytest.mark.parametrize(
    "after",
    [
        lambda g, y: g.Tanh(y),
        lambda g, y: g.Add(y, g.x),
        lambda g, y: g.Mul(y, g.Relu(y)),
        lambda g, y: g.Add(y, normalised(g, g.Neg(g.x), keras, 4)),
    ],
)
def test_what_does_not_scale_is_left_alone(after):
    g = Graph()
    y = after(g, normalised(g, g.x, operator, 4))
    network, _ = load_network(g.model(g.dense(y, 4, 2)))
    assert (multiplied_out(network), proven_as(network)) == (None, "combination")


def decide(engine, box, unsafe):
    ((_, reply),) = engine.decide_each([Query(box, unsafe, seconds=5, record=True)])
    return reply


@each_form
def test_a_limit_on_the_true_score_is_decided_and_checked(form):
    network, centre = network_of([form]), np.array([1.0, -2.0, 0.5, 1.0])
    box, engine = Box.between(centre - 0.5, centre + 0.5), open_engine("native", network)

    def under(limit):
        return Unsafe(np.eye(CLASSES)[:1], np.array([limit]), np.arange(2))

    cells = np.random.default_rng(0).uniform(-1, 1, (20_000, 4)).clip(-0.5, 0.5) + centre
    least = network.evaluate(cells)[:, 0].min()
    proven, broken = (decide(engine, box, under(least + more)) for more in (-0.05, 0.01))
    assert (proven.answer, broken.answer) == (Answer.PROVEN, Answer.WITNESS)
    assert network.evaluate(broken.point[None])[0, 0] <= least + 0.01
    goals = [under(least - 0.05), under(least + 0.01)]
    assert list(check_all(network, [box] * 2, goals, [proven.proof] * 2).faults) == [1]


def sure_of_class_0(epsilon):
    g = Graph()
    y = g.Relu(normalised(g, g.MatMul(g.x, np.eye(4) + 0.25), operator, 4, epsilon))
    return load_network(g.model(g.Gemm(y, 0.01 * g.weights(4, 2), [1.0, 0.0])))[0]


def test_a_box_in_which_the_deviation_is_zero_has_no_proof():
    network, centre = sure_of_class_0(epsilon=0.0), np.array([1.0, -1.0, 0.0, 0.0])
    small, large = (Box.between(centre - radius, centre + radius) for radius in (0.5, 1.0))
    engine, unsafe = open_engine("native", network), Unsafe.outscored(0, 2)
    proven = decide(engine, small, unsafe)
    assert (proven.answer, decide(engine, large, unsafe).answer) == (Answer.PROVEN, Answer.UNKNOWN)
    assert list(check_all(network, [small, large], [0, 0], [proven.proof] * 2).faults) == [1]


def test_a_deviation_too_small_for_the_guard_is_proven_with_the_division():
    network, centre = sure_of_class_0(epsilon=1e-12), np.array([1e-3, -1e-3, 0.0, 0.0])
    box, unsafe = Box.between(centre - 1e-7, centre + 1e-7), Unsafe.outscored(0, 2)
    reply = decide(open_engine("native", network), box, unsafe)
    assert reply.proof == decide(NativeEngine(network), box, unsafe).proof
    assert check_one(network, box, 0, [reply.proof])


@pytest.mark.parametrize("activation", [ACTIVATIONS[0], lambda g, x: g.Tanh(x)])
def test_a_proof_about_the_network_as_it_is_still_passes(activation):
    network, centre = network_of([operator], activation=activation), np.array([1.0, -2, 0.5, 1])
    box, label = Box.between(centre - 1e-3, centre + 1e-3), network.evaluate(centre[None]).argmax()
    proof = decide(NativeEngine(network), box, Unsafe.outscored(label, CLASSES)).proof
    labels = [(label + 1) % CLASSES, label]
    assert list(check_all(network, [box] * 2, labels, [proof] * 2).faults) == [0]
