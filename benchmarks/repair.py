"""`rebalance` on three clinical tables at ±10%, judged on test rows.

    python -m benchmarks.repair [SPLITS]

The tables are read from the folder `clinical` of FANNET_REFERENCE_DIR.
"""

import argparse
import logging
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import fannet
from benchmarks import tables
from fannet.auditing.diagnostic import ClassScores
from fannet.experiments.harness import Mean, class_curves
from fannet.mitigation.training.fitting import fit

TABLES = {"Pima": "pima.csv", "Liver": "ilpd.csv", "Heart failure": "heart_failure.csv"}
NOISE: dict[str, Any] = {"max_noise": 10, "at": 10, "jobs": 1}
FIGURES = ("Weakest class", "Accuracy", "Mean risk")


def read(name: str, follow_up: bool = False) -> pd.DataFrame:
    """Complete rows, as numbers. Heart failure's time of follow-up would give the outcome away."""
    table = pd.read_csv(Path(os.environ["FANNET_REFERENCE_DIR"]) / "clinical" / name).dropna()
    table = table.drop(columns=[] if follow_up else "Time", errors="ignore")
    for column in [*table.select_dtypes(exclude="number"), table.columns[-1]]:
        table[column] = pd.factorize(table[column], sort=True)[0]
    return table


def noise_for(table: pd.DataFrame) -> dict[str, Any]:
    """Every input is taken as measured, even the liver table's ratio of two others."""
    return NOISE | {"features": list(table.columns[:-1])}


def judge(model: Any, test: pd.DataFrame) -> list[float]:
    """The `FIGURES`, and the CPU seconds to certify the rows."""
    start = time.process_time()
    result = fannet.certify(model, test, **noise_for(test))
    seconds, risk = time.process_time() - start, ClassScores.of(result.study).scores[:, 1].mean()
    return [class_curves(result)[:, -1].min(), result.accuracy, risk, seconds]


def trial(table: pd.DataFrame, seed: int) -> tuple[list[float], list[float], float]:
    """The figures before and after, and the CPU seconds of the repair."""
    train, test = train_test_split(
        table, test_size=0.3, stratify=table.iloc[:, -1], random_state=seed
    )
    network = fit(train.iloc[:, :-1].to_numpy(float), train.iloc[:, -1].to_numpy(), seed=seed)
    model, start = network.to_onnx(list(table.columns[:-1])), time.process_time()
    repaired = fannet.rebalance(model, train, seed=seed, **noise_for(train)).model
    seconds = time.process_time() - start
    return judge(model, test), judge(repaired, test), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("splits", nargs="?", type=int, default=10)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    headers = ["Table", *(f"{name}, %" for name in FIGURES), "Longest repair, s", "Certifying, ×"]
    lines = []
    for title, name in TABLES.items():
        table = read(name)
        trials = [trial(table, seed) for seed in range(given.splits)]
        before, after, seconds = map(np.array, zip(*trials, strict=True))
        cells = [
            f"{100 * old.mean():.1f} to {100 * new.mean():.1f} ({Mean.of(new - old).text()})"
            for old, new in zip(before.T[:-1], after.T[:-1], strict=True)
        ]
        ratio = after[:, -1].sum() / before[:, -1].sum()
        lines.append([title, *cells, f"{seconds.max():.1f}", f"{ratio:.2f}"])
    tables.show(pd.DataFrame(lines, columns=headers))


if __name__ == "__main__":
    main()
