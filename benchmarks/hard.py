"""The mean proven level on hard networks at equal time, beside an earlier checkout of fannet.

    python -m benchmarks.hard --against ../earlier     the reference's hard networks, and 3 new ones
    python -m benchmarks.hard --seconds 0.05 0.5 --trained 6 --rows 4

Time is CPU seconds a row on one job, for both sides, so that other load does not count. The
distance is how many levels stay open between the proof and the counterexample. Both sides are
measured against the lowest counterexample that either finds.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import cases, tables

_MEASURE = """
import json, sys, time
time.perf_counter = time.process_time
import fannet, pandas
model, table, step, rows, seconds = sys.argv[1:]
table = pandas.read_csv(table)[: int(rows)]
options = dict(step=float(step), max_noise=40 * float(step), jobs=1)
fannet.certify(model, table, timeout=0.01, **options)
result = fannet.certify(model, table, timeout=float(seconds), **options)
right = [row for row in result.outcomes if row.status != "misclassified"]
print(json.dumps([(row.proven, row.broken[0] - 1 if row.broken else 40) for row in right]))
"""


class Problem(NamedTuple):
    """`step` is one level, in percent."""

    model: Path
    table: Path
    step: float


def measure(checkout: Path, problem: Problem, rows: int, seconds: float) -> np.ndarray:
    """[rows, 2]: each row's proven level, and the highest that its counterexample allows."""
    command = [sys.executable, "-c", _MEASURE, *map(str, (*problem, rows, seconds))]
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment = os.environ | threads | {"PYTHONPATH": str(checkout)}
    printed = subprocess.check_output(command, cwd=checkout, env=environment)
    return np.array(json.loads(printed))


def networks(trained: int, seed: int, folder: Path) -> dict[str, Problem]:
    """New networks break within a few percent, so their levels are finer."""
    found = {}
    if reference := cases.reference_folder():
        hard = reference.resolve() / "hard"
        for model in sorted(hard.glob("*.onnx")):
            found[model.stem] = Problem(model, hard / "test.csv", 1.0)
    for index in range(1, trained + 1):
        case = cases.trained(index, seed, folder, wide=True)
        found[case.name] = Problem(case.model, case.table, 0.25)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--against", type=Path, help="a checkout of an earlier commit")
    parser.add_argument("--seconds", type=float, nargs="+", default=[0.5, 5], help="for each row")
    parser.add_argument("--trained", type=int, default=3, help="how many networks to train")
    parser.add_argument("--rows", type=int, default=8, help="the first rows of each table")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    given = parser.parse_args()
    runs = {f"{seconds:g} s": (Path(__file__).parents[1], seconds) for seconds in given.seconds}
    if given.against:
        longest = max(given.seconds)
        runs[f"earlier, {longest:g} s"] = given.against.resolve(), longest

    print(f"Seed {given.seed}. Mean proven level (mean distance to the counterexample)")
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for name, problem in networks(given.trained, given.seed, Path(folder)).items():
            found = [measure(code, problem, given.rows, seconds) for code, seconds in runs.values()]
            at_most = np.min([levels[:, 1] for levels in found], axis=0)
            line = {"Network": name, "Counterexamples allow": f"{at_most.mean():.1f}"}
            for run, levels in zip(runs, found, strict=True):
                if (levels[:, 0] > at_most).any():
                    raise SystemExit(f"{name}: a counterexample refutes a proof of the run {run}.")
                line[run] = f"{levels[:, 0].mean():.1f} ({(at_most - levels[:, 0]).mean():.2f})"
            lines.append(line)
            print(*line.values(), sep="   ", flush=True)
    tables.show(pd.DataFrame(lines))


if __name__ == "__main__":
    main()
