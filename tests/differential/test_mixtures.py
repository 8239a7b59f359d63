"""Bins, quantiles, votes and wrappers over trees: proofs against the object's own `predict`."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble as en
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import fannet
from fannet.importers.loading import load_model
from tests.differential.attacks import attacks_off
from tests.differential.scan import scan, seeds

LINEAR, SCALE = LogisticRegression(), pre.StandardScaler()
FOREST = en.RandomForestClassifier(5, max_depth=4, random_state=0)
BOOSTED = en.GradientBoostingClassifier(n_estimators=4, max_depth=2, random_state=0)
NETWORK = MLPClassifier((4,), solver="lbfgs", max_iter=20, random_state=0)
MIXED = [("forest", FOREST), ("linear", make_pipeline(SCALE, LINEAR)), ("bayes", GaussianNB())]


def on_two(step):
    return make_column_transformer((step, [0, 2]), remainder="passthrough")


KINDS = {
    "quantile": [pre.QuantileTransformer(n_quantiles=40), LINEAR],
    "normal": [pre.QuantileTransformer(n_quantiles=40, output_distribution="normal"), NETWORK],
    "spline": [pre.SplineTransformer(n_knots=3), LINEAR],
    "spline-beyond": [
        pre.SplineTransformer(3, 2, extrapolation="continue", include_bias=False),
        LINEAR,
    ],
    "bins": [pre.KBinsDiscretizer(), LINEAR],
    "some-bins": [on_two(pre.KBinsDiscretizer(encode="ordinal")), SCALE, NETWORK],
    "binarizer": [on_two(pre.Binarizer(threshold=4.0)), LINEAR],
    "zero-missing": [SimpleImputer(missing_values=0, add_indicator=True), SCALE, LINEAR],
    "zero-flag": [make_union(SCALE, MissingIndicator(missing_values=0, features="all")), LINEAR],
    "zero-trees": [SimpleImputer(missing_values=0), FOREST],
    "svc": [SCALE, SVC()],
    "linear-svc": [SVC(kernel="linear")],
    "svc-breaks-ties": [SCALE, SVC(kernel="poly", degree=2, coef0=1, break_ties=True)],
    "isotonic": [SCALE, CalibratedClassifierCV(LinearSVC(), method="isotonic", cv=2)],
    "isotonic-forest": [CalibratedClassifierCV(FOREST, method="isotonic", cv=2)],
    "sigmoid-boosted": [SCALE, CalibratedClassifierCV(BOOSTED, cv=2)],
    "soft": [en.VotingClassifier([*MIXED, ("boosted", BOOSTED)], voting="soft")],
    "hard": [en.VotingClassifier([*MIXED, ("svc", SVC())], weights=[2, 1, 1, 2])],
    "bagged-trees": [SCALE, en.BaggingClassifier(n_estimators=4, max_features=2, random_state=0)],
    "bagged-votes": [SCALE, en.BaggingClassifier(LinearSVC(), 3, random_state=0)],
    "stacking": [en.StackingClassifier(MIXED, FOREST, cv=2, passthrough=True)],
    "stacked-labels": [en.StackingClassifier(MIXED, cv=2, stack_method="predict")],
    "pca-trees": [SCALE, PCA(2), BOOSTED],
    "log-trees": [pre.FunctionTransformer(np.log1p), SCALE, FOREST],
    "root-trees": [SimpleImputer(), on_two(pre.FunctionTransformer(np.sqrt)), BOOSTED],
    "power-trees": [SCALE, pre.PowerTransformer(), en.HistGradientBoostingClassifier(max_iter=4)],
    "box-cox-trees": [pre.MinMaxScaler((1, 9)), pre.PowerTransformer("box-cox"), FOREST],
    "falling-trees": [pre.MinMaxScaler((1, 2)), pre.FunctionTransformer(np.reciprocal), FOREST],
    "square-trees": [SCALE, pre.FunctionTransformer(np.square), FOREST],
    "rank-trees": [pre.QuantileTransformer(n_quantiles=40), FOREST],
    "normal-trees": [
        SCALE,
        pre.QuantileTransformer(n_quantiles=40, output_distribution="normal"),
        en.AdaBoostClassifier(n_estimators=4),
    ],
    "log-bins": [pre.FunctionTransformer(np.log1p), pre.KBinsDiscretizer(), NETWORK],
    "log-calibrated": [pre.FunctionTransformer(np.log1p), CalibratedClassifierCV(FOREST, cv=2)],
    "tied-member": [
        en.VotingClassifier(
            [("even", clone(FOREST).set_params(n_estimators=2, max_depth=None)), *MIXED[1:]]
        )
    ],
    "product-trees": [
        pre.PolynomialFeatures(),
        DecisionTreeClassifier(max_depth=4, random_state=0),
    ],
    "binned-trees": [pre.KBinsDiscretizer(encode="ordinal"), FOREST],
}


def fitted(kind, seed):
    """Column `c` holds whole numbers, often 0, so rows lie exactly on thresholds."""
    random = np.random.default_rng(seed)
    labels = np.arange(120) % (3 if "svc" in kind else 2 + seed % 2)
    cells = np.abs(random.normal(3 + labels[:, None] * [1.2, -0.6, 1.0], 1.2))
    cells[:, 2] = cells[:, 2].round() * (random.random(120) > 0.15)
    table = pd.DataFrame(cells.round(2), columns=["a", "b", "c"])
    if kind.endswith("-trees") and seed % 3 == 2:
        table = table.astype("float32")
    with warnings.catch_warnings(action="ignore"):
        return clone(make_pipeline(*KINDS[kind])).fit(table, labels), table


@pytest.mark.parametrize("seed", seeds(len(KINDS)))
def test_proofs_hold_in_the_object_and_pass_the_check(seed, tmp_path):
    kind = list(KINDS)[seed % len(KINDS)]
    model, table = fitted(kind, seed + seed // len(KINDS))
    rows = table[:6]
    labels = model.predict(rows)
    file, cells = tmp_path / "model.onnx", tmp_path / "rows.parquet"
    fannet.to_onnx(model, file, sample=rows)
    rows.assign(label=labels).to_parquet(cells)
    options = {"label": "label", "max_noise": 30, "jobs": 1, "grid": seed % 5 == 4}
    result = fannet.certify(file, cells, certificate=tmp_path / "proof", **options).to_frame()
    assert fannet.check(tmp_path / "proof", file, cells, jobs=1)
    assert result["status"].isin(["decided", "tie"]).sum() >= 4, f"{kind}\n{result}"

    with attacks_off():
        unattacked = fannet.certify(file, cells, timeout=1, **options).to_frame()
    levels = np.maximum(result["tolerance"].fillna(0), unattacked["tolerance"].fillna(0))
    assert levels.any()
    copies, found = scan(model.predict, rows, levels, list(rows), "relative")
    if not options["grid"]:
        assert (found == labels[copies.index].astype(str)).all(), kind
    loaded = load_model(model, sample=rows)
    loaded.check_agreement(loaded.encode(np.vstack([table, copies[::7]])))
