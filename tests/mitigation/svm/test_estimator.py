import pickle

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import fannet
from fannet import FairRobustSVC, InputError
from fannet.mitigation.svm.problem import Infeasible
from tests.mitigation.svm.patients import frame, patients

X, Y, SEX = patients()


def fitted(**settings):
    return FairRobustSVC(**settings).fit(X, Y, sensitive_features=SEX)


@parametrize_with_checks([FairRobustSVC(B=0.1)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("C", [0.01, 0.1, 1.0])
def test_the_plain_corner_is_scikit_learns_svm(C):
    peer = SVC(kernel="linear", C=C, tol=1e-9).fit(X, Y)
    ours = fitted(H=np.linalg.norm(peer.coef_))
    assert ours.coef_ == pytest.approx(peer.coef_, abs=1e-3)
    assert ours.intercept_ == pytest.approx(peer.intercept_, abs=1e-2)
    again = SVC(kernel="linear", C=ours.C_, tol=1e-9).fit(X, Y)
    assert again.coef_ == pytest.approx(ours.coef_, abs=1e-3)


def test_a_norm_that_does_not_bind_has_no_finite_c():
    assert np.isinf(fitted(H=100).C_)


@pytest.mark.parametrize("measure", ["DRDP", "DREO"])
@pytest.mark.parametrize(("constraint", "epsilon"), [("linear", 0), ("paper", 1), ("paper", 1.1)])
def test_the_constraint_is_met_as_written(constraint, epsilon, measure):
    model = fitted(B=0.2, epsilon=epsilon, constraint=constraint, measure=measure)
    h, counted = model.decision_function(X), (Y == 1) | (measure == "DRDP")
    a, b = (0.2 - h[counted & (sex == SEX)] for sex in "mf")
    sides = [np.maximum(0, 1 + p).mean() - np.minimum(1, q).mean() for p, q in ((a, b), (b, a))]
    value = max(sides) if constraint == "paper" else abs(a.mean() - b.mean())
    assert value == pytest.approx(epsilon, abs=1e-4)
    assert model.constraint_value_ == pytest.approx(value)


def test_fairness_narrows_the_true_gap():
    assert fitted(B=0.2, epsilon=0).figures_.drdp < fitted(B=0.2).figures_.drdp / 2


def test_every_pair_of_several_groups_is_constrained():
    groups = np.column_stack([SEX, X[:, 1] > 0.5])
    scores = FairRobustSVC(epsilon=0.1).fit(X, Y, sensitive_features=groups).decision_function(X)
    means = [scores[(groups == own).all(axis=1)].mean() for own in np.unique(groups, axis=0)]
    assert len(means) == 4
    assert np.ptp(means) == pytest.approx(0.1, abs=1e-5)


def test_naming_the_first_class_positive_mirrors_the_model():
    settings = {"B": 0.2, "epsilon": 1.1, "constraint": "paper", "measure": "DREO"}
    mirrored = FairRobustSVC(positive=0, **settings).fit(X, 1 - Y, sensitive_features=SEX)
    assert mirrored.coef_ == pytest.approx(-fitted(**settings).coef_)
    assert mirrored.l2_figures(X, 1 - Y, SEX) == fitted(**settings).figures_


@pytest.mark.parametrize(("constraint", "epsilon", "least"), [("paper", 0.3, 1), ("linear", -1, 0)])
def test_an_infeasible_problem_gives_the_least_feasible_epsilon(constraint, epsilon, least):
    with pytest.raises(Infeasible, match=f"least feasible ε is {least} ") as caught:
        fitted(epsilon=epsilon, constraint=constraint)
    assert pickle.loads(pickle.dumps(caught.value)).least_epsilon == least


def test_epsilon_without_groups_is_refused():
    with pytest.raises(InputError, match="sensitive_features"):
        FairRobustSVC(epsilon=0.1).fit(X, Y)


@pytest.mark.parametrize("bad", [{"H": 0}, {"B": -1}, {"measure": "x"}, {"positive": "ill"}])
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        fitted(**bad)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_pass_through_a_pipeline_and_a_grid_search(routing):
    pipeline = Pipeline([("scale", StandardScaler()), ("svm", FairRobustSVC(B=0.1, epsilon=0))])
    search = GridSearchCV(pipeline, {"svm__H": [0.5, 2]}, cv=2, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X, Y, **{"sensitive_features" if routing else "svm__sensitive_features": SEX})
    scores = search.decision_function(X)
    assert scores[SEX == "m"].mean() == pytest.approx(scores[SEX == "f"].mean(), abs=1e-5)


def test_a_fitted_pipeline_can_be_certified():
    table = frame(rows=40).drop(columns="sex")
    cells, labels = table.drop(columns="label"), table["label"]
    pipeline = Pipeline([("scale", StandardScaler()), ("svm", FairRobustSVC())]).fit(cells, labels)
    assert fannet.certify(pipeline, table, jobs=1).accuracy == pipeline.score(cells, labels)


def test_balanced_classes_give_scikit_learns_balanced_svm():
    cells, sick, _ = patients(rows=300)
    kept = (sick == 0) | (np.arange(300) % 4 == 0)
    cells, sick = cells[kept], sick[kept]
    model = FairRobustSVC(H=0.8, balanced=True).fit(cells, sick)
    peer = SVC(kernel="linear", C=model.C_, class_weight="balanced", tol=1e-8).fit(cells, sick)
    assert model.decision_function(cells) == pytest.approx(peer.decision_function(cells), abs=0.01)
    assert not FairRobustSVC().balanced
