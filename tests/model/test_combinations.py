"""Models that mix trees, steps and networks: exact thresholds, ties, records and refusals."""

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVC

import fannet
from fannet.engines.protocol import Answer, Query, Unsafe
from fannet.engines.registry import open_engine
from fannet.errors import InputError
from fannet.importers.loading import load_model
from fannet.model.forest.forest import LEAF, Forest
from fannet.model.graph.graph import Graph
from fannet.model.graph.steps import Affine
from fannet.proofs import record
from fannet.proofs.combination.tracing import trace_cuts
from fannet.regions.box import Box
from tests.differential.scan import check_proofs
from tests.proofs.checking import check_all

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

RANDOM = np.random.default_rng(0)
THREE = np.arange(120) % 3
TWO = np.minimum(THREE, 1)
CELLS = pd.DataFrame(
    np.abs(RANDOM.normal(4 + THREE[:, None] * [1.0, -1.0], 1.0)).round(1) + 0.1, columns=["a", "b"]
)


def forest():
    return RandomForestClassifier(5, max_depth=3, random_state=0)


def vote(*members, **settings):
    members = members or (forest(), LogisticRegression())
    return VotingClassifier([(str(n), own) for n, own in enumerate(members)], **settings)


def beside(values):
    """Rows that hold each value, and the floats on each side of it."""
    near = np.vstack([np.nextafter(values, -np.inf), values, np.nextafter(values, np.inf)])
    return pd.DataFrame(near, columns=CELLS.columns)


@pytest.mark.parametrize("step", [KBinsDiscretizer(), QuantileTransformer(n_quantiles=120)])
def test_a_jump_is_at_the_very_float_at_which_the_object_jumps(step):
    model = make_pipeline(step, LogisticRegression()).fit(CELLS, TWO)
    loaded, rows = load_model(model), beside(CELLS.to_numpy())
    scores = loaded.scorer.evaluate(rows.to_numpy())
    assert np.allclose(scores[:, 1], model.decision_function(rows), atol=1e-5)
    assert loaded.scorer.rounding_reach(rows.to_numpy()).max() < 1e-4
    assert loaded.scorer.family == (
        "forest" if isinstance(step, KBinsDiscretizer) else "combination"
    )


def test_a_member_keeps_thresholds_that_are_training_values():
    boosted = pytest.importorskip("xgboost").XGBClassifier(n_estimators=4, n_jobs=1)
    members = vote(boosted, LogisticRegression(), voting="soft")
    model = make_pipeline(StandardScaler(), members).fit(CELLS, TWO)
    rows = beside(CELLS.to_numpy())
    loaded = load_model(model)
    scores = loaded.scorer.evaluate(loaded.encode(rows.to_numpy()))
    assert np.allclose(scores, model.predict_proba(rows), atol=1e-5)


def test_normal_quantiles_allow_for_their_table():
    step = QuantileTransformer(n_quantiles=50, output_distribution="normal")
    model = make_pipeline(step, LogisticRegression()).fit(CELLS, TWO)
    scorer = load_model(model).scorer
    rows = CELLS + RANDOM.uniform(0, 1e-3, CELLS.shape)
    lead = scorer.evaluate(rows.to_numpy())[:, 1]
    reach = scorer.rounding_reach(rows.to_numpy())[:, 1]
    assert (np.abs(lead - model.decision_function(rows)) <= reach).all()
    assert reach.min() > 2e-5 * np.abs(model[-1].coef_).sum()


def test_stacked_trees_allow_for_a_score_that_the_object_does_not_round():
    """This SVC is so flat that one float32 stands for a wide stretch of its inputs."""
    members = [("flat", SVC(gamma=1e-7).fit(CELLS, TWO))]
    final = HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=5)
    model = StackingClassifier(members, final, cv="prefit").fit(CELLS, TWO)
    scorer, points = load_model(model).scorer, np.linspace([3.0, 5.0], [6.0, 2.0], 500)
    lead = np.diff(scorer.evaluate(points))[:, 0]
    own = model.decision_function(pd.DataFrame(points, columns=CELLS.columns))
    assert np.ptp(own) > 0.1
    assert (np.abs(lead - own) <= scorer.rounding_reach(points).sum(axis=1)).all()


def test_a_prefit_member_is_stacked_by_its_own_labels():
    labels = np.array([0, 1, 5])[THREE]
    members = [("prefit", LogisticRegression().fit(CELLS, labels))]
    model = StackingClassifier(members, cv="prefit", stack_method="predict").fit(CELLS, labels)
    scores = load_model(model).scorer.evaluate(CELLS.to_numpy())
    assert np.allclose(scores, model.decision_function(CELLS), atol=1e-4)


def test_a_point_on_many_thresholds_has_no_input_to_move():
    count, stump = 6, np.arange(6).repeat(3)
    features = Affine(
        operator="Gemm",
        sources=(0,),
        weight=np.ones((count, 1)),
        bias=np.zeros(count),
        absolute_error=1e-6,
    )
    is_split = np.tile([True, False, False], count)
    trees = Forest(
        operator="TreeEnsemble",
        sources=(0, 1),
        inputs=1 + count,
        roots=3 * np.arange(count),
        feature=np.where(is_split, stump + 1, LEAF),
        cut=np.ones(3 * count),
        left=np.where(is_split, 3 * stump + 1, np.tile([0, 0, 1], count)),
        right=3 * stump + 2,
        leaves=np.eye(2),
        base=np.array([0.5, 0.0]),
        allowance=np.zeros(2),
    )
    engine = open_engine("native", Graph(1, (features, trees)))
    query = Query(Box.between(np.ones(1), np.ones(1)), Unsafe.outscored(0, 2), seconds=30)
    ((_, reply),) = engine.decide_each([query])
    assert reply.answer == Answer.CLOSE
    with engine._workspaces.borrowed() as space:
        (state,) = space.path.state
    assert state["patience"] < 380  # It counts down from 400 once a node is stuck.
    assert state["random"] == 0  # No input was drawn to be changed.


def test_members_read_blanks_and_categories_in_their_own_ways():
    table = CELLS.assign(b=CELLS["b"].mask(np.arange(120) % 4 == 0), c=np.where(THREE, "x", "y"))
    table.loc[::5, "c"] = "z"

    def member(numbers, last):
        columns = make_column_transformer((numbers, ["a", "b"]), (OneHotEncoder(), ["c"]))
        return make_pipeline(columns, last)

    members = member("passthrough", forest()), member(SimpleImputer(), LogisticRegression())
    model = vote(*members, voting="soft").fit(table, TWO)
    assert check_proofs(model, model.predict, table[:8], ["a", "b"], max_noise=60) >= 8


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (SVC(), THREE),
        (SVC(kernel="linear", probability=True), THREE),
        (CalibratedClassifierCV(forest(), cv=2), TWO),
        (CalibratedClassifierCV(forest(), cv=2, method="isotonic"), TWO),
        (vote(voting="soft", flatten_transform=False), TWO),
    ],
)
def test_the_exports_of_skl2onnx_are_proven_as_they_run(model, labels):
    graph = to_onnx(model.fit(CELLS.to_numpy(), labels), CELLS.to_numpy(np.float32))
    loaded = load_model(graph)

    def predict(rows):
        return loaded.predict(loaded.encode(rows.to_numpy()))

    assert check_proofs(graph, predict, CELLS[:6], ["a", "b"], max_noise=40) >= 5


def test_a_vote_that_can_only_be_tied_is_a_tie():
    def on(column):
        picked = make_column_transformer(("passthrough", [column]))
        return make_pipeline(picked, LogisticRegression())

    model = vote(on("a"), on("b")).fit(CELLS, TWO)
    row = pd.DataFrame({"a": [8.0], "b": [0.2], "label": [1]})
    (found,) = fannet.certify(model, row, max_noise=90).to_frame().itertuples()
    member = model.estimators_[0][-1]
    assert found.status == "tie"
    assert found.tolerance == int(100 * (1 + member.intercept_[0] / member.coef_[0, 0] / 8))


def test_a_box_that_reaches_the_logarithm_of_zero_is_not_safe():
    model = make_pipeline(FunctionTransformer(np.log), forest()).fit(CELLS, TWO)
    box = Box.between(np.array([7.0, 0.0]), np.array([8.0, 0.5]))
    engine = open_engine("native", load_model(model).scorer)
    ((_, reply),) = engine.decide_each([Query(box, Unsafe.outscored(1, 2), seconds=30)])
    assert reply.answer == Answer.UNKNOWN


def test_the_checker_takes_no_false_or_partial_record():
    boosted = GradientBoostingClassifier(n_estimators=3, random_state=0)
    scorer = load_model(vote(boosted, LogisticRegression(), voting="soft").fit(CELLS, TWO)).scorer
    safe, wide = (
        Box.between(np.array([low, 1.0]), np.array([8.0, high])) for low, high in [(6, 2), (1, 7)]
    )
    query = Query(safe, Unsafe.outscored(1, 2), seconds=30, record=True)
    ((_, reply),) = open_engine("native", scorer).decide_each([query])

    def faults(box, label, written):
        return check_all(scorer, [box], [label], [written]).faults

    def split(cut):
        return record.pack(np.array([record.ABOVE]), np.array([cut]))

    assert not faults(safe, 1, reply.proof)
    assert not faults(safe, 1, split(7.0) + 2 * reply.proof)
    assert "not shown to be safe" in faults(safe, 0, reply.proof)[0]
    assert "not shown to be safe" in faults(wide, 1, reply.proof)[0]
    assert "leaves a part" in faults(safe, 1, split(7.0) + reply.proof)[0]
    assert "outside its node" in faults(safe, 1, split(9.0) + 2 * reply.proof)[0]


@pytest.mark.parametrize("engine", ["smt", "smv"])
def test_the_solvers_refuse_a_combination(engine):
    with pytest.raises(InputError, match="takes no combination"):
        open_engine(engine, load_model(vote().fit(CELLS, TWO)).scorer)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(SplineTransformer(extrapolation="periodic"), SVC()), "SplineTransformer"),
        (vote(SVC(probability=True), forest(), voting="soft"), "probabilities of SVC"),
    ],
)
def test_what_is_left_is_refused_by_name(model, message):
    with pytest.raises(InputError, match=f"{message}.*--engine search"):
        load_model(model.fit(CELLS, THREE))


@pytest.mark.parametrize("first", [None, FunctionTransformer(np.log)])
@pytest.mark.parametrize(
    ("age", "ends_at", "status"), [(25.0, 20, "tie"), (40.0, 25, "borderline")]
)
def test_a_level_that_ends_on_a_bins_edge_breaks_only_if_the_edge_does(
    first, age, ends_at, status, tmp_path
):
    ages = pd.DataFrame({"age": np.arange(10.0, 51)})
    bins = KBinsDiscretizer(2, encode="onehot-dense")
    model = make_pipeline(first, bins, LogisticRegression()).fit(ages, 1 * (ages["age"] >= 30))
    row = pd.DataFrame({"age": [age], "label": [int(age >= 30)]})
    (found,) = fannet.certify(model, row, certificate=tmp_path / "proof").to_frame().itertuples()
    assert (found.status, found.tolerance) == (status, ends_at - 1)
    assert (model.predict(pd.DataFrame({"age": [30.0]})) != row["label"]).all() == (status == "tie")
    checked = fannet.check(tmp_path / "proof", model, row)
    assert checked and checked.figures.possible.tolist() == [ends_at - (status == "tie")]


def test_a_limit_on_the_edge_of_a_bin_is_no_tie():
    ages = pd.DataFrame({"age": np.arange(10.0, 51)})
    model = make_pipeline(KBinsDiscretizer(2), LogisticRegression()).fit(ages, ages["age"] >= 30)
    row = pd.DataFrame({"age": [32.0], "label": [True]})
    sheet = pd.DataFrame({"feature": ["age"], "noise": ["50%"], "min": [30]})
    (found,) = fannet.certify(model, row, noise_file=sheet).to_frame().itertuples()
    assert found.status != "tie"


def test_a_member_whose_own_vote_ties_ends_the_search(tmp_path):
    table = pd.DataFrame({"a": np.arange(1.0, 21)})
    trees = RandomForestClassifier(2, max_depth=1, bootstrap=False)
    model = vote(trees, LogisticRegression(), weights=[2, 1]).fit(table, 1 * (table["a"] > 10))
    model.estimators_[0].estimators_[0].tree_.threshold[0] = 6.02  # They disagree up to 10.5.
    row = pd.DataFrame({"a": [5.0], "label": [0]})
    result = fannet.certify(model, row, max_noise=60, certificate=tmp_path / "proof")
    (found,) = result.to_frame().itertuples()
    assert (found.status, found.tolerance) == ("borderline", 20)
    assert fannet.check(tmp_path / "proof", model, row)


@pytest.mark.parametrize("blank", [False, True])
def test_trees_after_an_imputer_and_a_logarithm_are_traced(blank):
    model = make_pipeline(SimpleImputer(), FunctionTransformer(np.log), forest()).fit(CELLS, TWO)
    rows = CELLS[:6].assign(b=np.nan) if blank else CELLS[:6]
    loaded = load_model(model)
    traced, points = trace_cuts(loaded.scorer), loaded.encode(rows.to_numpy())
    assert traced.graph.family == "forest"
    assert np.diff(traced.bands[:2], axis=0).max() < 1e-9
    assert (traced.covers(Box.between(0.9 * points, points))[1] != blank).all()
    assert check_proofs(model, model.predict, rows, ["a"], features=["a"], max_noise=60) >= 6


MONOTONE = [
    *map(FunctionTransformer, [np.log, np.log1p, np.log10, np.sqrt, np.reciprocal, np.expm1]),
    PowerTransformer(),
    PowerTransformer("box-cox"),
    make_pipeline(StandardScaler(), PowerTransformer(standardize=False), StandardScaler()),
    QuantileTransformer(n_quantiles=50),
    QuantileTransformer(n_quantiles=50, output_distribution="normal"),
]


@pytest.mark.parametrize("step", MONOTONE, ids=str)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_at_the_ends_of_each_band_the_object_and_its_export_go_as_traced(step, dtype):
    """The bins' edges are training values, and every one of them changes the score."""
    table = CELLS[["a"]].astype(dtype)
    bins = KBinsDiscretizer(12, encode="ordinal")
    model = make_pipeline(clone(step), bins, LogisticRegression()).fit(table, TWO)
    loaded = load_model(model, sample=table)
    traced = trace_cuts(loaded.scorer)
    ends = traced.bands[:2].reshape(-1, 1)
    assert len(ends) >= 10
    risk = 1 / (1 + np.exp(-traced.graph.evaluate(ends)[:, 1]))
    own = model.predict_proba(pd.DataFrame(ends.astype(dtype), columns=["a"]))
    assert np.allclose(own[:, 1], risk, atol=1e-5)
    assert np.allclose(loaded.probabilities(ends)[:, 1], risk, atol=1e-5)
