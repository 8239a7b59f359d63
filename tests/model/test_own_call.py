"""A proof is about the user's own call on their own table, with the types that its columns have."""

import functools
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import FeatureUnion, make_pipeline, make_union
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
)
from xgboost import XGBClassifier

import fannet
from fannet.data import scaler as scalers
from fannet.errors import DisagreementError, InputError
from fannet.importers.fitted import estimators
from fannet.importers.loading import load_model, load_network
from fannet.model import columns
from fannet.model.original import Caller
from fannet.model.runtime import open_session
from fannet.study import inputs
from tests.model.graphs import Graph

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

RANDOM, ROWS = np.random.default_rng(0), 200
TABLE = pd.DataFrame(
    {
        "age": RANDOM.integers(20, 90, ROWS).astype(float),
        "bp": RANDOM.normal(120, 15, ROWS).round(),
        "creat": RANDOM.lognormal(0, 0.4, ROWS).round(1),
        "grade": RANDOM.integers(1, 5, ROWS).astype(float),
    }
)
RISK = (TABLE.age - 55) / 20 + (TABLE.bp - 120) / 20 + 2 * np.log(TABLE.creat) + TABLE.grade % 2
LABELS = (RISK + RANDOM.normal(0, 0.5, ROWS) > 0.5).to_numpy().astype(int)
FRAMES = {
    "float32": TABLE.astype("float32"),
    "small integers": TABLE.astype({"age": "int8", "bp": "int16", "creat": "f4", "grade": "u1"}),
    "mixed": TABLE.astype({"age": "int64", "creat": "float32"}),
    "nullable": TABLE.astype({"age": "Int64", "creat": "Float32"}),
}
QUICK = {"label": LABELS, "features": ["bp"], "max_noise": 5, "jobs": 1}


def trees():
    return XGBClassifier(n_estimators=10, max_depth=3, n_jobs=1)


def bins():
    return make_pipeline(KBinsDiscretizer(10, encode="onehot-dense"), LogisticRegression())


def assert_about(call, result, table):
    """Rows are right exactly where `call` says so, and stay right as far as they are proven."""
    rows = result.to_frame()
    right = call(table) == LABELS
    assert ((rows.status != "misclassified") == right).all()
    assert (rows.tolerance > 0).mean() > 0.4
    kind = np.result_type(getattr(table.bp.dtype, "numpy_dtype", table.bp.dtype), np.float32)
    for share in np.linspace(-1, 1, 7):
        factor = 1 + share * rows.tolerance.fillna(0).to_numpy(float) / 100
        noisy = table.assign(bp=(table.bp.to_numpy(float) * factor).astype(kind))
        assert (call(noisy) == LABELS)[right].all()


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler, RobustScaler, MaxAbsScaler])
def test_a_scaler_before_trees_rounds_as_on_the_users_frame(scaler, frame):
    table = FRAMES[frame]
    model = make_pipeline(scaler(), trees()).fit(table, LABELS)
    assert_about(model.predict, fannet.certify(model, table, **QUICK), table)


@pytest.mark.parametrize("fitted_on", [TABLE, FRAMES["float32"]], ids=["float64", "float32"])
@pytest.mark.parametrize(
    "steps",
    [
        lambda: [
            make_column_transformer(
                (Binarizer(threshold=1.1), ["creat"]), remainder=MinMaxScaler()
            ),
            LogisticRegression(),
        ],
        lambda: [SimpleImputer(missing_values=1.1), LGBMClassifier(n_estimators=5, verbose=-1)],
        lambda: [MinMaxScaler(clip=True), SelectKBest(k=3), StandardScaler(), bins()],
        lambda: [
            make_union(StandardScaler(), "passthrough").set_params(
                transformer_weights={"standardscaler": 0.3}
            ),
            trees(),
        ],
        lambda: [QuantileTransformer(n_quantiles=20), LogisticRegression()],
        lambda: [PCA(3, whiten=True), LogisticRegression()],
        lambda: [PowerTransformer(), GaussianNB()],
    ],
)
def test_other_steps_on_float32(steps, fitted_on):
    table = FRAMES["float32"]
    model = make_pipeline(*steps()).fit(fitted_on, LABELS)
    assert_about(model.predict, fannet.certify(model, table, **QUICK), table)


@pytest.mark.parametrize(
    "final",
    [lambda: make_pipeline(StandardScaler(), trees()), trees, GaussianNB],
    ids=["scaled trees", "trees", "bayes"],
)
@pytest.mark.parametrize(
    "member", [LogisticRegression(), RandomForestClassifier(2, random_state=0)]
)
def test_a_stack_that_passes_float32_through(member, final):
    table = FRAMES["float32"]
    model = StackingClassifier([("a", member)], final(), cv=2, passthrough=True).fit(table, LABELS)
    rows = fannet.certify(model, table, **QUICK).to_frame()
    assert ((rows.status != "misclassified") == (model.predict(table) == LABELS)).all()
    assert (rows.tolerance > 0).any()


@pytest.mark.parametrize(("frame", "weight"), [("mixed", 0.3), ("float32", np.float64(0.3))])
def test_a_weight_that_rounds_otherwise_on_a_frame_than_on_an_array_is_refused(frame, weight):
    table = FRAMES[frame]
    first = make_union("passthrough").set_params(transformer_weights={"passthrough": weight})
    with pytest.raises(InputError, match="the weight of the part 'passthrough'"):
        fannet.certify(make_pipeline(first, trees()).fit(table, LABELS), table, **QUICK)
    model = make_pipeline(first, LogisticRegression()).fit(table, LABELS)
    assert_about(model.predict, fannet.certify(model, table, **QUICK), table)


@pytest.mark.parametrize("empty", [MissingIndicator(), SelectKBest(k=0)], ids=["flags", "selector"])
@pytest.mark.parametrize("weights", [None, {"empty": 2.0}])
def test_a_branch_that_gives_no_columns(empty, weights):
    def fitted(final, table):
        parts = [("scaled", StandardScaler()), ("empty", clone(empty))]
        first = FeatureUnion(parts, transformer_weights=weights)
        return make_pipeline(first, final).fit(table, LABELS)

    narrow = FRAMES["float32"]
    for final, table in [(trees(), TABLE), (LogisticRegression(), narrow)]:
        model = fitted(final, table)
        assert_about(model.predict, fannet.certify(model, table, **QUICK), table)
    with pytest.raises(InputError, match="a part of the FeatureUnion gives no columns"):
        fannet.certify(fitted(trees(), narrow), narrow, **QUICK)


BAYES_KEEPS_FLOAT32 = GaussianNB().fit(FRAMES["float32"], LABELS).theta_.dtype == np.float32
bayes_keeps_float32 = pytest.mark.skipif(
    not BAYES_KEEPS_FLOAT32, reason="this scikit-learn fits naive Bayes in float64"
)


@bayes_keeps_float32
def test_naive_bayes_on_float32_is_proven_by_its_label_alone():
    table, bayes = FRAMES["float32"], GaussianNB().fit(FRAMES["float32"], LABELS)
    far = table.assign(bp=table.bp * np.float32(3))
    assert np.abs(bayes.predict_proba(far).sum(axis=1) - 1).max() > 2e-6
    rows = fannet.certify(bayes, far, **QUICK).to_frame()
    assert ((rows.status != "misclassified") == (bayes.predict(far) == LABELS)).all()

    wrapped = FixedThresholdClassifier(bayes, threshold=0.999).fit(table, LABELS)
    vote = VotingClassifier([("a", bayes), ("b", trees())], voting="soft").fit(table, LABELS)
    loaded = load_model(bayes, sample=table)
    for model, threshold in ((bayes, 0.999), (loaded, 0.999), (wrapped, None), (vote, None)):
        with pytest.raises(InputError, match=r"GaussianNB .* astype"):
            fannet.certify(model, table, threshold=threshold, **QUICK)
        if model is not loaded:
            assert fannet.certify(model, TABLE, threshold=threshold, **QUICK).to_frame().size


@bayes_keeps_float32
def test_naive_bayes_on_float32_has_no_proven_bands():
    table, bayes = FRAMES["float32"], GaussianNB().fit(FRAMES["float32"], LABELS)
    with pytest.raises(InputError, match=r"GaussianNB .* of bands"):
        fannet.predict(bayes, table, at=1, bands=[0.999])


def test_a_stack_of_xgboost_alone_is_float32_on_any_table():
    members = [("a", pytest.importorskip("xgboost").XGBClassifier(n_estimators=3, max_depth=2))]
    bayes = StackingClassifier(members, GaussianNB(), cv=2).fit(TABLE, LABELS)
    assert bayes.transform(TABLE).dtype == np.float32
    if BAYES_KEEPS_FLOAT32:
        with pytest.raises(InputError, match="GaussianNB"):
            fannet.certify(bayes, TABLE, threshold=0.999, **QUICK)
    for final in (LogisticRegression(), make_pipeline(StandardScaler(), trees())):
        model = StackingClassifier(members, final, cv=2).fit(TABLE, LABELS)
        rows = fannet.certify(model, TABLE, **QUICK).to_frame()
        assert ((rows.status != "misclassified") == (model.predict(TABLE) == LABELS)).all()


def test_an_array_keeps_its_type_too():
    cells = TABLE.to_numpy(np.float32)
    model = make_pipeline(StandardScaler(), trees()).fit(cells, LABELS)
    rows = fannet.certify(model, cells, label=LABELS, max_noise=1, jobs=1).to_frame()
    assert ((rows.status != "misclassified") == (model.predict(cells) == LABELS)).all()


def test_a_predictor_answers_each_frame_as_the_object_does():
    model = make_pipeline(StandardScaler(), trees()).fit(FRAMES["float32"], LABELS)
    predictor = fannet.Predictor(model, at=1, features=["bp"], jobs=1)
    own = [model.predict(table).tolist() for table in (TABLE, FRAMES["float32"])]
    assert own[0] != own[1]
    for table, labels in zip((TABLE, FRAMES["float32"]), own, strict=True):
        assert [int(row["predicted"]) for row in predictor.predict(table).rows] == labels


@pytest.mark.parametrize("saved", [False, True], ids=["object", "file"])
@pytest.mark.parametrize("frame", [TABLE, FRAMES["float32"]], ids=["float64", "float32"])
@pytest.mark.parametrize("scaler", [MinMaxScaler((-1, 1)), StandardScaler()], ids=repr)
def test_an_outside_scaler_is_its_own_transform(scaler, frame, saved, tmp_path):
    model = bins().fit(scaler.fit_transform(frame), LABELS)
    given, path = fannet.to_onnx(model) if saved else model, tmp_path / "run.cert"
    result = fannet.certify(given, frame, scaler=scaler, certificate=path, **QUICK)
    assert_about(lambda table: model.predict(scaler.transform(table)), result, frame)
    assert fannet.check(path, given, frame.assign(label=LABELS), jobs=1)


def test_the_check_alone_stops_a_frame_that_is_taken_for_float64(monkeypatch):
    for module in (estimators, inputs):
        monkeypatch.setattr(module, "narrow_dtypes", lambda dtypes: None)
    monkeypatch.setattr(
        estimators, "plain_dtypes", lambda _: columns.Dtypes((np.dtype(float),) * 4)
    )
    table = FRAMES["float32"]
    with pytest.raises(DisagreementError, match="own predict disagree"):
        fannet.certify(make_pipeline(StandardScaler(), trees()).fit(table, LABELS), table, **QUICK)


@pytest.mark.parametrize("outside", ["fitted", "table", "none"])
@pytest.mark.parametrize("saved", [False, True], ids=["object", "file"])
def test_a_float32_column_holds_a_noisy_value_rounded(outside, saved, tmp_path):
    """1 less 5% is 0.95, just above the cut. But the column then holds 0.94999999, under it."""
    cells = pd.DataFrame({"creat": [0.9, 1.0, 0.95 - 5e-9, 0.95 - 1e-9] * 5, "bp": 120.0})
    labels, scaler = np.array([0, 1, 0, 1] * 5), StandardScaler().fit(cells)
    trees = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=1)
    model = trees.fit(cells if outside == "none" else scaler.transform(cells), labels)
    constants = dict(zip(cells, zip(scaler.mean_, scaler.scale_, strict=True), strict=True))
    given = {"fitted": scaler, "table": constants, "none": None}[outside]

    def call(rows):
        return model.predict(rows if outside == "none" else scaler.transform(rows))

    for kind, tolerance in (("float64", 5), ("float32", 4), ("Float32", 4), (">f4", 4)):
        rows = cells[:2].astype({"creat": kind})
        assert call(cells[2:3].assign(creat=0.95).astype(rows.dtypes)) == (tolerance == 5)
        proven = fannet.to_onnx(model) if saved else model
        options = {"label": labels[:2], "scaler": given, "features": ["creat"], "jobs": 1}
        result = fannet.certify(proven, rows, certificate=tmp_path / "run.cert", **options)
        assert result.to_frame().tolerance[1] == tolerance
        assert fannet.check(tmp_path / "run.cert", proven, rows.assign(label=labels[:2]), jobs=1)
        answers = fannet.predict(proven, rows, scaler=given, features=["creat"], at=5, jobs=1)
        assert answers.rows[1]["stable"] == (tolerance == 5)
        if outside == "none" and not saved:
            searched = fannet.certify(model, rows, engine="search", **options)
            assert searched.to_frame().tolerance_at_most[1] == tolerance


@pytest.mark.parametrize("saved", [False, True], ids=["object", "file"])
@pytest.mark.parametrize("kind", ["float16", "float32", "Float32"])
@pytest.mark.parametrize("run", [fannet.certify, partial(fannet.predict, at=5)])
def test_a_column_whose_rounding_is_not_followed_is_refused(run, kind, saved):
    model = trees().fit(TABLE.assign(twice=2 * TABLE.creat)[["twice", "bp"]], LABELS)
    model = fannet.to_onnx(model) if saved else model
    options = {"derive": fannet.Formula("twice = 2 * creat"), "no_label": True, "jobs": 1}
    table = TABLE[["creat", "bp"]][:5].astype({"creat": kind, "bp": "float32"})
    with pytest.raises(InputError, match=f"'creat' is stored as {kind.lower()}"):
        run(model, table, **options)
    assert run(model, table.astype({"creat": "float64"}), **options).to_dict()["rows"]


@pytest.mark.parametrize("kind", ["Int16", "UInt8", "int16[pyarrow]"])
@pytest.mark.parametrize("function", [np.log, np.square])
@pytest.mark.parametrize("passed", [False, True])
def test_a_function_of_a_short_nullable_integer_is_refused(kind, function, passed):
    """pandas computes it in a narrow float, or lets it wrap round."""
    table, labels = pd.DataFrame({"age": np.arange(1, 15)}), np.arange(14) > 6
    first = make_column_transformer(("passthrough", ["age"])).set_output(transform="pandas")
    model = make_pipeline(first if passed else None, FunctionTransformer(function), trees())
    with pytest.raises(
        InputError, match="pass on" if passed else f"numpy's {function.__name__} of"
    ):
        fannet.certify(model.fit(table.astype(kind), labels), table.astype(kind), label=labels)
    assert fannet.certify(model, table.astype("Int64"), label=labels, max_noise=1, jobs=1).accuracy


@pytest.mark.parametrize(
    ("kind", "weights", "after", "told"),
    [
        ("Int16", None, StandardScaler(), "nullable columns as float32"),
        ("Int32", None, FunctionTransformer(np.square, validate=True), "square of"),
        ("Int32", {"a": 2}, None, "may overflow"),
        ("int8", {"a": 2}, None, "may overflow"),
    ],
)
def test_a_short_integer_that_a_branch_passes_on_is_refused(kind, weights, after, told):
    table = pd.DataFrame({"age": pd.array(range(1, 15), kind), "bmi": np.float32(25)})
    parts = [("a", "passthrough", ["age"]), ("b", "passthrough", ["bmi"])]
    model = make_pipeline(ColumnTransformer(parts, transformer_weights=weights), after, trees())
    labels = np.arange(14) > 6
    with pytest.raises(InputError, match=told):
        fannet.certify(model.fit(table, labels), table, label=labels)


@pytest.mark.parametrize("cells", [[175, 100], [175, 100, None]])
def test_a_parquet_file_keeps_a_nullable_type(cells, tmp_path):
    table = pd.DataFrame({"sbp": pd.array(cells, "Int16"), "label": 1})
    table.to_parquet(tmp_path / "rows.parquet")
    model = make_pipeline(FunctionTransformer(np.square), trees()).fit(table[["sbp"]][:2], [1, 0])
    with pytest.raises(InputError, match="square of a column of int16"):
        fannet.certify(model, tmp_path / "rows.parquet", skip_incomplete=True)


@pytest.mark.parametrize("held", ["polars", "its file", "categories"])
def test_short_integers_with_a_null_or_as_categories_keep_their_type(held, tmp_path):
    table = pl.DataFrame({"sbp": pl.Series([175, 100, None], dtype=pl.Int16), "label": [1, 0, 0]})
    square = FunctionTransformer(np.square, validate=True)
    model = make_pipeline(square, trees()).fit(table[:2, :1], [1, 0])
    table.write_parquet(path := tmp_path / "rows.parquet")
    coded = pd.DataFrame({"sbp": pd.Categorical(np.int16([175, 100])), "label": [1, 0]})
    given = {"polars": table, "its file": path, "categories": coded}[held]
    with pytest.raises(InputError, match="square of a column of int16"):
        fannet.certify(model, given, skip_incomplete=True)


@pytest.mark.parametrize("seed", range(4))
def test_yeo_johnson_fitted_on_float32_mirrors_its_exponent_as_scipy_does(seed):
    cells = (np.random.default_rng(seed).gamma(3, 3, (201, 2)) - 14).astype("float32")
    model = make_pipeline(
        PowerTransformer(), HistGradientBoostingClassifier(max_iter=3, learning_rate=1)
    ).fit(cells, cells[:, 0] >= np.median(cells[:, 0]))
    low, high = -14.0, 20.0
    for _ in range(56):
        middle = low / 2 + high / 2
        low, high = (low, middle) if model.predict([[middle, -5.0]])[0] else (middle, high)
    for start, label in ((low + 1 - 1e-12, True), (high - 1 + 1e-12, False)):
        rows = np.array([[start, -5.0]])
        assert fannet.certify(model, rows, label=[label], noise="absolute", jobs=1).tolerance == 0


@pytest.mark.parametrize("kind", ["Float32", "float32[pyarrow]"])
def test_a_nullable_float32_column_is_refused_in_branches(kind):
    """Passed through alone, it reaches the scaler as float32, which is not so for two of them."""
    table, first = TABLE.astype(kind), make_column_transformer(("passthrough", ["bp"]))
    model = make_pipeline(first, StandardScaler(), trees()).fit(table, LABELS)
    assert model[0].transform(table).dtype == np.float32
    with pytest.raises(InputError, match="ColumnTransformer is not supported on pandas' Float32"):
        fannet.certify(model, table, **QUICK)
    assert fannet.certify(model, table.astype("float32"), **QUICK).to_frame().tolerance.any()


@pytest.mark.parametrize("kind", ["halffloat[pyarrow]", pd.SparseDtype("float32")], ids=str)
def test_other_narrow_floats_are_refused(kind):
    table = TABLE.assign(bp=TABLE.bp.astype("float16").astype(kind))
    with pytest.raises(InputError, match="'bp' is of the type"):
        fannet.certify(trees().fit(TABLE, LABELS), table, **QUICK)


def test_a_formula_on_a_float32_column_is_refused():
    """In float32, 1.3 is under 1.3."""
    table = pd.DataFrame({"creat": np.float32([1.3, 2.0])})
    with pytest.raises(InputError, match="'creat' is stored as float32"):
        fannet.certify(fannet.Formula("score = creat"), table, bands=[1.3], jobs=1)


def test_a_file_saved_with_lines_keeps_its_inputs_on_a_float32_sample():
    first = make_column_transformer((StandardScaler(), ["creat", "bp"]))
    file = fannet.to_onnx(make_pipeline(first, trees()).fit(TABLE[["creat", "bp"]], LABELS))
    lines, sample = fannet.Formula("creat = umol / 88.4"), TABLE[["bp"]].assign(umol=90.0)
    wide = fannet.to_onnx(file, derive=lines, sample=sample)
    assert fannet.to_onnx(file, derive=lines, sample=sample.astype({"bp": "float32"})) == wide


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from scoring a constant column
@pytest.mark.parametrize(
    "empty",
    [OneHotEncoder(drop="first"), make_union(MissingIndicator(), SelectKBest(k=0))],
    ids=["one category", "nested"],
)
def test_an_encoder_or_a_union_that_gives_no_columns(empty):
    table = TABLE.assign(site=1)
    first = make_column_transformer((empty, ["site"]), remainder=StandardScaler())
    model = make_pipeline(first, trees()).fit(table, LABELS)
    assert_about(model.predict, fannet.certify(model, table, **QUICK), table)


@pytest.mark.parametrize("positive", [None, 0, 1])
def test_a_saved_threshold_gives_a_tie_to_the_class_that_the_object_does(positive):
    forest = RandomForestClassifier(2, random_state=0)
    model = FixedThresholdClassifier(forest, threshold=0.5, pos_label=positive).fit(TABLE, LABELS)
    assert (model.predict_proba(TABLE) == 0.5).any()
    file = open_session(fannet.to_onnx(model, sample=TABLE).SerializeToString())
    assert (file.run(["label"], {"input": TABLE.to_numpy()})[0] == model.predict(TABLE)).all()


def test_the_check_alone_stops_a_scaler_that_is_rearranged(monkeypatch):
    def as_mean_and_scale(fitted):
        return {"mean": -fitted.min_ / fitted.scale_, "scale": 1 / fitted.scale_}

    monkeypatch.setattr(scalers, "_terms_of", as_mean_and_scale)
    scaler = MinMaxScaler((-1, 1))
    model = bins().fit(scaler.fit_transform(TABLE), LABELS)
    with pytest.raises(DisagreementError, match="MinMaxScaler's transform disagree"):
        fannet.certify(model, TABLE, scaler=scaler, **QUICK)


def test_the_check_alone_stops_labels_on_the_wrong_column(monkeypatch):
    from fannet.importers.fitted.trees import from_lightgbm

    table = TABLE.assign(grade=pd.Categorical(TABLE.grade.astype(int), ordered=True))
    table["site"] = np.arange(ROWS) % 4 + 1
    model = LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1)
    model.fit(table, (table.site == 2) | (table.grade > 2), categorical_feature=["site"])
    monkeypatch.setattr(from_lightgbm, "_coded_columns", lambda *_: [4])
    with pytest.raises(DisagreementError):
        fannet.certify(model, table, no_label=True, features=["bp"], max_noise=2, jobs=1)


@pytest.mark.parametrize(
    ("step", "dtype", "message"),
    [
        (StandardScaler(), "float16", "computes in float16"),
        (FunctionTransformer(np.log), "uint8", "log of a column of uint8 gives float16"),
        (FunctionTransformer(np.square), "int16", "square of a column of int16 gives int16"),
    ],
)
def test_arithmetic_that_loses_most_digits_is_refused(step, dtype, message):
    table = TABLE[["age", "bp"]].astype(dtype)
    with pytest.raises(InputError, match=f"{message}.*astype"):
        fannet.certify(make_pipeline(step, trees()).fit(table, LABELS), table, **QUICK)


def test_wide_tables_have_no_narrow_types():
    assert (
        columns.narrow_dtypes(columns.Dtypes(tuple(map(np.dtype, ["f8", "i8", "i4", "?", "O"]))))
        is None
    )


def test_coefficients_typed_in_by_hand():
    model = LogisticRegression()
    model.coef_, model.intercept_ = np.array([[0.1, 0.0]]), np.array([-10.0])
    model.classes_ = np.array([0, 1])
    table = pd.DataFrame({"glucose": [122.0], "bmi": [30.0], "label": [1]})
    assert fannet.certify(model, table, jobs=1).tolerance == 18


@pytest.mark.parametrize("whole", [VotingClassifier, StackingClassifier])
def test_lightgbm_as_the_last_member_keeps_the_spaces_in_names(whole):
    table = TABLE.rename(columns={"creat": "serum creatinine"})
    members = [
        ("forest", RandomForestClassifier(3, max_depth=2, random_state=0)),
        ("lightgbm", LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1)),
    ]
    model = whole(members, voting="soft") if whole is VotingClassifier else whole(members, cv=2)
    assert_about(model.fit(table, LABELS).predict, fannet.certify(model, table, **QUICK), table)
    assert "serum creatinine" in str(fannet.to_onnx(model).metadata_props)


def test_splines_with_pandas_output():
    model = make_pipeline(SplineTransformer(), LogisticRegression()).set_output(transform="pandas")
    assert_about(model.fit(TABLE, LABELS).predict, fannet.certify(model, TABLE, **QUICK), TABLE)


EXPORT = """
import hashlib, fannet
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

cells, labels = load_wine(return_X_y=True, as_frame=True)
first = make_column_transformer((StandardScaler(), ["alcohol", "hue"]), ("passthrough", ["ash"]))
model = make_pipeline(first, DecisionTreeClassifier(random_state=0)).fit(cells, labels)
print(hashlib.sha256(fannet.to_onnx(model, sample=cells).SerializeToString()).hexdigest())
"""


def test_an_object_has_one_hash_in_every_process(monkeypatch):
    hashes = set()
    for seed in ("1", "2"):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        hashes.add(subprocess.check_output([sys.executable, "-c", EXPORT]))
    assert len(hashes) == 1


def test_no_file_stands_in_for_a_learned_imputer():
    model = make_pipeline(KNNImputer(), LogisticRegression()).fit(TABLE, LABELS)
    with pytest.raises(InputError, match="no ONNX file can fill blanks as its KNNImputer"):
        fannet.to_onnx(model)


def test_factors_that_a_product_absorbs_still_round_for_their_other_reader():
    """These divisors' reciprocals round upwards, so `alpha` drifts from the quotient itself."""
    g, alpha, random = Graph(("N", 2)), np.float32(1), np.random.default_rng(0)
    divisors = []
    for _ in range(5):
        tried = (random.uniform(1.0001, 1.01, 3000) / 1.012).astype(np.float32)
        products = alpha * (np.float32(1) / tried)
        best = np.argmax(products.astype(float) * tried)
        alpha, divisors = products[best], [tried[best], *divisors]
    scaled = functools.reduce(g.Div, divisors, g.x)
    mixed = g.MatMul(scaled, np.array([[1 - 2.0**-14, 0], [2.0**-10, 1]]))
    lead = g.Gather(g.Sub(g.Mul(mixed, mixed), g.Mul(scaled, scaled)), np.array([0]), axis=1)
    lead = g.Add(lead, np.array([258**2 * 2.0**-13]))
    model = g.model(g.Concat(g.Neg(lead), lead, axis=1))
    row, run = np.array([[290 / float(alpha), 0.01]]), load_network(model)[1]
    options = {"step": 0.01, "max_noise": 15, "timeout": 1, "jobs": 1}
    proven = fannet.certify(model, row, label=[0], **options).tolerance
    points = row * (1 - np.outer(np.linspace(0, proven / 100, 100_000), [1, 0]))
    assert proven > 5
    assert not run(points).argmax(axis=1).any()


def test_a_call_shows_no_warning_even_if_it_clears_the_filters(recwarn):
    """As scikit-learn does for a moment at each tree, which another thread may see."""

    class Noisy:
        def predict(self, rows):
            warnings.resetwarnings()
            warnings.warn("stray", stacklevel=1)
            return rows

    filters = list(warnings.filters)
    Caller(Noisy(), None)("predict", np.ones((1, 1)))
    assert not recwarn.list
    assert warnings.filters == filters
