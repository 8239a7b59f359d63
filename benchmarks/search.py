"""How many of the rows that can be broken does `--engine search` find, and at what cost?

    python -m benchmarks.search

Each model is one that fannet proves, so the breakable rows are known. At each level, the search is
set against 1,000 uniform draws a row. One search serves all levels; the draws are made at each.
A call is one row through onnxruntime.
"""

import warnings
from typing import Any

import numpy as np
from skl2onnx import to_onnx
from sklearn import datasets
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fannet
from fannet.model.runtime import Runtime

LEVELS, DRAWS, ROWS = (2, 5, 10, 20), 1_000, 50
TABLES = {
    "iris": datasets.load_iris,
    "wine": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
}
MODELS = {
    "logistic": lambda: LogisticRegression(),
    "network": lambda: MLPClassifier((16, 16), max_iter=300, random_state=0),
    "forest": lambda: RandomForestClassifier(25, random_state=0),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=30, random_state=0),
}


def searched(model: Any, table: Any) -> tuple[Any, int]:
    """The search's result, and how many rows it put through onnxruntime."""
    calls, run = [], Runtime.run

    def counting(self: Runtime, outputs: list[str], cells: Any, own: Any = None) -> Any:
        calls.append(len(cells))
        return run(self, outputs, cells, own)

    Runtime.run = counting
    try:
        return fannet.certify(model, table, engine="search", max_noise=max(LEVELS)), sum(calls)
    finally:
        Runtime.run = run


def broken_by_draws(study: Any, rows: Any, level: int) -> int:
    random, inputs = np.random.default_rng(0), study.region.centre.shape[1]
    noisy = (study.region.points(k, random.uniform(-level, level, (DRAWS, inputs))) for k in rows)
    labels = (study.model.predict(points) for points in noisy)
    return sum((own != study.labels[k]).any() for own, k in zip(labels, rows, strict=True))


def main() -> None:
    totals = np.zeros(3, int)
    print("| Table | Model | Breakable | Search | Draws | Calls a row |\n|---|---|--:|--:|--:|--:|")
    for name, load in TABLES.items():
        frame = load(as_frame=True).frame
        train, test = train_test_split(frame, test_size=ROWS, random_state=0)
        for kind, make in MODELS.items():
            with warnings.catch_warnings(action="ignore"):
                fitted = make_pipeline(StandardScaler(), make()).fit(
                    train.iloc[:, :-1], train.target
                )
            model = to_onnx(fitted, train.iloc[:1, :-1].to_numpy("f"), options={"zipmap": False})
            exact = fannet.certify(model, test, max_noise=max(LEVELS), jobs=1)
            (found, calls), counts = searched(model, test), np.zeros(3, int)
            for level in LEVELS:
                known, own = (
                    (r.outcomes.broken > 0) & (r.outcomes.broken <= level) for r in (exact, found)
                )
                rows = np.flatnonzero(known | own)
                counts += len(rows), own.sum(), broken_by_draws(exact.study, rows, level)
            totals += counts
            each = calls / found.figures.correct
            print(f"| {name} | {kind} | {' | '.join(map(str, counts))} | {each:.0f} |", flush=True)
    print(f"Search: {totals[1] / totals[0]:.1%}. Draws: {totals[2] / totals[0]:.1%}.")


if __name__ == "__main__":
    main()
