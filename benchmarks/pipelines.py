"""Each kind of clinical pipeline, proven and checked on real tables.

    python -m benchmarks.pipelines                          every kind, on the clinical tables
    python -m benchmarks.pipelines rbf qda --tables wdbc    some kinds, with 30 inputs

Each model is fitted on two thirds of a table, and certified on `--rows` of the rest, with relative
noise up to 40% on every column, one job and one second a row. The certificate is then checked.
`open` is the share of correct rows that are not decided, and `late` those of them that ran out of
time. `tied` rows are not open: their exact tolerance ends at a tied vote.
`draws` is the median CPU time of a row's whole tolerance, over that of 1,000 noisy copies
of the row through the model's own `predict`. The clinical tables are in FANNET_REFERENCE_DIR.
On a busy machine, `--patience 5` gives a late row that long again, and counts its CPU time instead.

To add a kind, give `KINDS` a function from the training rows to a fitted object or an ONNX model.
"""

import argparse
import logging
import os
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import onnx
import pandas as pd
from sklearn import ensemble, preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

import fannet
from fannet.certifying.outcomes import STATUSES
from fannet.certifying.searcher import Searcher
from fannet.importers.writer import FLOAT32, OnnxWriter, Tensor
from fannet.model.runtime import open_session
from fannet.study.options import RunOptions
from fannet.study.study import prepare

_TIMED_ROWS, _COPIES = 9, 32

Fit = Callable[[pd.DataFrame, pd.Series], Any]


def _clinical(file: str, label: str, *left_out: str) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(Path(os.environ["FANNET_REFERENCE_DIR"], "clinical", file))
    table = table.drop(columns=list(left_out))
    labels = (table.pop(label) == 1).astype(int)
    return table.astype(float), labels


TABLES: dict[str, Callable[[], tuple[pd.DataFrame, pd.Series]]] = {
    "pima": partial(_clinical, "pima.csv", "Outcome"),
    "liver": partial(_clinical, "ilpd.csv", "Selector", "Gender", "A/G"),
    "failure": partial(
        _clinical, "heart_failure.csv", "Death_Event", "Diabetes", "Sex", "Smoking", "Anaemia"
    ),
    "wdbc": partial(load_breast_cancer, return_X_y=True, as_frame=True),
}


def fitted(*steps: Any) -> Fit:
    return lambda cells, labels: clone(make_pipeline(*steps)).fit(cells, labels)


def scaled(*steps: Any) -> Fit:
    return fitted(StandardScaler(), *steps)


INPUT = Tensor("input", FLOAT32)


def _positive(cells: pd.DataFrame) -> list[str]:
    return list(cells.columns[(cells > 0).all()])


def _small(cells: pd.DataFrame) -> list[str]:
    return list(cells.columns[cells.max() < 20])


def bent(step: Any, columns: Any = _positive) -> Fit:
    """Logistic regression, after a function of some columns."""
    step = preprocessing.FunctionTransformer(step) if callable(step) else step
    first = make_column_transformer((step, columns), remainder="passthrough")
    return fitted(first, StandardScaler(), LogisticRegression())


def _graph(cells: pd.DataFrame, labels: pd.Series, features: Callable[[OnnxWriter], Tensor]) -> Any:
    """A graph that computes these features, and a logistic regression that is fitted on them."""

    def finished(last: Tensor, width: int) -> onnx.ModelProto:
        return writer.model({INPUT: cells.shape[1]}, {"output": (last, width)}, opset=20)

    writer = OnnxWriter()
    hidden = features(writer)
    session = open_session(finished(hidden, -1).SerializeToString())
    (values,) = session.run(None, {"input": cells.to_numpy(np.float32)})
    last = LogisticRegression().fit(values, labels)
    weight, bias = last.coef_.T.astype(np.float32), last.intercept_.astype(np.float32)
    return finished(writer.add("Gemm", hidden, weight, bias), len(bias))


def _standardised(writer: OnnxWriter, x: Tensor, values: np.ndarray) -> Tensor:
    centred = writer.add("Sub", x, values.mean(axis=0).astype(np.float32))
    return writer.add("Div", centred, values.std(axis=0).astype(np.float32))


def network(activation: Callable[[OnnxWriter, Tensor], Tensor], cells: Any, labels: Any) -> Any:
    """A layer of 16 that was trained with ReLU, and then given another activation."""
    trained = scaled(_network())(cells, labels)[-1]

    def hidden(writer: OnnxWriter) -> Tensor:
        layer = (own[0].astype(np.float32) for own in (trained.coefs_, trained.intercepts_))
        x = _standardised(writer, INPUT, cells.to_numpy())
        return activation(writer, writer.add("Gemm", x, *layer))

    return _graph(cells, labels, hidden)


def ratio(cells: pd.DataFrame, labels: pd.Series) -> Any:
    """The columns, and one over the square of another, as for a body mass index."""
    top, bottom = (cells.columns.get_loc(name) for name in _positive(cells)[:2])
    values = cells.to_numpy()
    values = np.column_stack([values, values[:, top] / values[:, bottom] ** 2])

    def features(writer: OnnxWriter) -> Tensor:
        square = writer.add("Pow", writer.pick(INPUT, [bottom]), np.float32(2))
        index = writer.add("Div", writer.pick(INPUT, [top]), square)
        return _standardised(writer, writer.join([INPUT, index]), values)

    return _graph(cells, labels, features)


def _network() -> MLPClassifier:
    return MLPClassifier((16,), max_iter=300, random_state=0)


def _members() -> list[tuple[str, Any]]:
    return [("linear", LogisticRegression()), ("bayes", GaussianNB()), ("network", _network())]


def _forest() -> ensemble.RandomForestClassifier:
    return ensemble.RandomForestClassifier(random_state=0)


def _with_forest() -> list[tuple[str, Any]]:
    return [("linear", LogisticRegression()), ("forest", _forest()), ("network", _network())]


def _layer_norm(writer: OnnxWriter, x: str) -> str:
    return writer.add("Relu", writer.add("LayerNormalization", x, np.ones(16, np.float32)))


KINDS: dict[str, Fit] = {
    "log": bent(np.log),
    "log1p": bent(np.log1p, slice(None)),
    "sqrt": bent(np.sqrt, slice(None)),
    "exp": bent(np.exp, _small),
    "reciprocal": bent(np.reciprocal),
    "box-cox": bent(preprocessing.PowerTransformer("box-cox")),
    "yeo-johnson": fitted(preprocessing.PowerTransformer(), LogisticRegression()),
    "polynomial": scaled(preprocessing.PolynomialFeatures(), LogisticRegression()),
    "raw-polynomial": fitted(
        preprocessing.PolynomialFeatures(), StandardScaler(), LogisticRegression()
    ),
    "ratio": ratio,
    "rbf": scaled(SVC()),
    "poly-svm": scaled(SVC(kernel="poly")),
    "platt": scaled(FixedThresholdClassifier(SVC(probability=True, random_state=0), threshold=0.4)),
    "bayes": fitted(GaussianNB()),
    "lda": fitted(LinearDiscriminantAnalysis()),
    "qda": scaled(QuadraticDiscriminantAnalysis(reg_param=0.01)),
    "gelu": partial(network, lambda writer, x: writer.add("Gelu", x)),
    "silu": partial(network, lambda writer, x: writer.add("Mul", x, writer.add("Sigmoid", x))),
    "elu": partial(network, lambda writer, x: writer.add("Elu", x)),
    "softplus": partial(network, lambda writer, x: writer.add("Softplus", x)),
    "layer-norm": partial(network, _layer_norm),
    "calibrated": fitted(CalibratedClassifierCV(make_pipeline(StandardScaler(), LinearSVC()))),
    "voting": scaled(ensemble.VotingClassifier(_members(), voting="soft")),
    "bagging": scaled(ensemble.BaggingClassifier(LogisticRegression(), random_state=0)),
    "stacking": scaled(ensemble.StackingClassifier(_members(), cv=3)),
    "quantile": fitted(preprocessing.QuantileTransformer(), LogisticRegression()),
    "normal-quantile": fitted(
        preprocessing.QuantileTransformer(output_distribution="normal"), LogisticRegression()
    ),
    "spline": fitted(preprocessing.SplineTransformer(), LogisticRegression()),
    "bins": fitted(preprocessing.KBinsDiscretizer(), LogisticRegression()),
    "binarizer": scaled(preprocessing.Binarizer(), LogisticRegression()),
    "zero-missing": fitted(
        SimpleImputer(missing_values=0, add_indicator=True), StandardScaler(), LogisticRegression()
    ),
    "three-rbf": scaled(SVC()),
    "three-linear": scaled(SVC(kernel="linear")),
    "isotonic": scaled(CalibratedClassifierCV(LinearSVC(), method="isotonic")),
    "hard-voting": scaled(ensemble.VotingClassifier(_members())),
    "sigmoid-forest": fitted(CalibratedClassifierCV(_forest())),
    "isotonic-forest": fitted(CalibratedClassifierCV(_forest(), method="isotonic")),
    "forest-voting": scaled(ensemble.VotingClassifier(_with_forest(), voting="soft")),
    "forest-hard": scaled(ensemble.VotingClassifier(_with_forest())),
    "forest-stacking": scaled(ensemble.StackingClassifier(_with_forest(), cv=3)),
    "bagged-trees": fitted(ensemble.BaggingClassifier(random_state=0)),
    "pca-forest": scaled(PCA(4), _forest()),
    "forest": fitted(_forest()),
    "log-forest": fitted(preprocessing.FunctionTransformer(np.log1p), _forest()),
    "root-forest": fitted(preprocessing.FunctionTransformer(np.sqrt), StandardScaler(), _forest()),
    "power-forest": scaled(preprocessing.PowerTransformer(), _forest()),
    "quantile-forest": fitted(preprocessing.QuantileTransformer(), _forest()),
    "normal-forest": fitted(
        SimpleImputer(), preprocessing.QuantileTransformer(output_distribution="normal"), _forest()
    ),
    "log-bins": fitted(
        preprocessing.FunctionTransformer(np.log1p),
        preprocessing.KBinsDiscretizer(),
        LogisticRegression(),
    ),
    "product-forest": fitted(preprocessing.PolynomialFeatures(), _forest()),
}


def _draws_seconds(model: Any, rows: pd.DataFrame) -> float:
    """The least CPU time that 1,000 draws of one row take, in the model's own `predict`."""
    random, times = np.random.default_rng(0), []
    graph = isinstance(model, onnx.ModelProto) and open_session(model.SerializeToString())
    for row in rows.to_numpy()[:5]:
        started = process_time()
        copies = row * random.uniform(0.9, 1.1, (1000, len(row)))
        if graph:
            graph.run(None, {"input": copies.astype(np.float32)})
        else:
            model.predict(pd.DataFrame(copies, columns=rows.columns))
        times.append(process_time() - started)
    return min(times)


def measure(kind: str, table: str, rows: int, patience: float, folder: Path) -> str:
    cells, labels = TABLES[table]()
    if kind.startswith("three-"):  # The positive class is parted at the median of a column.
        labels = labels * (1 + (cells.iloc[:, 0] > cells.iloc[:, 0][labels == 1].median()))
    train, test, known, truth = train_test_split(cells, labels, test_size=1 / 3, random_state=0)
    model = KINDS[kind](train, known)
    if not isinstance(model, onnx.ModelProto):
        onnx.save(fannet.to_onnx(model, sample=test), folder / "model.onnx")
    else:
        onnx.save(model, folder / "model.onnx")
    file, test = folder / "model.onnx", test.assign(label=truth)[:rows]
    test.to_csv(folder / "rows.csv", index=False)
    options: dict[str, Any] = {"label": "label", "max_noise": 40, "jobs": 1, "timeout": 1}
    result = fannet.certify(file, folder / "rows.csv", certificate=folder / "proof", **options)
    checked = fannet.check(folder / "proof", file, folder / "rows.csv", jobs=1)
    frame = result.to_frame()
    status = frame["status"][frame["status"] != "misclassified"].copy()
    for row in status.index[status == "timeout"] if patience > 1 else []:
        status[row] = _status_by_cpu(file, test.iloc[[row]], options | {"timeout": patience})
    late, undecided = (status == "timeout").mean(), (~status.isin(["decided", "tie"])).mean()
    cost = _median_seconds(model, test.iloc[status.index[:_TIMED_ROWS]], options)
    cost /= _draws_seconds(model, test.drop(columns="label"))
    verdict = "checked" if checked else "CHECK FAILED"
    shares = f"open {undecided:4.0%}  late {late:4.0%}  tied {(status == 'tie').mean():4.0%}"
    return f"{len(status):4} rows  {shares}  draws {cost:8.2f}  {verdict}"


def _status_by_cpu(model: Any, row: pd.DataFrame, options: dict[str, Any]) -> str:
    """A row's status, which is a time-out if its search takes more than a second of CPU time."""
    study = prepare(model, row, RunOptions.of(**options))
    searcher, started = Searcher.local(study), process_time()
    *_, found = searcher.search(study.region, row["label"].to_numpy(), np.arange(1))
    return "timeout" if process_time() - started > 1 else str(STATUSES[found.status[0]])


def _median_seconds(model: Any, rows: pd.DataFrame, options: dict[str, Any]) -> float:
    """The median CPU time of a row's search. A quick row is timed as one of a batch of copies."""
    copies = rows.iloc[np.repeat(range(len(rows)), _COPIES)]
    study = prepare(model, copies, RunOptions.of(**options))
    searcher, targets = Searcher.local(study), copies["label"].to_numpy()

    def seconds(first: int, count: int) -> float:
        started = process_time()
        list(searcher.search(study.region, targets, first + np.arange(count)))
        return (process_time() - started) / count

    times = []
    for first in range(0, len(copies), _COPIES):
        alone = seconds(first, 1)
        times.append(seconds(first, _COPIES) if alone < 0.01 else alone)
    return float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES)[:3])
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--patience", type=float, default=1, metavar="SECONDS")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("fannet").setLevel(logging.ERROR)
    for kind in arguments.kinds or KINDS:
        for table in arguments.tables:
            with tempfile.TemporaryDirectory() as folder:
                line = measure(kind, table, arguments.rows, arguments.patience, Path(folder))
            print(f"{kind:15} {table:8} {line}", flush=True)


if __name__ == "__main__":
    main()
