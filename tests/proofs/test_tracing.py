"""Cuts that are traced through curves: what the traced graph covers, and what it must not."""

from itertools import product

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fannet
from fannet.engines.protocol import Answer, Query, Unsafe
from fannet.engines.registry import open_engine
from fannet.importers.loading import load_model
from fannet.model.forest.forest import LEAF, Forest
from fannet.model.graph.graph import Builder, Graph
from fannet.model.graph.steps import Clip, Function, Piecewise, Rounding
from fannet.model.graph.structure import as_combination
from fannet.proofs import forest as forest_record
from fannet.proofs.combination import tracing
from fannet.proofs.combination.entries import TRACED
from fannet.proofs.combination.tracing import trace_cuts
from fannet.regions.box import Box
from tests.proofs.checking import ProofError, check_one
from tests.proofs.test_combination_bounds import deployed
from tests.proofs.test_logic import packed

CURVES = {
    **{name: Function(name=name) for name in ("log", "sqrt", "exp", "reciprocal", "square")},
    "clip": Clip(low=1.5, high=3.0),
    "stairs": Piecewise(
        knots=np.array([1.0, 2, 3]),
        origin=np.array([1.0, 1, 2, 3]),
        height=np.array([0.0, 1, 3, 4]),
        slope=np.array([0.0, 1, 0.5, 0]),
    ),
}


def stumps(inputs, source, features, cuts):
    """Each stump has an output of its own, so the outputs show how every split went."""
    count = len(cuts)
    roots = 3 * np.arange(count, dtype=np.int32)
    leaves = np.full(count, LEAF)
    return Forest(
        sources=(0, source),
        inputs=2 * inputs,
        roots=roots,
        feature=np.column_stack([features, leaves, leaves]).ravel().astype(np.int32),
        cut=np.repeat(cuts, 3),
        left=np.column_stack([roots + 1, 0 * roots, roots // 3 + 1]).ravel(),
        right=np.repeat(roots + 2, 3),
        leaves=np.eye(count + 1, count, -1),
        base=np.zeros(count),
        allowance=np.zeros(count),
    )


def on_curves(inputs, step, features, cuts, error=0.0, sign=1.0):
    builder = Builder(inputs)
    value = builder.add(type(step)(**vars(step) | {"sources": (0,)}))
    value = builder.sum("Mul", [(sign, value)], relative_error=error, absolute_error=error)
    builder.add(stumps(inputs, value, features, np.array(cuts, float)))
    return builder


def graph_of(builder):
    return Graph(builder.widths[0], tuple(builder.steps), "float64")


@pytest.mark.parametrize(("name", "sign"), list(product(CURVES, [1.0, -1.0])))
@pytest.mark.parametrize("stride", [0.0, 0.25])
def test_in_a_cover_the_traced_splits_go_every_way_that_the_deployed_ones_do_in_its_box(
    name, sign, stride
):
    random = np.random.default_rng(0)
    near = np.repeat(random.uniform(0.5, 4, 4), 2) + random.normal(0, 0.01, 8)  # Bands overlap.
    step = CURVES[name]
    cuts = sign * step.evaluate(near) + random.normal(0, 1e-3, 8)
    graph = graph_of(on_curves(1, step, np.ones(8), cuts, 3e-3, sign))
    traced, covered = trace_cuts(graph), 0
    places = traced.graph.forest.cut
    for lower in [*random.uniform(-0.3, 4, 100), *near, *(near - 1.1)]:
        upper = lower + random.choice([0, 0.25, 1.1, 1.1, 4])
        box = Box(*np.array([[lower], [lower], [upper], [stride]]), np.zeros(1, bool))
        covers, (has_cover,) = traced.covers(Box.stack([box]))
        if not has_cover:
            continue
        points = np.concatenate([np.linspace(lower, upper, 2000), places, np.nextafter(places, -9)])
        points, covered = points[:, np.newaxis], covered + 1
        ways = traced.graph.evaluate(covers.take(0).nearest(points)).round() @ 2 ** np.arange(8)
        real = deployed(as_combination(graph), box.nearest(points), random)[:, -8:]
        assert np.isin(real @ 2 ** np.arange(8), ways).all(), (lower, upper)
    assert covered > 40


def test_cuts_within_an_exact_jump_become_one_cut_with_no_band():
    traced = trace_cuts(graph_of(on_curves(1, CURVES["clip"], [1], [9.0])))
    assert not traced.graph.evaluate(np.array([[1e9]])).any()
    steps = Piecewise(knots=np.ones(1), origin=np.ones(2), height=np.arange(2.0), slope=np.zeros(2))
    traced = trace_cuts(graph_of(on_curves(1, steps, [1, 1], [0.3, 0.6])))
    forest = traced.graph.forest
    assert forest.cut[forest.feature != LEAF].tolist() == [1, 1] and not traced.bands.size


def test_an_input_that_is_read_in_another_way_too_is_not_traced():
    log = CURVES["log"]
    assert trace_cuts(graph_of(on_curves(2, log, [2, 1], [0.0, 1.0])))
    assert not trace_cuts(graph_of(on_curves(2, log, [2, 0], [0.0, 1.0])))

    added = on_curves(1, log, [1], [0.0])
    added.sum("Add", [(1.0, 0), (1.0, 3)])
    assert not trace_cuts(graph_of(added))

    twice = on_curves(1, log, [1], [0.0])
    again = twice.add(Rounding(sources=(2,), relative_error=1e-7))
    twice.sum("Add", [(1.0, 3), (1.0, twice.add(stumps(1, again, [1], np.zeros(1))))])
    assert not trace_cuts(graph_of(twice))


BELOW_THE_CUT = Unsafe(np.ones((1, 1)), np.array([0.5]), np.arange(2))


@pytest.mark.parametrize(
    ("step", "cut", "safe", "unsafe"),
    [(CURVES["log"], 0.0, 1.01, 1.0005), (CURVES["sqrt"], -1.0, 1e-9, -1.0)],
    ids=["band", "domain"],
)
def test_a_box_that_ends_in_a_band_or_leaves_the_domain_is_not_proven(step, cut, safe, unsafe):
    graph = graph_of(on_curves(1, step, [1], [cut], 1e-3))
    inside, outside = (Box.between(np.array([low]), np.array([2.0])) for low in (safe, unsafe))
    queries = [Query(box, BELOW_THE_CUT, seconds=5, record=True) for box in (inside, outside)]
    replies = dict(open_engine("native", graph).decide_each(queries))
    assert replies[0].answer == Answer.PROVEN != replies[1].answer
    assert replies[0].proof == packed([(TRACED, 0, 0), (forest_record.CLOSE, 0, 0)])
    assert check_one(graph, inside, BELOW_THE_CUT, [replies[0].proof])
    with pytest.raises(ProofError, match=r"traced cuts|do not show it"):
        check_one(graph, outside, BELOW_THE_CUT, [replies[0].proof])


def test_a_certificate_passes_where_the_cuts_are_traced_to_other_bits(tmp_path, monkeypatch):
    cells, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    forest = RandomForestClassifier(30, random_state=0)
    model = make_pipeline(FunctionTransformer(np.log1p), forest).fit(cells, labels)
    rows, scorer = cells.assign(label=labels)[:40], load_model(model).scorer
    fannet.certify(model, rows, certificate=tmp_path / "proof", jobs=1)
    cuts = trace_cuts(scorer).bands[2]
    monkeypatch.setattr(tracing, "_WIDEST", 0)
    trace_cuts.cache_clear()
    assert (trace_cuts(scorer).bands[2] != cuts).any()
    assert fannet.check(tmp_path / "proof", model, rows, jobs=1)
