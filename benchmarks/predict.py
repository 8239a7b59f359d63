"""Time a warm `fannet.Predictor` on one patient at a time, with 10 noisy inputs.

    python -m benchmarks.predict

Times are CPU milliseconds for the label, the range and the measurement to repeat: the median, and
in brackets the 95th percentile. The last column is the fitted object's `predict` and
`predict_proba` on one row, which a replay in that object must pay.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import fannet
from benchmarks import tables


def _xgboost() -> Any:
    from xgboost import XGBClassifier

    return XGBClassifier(n_jobs=1)


MODELS: dict[str, Callable[[], Any]] = {
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "mlp": lambda: make_pipeline(StandardScaler(), MLPClassifier(random_state=0)),
    "xgboost": _xgboost,
}


def milliseconds(call: Callable[[Any], Any], patients: list[Any]) -> str:
    call(patients[0])
    times = []
    for patient in patients:
        started = process_time()
        call(patient)
        times.append(1000 * (process_time() - started))
    return f"{np.median(times):.2f} ({np.percentile(times, 95):.2f})"


def measure(name: str, level: float, folder: Path) -> dict[str, str]:
    rows, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    order = np.random.default_rng(0).permutation(len(rows))
    train, test = rows.iloc[order[100:], :10], rows.iloc[order[:100], :10]
    with warnings.catch_warnings(action="ignore"):
        model = MODELS[name]().fit(train, labels[train.index])
    fannet.to_onnx(model, folder / "model.onnx", sample=train)
    line = {"Model": f"`{name}`"}
    for kind, given in (("ONNX file", folder / "model.onnx"), ("Fitted object", model)):
        predictor = fannet.Predictor(given, at=level, jobs=1)
        line[kind] = milliseconds(predictor.predict, test.to_dict("records"))
    singles = [test.iloc[[k]] for k in range(len(test))]
    own = milliseconds(lambda row: (model.predict(row), model.predict_proba(row)), singles)
    return line | {"The object's own prediction": own}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--at", type=float, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        lines = [measure(name, given.at, Path(folder)) for name in given.models]
    tables.show(pd.DataFrame(lines))


if __name__ == "__main__":
    main()
