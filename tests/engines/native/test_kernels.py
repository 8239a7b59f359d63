"""Sums of kernels: the search's bound and the checker's, against sampled points."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fannet
from fannet.compiled import kernel
from fannet.engines.native.trusted import parabolas
from fannet.engines.protocol import Answer, Query, Unsafe, UnsafeSets
from fannet.engines.registry import open_engine
from fannet.importers.loading import load_model, load_network
from fannet.proofs import record
from fannet.proofs.kernels import checker
from fannet.proofs.kernels.form import kernel_sum
from fannet.proofs.kernels.margins import MarginMaker
from fannet.regions.box import Box
from tests.model.graphs import Graph
from tests.model.test_curves import OPERATORS, machine
from tests.proofs.checking import ProofError, check_one

SUMS = {name: OPERATORS[name] for name in ("rbf", "poly")}
SUMS["platt"] = lambda g, x: machine(g, x, "RBF", prob_a=[-0.7], prob_b=[0.2])
SUMS["quadratic"] = lambda g, x: machine(g, x, "POLY", 2.0)
FIRST = np.array([1.0, -1.0])


def opened(name):
    """The network and its replay. The classes meet 0.8 from the origin along each axis."""
    g = Graph()
    scores = SUMS[name](g, g.dense(g.x, 4, 4))
    at_edge = load_network(g.model(scores))[0].evaluate(np.full((1, 4), 0.8))
    return load_network(g.model(g.Sub(scores, at_edge)))


def checked_least(form, boxes, unsafe):
    margins = MarginMaker(form).margins(boxes, unsafe)
    assert len(margins.owner) == len(boxes.lower)
    with np.errstate(all="ignore"):
        constant, slope, curve = checker.bound(
            form, margins, *margins.root.swapaxes(0, 1), np.ones(4, bool)
        )
        return constant + checker._least(slope, curve, -1.0, 1.0).sum(axis=1)


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("row", [FIRST, -FIRST])
def test_no_bound_passes_the_lowest_score_in_the_runtime_and_most_come_near(name, row):
    (network, run), random = opened(name), np.random.default_rng(0)
    centre = random.normal(size=(200, 4)) / 2
    radius = random.random((200, 4)) * 10 ** random.uniform(-7, 0.3, (200, 1))
    boxes = Box.between(centre - radius, centre + radius)
    points = (centre + radius * random.uniform(-2, 2, (300, 1, 4)).clip(-1, 1)).reshape(-1, 4)
    scores = (run(points) @ row).reshape(300, 200)

    def closed(limits):
        sets = [Unsafe(row[None], np.array([limit]), np.arange(2)) for limit in limits]
        return checked_least(kernel_sum(network), boxes, UnsafeSets.of(sets)) > 0

    lowest = scores.min(axis=0)
    assert not closed(lowest).any()
    rounding = 0.02 if name == "platt" else 1e-3
    assert closed(lowest - np.ptp(scores, axis=0) / 10 - rounding).mean() > 0.7


@pytest.mark.parametrize("name", SUMS)
def test_the_searchs_bound_is_just_under_the_checkers(name):
    form, random = kernel_sum(opened(name)[0]), np.random.default_rng(1)
    centre, radius = random.normal(size=(50, 4)) / 2, random.random((50, 4)) / 2
    radius[::3, 1] = 0
    boxes = Box.between(centre - radius, centre + radius)
    unsafe = UnsafeSets.outscored(np.arange(50) % 2, 2)
    margins, terms = (
        MarginMaker(form).margins(boxes, unsafe),
        parabolas.Terms.of(form),
    )
    ends, found = margins.root, parabolas.Quadratic.blank(terms)
    least = np.array([searched_least(terms, margins, k, ends[k], found) for k in range(50)])
    checked = checked_least(form, boxes, unsafe)
    assert (least < checked).all()
    assert least == pytest.approx(checked, rel=1e-3, abs=1e-3)


@kernel
def searched_least(terms, margins, own, ends, found):
    return parabolas.bound(terms, margins, own, 0.0, ends, found)[1]


@pytest.mark.parametrize("name", SUMS)
def test_the_last_safe_box_is_proven_and_its_record_proves_no_wider_one(name):
    network, _ = opened(name)
    engine, centre = open_engine("native", network), np.full(4, 0.1)
    label = int(network.evaluate(centre[None]).argmax())
    boxes = [Box.between(centre - size, centre + size) for size in 1e-4 * 1.3 ** np.arange(40)]
    last = None
    for box in boxes:
        ((_, reply),) = engine.decide_each([Query(box, Unsafe.outscored(label, 2), record=True)])
        if reply.answer != Answer.PROVEN:
            break
        last = box, reply.proof
    assert reply.answer in (Answer.WITNESS, Answer.CLOSE)
    safe, proof = last
    assert record.unpack(proof)[0][-1] == record.CLOSE_BY_PARABOLAS
    assert check_one(network, safe, label, [proof])

    def entries(operation, numbers):
        return record.pack(np.arange(len(numbers)) * record.OPERATIONS + operation, numbers)

    leaf, again = proof[-record.ENTRY_BYTES :], entries(record.BOUND_AGAIN, np.zeros(1))
    to_the_centre = [entries(record.LOWER, centre), entries(record.UPPER, centre), again]
    for region, own, pieces in [
        (box, label, [proof]),
        (safe, 1 - label, [proof]),
        (safe, label, [proof, leaf]),
        (safe, label, [entries(record.BELOW, centre[:1]), leaf]),
        (box, label, [*to_the_centre, leaf]),
    ]:
        with pytest.raises(ProofError):
            check_one(network, region, own, pieces)


@pytest.mark.parametrize(
    ("table", "steps"),
    [
        (load_breast_cancer, [SVC(C=10)]),
        (load_breast_cancer, [PCA(10), SVC()]),
        (load_breast_cancer, [QuadraticDiscriminantAnalysis(reg_param=0.01)]),
        (load_wine, [SVC()]),
        (load_wine, [SVC(kernel="poly", coef0=1)]),
        (load_wine, [OneVsRestClassifier(SVC())]),
        (load_wine, [QuadraticDiscriminantAnalysis(reg_param=0.01)]),
    ],
)
def test_fitted_models_are_decided_and_their_certificates_pass(table, steps, tmp_path):
    cells, labels = table(return_X_y=True, as_frame=True)
    model, rows = make_pipeline(StandardScaler(), *steps).fit(cells, labels), cells[::15]
    assert kernel_sum(load_model(model).scorer)
    given, proof = rows.assign(label=model.predict(rows)), tmp_path / "proof"
    frame = fannet.certify(model, given, max_noise=20, jobs=1, certificate=proof).to_frame()
    assert (frame["status"] == "decided").mean() > 0.9
    assert 0 < frame["tolerance"].min() + 1 < frame["tolerance"].max()
    assert fannet.check(proof, model, given, jobs=1)

    corners = np.random.default_rng(0).choice([-0.01, 0.01], (300, *rows.shape))
    noisy = rows.to_numpy() * (1 + corners * frame["tolerance"].to_numpy(float)[:, None])
    assert (
        model.predict(pd.DataFrame(np.vstack(noisy), columns=rows.columns)).reshape(300, -1)
        == model.predict(rows)
    ).all()


def test_squares_whose_weights_cancel_in_the_sums_are_no_sum_of_kernels():
    """They still round, and by far more than the kernels do."""
    g = Graph()
    squares = g.Mul(g.x, g.x)
    kernels = g.Exp(g.Add(g.MatMul(g.x, g.weights(4, 2)), g.MatMul(squares, np.full((4, 2), -0.5))))
    assert kernel_sum(load_network(g.model(g.MatMul(kernels, g.weights(2, 2))))[0])
    first, second = (g.MatMul(squares, np.ones((4, 2))) for _ in range(2))
    assert not kernel_sum(load_network(g.model(g.Sub(g.Add(kernels, first), second)))[0])


def test_a_cast_that_crosses_the_boundary_is_not_safe():
    """Near 4096 a float32 has steps of 1/2048, so the box's end is cast to beyond itself."""
    g = Graph(("N", 2))
    square = g.Pow(g.Gemm(g.x, np.array([[1.0], [1.0]]), np.array([-4096.0])), np.array(2.0))
    network, run = load_network(g.model(g.Gemm(square, np.array([[-1.0, 1.0]]), [1.0, -1.0])))
    form, end = kernel_sum(network), np.array([[4097 - 1e-5, 0.0]])
    assert form.slip.relative
    assert network.evaluate(end) @ FIRST > 0 >= run(end) @ FIRST
    engine = open_engine("native", network)
    for lower in (end[0], end[0] - [1, 0]):
        query = Query(Box.between(lower, end[0]), Unsafe.outscored(0, 2))
        assert next(engine.decide_each([query]))[1].answer != Answer.PROVEN


def test_the_slip_covers_a_scaler_in_float32():
    g, random = Graph(), np.random.default_rng(0)
    mean, scale = np.float32([5, -300, 0.01, 7000]), np.float32([3, 0.7, -1e-3, 11])
    scaled = g.Mul(g.Sub(g.Div(g.Sub(g.x, mean), scale), np.float32(0.3)), np.float32(1.7))
    scaler, run = load_network(g.model(scaled))
    slip = kernel_sum(load_network(g.model(machine(g, scaled, "POLY")))[0]).slip
    x = mean + scale * random.normal(size=(20_000, 4)) * 10 ** random.uniform(-3, 3, (20_000, 1))
    moved = np.abs((run(x) - scaler.evaluate(x)) * scale / 1.7)
    assert 0.2 < (moved / (slip.relative * np.abs(x) + slip.absolute)).max() <= 1
