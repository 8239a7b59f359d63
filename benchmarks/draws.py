"""What a proof costs beside sampling, on a large table of 30 inputs.

    python -m benchmarks.draws                     every measure, for both models
    python -m benchmarks.draws cost --model relu   some of: cost, jobs, check, memory

One draw is uniform noise from numpy on every row, and one batched pass in onnxruntime. `cost` is
the CPU time of a warm `certify(...).to_frame()` on one job, in draws. `jobs` is by the wall clock,
so it needs two idle cores. `memory` is the peak of a fresh process on a million rows,
counting the DataFrame that they come in.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter, process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fannet
from benchmarks import tables
from fannet.arrays import Floats, Ints
from fannet.model.runtime import open_session

MODELS = ("logistic", "relu")
_MEMORY_ROWS = 1_000_000

Figures = dict[str, float]


class Subject(NamedTuple):
    """A model, both as fitted and as an ONNX file, and a table for it."""

    pipeline: Any
    file: Path
    table: pd.DataFrame


def resampled(cells: Floats, labels: Ints, rows: int) -> pd.DataFrame:
    """A table of any size, with 5% of jitter on each value."""
    random = np.random.default_rng(0)
    chosen = random.integers(len(cells), size=rows)
    columns = {
        f"x{j}": column[chosen] * random.uniform(0.95, 1.05, rows)
        for j, column in enumerate(cells.T)
    }
    return pd.DataFrame({**columns, "label": labels[chosen]}, copy=False)


def subject(name: str, rows: int, folder: Path) -> Subject:
    """A model of the breast-cancer data. The process that measures memory needs no scikit-learn."""
    from skl2onnx import to_onnx
    from sklearn.datasets import load_breast_cancer
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    network = MLPClassifier((16,), max_iter=300, random_state=0)
    estimator = network if name == "relu" else LogisticRegression()
    cells, labels = load_breast_cancer(return_X_y=True)
    with warnings.catch_warnings(action="ignore"):
        pipeline = make_pipeline(StandardScaler(), estimator).fit(cells, labels)
    export = to_onnx(pipeline, cells[:1].astype(np.float32), options={"zipmap": False})
    file = folder / f"{name}.onnx"
    file.write_bytes(export.SerializeToString())
    return Subject(pipeline, file, resampled(cells, labels, rows))


def least_seconds(run: Callable[[], Any], repeats: int = 3, clock: Any = process_time) -> float:
    """The quickest of a few runs, which leaves out compiling."""
    times = []
    for _ in range(repeats):
        started = clock()
        run()
        times.append(clock() - started)
    return min(times)


def draw_seconds(case: Subject) -> float:
    """The time to draw noise once for every row, and to see which rows keep their labels."""
    session, random = open_session(case.file.read_bytes()), np.random.default_rng(0)
    cells = np.ascontiguousarray(case.table.drop(columns="label"))
    labels = case.table["label"].to_numpy()

    def draw() -> Any:
        noisy = (cells * random.uniform(0.95, 1.05, cells.shape)).astype(np.float32)
        return session.run(["label"], {"X": noisy})[0] == labels

    return least_seconds(draw, repeats=15)


def _frame(model: Any, data: Any, jobs: int = 1) -> pd.DataFrame:
    return fannet.certify(model, data, jobs=jobs).to_frame()


def cost(case: Subject) -> Figures:
    csv, parquet = case.file.with_suffix(".csv"), case.file.with_suffix(".parquet")
    case.table.to_csv(csv, index=False, float_format="%.5g")
    case.table.to_parquet(parquet)
    draw = draw_seconds(case)
    figures = {"One draw, ns a row": draw / len(case.table) * 1e9}
    for name, model, data in (
        ("ONNX file and DataFrame", case.file, case.table),
        ("Pipeline and DataFrame", case.pipeline, case.table),
        ("ONNX file and Parquet", case.file, parquet),
        ("ONNX file and CSV", case.file, csv),
    ):
        seconds = least_seconds(lambda model=model, data=data: _frame(model, data))
        figures[f"{name}, draws"] = seconds / draw
    return figures


def jobs(case: Subject) -> Figures:
    one = least_seconds(lambda: _frame(case.file, case.table, 1), 5, perf_counter)
    two = least_seconds(lambda: _frame(case.file, case.table, 2), 5, perf_counter)
    return {"One job, s": one, "Two jobs, s": two, "Times faster": one / two}


def check(case: Subject) -> Figures:
    file, given = case.file.with_suffix(".cert"), (case.file, case.table)
    plain = least_seconds(lambda: fannet.certify(*given, jobs=1), 2)
    recorded = least_seconds(lambda: fannet.certify(*given, jobs=1, certificate=file), 2)
    checked = least_seconds(lambda: fannet.check(file, *given), 2)
    return {
        "Search, s": plain,
        "Search with a certificate, s": recorded,
        "Check, s": checked,
        "Certificate, MB": file.stat().st_size / 1e6,
    }


def memory(case: Subject) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        certified, framed = pool.submit(_peaks, case.file, case.table).result()
    return {"Peak of `certify`, GB": certified, "Peak with `to_frame`, GB": framed}


def _peaks(model: Path, sample: pd.DataFrame) -> tuple[float, float]:
    cells, labels = sample.drop(columns="label").to_numpy(), sample["label"].to_numpy()
    table = resampled(cells, labels, _MEMORY_ROWS)
    result = fannet.certify(model, table)
    certified = _peak_gigabytes()
    result.to_frame()
    return certified, _peak_gigabytes()


def _peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main() -> None:
    measures = {measure.__name__: measure for measure in (cost, jobs, check, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measures", nargs="*", default=list(measures), metavar="MEASURE")
    parser.add_argument("--model", choices=MODELS)
    parser.add_argument("--rows", type=int, default=50_000)
    args = parser.parse_args()
    if unknown := set(args.measures) - measures.keys():
        parser.error(f"there is no measure {unknown.pop()!r}; choose from {', '.join(measures)}")
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        names = [args.model] if args.model else MODELS
        cases = {name: subject(name, args.rows, Path(folder)) for name in names}
        for measure in args.measures:
            lines = [{"Model": f"`{name}`"} | measures[measure](cases[name]) for name in names]
            tables.show(pd.DataFrame(lines))


if __name__ == "__main__":
    main()
